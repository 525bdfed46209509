//! The copy of the store that sign-ins and requests are checked against.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use salt_proto::MinionId;

use super::record::Entry;
use super::{KeyRecord, KeyState};

/// A change of an id's main key or of its denied key. The two are reported separately.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyChange {
    pub(crate) id: MinionId,
    pub(crate) old: Option<KeyState>,
    /// Equals `old` if only the key changed.
    pub(crate) new: Option<KeyState>,
    /// A key that was accepted no longer is: it was deleted, rejected, replaced or damaged.
    pub(crate) revoked: bool,
}

#[derive(Default)]
pub(super) struct View {
    entries: HashMap<MinionId, Entry>,
    counts: HashMap<KeyState, usize>,
    accepted_ids: OnceLock<Arc<[MinionId]>>,
}

impl View {
    pub(super) fn entry(&self, id: &str) -> Option<&Entry> {
        self.entries.get(id)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &MinionId> {
        self.entries.keys()
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &KeyRecord> {
        self.entries.values().flat_map(Entry::records)
    }

    pub(super) fn count(&self, state: KeyState) -> usize {
        self.counts.get(&state).copied().unwrap_or(0)
    }

    pub(super) fn accepted_ids(&self) -> Arc<[MinionId]> {
        let collect = || {
            let accepted = self.records().filter(|record| admits(record));
            let mut ids: Vec<_> = accepted.map(|record| record.id().clone()).collect();
            ids.sort_unstable();
            ids.into()
        };
        Arc::clone(self.accepted_ids.get_or_init(collect))
    }

    /// Makes `new` all that is held for `id`.
    pub(super) fn set(&mut self, id: &MinionId, new: Entry) -> Vec<KeyChange> {
        let mut held = self.entries.remove(id).unwrap_or_default();
        let changes = [
            self.set_slot(id, &mut held.main, new.main),
            self.set_slot(id, &mut held.denied, new.denied),
        ];
        if held.records().next().is_some() {
            self.entries.insert(id.clone(), held);
        }
        changes.into_iter().flatten().collect()
    }

    fn set_slot(
        &mut self,
        id: &MinionId,
        slot: &mut Option<KeyRecord>,
        new: Option<KeyRecord>,
    ) -> Option<KeyChange> {
        if *slot == new {
            return None;
        }
        let change = KeyChange {
            id: id.clone(),
            old: slot.as_ref().map(KeyRecord::state),
            new: new.as_ref().map(KeyRecord::state),
            revoked: slot.as_ref().is_some_and(admits),
        };
        if let Some(count) = change.old.and_then(|state| self.counts.get_mut(&state)) {
            *count -= 1;
        }
        if let Some(state) = change.new {
            *self.counts.entry(state).or_default() += 1;
        }
        if change.revoked || new.as_ref().is_some_and(admits) {
            self.accepted_ids.take();
        }
        *slot = new;
        Some(change)
    }
}

fn admits(record: &KeyRecord) -> bool {
    record.state() == KeyState::Accepted && record.key().is_some()
}
