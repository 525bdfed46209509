//! A master's events, under Salt's tags and in Salt's shapes.

use std::collections::HashSet;

use jiff::Timestamp;
use salt_proto::{KeyAction, Map, MinionId, PackedMap, Value};

use super::sink::{Sink, fire, without_reserved};
use super::state_errors;
use crate::Master;
use crate::keys::KeyState;
use crate::master::{MasterEvent, Published, Returned, SignInOutcome};
use crate::services::SaltRelease;

#[derive(Debug)]
pub(in crate::services) struct Translator {
    /// Whether to fire `salt/auth`.
    pub(in crate::services) sign_ins: bool,
    /// Whether to fire `minion/refresh` and `resource/refresh`.
    pub(in crate::services) refreshes: bool,
    /// New keys that were rejected as they signed in, until that sign-in is announced.
    just_rejected: HashSet<MinionId>,
}

impl Translator {
    pub(in crate::services) fn new() -> Self {
        Self { sign_ins: true, refreshes: true, just_rejected: HashSet::new() }
    }

    /// Gives the sink each of Salt's events that this one stands for.
    pub(in crate::services) async fn fire(
        &mut self,
        event: &MasterEvent,
        master: &Master,
        to: &mut impl Sink,
    ) {
        let is_3008 = to.release() >= SaltRelease::V3008;
        let (tag, data) = match event {
            MasterEvent::Published(published) => return fire_job(published, to).await,
            MasterEvent::Returned(returned) => return fire_return(returned, master, to).await,
            MasterEvent::Fired(fired) if fired.batched => {
                return fire(to, &fired.tag, || fired.to_bus_data()).await;
            }
            MasterEvent::Fired(fired) => {
                return fire(to, &fired.tag, || with_request_time(fired.to_bus_data())).await;
            }
            MasterEvent::Announced(event) => {
                return fire(to, &event.tag, || event.data.clone()).await;
            }
            MasterEvent::Delegated(job) => {
                let data = Map::new().with("minions", Value::from_iter(&job.minions));
                (format!("syndic/{}/{}", job.syndic, job.jid), data)
            }
            MasterEvent::SignIn { minion, outcome, .. } if self.sign_ins => {
                let mut data = sign_in_data(minion, *outcome, master);
                // Before 3008, Salt names no action for a key that was rejected earlier.
                let is_repeat = !self.just_rejected.remove(minion);
                if *outcome == SignInOutcome::Rejected && is_repeat && !is_3008 {
                    data.remove("act");
                }
                ("salt/auth".into(), data)
            }
            MasterEvent::KeyChanged { minion, old, new } => {
                if (old, new) == (&None, &Some(KeyState::Rejected)) {
                    self.just_rejected.insert(minion.clone());
                } else {
                    self.just_rejected.remove(minion);
                }
                return;
            }
            MasterEvent::KeyManaged { minion, action } => {
                let action = match (action, is_3008) {
                    (KeyAction::Accepted, false) => "accept",
                    (KeyAction::Accepted, true) => "accepted",
                    (KeyAction::Rejected, false) => "reject",
                    (KeyAction::Rejected, true) => "rejected",
                    _ => "delete",
                };
                let data = Map::new().with("result", true).with("act", action).with("id", minion);
                ("salt/key".into(), data)
            }
            MasterEvent::MinionDataRefreshed(minion) if self.refreshes => {
                let data = Map::new().with("Minion data cache refresh", minion);
                (format!("minion/refresh/{minion}"), data)
            }
            MasterEvent::ResourcesRegistered(minion)
                if self.refreshes && is_3008 && master.config().minion_data_cache =>
            {
                let data = Map::new().with("Resource cache refresh", minion);
                (format!("resource/refresh/{minion}"), data)
            }
            MasterEvent::PublishKeyRotated => {
                ("key".into(), Map::new().with("rotate_aes_key", true))
            }
            _ => return,
        };
        fire(to, &tag, || data).await;
    }
}

async fn fire_job(Published { job, selection, .. }: &Published, to: &mut impl Sink) {
    let minions = || selection.expected().collect::<Value>();
    if to.release() < SaltRelease::V3008 {
        fire(to, job.jid.as_str(), || Map::new().with("minions", minions())).await;
    }
    let new = || {
        let (load, shown) = (job.to_load(), ["jid", "tgt_type", "tgt", "user", "fun", "arg"]);
        let new: Map = shown.into_iter().map(|name| (name, load.get(name).cloned())).collect();
        new.with("minions", minions()).with("missing", selection.missing.clone())
    };
    fire(to, &format!("salt/job/{}/new", job.jid), new).await;
    if to.release() >= SaltRelease::V3007 {
        fire(to, &format!("salt/job/{}/publish", job.jid), || job.to_load()).await;
    }
}

async fn fire_return(returned: &Returned, master: &Master, to: &mut impl Sink) {
    let Returned { minion, result, unprompted } = returned;
    let data = || {
        let mut data = without_reserved(result.fields.clone());
        if *unprompted {
            let arg = data.get("arg").or(data.get("fun_args")).cloned();
            data = data.with("arg", arg).with("tgt", minion).with("tgt_type", "glob");
        }
        let data = data.with("cmd", "_return").with("id", minion).with("jid", &result.jid);
        PackedMap::from(with_request_time(data))
            .with_packed("return", result.packed_value().clone())
    };
    fire(to, &format!("salt/job/{}/ret/{minion}", result.jid), data).await;
    state_errors::fire(minion, result, master.pool(), to).await;
}

/// Salt shows the `ts` of the request. This master does not keep that, and shows its own time.
fn with_request_time(data: Map) -> Map {
    data.with("ts", Timestamp::now().as_second())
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
