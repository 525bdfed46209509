//! What following a job needs from whoever sends it.

use std::sync::Arc;

use salt_proto::{Jid, MinionId};
use tokio_util::sync::CancellationToken;

use super::{Followers, Job, Presence, PublishError, Rollouts, Scope, Selection};
use crate::config::MasterConfig;

/// Options that an operator adds to its requests, so that our master can judge and show a batched job
/// as one. A stock master ignores them. This one holds the request for the whole job.
#[cfg(unix)]
pub(crate) const PING_FOR: &str = "ping_for";
/// Holds the target of the whole job.
#[cfg(unix)]
pub(crate) const BATCH_OF: &str = "batch_of";
/// Holds the target and the minions of [`Job::only`]. Only the master knows which are resources.
#[cfg(unix)]
pub(crate) const ONLY: &str = "only";

/// Where jobs are sent from: a master, or the client of one.
pub(crate) trait Sender: Send + Sync + 'static {
    fn config(&self) -> &MasterConfig;
    fn followers(&self) -> &Followers;
    fn rollouts(&self) -> &Rollouts;
    fn new_jid(&self) -> Jid;
    /// Cancelled when no more returns can come for the jobs sent so far.
    fn lost(&self) -> CancellationToken;
    /// `None` if the minion's key is known not to be accepted.
    fn presence(&self, minion: &MinionId) -> Option<Presence>;
    /// If the id is a resource's, the minion that manages it. That minion is asked about the job
    /// instead.
    fn host_of(&self, _resource: &MinionId) -> Option<MinionId> {
        None
    }

    /// Sends a job, or holds it if it has `hold_for`.
    fn send_job(
        self: &Arc<Self>,
        jid: Jid,
        job: Job,
    ) -> impl Future<Output = Result<Selection, PublishError>> + Send;

    /// Has a batched job judged as a whole, and then sends the ping that finds its minions.
    fn send_ping(
        self: &Arc<Self>,
        ping_jid: Jid,
        jid: Jid,
        job: &Job,
    ) -> impl Future<Output = Result<Pinged, PublishError>> + Send;

    /// Whether a job is held for a minion.
    fn is_held(&self, _: &Jid, _: &MinionId) -> bool {
        false
    }
}

/// Whom the ping of a batched job went to.
pub(crate) struct Pinged {
    pub(crate) selection: Selection,
    /// The job's own scope, or a narrower one that a hook has imposed.
    pub(crate) scope: Option<Scope>,
}
