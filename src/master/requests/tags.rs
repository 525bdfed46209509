//! Events from minions, and the tags that they may not use.
//!
//! Salt's tools act on what they read from the bus: a forged `salt/job/…/ret/…` is a forged return.

use std::sync::Arc;

use salt_proto::commands::{FireEvents, TaggedData};
use salt_proto::{Command, Excerpt, Map, MinionId, Value};

use crate::Failure;
use crate::master::{FiredEvent, MasterEvent};
use crate::runtime::events::Bus;

/// Tags are paths of a few short parts.
const MAX_TAG_BYTES: usize = 1024;

/// Beacons send a handful. A batch is announced at once, and must not fill a reader's queue.
const MAX_BATCH: usize = 10_000;

/// The parts under `salt/` that only a master may use.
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
const JOB_KEYS: [&str; 4] = ["return", "error", "minions", "syndic"];

/// Announces the events that the minion may fire, and leaves only those in the load.
/// The result says whether that was all of them.
pub(super) fn receive(
    bus: &Bus<MasterEvent>,
    minion: &MinionId,
    load: &mut Map,
) -> Result<bool, Failure> {
    let FireEvents { tag, data, events, pretag, mut fields, .. } =
        FireEvents::LAYOUT.decode_request(load.clone())?;
    let mut dropped = None;
    let mut fire = |event| announce(bus, event).map_err(|tag| dropped.get_or_insert(tag)).is_ok();
    if let Some(events) = events {
        if events.len() > MAX_BATCH {
            return Err(format!("the batch has over {MAX_BATCH} events").into());
        }
        let pretag = pretag.filter(|pretag| pretag.len() < MAX_TAG_BYTES);
        let mut allowed = Vec::new();
        for TaggedData { tag, data, .. } in events {
            let event = FiredEvent { batched: true, ..FiredEvent::new(minion.clone(), tag, data) };
            let repeat = pretag.as_ref().map(|pretag| FiredEvent {
                tag: format!("{pretag}/{}", event.tag),
                ..event.clone()
            });
            allowed.push(fire(event));
            if let Some(repeat) = repeat {
                fire(repeat);
            }
        }
        if let Some(Value::List(sent)) = load.remove("events") {
            let kept = sent.into_iter().zip(allowed).filter_map(|(event, ok)| ok.then_some(event));
            *load = Map::new().with("pretag", pretag).with("events", kept.collect::<Value>());
        }
    } else {
        let tag = tag.ok_or("an event needs a tag")?;
        // A minion sends this field, even when it is null, and `salt-call` does not.
        fields.extend(load.get("pretag").map(|pretag| ("pretag", pretag.clone())));
        if !fire(FiredEvent { fields, ..FiredEvent::new(minion.clone(), tag, data) }) {
            *load = Map::new().with("events", Value::List(Vec::new()));
        }
    }
    if let Some(tag) = &dropped {
        tracing::warn!(%tag, "dropped an event that has a reserved tag or names another minion");
    }
    Ok(dropped.is_none())
}

/// Puts an event on the bus. If the minion may not use its tag, the error holds that tag.
pub(crate) fn announce(bus: &Bus<MasterEvent>, event: FiredEvent) -> Result<(), Excerpt> {
    let FiredEvent { minion, tag, data, batched, fields } = &event;
    let top_level = data.as_map().filter(|_| *batched).unwrap_or(fields);
    if !may_fire(minion, tag, top_level) {
        return Err(Excerpt::of(tag));
    }
    let started = is_start(minion, tag).then(|| MasterEvent::MinionStarted(minion.clone()));
    let size = event.weight();
    bus.emit_sized(MasterEvent::Fired(Arc::new(event)), size);
    if let Some(started) = started {
        bus.emit(started);
    }
    Ok(())
}

pub(super) fn is_start(minion: &MinionId, tag: &str) -> bool {
    tag.split('/').eq(["salt", "minion", minion.as_str(), "start"])
}

/// `top_level` holds the fields, chosen by the minion, that listeners see at the top level of the
/// event. Listeners read the sender's id from there too.
fn may_fire(minion: &MinionId, tag: &str, top_level: &Map) -> bool {
    let field = |key| top_level.get(key);
    let names_another = top_level
        .iter()
        .any(|(key, id)| key.as_bytes() == Some(b"id") && id.as_str() != Some(minion.as_str()));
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
        ["syndic", ..]
        | ["minion" | "resource", "refresh", ..]
        | ["key" | "new_job" | "rotate_aes_key"] => false,
        [first, ..] => !starts_with_jid(first),
        [] => false,
    }
}

/// Salt 3006 and 3007 also announce a job under its bare jid.
fn starts_with_jid(tag: &str) -> bool {
    tag.bytes().take_while(u8::is_ascii_digit).count() >= 20
}
