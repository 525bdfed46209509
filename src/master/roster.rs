//! What the master remembers of each accepted minion that it has heard from.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::{Mutex, MutexGuard, RwLock};
use salt_crypto::{MinionCache, PublicKey};
use salt_proto::MinionId;

use super::in_flight::Allowance;
use super::replay::ReplayWindow;
use super::returns::RecentReturns;
use super::{MinionData, Presence, Shared};

/// Bounded by the accepted keys.
#[derive(Default)]
pub(super) struct Roster {
    members: RwLock<HashMap<MinionId, Arc<MinionEntry>>>,
    /// If nothing keeps grains and pillar across a restart, the minions that may have fetched their
    /// pillar before it. Sorted.
    pub(super) forgotten: OnceLock<Arc<[MinionId]>>,
}

/// One id with one key. A new key starts from nothing.
pub(super) struct MinionEntry {
    pub(super) id: MinionId,
    pub(super) key: PublicKey,
    pub(super) cache: MinionCache,
    pub(super) allowance: Allowance,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) replay: ReplayWindow,
    pub(super) returns: RecentReturns,
    pub(super) data: Option<MinionData>,
    pub(super) grains_are_too_large: bool,
    /// Where its last request came from.
    pub(super) address: Option<IpAddr>,
    /// Its publish links that said a valid hello.
    pub(super) links: usize,
    /// The other members of the cluster that have such a link.
    pub(super) linked_elsewhere: Vec<u64>,
    pub(super) last_seen: Option<SystemTime>,
    /// What the other members have yet to be told.
    pub(super) seen_lately: bool,
    pub(super) data_is_unshared: bool,
}

impl MinionEntry {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Roster {
    pub(super) fn presence(&self, id: &str) -> Presence {
        self.members.read().get(id).map_or(Presence::Unknown, |member| member.state().presence())
    }

    pub(super) fn data(&self, id: &str) -> Option<MinionData> {
        let data = self.members.read().get(id)?.state().data.clone();
        data.filter(|data| data.has_grains() || data.has_pillar())
    }

    pub(super) fn address(&self, id: &str) -> Option<IpAddr> {
        self.members.read().get(id)?.state().address
    }

    /// Whether the minion may have sent grains that the master no longer has.
    pub(super) fn may_have_forgotten(&self, id: &MinionId) -> bool {
        self.forgotten.get().is_some_and(|ids| ids.binary_search(id).is_ok())
            || self.members.read().get(id).is_some_and(|member| member.state().grains_are_too_large)
    }

    #[cfg(feature = "nats")]
    pub(super) fn all(&self) -> Vec<Arc<MinionEntry>> {
        self.members.read().values().cloned().collect()
    }

    pub(super) fn remove(&self, id: &str) {
        self.members.write().remove(id);
    }
}

impl Shared {
    /// The minion, if its key is accepted at this moment.
    pub(super) fn member(&self, id: &str) -> Option<Arc<MinionEntry>> {
        if self.cluster.as_ref().is_some_and(|cluster| !cluster.may_serve()) {
            return None;
        }
        self.known_member(id)
    }

    /// The same, even if the cluster may have deleted the key unnoticed.
    pub(super) fn known_member(&self, id: &str) -> Option<Arc<MinionEntry>> {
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
