//! What the master remembers of one accepted minion.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use salt_crypto::{MinionCache, PublicKey};
use salt_proto::MinionId;
use salt_transport::lock::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::MinionData;
use super::allowance::Allowance;
use super::daemons::Daemons;
use super::recent_returns::RecentReturns;
use super::replay::ReplayWindow;
use crate::jobs::Presence;
use crate::master::metrics::{self, Held};

/// The state of one minion id under one key. If the id gets a new key, it gets a fresh entry.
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
    /// How many publish links have sent a valid hello or proof for it.
    pub(crate) links: usize,
    /// The other members of the cluster that have such a link.
    pub(crate) linked_elsewhere: Vec<u64>,
    pub(crate) daemons: Daemons,
    pub(crate) last_seen: Option<SystemTime>,
    /// When a sign-in was answered, unless the minion has been heard from since.
    pub(crate) signing_in_since: Option<Instant>,
    /// Whether `last_seen` has changed since the other members of the cluster were told.
    pub(crate) last_seen_is_unshared: bool,
    /// Whether `data` has changed since the other members of the cluster were told.
    pub(crate) data_is_unshared: bool,
}

impl MinionEntry {
    pub(super) fn new(id: MinionId, key: PublicKey) -> Self {
        let (cache, allowance) = (MinionCache::new(), Allowance::new());
        Self { id, key, cache, allowance, state: Mutex::default() }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// `None` if the minion has too many requests under way.
    pub(crate) fn begin_request(self: &Arc<Self>) -> Option<InFlight> {
        let is_allowed = self.allowance.try_begin();
        is_allowed
            .then(|| InFlight { entry: Arc::clone(self), _gauge: metrics::request_in_flight() })
    }
}

impl State {
    pub(crate) fn has_proven_link(&self) -> bool {
        self.daemons.has_proved && self.presence() == Presence::Connected
    }

    pub(crate) fn presence(&self) -> Presence {
        match self.last_seen {
            _ if self.links > 0 || !self.linked_elsewhere.is_empty() => Presence::Connected,
            Some(at) => Presence::LastSeen(at),
            None => Presence::Unknown,
        }
    }
}

/// Counts one request against its minion's allowance, until it is dropped.
pub(crate) struct InFlight {
    entry: Arc<MinionEntry>,
    _gauge: Held,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.entry.allowance.end();
    }
}
