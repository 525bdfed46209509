//! The cluster's minion keys, as a [`KeyStore`].

use std::sync::Arc;

use salt_proto::MinionId;

use super::records::MinionKeys;
use super::state::Write;
use super::{Cluster, Error, Table};
use crate::Failure;
use crate::keys::{Changed, KeyRecord, KeyState, KeyStore};

pub(crate) struct ClusterKeyStore(pub(crate) Arc<Cluster>);

/// The write that puts `new` in the slot of `slot`, unless it is there already.
pub(super) fn change(table: &Table, slot: &KeyRecord, new: Option<&KeyRecord>) -> Option<Write> {
    let old = held(table, slot);
    if old.as_ref() == new {
        return None;
    }
    let mut records = table.keys_of(slot.id());
    records.retain(|record| Some(record) != old.as_ref());
    let keys =
        records.iter().chain(new).map(|record| (record.state().to_string(), record.to_pem()));
    let revoked_at = match old {
        Some(old) if old.state() == KeyState::Accepted => table.next_version(),
        _ => table.revoked_at(slot.id()),
    };
    Some(Write::Keys(MinionKeys { minion: slot.id().clone(), keys: keys.collect(), revoked_at }))
}

pub(super) fn held(table: &Table, slot: &KeyRecord) -> Option<KeyRecord> {
    let mut records = table.keys_of(slot.id()).into_iter();
    records.find(|record| record.state().is_denied() == slot.state().is_denied())
}

impl ClusterKeyStore {
    async fn read<T>(&self, read: impl FnOnce(&Table) -> T) -> Result<T, Error> {
        let state = &self.0.state;
        state.agree(|| state.catch_up()).await?;
        Ok(read(&state.table()))
    }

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
        Ok(self
            .read(|table| table.minions.values().flat_map(MinionKeys::records).collect())
            .await?)
    }

    async fn get(&self, id: &MinionId) -> Result<Vec<KeyRecord>, Failure> {
        Ok(self.read(|table| table.keys_of(id)).await?)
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

    /// A member takes changes from the table itself, in step with the secrets.
    async fn changed(&self) -> Result<Changed, Failure> {
        std::future::pending().await
    }
}
