//! One job, and what it sends to its master.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use salt_proto::commands::FireEvents;
use salt_proto::{Calls, Excerpt, Map, Publication, Value};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::minion::outbox::{ECHOED_FIELDS, Message};
use crate::minion::uplink::Uplink;

pub(super) struct Job {
    pub(super) publication: Publication,
    pub(super) uplink: Arc<Uplink>,
    pub(super) cancel: CancellationToken,
    /// Cancelled when the minion stops, which cancels the job too.
    pub(super) stopping: CancellationToken,
    pub(super) progress_reports: AtomicU64,
}

/// Who asked for a call. Some of Salt's defaults and restrictions depend on it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::minion) enum Origin {
    Master,
    Schedule,
    /// The arguments of a job, such as those of `mine.send`.
    Argument,
    /// The setting `mine_functions`.
    Mine,
    /// The application.
    Code,
}

impl Origin {
    /// Whether the call is a job of its own.
    pub(in crate::minion) fn is_job(self) -> bool {
        matches!(self, Self::Master | Self::Schedule)
    }
}

/// The result of one of a job's calls.
#[derive(Clone)]
pub(super) struct Outcome {
    pub(super) value: Value,
    pub(super) retcode: i64,
    pub(super) outputter: Option<String>,
}

impl Outcome {
    pub(super) fn failed(message: impl Into<Value>) -> Self {
        Self { value: message.into(), retcode: 1, outputter: None }
    }
}

impl Job {
    pub(super) fn new(
        publication: Publication,
        uplink: &Arc<Uplink>,
        stopping: &CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            publication,
            uplink: Arc::clone(uplink),
            cancel: stopping.child_token(),
            stopping: stopping.clone(),
            progress_reports: AtomicU64::default(),
        })
    }

    /// Whether it calls a function whose name `is_wanted`.
    pub(super) fn calls(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.publication.calls.iter().any(|call| is_wanted(&call.function))
    }

    /// Tells the master that the job has begun, as `salt --start-event` asks.
    pub(super) fn fire_start_event(&self) {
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
        match Message::call(session, event) {
            Ok(message) => outbox.push(message, None),
            Err(error) => warn!("cannot announce the job's start: {error}"),
        }
    }

    pub(super) fn send_return(&self, outcomes: impl Iterator<Item = Outcome>, is_transient: bool) {
        let Publication { jid, calls, .. } = &self.publication;
        self.uplink.outbox.push_return(jid, &calls.fun(), self.return_of(outcomes), is_transient);
    }

    /// The fields of the return, but for `jid` and `fun`.
    pub(super) fn return_of(&self, outcomes: impl Iterator<Item = Outcome>) -> Map {
        let Publication { calls, fields, .. } = &self.publication;
        if let Some(names) = fields.get("ret").and_then(Value::as_str).filter(|it| !it.is_empty()) {
            let returners = Excerpt::of(names);
            warn!(%returners, "this minion has no returners, so only the master gets the return");
        }
        let outcomes = outcomes.take(calls.as_slice().len());
        let (values, retcodes, mut outputters): (Vec<_>, Vec<_>, Vec<_>) =
            outcomes.map(|it| (it.value, it.retcode, it.outputter)).collect();
        let is_ordered = self.uplink.session.profile().settings.multifunc_ordered;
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
        if let (Calls::One(_), Some(outputter)) = (calls, outputters.pop().flatten()) {
            load.insert("out", outputter);
        }
        load
    }

    pub(super) fn describe(&self) -> Map {
        self.publication.to_load().with("pid", std::process::id())
    }
}

fn echoed(fields: &Map) -> impl Iterator<Item = (&'static str, Value)> {
    ECHOED_FIELDS.into_iter().filter_map(|name| Some((name, fields.get(name)?.clone())))
}
