//! Events from minions, and the tags that they may not use.
//!
//! Salt's tools act on what they read from the bus: a forged `salt/job/…/ret/…` is a forged return.

use std::sync::Arc;

use salt_proto::commands::{Ack, FireEvents, TaggedData};
use salt_proto::{Excerpt, MinionId, Value};

use super::{FiredEvent, MasterEvent, Request};
use crate::Failure;
use crate::events::Bus;
use crate::tasks::weight;

/// Tags are paths of a few short parts.
const MAX_TAG_BYTES: usize = 1024;

/// Beacons send a handful. A batch is announced at once, and must not fill a reader's queue.
const MAX_BATCH: usize = 10_000;

/// The parts under `salt/` that only a master speaks for.
const MASTER_ONLY: [&str; 17] = [
    "auth",
    "batch",
    "cloud",
    "cluster",
    "event",
    "fileserver",
    "job",
    "key",
    "master",
    "netapi",
    "presence",
    "queue",
    "reactors",
    "run",
    "runner",
    "stats",
    "wheel",
];
/// The parts under `salt/` whose next part is a minion's id.
const PER_MINION: [&str; 4] = ["beacon", "minion", "proxy", "syndic"];
/// Salt's tools read a job's event with one of these keys as a return, as the job's failure, or
/// as its list of minions.
const JOB_KEYS: [&str; 3] = ["return", "error", "minions"];

pub(super) async fn receive(request: Request<FireEvents>) -> Result<Ack, Failure> {
    let Request { origin, body } = request;
    let (bus, minion) = (&origin.master.shared.events, &origin.member.id);
    let batched = body.events.is_some();
    let events = match (body.events, body.tag) {
        (Some(events), _) => events,
        (None, Some(tag)) => vec![TaggedData::new(tag, body.data)],
        (None, None) => return Err("an event needs a tag".into()),
    };
    if events.len() > MAX_BATCH {
        return Err(format!("the batch has over {MAX_BATCH} events").into());
    }
    let mut dropped = None;
    let mut fire = |tag: String, data: Value| {
        let event = FiredEvent { minion: minion.clone(), tag, data, batched };
        if let Err(tag) = announce(bus, event) {
            dropped.get_or_insert(tag);
        }
    };
    for TaggedData { tag, data, .. } in events {
        let pretag = body.pretag.as_ref().filter(|pretag| batched && pretag.len() < MAX_TAG_BYTES);
        let repeat = pretag.map(|pretag| (format!("{pretag}/{tag}"), data.clone()));
        fire(tag, data);
        if let Some((tag, data)) = repeat {
            fire(tag, data);
        }
    }
    if let Some(tag) = dropped {
        tracing::warn!(%tag, "dropped an event that has a reserved tag or names another minion");
    }
    Ok(Ack)
}

/// The error is a tag that the minion may not use.
pub(super) fn announce(bus: &Bus<MasterEvent>, event: FiredEvent) -> Result<(), Excerpt> {
    let FiredEvent { minion, tag, data, batched } = &event;
    if !may_fire(minion, tag, batched.then_some(data)) {
        return Err(Excerpt::of(tag));
    }
    let started = is_start(minion, tag).then(|| MasterEvent::MinionStarted(minion.clone()));
    let size = weight(data);
    bus.emit_sized(MasterEvent::Fired(Arc::new(event)), size);
    started.into_iter().for_each(|started| bus.emit(started));
    Ok(())
}

fn is_start(minion: &MinionId, tag: &str) -> bool {
    tag.split('/').eq(["salt", "minion", minion.as_str(), "start"])
}

/// `bare` is the event's data if it will reach the bus without a wrapper that names its sender.
fn may_fire(minion: &MinionId, tag: &str, bare: Option<&Value>) -> bool {
    let field = |key| bare.and_then(|data| data.get(key));
    let names_another = field("id").is_some_and(|id| id.as_str() != Some(minion.as_str()));
    // Two line feeds end the tag on Salt's bus.
    if names_another
        || tag.is_empty()
        || tag.len() > MAX_TAG_BYTES
        || tag.contains(char::is_control)
    {
        return false;
    }
    let parts: Vec<_> = tag.splitn(6, '/').collect();
    match parts[..] {
        ["salt", "job", _, "prog" | "start", id, ..] => {
            *minion == id && JOB_KEYS.iter().all(|key| field(key).is_none())
        }
        ["salt", part, id, ..] if PER_MINION.contains(&part) => *minion == id,
        // Listeners match tags by prefix, so `salt/authx` would pass for `salt/auth`.
        ["salt", part, ..] => {
            let passes_for = |name: &&str| {
                part == *name || (part.starts_with(name) && matches!(*name, "auth" | "key"))
            };
            !MASTER_ONLY.iter().any(passes_for) && !PER_MINION.contains(&part)
        }
        ["syndic", ..] | ["minion", "refresh", ..] | ["key" | "new_job" | "rotate_aes_key"] => {
            false
        }
        [first, ..] => !starts_with_jid(first),
        [] => false,
    }
}

/// Salt 3006 and 3007 also announce a job under its bare jid.
fn starts_with_jid(tag: &str) -> bool {
    tag.bytes().take_while(u8::is_ascii_digit).count() >= 20
}
