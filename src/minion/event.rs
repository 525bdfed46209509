use salt_proto::Jid;

use super::{CallError, SignInError};
use crate::config::MasterAddress;

/// Something that happened to a minion.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MinionEvent {
    /// A master let the minion in. This happens again after its keys change.
    #[non_exhaustive]
    SignedIn {
        /// The master.
        master: MasterAddress,
    },
    /// A sign-in failed. The minion will try again, even after a rejection.
    SignInFailed(SignInError),
    /// The minion signed in, but could not subscribe or fetch its pillar. It will try again.
    #[non_exhaustive]
    ConnectFailed {
        /// The master.
        master: MasterAddress,
        /// Why.
        reason: String,
    },
    /// The minion receives a master's jobs, and has sent it its grains and its start event.
    #[non_exhaustive]
    Connected {
        /// The master.
        master: MasterAddress,
    },
    /// The minion no longer receives a master's jobs. Those published meanwhile never arrive.
    #[non_exhaustive]
    Disconnected {
        /// The master.
        master: MasterAddress,
        /// Why.
        reason: String,
    },
    /// A master received the minion's grains, and sent its pillar.
    #[non_exhaustive]
    PillarRefreshed {
        /// The master.
        master: MasterAddress,
    },
    /// A publish was forged, replayed, damaged or too large, or its key could not be fetched.
    #[non_exhaustive]
    PublishRefused {
        /// The master on whose link it came.
        master: MasterAddress,
        /// Why.
        reason: String,
    },
    /// A master acknowledged a job's return.
    #[non_exhaustive]
    Returned {
        /// The master.
        master: MasterAddress,
        /// The job.
        jid: Jid,
    },
    /// The outbox gave up a return or another request.
    #[non_exhaustive]
    Lost {
        /// The job, if it was a return.
        jid: Option<Jid>,
        /// The master, the command and the reason.
        error: CallError,
    },
    /// The reader fell behind, and lost this many events.
    Missed(u64),
}
