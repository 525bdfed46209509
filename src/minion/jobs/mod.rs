//! Running jobs, and turning whatever comes of them into returns.

mod context;
mod functions;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use salt_proto::commands::FireEvents;
use salt_proto::{Call, Calls, Command, Excerpt, Jid, Map, Publication, Value};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info_span, warn};

pub use self::context::Context;
pub(super) use self::functions::{Functions, erase};
use super::core::{Core, Uplink};
use crate::config::{MinionConfig, is_set};
use crate::runtime::tasks::{Tasks, catch_panic};

/// Jobs running or waiting for their turn. A further one fails at once.
const MAX_JOBS: usize = 10_000;
/// The fields of a job that its return repeats.
pub(super) const ECHOED_FIELDS: [&str; 3] = ["user", "metadata", "master_id"];

pub(super) struct Jobs {
    pub(super) tasks: Tasks,
    /// All but the instant ones.
    known: Mutex<BTreeMap<Jid, Weak<Job>>>,
    turns: Semaphore,
    cancel: CancellationToken,
}

struct Job {
    publication: Publication,
    uplink: Arc<Uplink>,
    cancel: CancellationToken,
}

/// What came of one call.
struct Outcome {
    value: Value,
    retcode: i64,
}

pub(super) async fn start(core: &Arc<Core>, uplink: &Arc<Uplink>, publication: Publication) {
    let calls = publication.calls.as_slice();
    let is_instant = calls.iter().all(|call| core.functions.is_instant(&call.function));
    let span = info_span!("job", jid = %publication.jid);
    let cancel = core.jobs.cancel.child_token();
    let job = Arc::new(Job { publication, uplink: Arc::clone(uplink), cancel });
    if !is_instant && !core.jobs.enter(&job) {
        let refusal = format!("the minion already has {MAX_JOBS} jobs");
        let outcomes = std::iter::repeat_with(|| Outcome::failed(refusal.clone()));
        return job.send_return(outcomes, false).instrument(span).await;
    }
    core.jobs.tasks.spawn(run(Arc::clone(core), job, is_instant).instrument(span));
}

async fn run(core: Arc<Core>, job: Arc<Job>, is_instant: bool) {
    let calls = job.publication.calls.as_slice();
    let mut outcomes = Vec::with_capacity(calls.len());
    let work = async {
        let mut _turn = None;
        if !is_instant {
            _turn = Some(core.jobs.turns.acquire().await);
            // Saved first, so that not even a job that ends the process can be replayed.
            core.history.save().await;
        }
        if job.publication.fields.get("start_event").is_some_and(is_set) {
            Box::pin(job.fire_start_event()).await;
        }
        for (index, call) in calls.iter().enumerate() {
            outcomes.push(perform(&core, Context::new(&job, index), call).await);
        }
    };
    // A future can also panic as it is dropped.
    let _ = catch_panic(async { Ok(job.cancel.run_until_cancelled(work).await) }).await;
    let reason = match core.jobs.cancel.is_cancelled() {
        true => "the minion stopped before the job ended",
        false => "the job was killed",
    };
    let unfinished = std::iter::repeat_with(|| Outcome::failed(reason));
    job.send_return(outcomes.into_iter().chain(unfinished), is_instant).await;
    core.jobs.known.lock().remove(&job.publication.jid);
    core.history.save().await;
}

async fn perform(core: &Core, context: Context, call: &Call) -> Outcome {
    let name = &call.function;
    debug!(function = %Excerpt::of(name), "running");
    match catch_panic(core.functions.call(core, context.clone(), call.arguments.clone())).await {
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

impl Outcome {
    fn failed(message: impl Into<Value>) -> Self {
        Self { value: message.into(), retcode: 1 }
    }
}

impl Job {
    /// Tells the master that the job has begun, as `salt --start-event` asks.
    async fn fire_start_event(&self) {
        let Publication { jid, target, calls, fields, .. } = &self.publication;
        let Uplink { session, outbox, .. } = &*self.uplink;
        let mut data = Map::new()
            .with("id", session.id())
            .with("jid", jid)
            .with("fun", calls.fun())
            .with("tgt", target.tgt())
            .with("tgt_type", target.tgt_type());
        data.extend(echoed(fields));
        let event = FireEvents::one(format!("salt/job/{jid}/start/{}", session.id()), data);
        let queue = async {
            outbox.push_call(FireEvents::NAME, session.encode(&event)?, FireEvents::LAYOUT).await
        };
        queue.await.unwrap_or_else(|error| warn!("cannot announce the job's start: {error}"));
    }

    async fn send_return(&self, outcomes: impl Iterator<Item = Outcome>, is_transient: bool) {
        let Publication { jid, calls, fields, .. } = &self.publication;
        if let Some(names) = fields.get("ret").and_then(Value::as_str).filter(|it| !it.is_empty()) {
            let returners = Excerpt::of(names);
            warn!(%returners, "this minion has no returners, so only the master gets the return");
        }
        let (values, retcodes): (Vec<_>, Vec<_>) =
            outcomes.take(calls.as_slice().len()).map(|it| (it.value, it.retcode)).unzip();
        let is_ordered = self.uplink.session.profile().multifunc_ordered;
        let shaped = |mut in_order: Vec<Value>| match calls {
            Calls::One(_) => in_order.pop().unwrap_or_default(),
            Calls::Several(_) if is_ordered => Value::List(in_order),
            Calls::Several(calls) => {
                let mut by_function = Map::new();
                for (call, value) in calls.iter().zip(in_order) {
                    by_function.insert(call.function.as_str(), value);
                }
                by_function.into()
            }
        };
        let mut load = Map::new()
            .with("fun_args", calls.arg())
            .with("return", shaped(values))
            .with("retcode", shaped(retcodes.iter().map(|&code| code.into()).collect()))
            .with("success", shaped(retcodes.iter().map(|&code| (code == 0).into()).collect()));
        load.extend(echoed(fields));
        self.uplink.outbox.push_return(jid, calls.fun(), load, is_transient).await;
    }

    fn describe(&self) -> Map {
        self.publication.to_load().with("pid", std::process::id())
    }
}

fn echoed(fields: &Map) -> impl Iterator<Item = (&'static str, Value)> {
    ECHOED_FIELDS.into_iter().filter_map(|name| Some((name, fields.get(name)?.clone())))
}

impl Jobs {
    pub(super) fn new(config: &MinionConfig) -> Self {
        let turns = config.process_count_max.filter(|max| *max > 0).unwrap_or(MAX_JOBS);
        Self {
            tasks: Tasks::default(),
            known: Mutex::default(),
            turns: Semaphore::new(turns.min(MAX_JOBS)),
            cancel: CancellationToken::new(),
        }
    }

    pub(super) fn cancel_all(&self) {
        self.cancel.cancel();
    }

    /// Runs work for as long as jobs may run, even if the future is dropped.
    pub(super) async fn run_detached(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.run(self.cancel.clone().run_until_cancelled_owned(work)).await;
    }

    fn enter(&self, job: &Arc<Job>) -> bool {
        let mut known = self.known.lock();
        let has_room = known.len() < MAX_JOBS;
        if has_room {
            known.insert(job.publication.jid.clone(), Arc::downgrade(job));
        }
        has_room
    }

    fn find(&self, jid: &str) -> Option<Arc<Job>> {
        self.known.lock().get(jid)?.upgrade()
    }

    fn describe(&self, jid: &str) -> Option<Map> {
        self.find(jid).map(|job| job.describe())
    }

    fn describe_all(&self) -> Value {
        self.known.lock().values().filter_map(Weak::upgrade).map(|job| job.describe()).collect()
    }

    fn kill(&self, jid: &str) -> bool {
        self.find(jid).map(|job| job.cancel.cancel()).is_some()
    }
}
