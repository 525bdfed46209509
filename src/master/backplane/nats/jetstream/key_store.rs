//! The cluster's minion keys, as a [`KeyStore`].

use std::sync::Arc;

use salt_proto::MinionId;

use super::cluster::Cluster;
use super::error::Error;
use super::state::{Table, Write};
use crate::Failure;
use crate::keys::{Changed, KeyRecord, KeyStore};

pub(crate) struct ClusterKeyStore(pub(crate) Arc<Cluster>);

/// The write that puts `new` in the slot of `slot`, unless it is there already.
pub(super) fn change(table: &Table, slot: &KeyRecord, new: Option<&KeyRecord>) -> Option<Write> {
    let keys = table.minion_keys(slot.id());
    let mut records = keys.records();
    records.retain(|record| record.state().is_denied() != slot.state().is_denied());
    records.extend(new.cloned());
    records.sort_by_key(KeyRecord::state);
    keys.replaced_by(&records, table.next_version()).map(Write::Keys)
}

pub(super) fn held(table: &Table, slot: &KeyRecord) -> Option<KeyRecord> {
    let mut records = table.keys_of(slot.id()).into_iter();
    records.find(|record| record.state().is_denied() == slot.state().is_denied())
}

impl ClusterKeyStore {
    async fn swap(&self, old: Option<&KeyRecord>, new: &KeyRecord) -> Result<bool, Failure> {
        let decide = |table: &Table| match held(table, new) {
            held if held.as_ref() == old => (change(table, new, Some(new)), true),
            held => (None, held.as_ref() == Some(new)),
        };
        Ok(self.0.state.update(decide).await?)
    }
}

impl KeyStore for ClusterKeyStore {
    async fn list(&self) -> Result<Vec<KeyRecord>, Failure> {
        let state = &self.0.state;
        state.retry(|| state.catch_up()).await?;
        let table = state.table();
        Ok(table.ids().flat_map(|id| table.keys_in_force(id)).collect())
    }

    /// `Keys` calls this before every write, so no write overtakes an operator's decision on the id.
    async fn get(&self, id: &MinionId) -> Result<Vec<KeyRecord>, Failure> {
        let state = &self.0.state;
        let attempt = || async {
            state.catch_up().await?;
            let table = state.table();
            if table.unsent.contains_key(id) {
                return Err(Error::unavailable("a change by salt-key has yet to reach it"));
            }
            Ok(table.keys_of(id))
        };
        Ok(state.retry(attempt).await?)
    }

    async fn put(&self, record: &KeyRecord) -> Result<(), Failure> {
        Ok(self.0.state.update(|table| (change(table, record, Some(record)), ())).await?)
    }

    async fn remove(&self, record: &KeyRecord) -> Result<(), Failure> {
        Ok(self.0.state.update(|table| (change(table, record, None), ())).await?)
    }

    async fn insert(&self, record: &KeyRecord) -> Result<bool, Failure> {
        self.swap(None, record).await
    }

    async fn replace(&self, old: &KeyRecord, new: &KeyRecord) -> Result<bool, Failure> {
        self.swap(Some(old), new).await
    }

    /// This never resolves. A member reads changes directly from the table, in order with the
    /// secrets.
    async fn changed(&self) -> Result<Changed, Failure> {
        std::future::pending().await
    }
}
