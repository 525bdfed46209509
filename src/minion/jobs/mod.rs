//! Running jobs, once each and in order, and turning their outcomes into returns.

mod context;
mod functions;
mod job;
mod registry;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use salt_proto::{Call, Excerpt, Publication};
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::task::coop::unconstrained;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info_span, warn};

pub use self::context::Context;
use self::functions::PROBES;
pub(super) use self::functions::{Functions, erase};
use self::job::{Job, Outcome};
use self::registry::{MAX_JOBS, Registry};
use super::Session;
use super::history::History;
use super::uplink::Uplink;
use crate::config::{MinionConfig, is_set};
use crate::runtime::hook::Hook;
use crate::runtime::tasks::{Tasks, catch_panic};

/// How long a function that blocks its thread may delay the start of the next job.
const MAX_START_DELAY: Duration = Duration::from_millis(100);

pub(super) type Relay = Hook<(Session, Publication), ()>;

pub(super) struct Runner {
    pub(super) tasks: Tasks,
    pub(super) history: History,
    /// If this is set, it gets every publication, and no function runs.
    pub(super) relay: Option<Relay>,
    /// Cancels every job.
    pub(super) cancel: CancellationToken,
    functions: Functions,
    registry: Registry,
    /// Enforces `process_count_max`.
    permits: Semaphore,
}

impl Runner {
    pub(super) fn new(
        config: &MinionConfig,
        functions: Functions,
        relay: Option<Relay>,
        history: History,
        uplinks: Vec<Arc<Uplink>>,
    ) -> Self {
        let permits = config.process_count_max.filter(|max| *max > 0).unwrap_or(MAX_JOBS);
        let (permits, registry) = (Semaphore::new(permits.min(MAX_JOBS)), Registry::new(uplinks));
        let (tasks, cancel) = Default::default();
        Self { tasks, history, relay, cancel, functions, registry, permits }
    }

    /// Acts on a publication that a master is known to have sent.
    pub(super) async fn dispatch(self: &Arc<Self>, uplink: &Arc<Uplink>, job: Publication) {
        let mut names = job.calls.as_slice().iter().map(|call| call.function.as_str());
        let is_instant = names.clone().all(|name| self.functions.is_instant(name));
        let is_probe = is_instant && names.all(|name| PROBES.contains(&name));
        if self.relay.is_some() {
            // Salt publishes each batch of a batched job under the same jid.
            if self.history.admit(&format!("{} {}", job.jid, job.target.tgt()), is_probe) {
                let forward = Arc::clone(self).forward(uplink.session.clone(), job, is_probe);
                // A second copy would now be ignored, so forwarding must finish even if the link
                // ends.
                let forward = self.cancel.clone().run_until_cancelled_owned(forward);
                self.tasks.run(forward.in_current_span()).await;
            }
        } else if uplink.is_target_of(&job) {
            match self.history.admit(job.jid.as_str(), is_probe) {
                true => self.start(uplink, job, is_instant, is_probe),
                false => debug!(jid = %job.jid, "ignored a job that has come before"),
            }
        }
    }

    /// The context of a job that is not run, and that is cancelled when the minion stops.
    #[cfg(feature = "testing")]
    pub(super) fn context_of(&self, uplink: &Arc<Uplink>, publication: Publication) -> Context {
        let job =
            Job { publication, uplink: Arc::clone(uplink), cancel: self.cancel.child_token() };
        Context::new(&job.into(), 0)
    }

    async fn forward(self: Arc<Self>, from: Session, job: Publication, is_probe: bool) {
        let (Some(relay), jid) = (&self.relay, job.jid.clone()) else { return };
        if !is_probe {
            self.history.save().await;
        }
        if let Err(error) = catch_panic(async { relay((from, job)).await }).await {
            warn!(%jid, "cannot relay a job: {error}");
        }
    }

    fn start(
        self: &Arc<Self>,
        uplink: &Arc<Uplink>,
        publication: Publication,
        is_instant: bool,
        is_probe: bool,
    ) {
        let _span = info_span!("job", jid = %publication.jid).entered();
        let (this, cancel) = (Arc::clone(self), self.cancel.child_token());
        let job = Arc::new(Job { publication, uplink: Arc::clone(uplink), cancel });
        if is_instant {
            self.tasks.spawn(this.run_instant(job, is_probe).in_current_span());
        } else if self.registry.insert(&job) {
            // Tasks start in no fixed order. Polling the lock once here queues the job in order of
            // arrival.
            let lock = unconstrained(Arc::clone(&uplink.job_queue).lock_owned());
            let mut lock = Box::pin(maybe_done(lock));
            lock.as_mut().now_or_never();
            let guard = async move {
                lock.as_mut().await;
                lock.as_mut().take_output()
            };
            self.tasks.spawn(this.run(job, guard).in_current_span());
        } else {
            let refusal = || Outcome::failed(format!("the minion already has {MAX_JOBS} jobs"));
            job.send_return(std::iter::repeat_with(refusal), true);
        }
    }

    /// Built-in functions that answer at once wait for no limit, and their returns stay in memory.
    async fn run_instant(self: Arc<Self>, job: Arc<Job>, is_probe: bool) {
        let mut outcomes = Vec::new();
        self.perform_all(&job, &mut outcomes).await;
        job.send_return(outcomes.into_iter(), true);
        if !is_probe {
            self.history.save().await;
        }
    }

    async fn run(
        self: Arc<Self>,
        job: Arc<Job>,
        queue_guard: impl Future<Output = Option<OwnedMutexGuard<()>>>,
    ) {
        // The history is saved first, so that even a job that ends the process cannot be replayed.
        self.history.save().await;
        let mut outcomes = Vec::new();
        let work = async {
            let queue_guard = queue_guard.await;
            drop(job.uplink.outbox.capacity().await);
            let _permit = self.permits.acquire().await;
            let start_guard = timeout(MAX_START_DELAY, job.uplink.job_start.lock()).await;
            drop(queue_guard);
            let mut calls = pin!(maybe_done(self.perform_all(&job, &mut outcomes)));
            calls.as_mut().now_or_never();
            drop(start_guard);
            calls.await;
        };
        // A future can also panic as it is dropped.
        let _ = catch_panic(async { Ok(job.cancel.run_until_cancelled(work).await) }).await;
        let reason = match self.cancel.is_cancelled() {
            true => "the minion stopped before the job ended",
            false => "the job was killed",
        };
        let unfinished = std::iter::repeat_with(|| Outcome::failed(reason));
        job.send_return(outcomes.into_iter().chain(unfinished), false);
        self.registry.remove(&job.publication.jid);
    }

    async fn perform_all(&self, job: &Arc<Job>, outcomes: &mut Vec<Outcome>) {
        if job.publication.fields.get("start_event").is_some_and(is_set) {
            job.fire_start_event();
        }
        for (index, call) in job.publication.calls.as_slice().iter().enumerate() {
            outcomes.push(self.perform(Context::new(job, index), call).await);
        }
    }

    async fn perform(&self, context: Context, call: &Call) -> Outcome {
        let name = &call.function;
        debug!(function = %Excerpt::of(name), "running");
        let result = self.functions.call(&self.registry, context.clone(), call.arguments.clone());
        match catch_panic(result).await {
            Ok(Some(value)) => {
                // Salt's convention for functions that report their own failure.
                let mut flags = ["result", "success"].into_iter().filter_map(|key| value.get(key));
                let retcode = match context.retcode() {
                    0 => flags.any(|flag| !is_set(flag)).into(),
                    retcode => retcode,
                };
                Outcome { value, retcode }
            }
            Ok(None) => Outcome::failed(format!("'{name}' is not available.")),
            Err(error) => {
                // The message may quote pillar, so only the master gets it.
                warn!(function = %Excerpt::of(name), "the function failed");
                let retcode = Some(context.retcode()).filter(|retcode| *retcode != 0).unwrap_or(1);
                Outcome { value: format!("ERROR executing '{name}': {error}").into(), retcode }
            }
        }
    }
}
