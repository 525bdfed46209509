//! A master's events, under Salt's tags and in Salt's shapes.

use std::collections::HashSet;

use jiff::Timestamp;
use salt_proto::frame::event;
use salt_proto::{Map, MinionId, Value};
use salt_transport::EventServer;

use crate::Master;
use crate::config::{ConfigError, Options};
use crate::master::{MasterEvent, Presence, Published, Returned, SignInOutcome};
use crate::services::SaltRelease;

/// In a return, Salt's tools would take these for the master's words: who else is expected, that
/// the job failed, or which minion this is.
const NOT_FOR_MINIONS: [&str; 5] = ["minions", "missing", "error", "resource_id", "syndic"];

#[derive(Debug)]
pub(super) struct Translator {
    pub(super) release: SaltRelease,
    sign_ins: bool,
    presence: bool,
    data_changes: bool,
    /// The minions that have a publish link of their own.
    linked: HashSet<MinionId>,
}

impl Translator {
    pub(super) fn new(options: &Options, release: SaltRelease) -> Result<Self, ConfigError> {
        Ok(Self {
            release,
            sign_ins: options.get("auth_events")?.unwrap_or(true),
            presence: options.get("presence_events")?.unwrap_or(false),
            data_changes: options.get("minion_data_cache_events")?.unwrap_or(true),
            linked: HashSet::new(),
        })
    }

    /// Must see every event, whether or not anyone reads the bus.
    pub(super) fn fire(&mut self, event: &MasterEvent, master: &Master, bus: &EventServer) {
        let lost_link = match event {
            MasterEvent::PresenceChanged { minion, presence: Presence::Connected } => {
                self.linked.insert(minion.clone());
                false
            }
            MasterEvent::PresenceChanged { minion, .. } => self.linked.remove(minion),
            _ => false,
        };
        if !bus.has_readers() {
            return;
        }
        let offset = if self.release >= SaltRelease::V3008 { "+00:00" } else { "" };
        let fire = |tag: &str, mut data: Map| {
            // Removing takes every repeat of a key, and inserting would replace just one.
            data.remove("_stamp");
            let stamp = format!("{}{offset}", Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f"));
            match event::pack(tag, &data.with("_stamp", stamp)) {
                Ok(body) => bus.fire(&body),
                Err(error) => tracing::warn!(%error, "cannot put an event on the bus"),
            }
        };
        match event {
            MasterEvent::Published(published) => self.fire_job(published, fire),
            MasterEvent::Returned(returned) => {
                fire(
                    &format!("salt/job/{}/ret/{}", returned.result.jid, returned.minion),
                    return_data(returned),
                );
            }
            MasterEvent::Fired(fired) => fire(&fired.tag, fired.to_bus_data()),
            MasterEvent::Delegated(job) => {
                let minions = job.minions.iter().collect::<Value>();
                let tag = format!("syndic/{}/{}", job.syndic, job.jid);
                fire(&tag, Map::new().with("minions", minions));
            }
            MasterEvent::SignIn { minion, outcome, .. } if self.sign_ins => {
                fire("salt/auth", sign_in_data(minion, *outcome, master));
            }
            MasterEvent::MinionDataChanged(minion) if self.data_changes => {
                fire(
                    &format!("minion/refresh/{minion}"),
                    Map::new().with("Minion data cache refresh", minion),
                );
            }
            MasterEvent::PresenceChanged { minion, presence } if self.presence => {
                // Without a link of its own, a minion's first request is the only news of it.
                let has_links =
                    master.ports().iter().all(|ports| ports.transport == crate::Transport::Tcp);
                if has_links && !lost_link && *presence != Presence::Connected {
                    return;
                }
                let listed = |listed: bool| listed.then_some(minion).into_iter().collect::<Value>();
                fire(
                    "salt/presence/change",
                    Map::new().with("new", listed(!lost_link)).with("lost", listed(lost_link)),
                );
            }
            MasterEvent::PublishKeyRotated => fire("key", Map::new().with("rotate_aes_key", true)),
            MasterEvent::Missed(count) => tracing::warn!(count, "the event bus lost events"),
            _ => {}
        }
    }

    fn fire_job(&self, Published { job, selection }: &Published, fire: impl Fn(&str, Map)) {
        let (load, minions) = (job.to_load(), selection.expected().collect::<Value>());
        if self.release < SaltRelease::V3008 {
            fire(job.jid.as_str(), Map::new().with("minions", minions.clone()));
        }
        let shown = ["jid", "tgt_type", "tgt", "user", "fun", "arg"];
        let new: Map = shown.into_iter().map(|name| (name, load.get(name).cloned())).collect();
        let new = new.with("minions", minions).with("missing", selection.missing.clone());
        fire(&format!("salt/job/{}/new", job.jid), new);
        if self.release >= SaltRelease::V3007 {
            fire(&format!("salt/job/{}/publish", job.jid), load);
        }
    }
}

fn return_data(Returned { minion, result, unprompted }: &Returned) -> Map {
    let mut data = result.fields.clone();
    for name in NOT_FOR_MINIONS.into_iter().chain(["id", "cmd"]) {
        data.remove(name);
    }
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
