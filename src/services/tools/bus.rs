//! A master's events, under Salt's tags and in Salt's shapes.

use std::collections::HashSet;

use jiff::Timestamp;
use salt_proto::frame::event;
use salt_proto::{KeyAction, Map, MinionId, Value};
use salt_transport::EventServer;

use super::state_errors;
use crate::Master;
use crate::config::{ConfigError, Options};
use crate::keys::KeyState;
use crate::master::{MasterEvent, Published, Returned, SignInOutcome};
use crate::services::SaltRelease;

/// In a job's event, Salt's tools would take these for the master's words: who else is expected,
/// that the job failed, or which minion this is.
const NOT_FOR_MINIONS: [&str; 7] =
    ["minions", "missing", "error", "resource_id", "syndic", "id", "cmd"];

/// The event sockets, for the listeners of one release.
#[derive(Debug)]
pub(super) struct Bus {
    pub(super) server: EventServer,
    pub(super) release: SaltRelease,
}

impl Bus {
    pub(super) fn fire(&self, tag: &str, mut data: Map) {
        let offset = if self.release >= SaltRelease::V3008 { "+00:00" } else { "" };
        // Removing takes every repeat of a key, and inserting would replace just one.
        data.remove("_stamp");
        let stamp = format!("{}{offset}", Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f"));
        match event::pack(tag, &data.with("_stamp", stamp)) {
            Ok(body) => self.server.fire(&body),
            Err(error) => tracing::warn!(%error, "cannot put an event on the bus"),
        }
    }
}

#[derive(Debug)]
pub(super) struct Translator {
    sign_ins: bool,
    refreshes: bool,
    /// New keys that were rejected as they signed in, until that sign-in is announced.
    just_rejected: HashSet<MinionId>,
}

impl Translator {
    pub(super) fn new(options: &Options) -> Result<Self, ConfigError> {
        Ok(Self {
            sign_ins: options.get("auth_events")?.unwrap_or(true),
            refreshes: options.get("minion_data_cache_events")?.unwrap_or(true),
            just_rejected: HashSet::new(),
        })
    }

    pub(super) fn fire(&mut self, event: &MasterEvent, master: &Master, bus: &Bus) {
        if !bus.server.has_readers() {
            return;
        }
        let is_3008 = bus.release >= SaltRelease::V3008;
        match event {
            MasterEvent::Published(published) => fire_job(published, bus),
            MasterEvent::Returned(returned) => {
                let tag = format!("salt/job/{}/ret/{}", returned.result.jid, returned.minion);
                bus.fire(&tag, with_request_time(return_data(returned)));
                state_errors::fire(returned, bus);
            }
            MasterEvent::Fired(fired) if fired.batched => bus.fire(&fired.tag, fired.to_bus_data()),
            MasterEvent::Fired(fired) => {
                bus.fire(&fired.tag, with_request_time(fired.to_bus_data()))
            }
            MasterEvent::Delegated(job) => {
                let minions = job.minions.iter().collect::<Value>();
                let tag = format!("syndic/{}/{}", job.syndic, job.jid);
                bus.fire(&tag, Map::new().with("minions", minions));
            }
            MasterEvent::SignIn { minion, outcome, .. } if self.sign_ins => {
                let mut data = sign_in_data(minion, *outcome, master);
                // Before 3008, Salt names no action for a key that was rejected earlier.
                let is_repeat = !self.just_rejected.remove(minion);
                if *outcome == SignInOutcome::Rejected && is_repeat && !is_3008 {
                    data.remove("act");
                }
                bus.fire("salt/auth", data);
            }
            MasterEvent::KeyChanged { minion, old: None, new: Some(KeyState::Rejected) } => {
                self.just_rejected.insert(minion.clone());
            }
            MasterEvent::KeyChanged { minion, .. } => _ = self.just_rejected.remove(minion),
            MasterEvent::KeyManaged { minion, action } => {
                let action = match (action, is_3008) {
                    (KeyAction::Accepted, false) => "accept",
                    (KeyAction::Accepted, true) => "accepted",
                    (KeyAction::Rejected, false) => "reject",
                    (KeyAction::Rejected, true) => "rejected",
                    _ => "delete",
                };
                let data = Map::new().with("result", true).with("act", action).with("id", minion);
                bus.fire("salt/key", data);
            }
            MasterEvent::MinionDataRefreshed(minion) if self.refreshes => {
                let data = Map::new().with("Minion data cache refresh", minion);
                bus.fire(&format!("minion/refresh/{minion}"), data);
            }
            MasterEvent::ResourcesRegistered(minion)
                if self.refreshes && is_3008 && master.config().minion_data_cache =>
            {
                let data = Map::new().with("Resource cache refresh", minion);
                bus.fire(&format!("resource/refresh/{minion}"), data);
            }
            MasterEvent::PublishKeyRotated => {
                bus.fire("key", Map::new().with("rotate_aes_key", true));
            }
            MasterEvent::Missed(count) => tracing::warn!(count, "the event bus lost events"),
            _ => {}
        }
    }
}

fn fire_job(Published { job, selection }: &Published, bus: &Bus) {
    let (load, minions) = (job.to_load(), selection.expected().collect::<Value>());
    if bus.release < SaltRelease::V3008 {
        bus.fire(job.jid.as_str(), Map::new().with("minions", minions.clone()));
    }
    let shown = ["jid", "tgt_type", "tgt", "user", "fun", "arg"];
    let new: Map = shown.into_iter().map(|name| (name, load.get(name).cloned())).collect();
    let new = new.with("minions", minions).with("missing", selection.missing.clone());
    bus.fire(&format!("salt/job/{}/new", job.jid), new);
    if bus.release >= SaltRelease::V3007 {
        bus.fire(&format!("salt/job/{}/publish", job.jid), load);
    }
}

/// Salt shows a request's `ts`. Here that has served its purpose, so the master's clock stands in.
fn with_request_time(data: Map) -> Map {
    data.with("ts", Timestamp::now().as_second())
}

/// A minion's fields, less those that only a master may set.
pub(super) fn minions_own(fields: &Map) -> Map {
    let mut fields = fields.clone();
    for name in NOT_FOR_MINIONS {
        fields.remove(name);
    }
    fields
}

fn return_data(Returned { minion, result, unprompted }: &Returned) -> Map {
    let mut data = minions_own(&result.fields);
    if *unprompted {
        let arg = data.get("arg").or(data.get("fun_args")).cloned();
        data = data.with("arg", arg).with("tgt", minion).with("tgt_type", "glob");
    }
    data.with("cmd", "_return")
        .with("id", minion)
        .with("jid", &result.jid)
        .with("return", result.value.clone())
}

fn sign_in_data(minion: &MinionId, outcome: SignInOutcome, master: &Master) -> Map {
    let (action, result) = match outcome {
        SignInOutcome::Accepted => ("accept", true),
        SignInOutcome::Pending => ("pend", true),
        SignInOutcome::Rejected => ("reject", false),
        other => (other.as_str(), false),
    };
    let keys = master.keys();
    let record =
        if outcome == SignInOutcome::Denied { keys.get_denied(minion) } else { keys.get(minion) };
    let pem = record.map(|record| record.to_pem());
    Map::new().with("result", result).with("act", action).with("id", minion).with("pub", pem)
}
