//! The decisions made on this member that the cluster has yet to confirm.

use salt_proto::MinionId;

use super::decision::Decision;
use super::error::Error;
use super::state::{State, Table, Write};
use crate::keys::{KeyRecord, KeyState};

impl Table {
    pub(crate) fn unsent(&self) -> Vec<(MinionId, Decision)> {
        self.unsent.iter().map(|(id, decision)| (id.clone(), decision.clone())).collect()
    }

    pub(crate) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(crate) fn has_unsent_revocation(&self) -> bool {
        self.unsent.values().any(Decision::may_revoke)
    }

    /// The id's records as they will be when its decision has arrived.
    pub(crate) fn keys_once_sent(&self, minion: &MinionId) -> Vec<KeyRecord> {
        let decided = self.unsent.get(minion).and_then(|it| it.apply(&self.minion_keys(minion)));
        decided.unwrap_or_else(|| self.keys_of(minion))
    }

    /// The id's records as this member enforces them. A revocation takes effect at once. An
    /// acceptance waits for the cluster, which may have a newer decision.
    pub(crate) fn keys_in_force(&self, minion: &MinionId) -> Vec<KeyRecord> {
        let agreed = self.keys_of(minion);
        if !self.unsent.get(minion).is_some_and(Decision::may_revoke) {
            return agreed;
        }
        let mut records = self.keys_once_sent(minion);
        records.retain(|record| record.state() != KeyState::Accepted || agreed.contains(record));
        records
    }
}

impl State {
    pub(crate) fn set_unsent(&self, minion: &MinionId, decision: Option<Decision>) {
        {
            let mut table = self.table();
            table.unsent.remove(minion);
            table.unsent.extend(decision.map(|decision| (minion.clone(), decision)));
            table.decided.insert(minion.clone());
        }
        self.notify();
    }

    /// Stores a decision, and says whether it holds. If not, a later one overrules it.
    pub(crate) async fn send_decision(
        &self,
        minion: &MinionId,
        decision: &Decision,
    ) -> Result<bool, Error> {
        let decide = |table: &Table| {
            let keys = table.minion_keys(minion);
            let Some(records) = decision.apply(&keys) else { return (None, false) };
            (keys.replaced_by(&records, table.next_version()).map(Write::Keys), true)
        };
        self.update(decide).await
    }
}
