//! A cache that is bounded in bytes. Nothing in it expires, so a result must follow from its key
//! alone, or be checked before each use.

use std::fmt;
use std::hash::Hash;

use hashlink::LruCache;
use salt_transport::lock::Mutex;

/// What an entry costs besides its value.
const ENTRY_BYTES: usize = 256;

/// It drops the entries that were used longest ago to stay within a number of bytes.
pub(super) struct Memo<K, V> {
    max_bytes: usize,
    entries: Mutex<Entries<K, V>>,
}

struct Entries<K, V> {
    by_key: LruCache<K, (V, usize)>,
    bytes: usize,
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, entries: Entries { by_key: LruCache::new_unbounded(), bytes: 0 }.into() }
    }

    pub(super) fn get(&self, key: &K) -> Option<V> {
        self.entries.lock().by_key.get(key).map(|(value, _)| value.clone())
    }

    /// `bytes` is about the memory of the value. One that could never fit is not kept.
    pub(super) fn insert(&self, key: K, value: V, bytes: usize) {
        let bytes = bytes.saturating_add(ENTRY_BYTES);
        if bytes > self.max_bytes {
            return;
        }
        let mut entries = self.entries.lock();
        entries.bytes += bytes;
        entries.bytes -= entries.by_key.insert(key, (value, bytes)).map_or(0, |(_, old)| old);
        while entries.bytes > self.max_bytes
            && let Some((_, (_, freed))) = entries.by_key.remove_lru()
        {
            entries.bytes -= freed;
        }
    }
}

impl<K, V> fmt::Debug for Memo<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memo").field("bytes", &self.entries.lock().bytes).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_entries_used_last_within_its_bytes() {
        let memo = Memo::new(3 * (100 + ENTRY_BYTES));
        for key in [1, 2, 2, 3] {
            memo.insert(key, key, 100);
        }
        assert_eq!(memo.get(&1), Some(1));
        memo.insert(4, 4, 100);
        memo.insert(5, 5, 10_000);
        assert_eq!(
            [1, 2, 3, 4, 5].map(|key| memo.get(&key)),
            [Some(1), None, Some(3), Some(4), None]
        );
    }
}
