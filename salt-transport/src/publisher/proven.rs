//! The proofs that are in force on one port: which links belong to which minions.

use std::collections::{BTreeMap, HashMap};

use salt_proto::MinionId;
use salt_proto::frame::notice::Ticket;

use super::audience::SubscriberId;

/// A minion has one link, and a few dead ones for a while if it keeps losing them.
const MAX_PER_MINION: usize = 64;

/// What a verifier keeps for as long as a proof is in force. Drop it without holding a lock.
pub(super) type Presence = Box<dyn Send>;

#[derive(Default)]
pub(super) struct Proven {
    by_minion: HashMap<MinionId, Vec<(SubscriberId, Ticket)>>,
    /// Only links that have a proof are here.
    by_link: BTreeMap<SubscriberId, BTreeMap<Ticket, (MinionId, Presence)>>,
}

impl Proven {
    pub(super) fn has_capacity_for(&self, minion: &MinionId) -> bool {
        self.of(minion).len() < MAX_PER_MINION
    }

    pub(super) fn contains(&self, link: SubscriberId, ticket: Ticket) -> bool {
        self.by_link.get(&link).is_some_and(|proofs| proofs.contains_key(&ticket))
    }

    pub(super) fn insert(
        &mut self,
        link: SubscriberId,
        ticket: Ticket,
        minion: MinionId,
        presence: Presence,
    ) {
        let proofs = self.by_minion.entry(minion.clone()).or_default();
        proofs.reserve_exact(1);
        proofs.push((link, ticket));
        self.by_link.entry(link).or_default().insert(ticket, (minion, presence));
    }

    pub(super) fn remove(&mut self, link: SubscriberId, ticket: Ticket) -> Option<Presence> {
        let proofs = self.by_link.get_mut(&link)?;
        let (minion, presence) = proofs.remove(&ticket)?;
        if proofs.is_empty() {
            self.by_link.remove(&link);
        }
        self.unlist(&minion, (link, ticket));
        Some(presence)
    }

    pub(super) fn remove_link(&mut self, link: SubscriberId) -> Vec<Presence> {
        let proofs = self.by_link.remove(&link).unwrap_or_default();
        let unlist = |(ticket, (minion, presence))| {
            self.unlist(&minion, (link, ticket));
            presence
        };
        proofs.into_iter().map(unlist).collect()
    }

    fn unlist(&mut self, minion: &MinionId, proof: (SubscriberId, Ticket)) {
        let Some(proofs) = self.by_minion.get_mut(minion) else { return };
        proofs.retain(|known| *known != proof);
        if proofs.is_empty() {
            self.by_minion.remove(minion);
        }
    }

    pub(super) fn of(&self, minion: &MinionId) -> &[(SubscriberId, Ticket)] {
        self.by_minion.get(minion).map_or(&[], Vec::as_slice)
    }

    pub(super) fn count_on(&self, link: SubscriberId) -> usize {
        self.by_link.get(&link).map_or(0, BTreeMap::len)
    }

    pub(super) fn links(&self) -> impl Iterator<Item = SubscriberId> {
        self.by_link.keys().copied()
    }
}

impl std::fmt::Debug for Proven {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Proven").field("minions", &self.by_minion.len()).finish_non_exhaustive()
    }
}
