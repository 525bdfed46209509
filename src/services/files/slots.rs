use std::hash::Hash;
use std::sync::Arc;

use hashlink::LruCache;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// A bounded cache with a lock for each key, so that when a whole fleet asks for the same value at
/// once, it is computed only once.
pub(super) struct Slots<K, V>(salt_transport::lock::Mutex<LruCache<K, Arc<Mutex<Option<V>>>>>);

impl<K: Eq + Hash, V> Slots<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        Self(LruCache::new(capacity).into())
    }

    pub(super) fn lock(
        &self,
        key: K,
    ) -> impl Future<Output = OwnedMutexGuard<Option<V>>> + use<K, V> {
        let mut slots = self.0.lock();
        let slot = slots.get(&key).cloned().unwrap_or_default();
        slots.insert(key, Arc::clone(&slot));
        slot.lock_owned()
    }
}
