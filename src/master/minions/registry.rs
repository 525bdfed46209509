//! What the master remembers of each accepted minion that it has heard from.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::{Mutex, MutexGuard, RwLock};
use salt_crypto::{MinionCache, PublicKey};
use salt_proto::MinionId;

use crate::master::requests::in_flight::Allowance;
use crate::master::requests::replay::ReplayWindow;
use crate::master::requests::returns::RecentReturns;
use crate::master::{MinionData, Presence, Shared};

/// Bounded by the accepted keys.
#[derive(Default)]
pub(crate) struct Roster {
    members: RwLock<HashMap<MinionId, Arc<MinionEntry>>>,
    /// If nothing keeps grains and pillar across a restart, the minions that may have fetched their
    /// pillar before it. Sorted.
    pub(crate) forgotten: OnceLock<Arc<[MinionId]>>,
}

/// One id with one key. A new key starts from nothing.
pub(crate) struct MinionEntry {
    pub(crate) id: MinionId,
    pub(crate) key: PublicKey,
    pub(crate) cache: MinionCache,
    pub(crate) allowance: Allowance,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) replay: ReplayWindow,
    pub(crate) returns: RecentReturns,
    pub(crate) data: Option<MinionData>,
    pub(crate) grains_are_too_large: bool,
    /// Where its last request came from.
    pub(crate) address: Option<IpAddr>,
    /// Its publish links that said a valid hello.
    pub(crate) links: usize,
    /// The other members of the cluster that have such a link.
    pub(crate) linked_elsewhere: Vec<u64>,
    pub(crate) last_seen: Option<SystemTime>,
    /// What the other members have yet to be told.
    pub(crate) seen_lately: bool,
    pub(crate) data_is_unshared: bool,
}

impl MinionEntry {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Roster {
    pub(crate) fn presence(&self, id: &str) -> Presence {
        self.members.read().get(id).map_or(Presence::Unknown, |member| member.state().presence())
    }

    pub(crate) fn data(&self, id: &str) -> Option<MinionData> {
        let data = self.members.read().get(id)?.state().data.clone();
        data.filter(|data| data.has_grains() || data.has_pillar())
    }

    pub(crate) fn address(&self, id: &str) -> Option<IpAddr> {
        self.members.read().get(id)?.state().address
    }

    /// Whether the minion may have sent grains that the master no longer has.
    pub(crate) fn may_have_forgotten(&self, id: &MinionId) -> bool {
        self.forgotten.get().is_some_and(|ids| ids.binary_search(id).is_ok())
            || self.members.read().get(id).is_some_and(|member| member.state().grains_are_too_large)
    }

    #[cfg(feature = "nats")]
    pub(crate) fn all(&self) -> Vec<Arc<MinionEntry>> {
        self.members.read().values().cloned().collect()
    }

    pub(crate) fn remove(&self, id: &str) {
        self.members.write().remove(id);
    }
}

impl Shared {
    /// The minion, if its key is accepted at this moment.
    pub(crate) fn member(&self, id: &str) -> Option<Arc<MinionEntry>> {
        if self.cluster.as_ref().is_some_and(|cluster| !cluster.may_serve()) {
            return None;
        }
        self.known_member(id)
    }

    /// The same, even if the cluster may have deleted the key unnoticed.
    pub(crate) fn known_member(&self, id: &str) -> Option<Arc<MinionEntry>> {
        let (_, key) = self.keys.accepted(id)?;
        if let Some(member) = self.roster.members.read().get(id).filter(|member| member.key == key)
        {
            return Some(Arc::clone(member));
        }
        // Looked up again under the lock, so that a removal cannot slip in before the insertion.
        let mut members = self.roster.members.write();
        let (id, key) = self.keys.accepted(id)?;
        if let Some(member) = members.get(&id).filter(|member| member.key == key) {
            return Some(Arc::clone(member));
        }
        let member = Arc::new(MinionEntry {
            id: id.clone(),
            key,
            cache: MinionCache::new(),
            allowance: Allowance::new(),
            state: Mutex::default(),
        });
        members.insert(id, Arc::clone(&member));
        Some(member)
    }
}
