use std::error::Error;
use std::io;
use std::net::SocketAddr;

use salt_proto::target::TargetError;

use crate::config::ConfigError;
use crate::keys::KeyError;

type BoxError = Box<dyn Error + Send + Sync>;

/// Why a master did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// An option cannot be honoured.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The master's own key, or the store of minion keys, is unusable.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The cluster could not be joined or founded, and somebody has to act.
    #[error(transparent)]
    Cluster(BoxError),
    /// NATS is out of reach, or the founder has yet to do its work. Trying again may help.
    #[error(transparent)]
    ClusterUnavailable(BoxError),
    /// A port could not be opened.
    #[error("cannot listen on {address}: {source}")]
    #[non_exhaustive]
    Listen {
        /// The address and port.
        address: SocketAddr,
        /// What the system answered.
        source: io::Error,
    },
    /// A [`Service`](super::Service) failed to start.
    #[error(transparent)]
    Service(BoxError),
}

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
    /// A service's [`before_publish`](super::Setup::before_publish) failed, or the operator's user
    /// may not send this job.
    #[error("the job was refused")]
    Refused(#[source] BoxError),
    /// A service's [`store_jobs`](super::Setup::store_jobs) failed.
    #[error("the job could not be stored")]
    NotStored(#[source] BoxError),
    /// The job is too large, or cannot be packed.
    #[error("the job cannot be sent")]
    Unsendable(#[source] BoxError),
    /// The subscribers cannot keep up, the cluster could not agree in time, or the operator's master
    /// is out of reach or could not store the job. Trying again is safe.
    #[error(transparent)]
    Unavailable(BoxError),
    /// The job was handed over and not confirmed. A cluster may yet send it, within a minute.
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

/// Why a master's session keys were not replaced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RotateError {
    /// The cluster did not agree in time. It may have replaced them all the same.
    #[error(transparent)]
    Unavailable(BoxError),
    /// The master has stopped, or has yet to start.
    #[error("the master is not running")]
    MasterStopped,
}

/// Why a master's key pair was not replaced, or its minions not told.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplaceKeyError {
    /// Nothing was changed.
    #[error("every minion would refuse a new key that is not signed: set master_sign_pubkey")]
    NotSigned,
    /// Nothing was changed.
    #[error("a cluster keeps the key pair that it was founded with")]
    InCluster,
    /// The master stopped first. Its `pki_dir` may hold either pair.
    #[error("the master is not running")]
    MasterStopped,
    /// The new pair could not be made, signed or stored. The old one is still in use.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The new pair is in use, but the publish that makes minions fetch it did not go out.
    #[error("the key pair was replaced, but minions were not told")]
    NotAnnounced(#[source] PublishError),
}
