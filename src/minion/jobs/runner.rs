//! Running jobs, once each and in order, and turning their outcomes into returns.

use std::iter::Repeat;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use salt_proto::commands::JobReturn;
use salt_proto::{Call, Calls, Excerpt, Jid, Publication, Target};
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::task::coop::unconstrained;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, warn, warn_span};

use super::context::{Context, Dispatch};
use super::error::Verbatim;
use super::functions::{Functions, Offer};
use super::job::{Job, Origin, Outcome};
use super::registry::{MAX_JOBS, Registry};
use super::rules;
use crate::Failure;
use crate::config::{ConfigError, MinionConfig, is_set};
use crate::minion::Session;
use crate::minion::history::History;
use crate::minion::uplink::Uplink;
use crate::runtime::hook::Hook;
use crate::runtime::tasks::{Tasks, catch_panic};

/// How long a function that blocks its thread may delay the start of the next job.
const MAX_START_DELAY: Duration = Duration::from_millis(100);

pub(in crate::minion) type Relay = Hook<(Session, Publication), ()>;

pub(in crate::minion) struct Runner {
    pub(in crate::minion) tasks: Tasks,
    pub(in crate::minion) history: History,
    /// If this is set, it gets every publication, and no function runs.
    pub(in crate::minion) relay: Option<Relay>,
    /// Cancels every job.
    pub(in crate::minion) cancel: CancellationToken,
    pub(in crate::minion) functions: Arc<Functions>,
    /// Enforces `process_count_max`.
    permits: Semaphore,
}

impl Runner {
    pub(in crate::minion) fn new(
        config: &MinionConfig,
        offer: Offer,
        relay: Option<Relay>,
        history: History,
        uplinks: Vec<Arc<Uplink>>,
    ) -> Result<Self, ConfigError> {
        let permits = config.process_count_max.filter(|max| *max > 0).unwrap_or(MAX_JOBS);
        let permits = Semaphore::new(permits.min(MAX_JOBS));
        let functions = Functions::new(offer, &config.options, Registry::new(uplinks))?.into();
        let (tasks, cancel) = Default::default();
        Ok(Self { tasks, history, relay, cancel, functions, permits })
    }

    /// Acts on a publication that a master is known to have sent.
    pub(in crate::minion) async fn dispatch(
        self: &Arc<Self>,
        uplink: &Arc<Uplink>,
        job: Publication,
    ) {
        let mut instant = job.calls.iter().map(|call| self.functions.instant(&call.function));
        let is_instant = instant.clone().all(|built_in| built_in.is_some());
        let is_probe = instant.all(|built_in| built_in.is_some_and(|it| it.is_probe()));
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
    pub(in crate::minion) fn context_of(
        &self,
        uplink: &Arc<Uplink>,
        publication: Publication,
    ) -> Option<Context> {
        let job = Job::new(publication, uplink, &self.cancel);
        Some(self.context(&job, Origin::Master, job.publication.calls.as_slice().first()?))
    }

    /// The context in which the minion does what a job with this function would. It fails during
    /// a blackout.
    pub(in crate::minion) fn context_for(
        &self,
        uplink: &Arc<Uplink>,
        function: &str,
    ) -> Result<Context, Failure> {
        let call = Call::new(function, Default::default());
        let job = self.local_job(uplink, call.clone());
        rules::admit(&job, function)?;
        Ok(self.context(&job, Origin::Code, &call))
    }

    /// Calls a function for the application.
    pub(in crate::minion) async fn call(&self, uplink: &Arc<Uplink>, call: Call) -> JobReturn {
        let job = self.local_job(uplink, call);
        let _cancel_on_drop = job.cancel.drop_guard_ref();
        let mut outcomes = Vec::new();
        let work = self.perform_all(&job, Origin::Code, &mut outcomes);
        let unfinished = self.until_cancelled(&job, work).await;
        let mut fields = job.return_of(outcomes.into_iter().chain(unfinished));
        let value = fields.remove("return").unwrap_or_default();
        let mut returned = JobReturn::new(job.publication.jid.clone(), value);
        returned.fields = fields.with("fun", job.publication.calls.fun());
        returned
    }

    /// Starts a job of the minion's own. Its return has `return_jid`, or without that is not sent.
    #[cfg(feature = "schedule")]
    pub(in crate::minion) fn start_scheduled(
        self: &Arc<Self>,
        uplink: &Arc<Uplink>,
        publication: Publication,
        return_jid: Option<Jid>,
    ) {
        let _span = warn_span!("job", jid = %publication.jid).entered();
        let (this, job) = (Arc::clone(self), Job::new(publication, uplink, &self.cancel));
        if !self.functions.registry.insert(&job) {
            return warn!("skipped a scheduled job: the minion already has {MAX_JOBS} jobs");
        }
        let run = async move {
            let mut outcomes = Vec::new();
            // It does not wait for the outbox: a schedule goes on while its master is away.
            let work = async {
                let _permit = this.permits.acquire().await;
                this.perform_all(&job, Origin::Schedule, &mut outcomes).await;
            };
            let unfinished = this.until_cancelled(&job, work).await;
            let Publication { jid, calls, fields, .. } = &job.publication;
            if let Some(return_jid) = return_jid {
                let mut load = job.return_of(outcomes.into_iter().chain(unfinished));
                load.extend(fields.get("schedule").map(|name| ("schedule", name.clone())));
                job.uplink.outbox.push_return_if_capacity(&return_jid, &calls.fun(), load);
            }
            this.functions.registry.remove(jid);
        };
        self.tasks.spawn(run.in_current_span());
    }

    /// The jobs that are waiting or running.
    pub(in crate::minion) fn running(&self) -> Vec<Publication> {
        self.functions.registry.all().iter().map(|job| job.publication.clone()).collect()
    }

    /// How many of the jobs that are waiting or running are `wanted`.
    pub(in crate::minion) fn count(&self, is_wanted: impl Fn(&Publication) -> bool) -> usize {
        self.functions.registry.all().iter().filter(|job| is_wanted(&job.publication)).count()
    }

    #[cfg(feature = "schedule")]
    pub(in crate::minion) fn may_have(&self, function: &str) -> bool {
        self.functions.may_have(function)
    }

    fn local_job(&self, uplink: &Arc<Uplink>, call: Call) -> Arc<Job> {
        let target = Target::list([uplink.session.id()]);
        Job::new(
            Publication::new(Jid::unprompted(), target, Calls::One(call)),
            uplink,
            &self.cancel,
        )
    }

    fn context(&self, job: &Arc<Job>, origin: Origin, call: &Call) -> Context {
        Context::new(job, Arc::clone(&self.functions) as Arc<dyn Dispatch>, origin, call)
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
        let _span = warn_span!("job", jid = %publication.jid).entered();
        let (this, job) = (Arc::clone(self), Job::new(publication, uplink, &self.cancel));
        if is_instant {
            self.tasks.spawn(this.run_instant(job, is_probe).in_current_span());
        } else if self.functions.registry.insert(&job) {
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
        self.perform_all(&job, Origin::Master, &mut outcomes).await;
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
            let mut calls = pin!(maybe_done(self.perform_all(&job, Origin::Master, &mut outcomes)));
            calls.as_mut().now_or_never();
            drop(start_guard);
            calls.await;
        };
        let unfinished = self.until_cancelled(&job, work).await;
        job.send_return(outcomes.into_iter().chain(unfinished), false);
        self.functions.registry.remove(&job.publication.jid);
    }

    /// Does a job's work, and gives the outcomes of any calls that did not finish.
    async fn until_cancelled(&self, job: &Job, work: impl Future<Output = ()>) -> Repeat<Outcome> {
        // A future can also panic as it is dropped.
        let _ = catch_panic(async { Ok(job.cancel.run_until_cancelled(work).await) }).await;
        let reason = match self.cancel.is_cancelled() {
            true => "the minion stopped before the job ended",
            false => "the job was killed",
        };
        std::iter::repeat(Outcome::failed(reason))
    }

    async fn perform_all(&self, job: &Arc<Job>, origin: Origin, outcomes: &mut Vec<Outcome>) {
        if job.publication.fields.get("start_event").is_some_and(is_set) {
            job.fire_start_event();
        }
        for call in job.publication.calls.as_slice() {
            outcomes.push(self.perform(job, origin, call).await);
        }
    }

    async fn perform(&self, job: &Arc<Job>, origin: Origin, call: &Call) -> Outcome {
        let (name, context) = (&call.function, self.context(job, origin, call));
        debug!(function = %Excerpt::of(name), "running");
        let result = catch_panic(async {
            if origin.is_job() {
                rules::admit(job, name)?;
            }
            let profile = job.uplink.session.profile();
            // The built-in functions must answer at once.
            if origin.is_job()
                && profile.settings.grains_refresh_pre_exec
                && self.functions.instant(name).is_none()
            {
                Box::pin(profile.grains.refresh_or_warn()).await;
            }
            self.functions.call(context.clone(), call.arguments.clone()).await
        });
        match (result.await, context.retcode()) {
            (Ok(value), retcode) => {
                // Salt's convention for functions that report their own failure.
                let mut flags = ["result", "success"].into_iter().filter_map(|key| value.get(key));
                let retcode =
                    if retcode == 0 { flags.any(|flag| !is_set(flag)).into() } else { retcode };
                Outcome { value, retcode, outputter: context.take_outputter() }
            }
            (Err(error), retcode) => {
                // The message may quote pillar, so only the master gets it.
                warn!(function = %Excerpt::of(name), "the function failed");
                let failed = match error.is::<Verbatim>() {
                    true => Outcome::failed(error.to_string()),
                    false => Outcome::failed(format!("ERROR executing '{name}': {error}")),
                };
                if retcode == 0 { failed } else { Outcome { retcode, ..failed } }
            }
        }
    }
}
