//! What is sent in place of a message that is too large, or that cannot be encoded.

use salt_proto::commands::{FireEvents, JobReturn, PackedReturn, SyndicReturn};
use salt_proto::{Command, Jid, Map, MinionId, Value, msgpack};
use tracing::warn;

use super::{Message, Outbox, Purpose};
use crate::minion::CallError;
use crate::minion::jobs::ECHOED_FIELDS;
use crate::minion::session::Exchange;
use crate::runtime::tasks::{sized, weight};

/// A larger field may be the very reason why the return cannot be sent.
const MAX_KEPT_BYTES: usize = 4 << 10;

/// The fields of a return that a failure in its place repeats. A stock syndic routes by one of them.
pub(super) fn kept_fields(fields: &Map) -> Map {
    let small = |name| fields.get(name).filter(|value| weight(value) <= MAX_KEPT_BYTES);
    let names = ECHOED_FIELDS.into_iter().chain(["fun"]);
    names.filter_map(|name| Some((name, small(name)?.clone()))).collect()
}

fn failure(kept: Map) -> Map {
    kept.with("fun_args", Value::List(Vec::new())).with("retcode", 1).with("success", false)
}

/// The failure that a syndic reports in place of a minion's return.
pub(crate) fn syndic_stand_in(minion: &MinionId, real: &JobReturn, error: &CallError) -> JobReturn {
    let text = format!("the job ran, but the syndic cannot send its return: {}", error.cause);
    warn!(%minion, jid = %real.jid, "{text}");
    let mut failed = JobReturn::new(real.jid.clone(), text);
    failed.fields = failure(kept_fields(&real.fields));
    failed
}

impl Outbox {
    /// Queues smaller messages in place of one that the master will not take, or reports its loss.
    pub(super) async fn replace(&self, purpose: Purpose, message: Message, error: CallError) {
        let (cmd, packed) = (&**message.exchange.cmd(), message.exchange.load().clone());
        let load = sized(packed.len(), move || msgpack::unpack(&packed)).await.unwrap_or_default();
        let is_replaced = match &purpose {
            Purpose::Return { jid, fun } => {
                let kept = load.as_map().map(kept_fields).unwrap_or_default();
                return self.push_stand_in(jid, fun.clone(), kept, &error).await;
            }
            _ if cmd == SyndicReturn::NAME => self.replace_returns(load, &error).await,
            _ if cmd == FireEvents::NAME => self.split_events(load).await,
            Purpose::Call(_) => None,
        };
        if is_replaced.is_none() {
            self.report_loss(&purpose, error);
        }
    }

    pub(super) async fn push_stand_in(&self, jid: &Jid, fun: Value, kept: Map, error: &CallError) {
        let text = format!("the job ran, but its return cannot be sent: {}", error.cause);
        warn!(%jid, "{text}");
        match self.job_return(jid, fun.clone(), failure(kept).with("return", text)) {
            Ok((purpose, message)) => {
                self.push(purpose, Message { is_stand_in: true, ..message }, false).await;
            }
            Err(error) => self.report_loss(&Purpose::Return { jid: jid.clone(), fun }, error),
        }
    }

    /// Sends a syndic's returns singly, or a failure in place of a single one.
    async fn replace_returns(&self, load: Value, error: &CallError) -> Option<()> {
        let returns = load.decode::<SyndicReturn>().ok()?.into_returns();
        let returns: Vec<_> = returns.collect::<Result<_, _>>().ok()?;
        let alone = |one: (MinionId, PackedReturn)| SyndicReturn::new(self.session.id(), [one]);
        if let [(minion, real)] = &returns[..] {
            let failed = (minion.clone(), syndic_stand_in(minion, real, error).into());
            self.push_part(alone(failed), true).await;
        } else {
            for one in returns {
                self.push_part(alone(one), false).await;
            }
        }
        Some(())
    }

    /// Sends the events of a batch singly. Nothing can stand in for a single one.
    async fn split_events(&self, load: Value) -> Option<()> {
        let mut batch = load.decode::<FireEvents>().ok()?;
        for event in batch.events.take().filter(|events| events.len() > 1)? {
            let mut single = batch.clone();
            single.events = Some(vec![event]);
            self.push_part(single, false).await;
        }
        Some(())
    }

    async fn push_part<C: Command>(&self, part: C, is_stand_in: bool) {
        let (session, purpose) = (&self.session, Purpose::Call(C::LAYOUT));
        match session.encode(&part).and_then(|fields| Exchange::new(session, C::NAME, fields)) {
            Ok(exchange) => {
                let message = Message { is_stand_in, ..Message::new(exchange, &purpose) };
                self.push(purpose, message, false).await;
            }
            Err(error) => self.report_loss(&purpose, error),
        }
    }
}
