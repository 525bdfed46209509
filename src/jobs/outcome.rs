use std::sync::Arc;

use salt_proto::MinionId;
use serde::{Deserialize, Serialize};

use super::{Presence, Returned};

/// What became of a job on one minion.
///
/// Serde writes `{"outcome": "returned", "minion": …, "result": …}` or
/// `{"outcome": "no_answer", "minion": …, "reason": …}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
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

    /// Whether the minion returned, and reported success.
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Returned(returned) if returned.result.is_success())
    }
}

/// Why a minion gave no return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// It has the job, and the job's [deadline](crate::Job::deadline) passed.
    #[error("the job's deadline passed")]
    Deadline,
    /// The job was not sent to it, because its batches ended first.
    /// [`Rollout::halted`](super::Rollout::halted) says why.
    #[error("the job was not sent to it")]
    NotSent,
    /// The master stopped.
    #[error("the master stopped")]
    MasterStopped,
    /// The job is still [held](crate::Job::hold_for) for it, usually because it does not answer. If it
    /// runs the job later, its return is in the job store and among the master's events.
    #[error("the job is held for it")]
    Held,
}

/// An operator, or a master above a syndic, does not know when a minion was last seen.
fn in_brackets(presence: &Presence) -> String {
    if *presence == Presence::Unknown { String::new() } else { format!(" ({presence})") }
}
