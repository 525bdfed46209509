//! What is sent in place of a message that is too large, or that cannot be encoded.

use bytes::Bytes;
use salt_proto::commands::{FireEvents, JobReturn, SyndicReturn, unpack_load};
use salt_proto::{Command, Jid, Map, MinionId, PackedMap, Value};
use tracing::warn;

use super::message::{Message, Purpose};
use crate::minion::{CallError, Session};

/// The fields of a job that its return repeats. A stock syndic routes returns by `master_id`.
pub(in crate::minion) const ECHOED_FIELDS: [&str; 3] = ["user", "metadata", "master_id"];
/// A larger field is not repeated, since it may be the very reason why the return cannot be sent.
const MAX_KEPT_BYTES: usize = 4 << 10;

/// The fields of a failure that stands in for a return with these fields.
pub(super) fn failure_fields(real: &Map) -> Map {
    let small = |name| real.get(name).filter(|value| value.weight() <= MAX_KEPT_BYTES);
    let names = ECHOED_FIELDS.into_iter().chain(["fun"]);
    let kept: Map = names.filter_map(|name| Some((name, small(name)?.clone()))).collect();
    kept.with("fun_args", Value::List(Vec::new())).with("retcode", 1).with("success", false)
}

/// The failure that a minion reports in place of its own return. It takes the [`failure_fields`].
pub(super) fn for_return(
    to: &Session,
    jid: &Jid,
    fun: &Value,
    fields: Map,
    error: &CallError,
) -> Result<Message, CallError> {
    let text = format!("the job ran, but its return cannot be sent: {}", error.cause);
    warn!(%jid, "{text}");
    let message = Message::job_return(to, jid, fun, fields.with("return", text))?;
    Ok(Message { is_stand_in: true, ..message })
}

/// The failure that a syndic reports in place of a minion's return with this jid and these fields.
pub(crate) fn syndic_stand_in(
    minion: &MinionId,
    jid: &Jid,
    fields: &Map,
    error: &CallError,
) -> JobReturn {
    let text = format!("the job ran, but the syndic cannot send its return: {}", error.cause);
    warn!(%minion, %jid, "{text}");
    let mut failed = JobReturn::new(jid.clone(), text);
    failed.fields = failure_fields(fields);
    failed
}

/// The smaller messages that replace one which the master will not take. An error stands for
/// something that is lost.
pub(super) fn replacements(
    to: &Session,
    message: &Message,
    load: &Bytes,
    error: CallError,
) -> Vec<Result<Message, CallError>> {
    let load = unpack_load(load).unwrap_or_default();
    let parts = match &message.purpose {
        Purpose::Return { jid, fun } => {
            let fields = failure_fields(load.fields());
            Some(vec![for_return(to, jid, fun, fields, &error)])
        }
        _ if *message.cmd == *SyndicReturn::NAME => split_returns(to, load, &error),
        _ if *message.cmd == *FireEvents::NAME => split_events(to, load),
        Purpose::Call(_) => None,
    };
    parts.unwrap_or_else(|| vec![Err(error)])
}

/// Sends a syndic's returns singly, or a failure in place of a single one.
fn split_returns(
    to: &Session,
    load: PackedMap,
    error: &CallError,
) -> Option<Vec<Result<Message, CallError>>> {
    let returns = SyndicReturn::decode(load).ok()?.into_returns();
    let returns: Vec<_> = returns.collect::<Result<_, _>>().ok()?;
    let alone = |one| Message::call(to, SyndicReturn::new(to.id(), [one]));
    if let [(minion, real)] = &returns[..] {
        let failed = syndic_stand_in(minion, &real.jid, &real.fields, error);
        let message = alone((minion.clone(), failed.into()));
        return Some(vec![message.map(|message| Message { is_stand_in: true, ..message })]);
    }
    Some(returns.into_iter().map(alone).collect())
}

/// Sends the events of a batch singly. Nothing can stand in for a single event.
fn split_events(to: &Session, load: PackedMap) -> Option<Vec<Result<Message, CallError>>> {
    let mut batch = FireEvents::decode(load).ok()?;
    let events = batch.events.take().filter(|events| events.len() > 1)?;
    let alone = |event| {
        let mut single = batch.clone();
        single.events = Some(vec![event]);
        Message::call(to, single)
    };
    Some(events.into_iter().map(alone).collect())
}
