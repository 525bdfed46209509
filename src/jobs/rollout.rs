//! The handle by which a batched job is stopped.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use salt_proto::Jid;
use salt_transport::lock::Mutex;
use tokio_util::sync::CancellationToken;

use super::PublishError;

/// Controls the batches of a job. Clones are cheap, and dropping one changes nothing.
#[derive(Clone, Debug, Default)]
pub struct Rollout {
    pub(super) stop: CancellationToken,
    pub(super) halted: Arc<OnceLock<Halt>>,
}

/// Why some of a job's minions were never sent it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Halt {
    /// Somebody called [`Rollout::stop`].
    #[error("the job was stopped")]
    Stopped,
    /// More minions failed than [`max_failures`](crate::Job::max_failures) allows.
    #[error("too many minions failed")]
    TooManyFailures,
    /// The job's [deadline](crate::Job::deadline) passed.
    #[error("the job's deadline passed")]
    Deadline,
    /// A batch could not be sent, or the master stopped.
    #[error(transparent)]
    Failed(Arc<PublishError>),
}

impl Rollout {
    /// Sends no further batch. The minions that have the job carry on, and their outcomes still
    /// arrive. The others get [`NotSent`](super::Silence::NotSent).
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Why the batches ended early, if they did. It is set before the first `NotSent` that it causes.
    pub fn halted(&self) -> Option<&Halt> {
        self.halted.get()
    }
}

/// The batched jobs that are under way.
#[derive(Debug, Default)]
pub(crate) struct Rollouts(Mutex<HashMap<Jid, Rollout>>);

impl Rollouts {
    pub(crate) fn get(&self, jid: &Jid) -> Option<Rollout> {
        self.0.lock().get(jid).cloned()
    }

    pub(super) fn insert(&self, jid: Jid, rollout: Rollout) {
        self.0.lock().insert(jid, rollout);
    }

    /// A later job with the same jid stays.
    pub(super) fn remove(&self, jid: &Jid, rollout: &Rollout) {
        let mut by_jid = self.0.lock();
        if by_jid.get(jid).is_some_and(|known| Arc::ptr_eq(&known.halted, &rollout.halted)) {
            by_jid.remove(jid);
        }
    }
}
