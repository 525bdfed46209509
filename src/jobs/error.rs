use salt_proto::target::TargetError;

use crate::runtime::failure::BoxError;

/// Why a master's or an operator's job did not go out. Unless it is [in doubt](Self::InDoubt),
/// no minion has seen it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The target is not valid.
    #[error(transparent)]
    Target(#[from] TargetError),
    /// The target selects no minion whose key is accepted.
    #[error("no accepted minion matches the target")]
    NoMatch,
    /// A service's [`before_publish`](crate::master::Setup::before_publish) failed, or the operator's user
    /// may not send this job.
    #[error("the job was refused")]
    Refused(#[source] BoxError),
    /// A service's [`store_jobs`](crate::master::Setup::store_jobs) failed.
    #[error("the job could not be stored")]
    NotStored(#[source] BoxError),
    /// The job is too large, an argument cannot be converted, or the job cannot be held.
    #[error("the job cannot be sent")]
    Unsendable(#[source] BoxError),
    /// The subscribers cannot keep up, the cluster could not agree in time, or the operator's master
    /// is out of reach or could not store the job. Trying again is safe.
    #[error(transparent)]
    Unavailable(BoxError),
    /// The job was submitted, but no confirmation came. A cluster may still send it within a
    /// minute.
    #[error("the job may or may not have gone out")]
    InDoubt(#[source] BoxError),
    /// The master has stopped, or has yet to start.
    #[error("the master is not running")]
    MasterStopped,
}

impl PublishError {
    pub(crate) fn unsendable(error: impl Into<BoxError>) -> Self {
        Self::Unsendable(error.into())
    }
}
