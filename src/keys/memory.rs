use std::collections::HashMap;

use salt_proto::MinionId;
use salt_transport::lock::Mutex;

use super::{Changed, KeyRecord, KeyStore};
use crate::Failure;

/// Keeps minion keys in memory only. They are gone when it is dropped.
#[derive(Debug, Default)]
pub struct MemoryKeyStore {
    records: Mutex<HashMap<(MinionId, bool), KeyRecord>>,
}

impl MemoryKeyStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

fn slot(record: &KeyRecord) -> (MinionId, bool) {
    (record.id().clone(), record.state().is_denied())
}

/// A store that starts with these records, such as those of [`Keys::list`](super::Keys::list).
impl FromIterator<KeyRecord> for MemoryKeyStore {
    fn from_iter<I: IntoIterator<Item = KeyRecord>>(records: I) -> Self {
        let records = records.into_iter().map(|record| (slot(&record), record));
        Self { records: Mutex::new(records.collect()) }
    }
}

impl KeyStore for MemoryKeyStore {
    async fn list(&self) -> Result<Vec<KeyRecord>, Failure> {
        Ok(self.records.lock().values().cloned().collect())
    }

    async fn put(&self, record: &KeyRecord) -> Result<(), Failure> {
        self.records.lock().insert(slot(record), record.clone());
        Ok(())
    }

    async fn remove(&self, record: &KeyRecord) -> Result<(), Failure> {
        self.records.lock().remove(&slot(record));
        Ok(())
    }

    async fn get(&self, id: &MinionId) -> Result<Vec<KeyRecord>, Failure> {
        let records = self.records.lock();
        let held = |denied| records.get(&(id.clone(), denied)).cloned();
        Ok(held(false).into_iter().chain(held(true)).collect())
    }

    async fn insert(&self, record: &KeyRecord) -> Result<bool, Failure> {
        let mut records = self.records.lock();
        let before = records.len();
        records.entry(slot(record)).or_insert_with(|| record.clone());
        Ok(records.len() > before)
    }

    async fn changed(&self) -> Result<Changed, Failure> {
        std::future::pending().await
    }
}
