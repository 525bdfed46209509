use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use salt_proto::{Jid, Map, Publication};

use super::job::Job;
use crate::minion::Session;

/// What a function knows of the job that called it. Clones are cheap.
///
/// ```
/// # use saltstack_sdk::{Failure, minion::Context};
/// async fn deploy(job: Context, release: String) -> Result<bool, Failure> {
///     let is_frozen = job.pillar().get("freeze").is_some();
///     if is_frozen {
///         job.set_retcode(2);
///     } else {
///         job.session().fire_event("myco/deploy/begun", &release).await?;
///     }
///     Ok(!is_frozen)
/// }
/// ```
#[derive(Clone)]
pub struct Context {
    pub(super) job: Arc<Job>,
    /// Which of the job's calls this is.
    index: usize,
    retcode: Arc<AtomicI64>,
}

impl Context {
    pub(super) fn new(job: &Arc<Job>, index: usize) -> Self {
        Self { job: Arc::clone(job), index, retcode: Arc::default() }
    }

    /// The job's id.
    pub fn jid(&self) -> &Jid {
        &self.job.publication.jid
    }

    /// The name by which the function was called.
    pub fn function(&self) -> &str {
        self.job.publication.calls.as_slice().get(self.index).map_or("", |call| &call.function)
    }

    /// Who asked for the job, according to the master.
    pub fn user(&self) -> Option<&str> {
        self.job.publication.user()
    }

    /// The whole job, as the master published it.
    pub fn publication(&self) -> &Publication {
        &self.job.publication
    }

    /// The session with the master that sent the job.
    pub fn session(&self) -> &Session {
        &self.job.uplink.session
    }

    /// The minion's present grains.
    pub fn grains(&self) -> Arc<Map> {
        self.session().profile().grains()
    }

    /// See [`Minion::set_grains`](crate::Minion::set_grains).
    pub fn set_grains(&self, grains: Map) {
        self.session().profile().set_grains(grains);
    }

    /// The pillar that the job's master last sent. [`Session::pillar`] fetches it afresh.
    pub fn pillar(&self) -> Arc<Map> {
        self.job.uplink.pillar().unwrap_or_default()
    }

    /// Sets the return code. Any but zero marks the return as failed.
    pub fn set_retcode(&self, retcode: i64) {
        self.retcode.store(retcode, Ordering::Relaxed);
    }

    /// The return code that has been set, or zero.
    pub fn retcode(&self) -> i64 {
        self.retcode.load(Ordering::Relaxed)
    }

    /// Whether the job was killed, or cut off because the minion stops.
    ///
    /// The function's future is then dropped. This is for the threads and tasks that it started.
    pub fn is_cancelled(&self) -> bool {
        self.job.cancel.is_cancelled()
    }

    /// Resolves once [`is_cancelled`](Self::is_cancelled). Dropping the future changes nothing.
    pub async fn cancelled(&self) {
        self.job.cancel.cancelled().await;
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("jid", self.jid())
            .field("function", &self.function())
            .finish()
    }
}
