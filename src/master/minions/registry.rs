//! The entries of all accepted minions: who is there, and with what grains and pillar.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::discriminant;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::{Mutex, RwLock};
use salt_proto::{Map, MinionId, Value, msgpack};
use tokio::sync::watch;
use tracing::warn;

use super::daemons::Sign;
use super::data::{MAX_GRAINS_BYTES, MinionData};
use super::entry::{MinionEntry, State};
use crate::keys::Keys;
use crate::master::context::Context;
use crate::master::{MasterEvent, Presence};

pub(crate) struct Registry {
    pub(crate) keys: Keys,
    context: Arc<Context>,
    /// Bounded by the accepted keys. An entry is made when it is first needed.
    entries: RwLock<HashMap<MinionId, Arc<MinionEntry>>>,
    /// The minions whose grains and pillar the last restart may have lost. Sorted.
    forgotten: OnceLock<Arc<[MinionId]>>,
    /// The minions whose `last_seen_is_unshared` has been set, so that a cluster's member need not
    /// search a whole fleet for them. Nothing is listed until that has been asked for once.
    pub(crate) unshared_presence: Changed,
    /// The same for `data_is_unshared`.
    pub(crate) unshared_data: Changed,
    /// The minions that have given a proof, and may have a namesake.
    pub(crate) contested: watch::Sender<BTreeSet<MinionId>>,
    /// The minions that have come into doubt here, and have yet to be pinged for that.
    pub(crate) doubted: watch::Sender<BTreeSet<MinionId>>,
}

#[derive(Default)]
pub(crate) struct Changed(Mutex<Option<Vec<MinionId>>>);

impl Changed {
    /// Sets a minion's flag, and lists the minion unless the flag was set already.
    pub(super) fn note(&self, minion: &MinionId, flag: &mut bool) {
        if !std::mem::replace(flag, true)
            && let Some(listed) = &mut *self.0.lock()
        {
            listed.push(minion.clone());
        }
    }
}

impl Registry {
    pub(in crate::master) fn new(context: Arc<Context>, keys: Keys) -> Self {
        let (entries, forgotten, unshared_presence, unshared_data) = Default::default();
        let (contested, doubted) = Default::default();
        Self {
            keys,
            context,
            entries,
            forgotten,
            unshared_presence,
            unshared_data,
            contested,
            doubted,
        }
    }

    /// The minion, if its key is accepted at this moment.
    pub(crate) fn accepted(&self, id: &str) -> Option<Arc<MinionEntry>> {
        let (_, key) = self.keys.accepted(id)?;
        if let Some(entry) = self.get(id).filter(|entry| entry.key == key) {
            return Some(entry);
        }
        // Looked up again under the lock, so that a removal cannot slip in before the insertion.
        let mut entries = self.entries.write();
        let (id, key) = self.keys.accepted(id)?;
        if entries.get(&id).is_none_or(|entry| entry.key != key) {
            entries.insert(id.clone(), Arc::new(MinionEntry::new(id.clone(), key)));
        }
        entries.get(&id).cloned()
    }

    pub(super) fn get(&self, id: &str) -> Option<Arc<MinionEntry>> {
        self.entries.read().get(id).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<MinionEntry>> {
        self.entries.read().values().cloned().collect()
    }

    /// The entries that have been listed since the last call. The first call gives all.
    #[cfg(feature = "nats")]
    pub(crate) fn take_changed(&self, changed: &Changed) -> Vec<Arc<MinionEntry>> {
        let listed = changed.0.lock().replace(Vec::new());
        listed.map_or_else(
            || self.all(),
            |ids| ids.iter().filter_map(|id| self.get(id.as_str())).collect(),
        )
    }

    pub(crate) fn remove(&self, id: &str) {
        self.entries.write().remove(id);
        self.contested.send_if_modified(|ids| ids.remove(id));
    }

    pub(crate) fn presence(&self, id: &str) -> Presence {
        self.get(id).map_or(Presence::Unknown, |entry| entry.state().presence())
    }

    /// The minions that have a publish link, and of those that give no proof, the ones that share an
    /// address with an `anonymous` link.
    pub(crate) fn present(&self, anonymous: &HashSet<IpAddr>) -> Vec<MinionId> {
        let is_present = |id: &&MinionId| {
            self.presence(id.as_str()) == Presence::Connected || self.is_at_one_of(id, anonymous)
        };
        self.keys.accepted_ids().iter().filter(is_present).cloned().collect()
    }

    fn is_at_one_of(&self, id: &MinionId, addresses: &HashSet<IpAddr>) -> bool {
        let entry = self.get(id.as_str());
        if entry.as_ref().is_some_and(|entry| entry.state().daemons.is_alone()) {
            return false;
        }
        let last = entry.and_then(|entry| entry.state().address);
        if last.is_some_and(|address| addresses.contains(&address)) {
            return true;
        }
        // A stock minion reconnects to a restarted master without a request, so grains count too.
        let data = self.data(id.as_str()).filter(|_| !addresses.is_empty());
        let grains = data.map(|data| data.grains()).unwrap_or_default();
        let lists = ["ipv4", "ipv6"].into_iter().filter_map(|name| grains.get(name)?.as_list());
        let mut own = lists.flatten().filter_map(Value::as_str).filter_map(|a| a.parse().ok());
        let on_every_host = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
        own.any(|address| !on_every_host.contains(&address) && addresses.contains(&address))
    }

    /// Records when and from which address the minion's last request came.
    pub(crate) fn record_request(&self, entry: &MinionEntry, peer: SocketAddr, sign: Sign) {
        self.mark_seen(entry, |state| {
            state.address = Some(peer.ip().to_canonical());
            match sign {
                Sign::Certain => state.daemons.namesake.hear(),
                Sign::Possible => self.doubt(&entry.id, state),
                Sign::None => {}
            }
        });
    }

    /// Updates when the minion was last seen, and applies `change` under the same lock.
    pub(crate) fn mark_seen(
        &self,
        entry: &MinionEntry,
        change: impl FnOnce(&mut State),
    ) -> Presence {
        self.change_presence(entry, false, |state| {
            (state.last_seen, state.signing_in_since) = (Some(SystemTime::now()), None);
            self.unshared_presence.note(&entry.id, &mut state.last_seen_is_unshared);
            change(state);
        })
    }

    /// `is_relayed` says that another member of the cluster reported the change.
    pub(crate) fn change_presence(
        &self,
        entry: &MinionEntry,
        is_relayed: bool,
        change: impl FnOnce(&mut State),
    ) -> Presence {
        let (mut state, events) = (entry.state(), &self.context.events);
        let (before, had_namesake) = (state.presence(), state.daemons.namesake.may_be_running());
        change(&mut state);
        let presence = state.presence();
        self.update_contested(&entry.id, &mut state, had_namesake);
        // Announced under the lock, so that the last event always matches the state.
        if discriminant(&before) != discriminant(&presence) {
            let event = MasterEvent::PresenceChanged { minion: entry.id.clone(), presence };
            if is_relayed { events.relay(event, 0) } else { events.emit(event) }
        }
        presence
    }

    pub(crate) fn data(&self, id: &str) -> Option<MinionData> {
        let data = self.get(id)?.state().data.clone();
        data.filter(|data| data.has_grains() || data.has_pillar())
    }

    /// Records that no service restored grains and pillar, so they are unknown for every minion
    /// that is accepted now.
    pub(crate) fn mark_all_forgotten(&self) {
        self.forgotten.get_or_init(|| self.keys.accepted_ids());
    }

    /// Whether the minion may have sent grains that the master no longer has.
    pub(crate) fn may_have_forgotten(&self, id: &MinionId) -> bool {
        self.forgotten.get().is_some_and(|ids| ids.binary_search(id).is_ok())
            || self.get(id.as_str()).is_some_and(|entry| entry.state().grains_are_too_large)
    }

    /// Stores the grains of a pillar request, and the pillar that it got. If `pillar` is `None`,
    /// the previous pillar is kept.
    pub(crate) fn remember(
        &self,
        entry: &MinionEntry,
        grains: Result<MinionData, msgpack::Error>,
        pillar: Option<&Map>,
    ) {
        let Ok(mut data) = grains.and_then(|it| it.with_pillar(pillar.unwrap_or(&Map::new())))
        else {
            return warn!("its grains or pillar nest too deep, so targets ignore them");
        };
        let is_too_large = data.grains_size() > MAX_GRAINS_BYTES;
        if is_too_large {
            warn!("its grains are over {MAX_GRAINS_BYTES} bytes, so it may match any grain target");
            data = data.without_grains();
        }
        let mut state = entry.state();
        state.grains_are_too_large = is_too_large;
        match (pillar, &state.data) {
            (Some(_), _) => {}
            (None, Some(known)) => data.keep_pillar_of(known),
            (None, None) => data = data.without_pillar(),
        }
        self.set_data(entry, &mut state, data);
        self.context.events.emit(MasterEvent::MinionDataRefreshed(entry.id.clone()));
    }

    /// Replaces `outdated`, unless the minion has fetched its pillar since that was read.
    pub(crate) fn replace_data(&self, id: &MinionId, outdated: &MinionData, data: MinionData) {
        let Some(entry) = self.accepted(id.as_str()) else { return };
        let mut state = entry.state();
        if state.data.as_ref().is_some_and(|known| known.is_clone_of(outdated) && *known != data) {
            self.set_data(&entry, &mut state, data);
        }
    }

    pub(crate) fn mark_data_unshared(&self, entry: &MinionEntry, state: &mut State) {
        self.unshared_data.note(&entry.id, &mut state.data_is_unshared);
    }

    fn set_data(&self, entry: &MinionEntry, state: &mut State, data: MinionData) {
        if state.data.replace(data) != state.data {
            self.mark_data_unshared(entry, state);
            self.context.events.emit(MasterEvent::MinionDataChanged(entry.id.clone()));
        }
    }
}
