use std::sync::Arc;

use salt_proto::MinionId;

use super::{Presence, Returned};

/// What became of a job on one minion.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The minion returned, with success or not.
    Returned(Arc<Returned>),
    /// The master stopped waiting for the minion.
    NoAnswer {
        /// Which minion.
        minion: MinionId,
        /// Why, as far as is known.
        reason: Silence,
    },
}

impl Outcome {
    /// Whose outcome it is.
    pub fn minion(&self) -> &MinionId {
        match self {
            Self::Returned(returned) => &returned.minion,
            Self::NoAnswer { minion, .. } => minion,
        }
    }
}

/// Why a minion gave no return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Silence {
    /// The job named it, but its key is not accepted, or no longer.
    #[error("its key is not accepted")]
    NotAccepted,
    /// It answers, but is not running the job: it missed it, restarted, or does not match after all.
    #[error("it is up, but is not running the job")]
    NotRunning,
    /// It did not answer when asked about the job either.
    #[error("it does not answer{}", in_brackets(.0))]
    Unresponsive(Presence),
    /// The job's [deadline](crate::Job::deadline) passed.
    #[error("the job's deadline passed")]
    Deadline,
    /// Its [batch](crate::Job::batch) could not be sent. The log says why.
    #[error("the job could not be sent to it")]
    NotSent,
    /// The master stopped.
    #[error("the master stopped")]
    MasterStopped,
}

/// An operator, or a master above a syndic, does not know when a minion was last seen.
fn in_brackets(presence: &Presence) -> String {
    if *presence == Presence::Unknown { String::new() } else { format!(" ({presence})") }
}
