//! Hashes and listings, remembered for as long as the disk shows no change.

use std::fs::{File, Metadata};
use std::hash::Hash;
use std::io::{self, Seek};
use std::sync::Arc;
use std::time::Instant;

use hashlink::LruCache;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::Pool;
use crate::runtime::digest::HashType;
use crate::services::roots::{Listing, Stamp};

/// More files than a fleet's states use. A full cache takes about 15 MiB.
const MAX_HASHES: usize = 50_000;
/// Under `__env__`, minions can name any number of environments.
const MAX_LISTINGS: usize = 128;
/// How often to hash a file that changes meanwhile, before giving up.
const HASH_ATTEMPTS: usize = 3;

/// A bounded cache with a lock for each key, so that when a whole fleet asks for the same value at
/// once, it is computed only once.
struct Slots<K, V>(parking_lot::Mutex<LruCache<K, Arc<Mutex<Option<V>>>>>);

impl<K: Eq + Hash, V> Slots<K, V> {
    fn new(capacity: usize) -> Self {
        Self(LruCache::new(capacity).into())
    }

    fn lock(&self, key: K) -> impl Future<Output = OwnedMutexGuard<Option<V>>> + use<K, V> {
        let mut slots = self.0.lock();
        let slot = slots.get(&key).cloned().unwrap_or_default();
        slots.insert(key, Arc::clone(&slot));
        slot.lock_owned()
    }
}

pub(super) struct Cache {
    pool: Pool,
    hashes: Slots<Stamp, String>,
    /// Each with the time at which it was last compared with the disk.
    listings: Slots<String, (Instant, Arc<Listing>)>,
}

impl Cache {
    pub(super) fn new(pool: Pool) -> Self {
        Self { pool, hashes: Slots::new(MAX_HASHES), listings: Slots::new(MAX_LISTINGS) }
    }

    /// The hash of an open file, which had this status when it was opened.
    pub(super) async fn hash(
        &self,
        file: File,
        status: &Metadata,
        kind: HashType,
    ) -> io::Result<String> {
        let stamp = Stamp::of(status);
        if !stamp.is_settled() {
            return self.pool.io(move || Ok(hash(&file, kind)?.0)).await;
        }
        let mut slot = self.hashes.lock(stamp).await;
        if let Some(known) = &*slot {
            return Ok(known.clone());
        }
        let fill = move || {
            let (hash, hashed) = hash(&file, kind)?;
            *slot = (hashed == stamp).then(|| hash.clone());
            Ok(hash)
        };
        self.pool.io(fill).await
    }

    /// A listing that matched the disk at some time after this call. If the cached one is out of
    /// date, `list` is given that and makes a new one.
    pub(super) async fn listing(
        &self,
        saltenv: &str,
        list: impl FnOnce(Option<&Listing>) -> io::Result<Listing> + Send + 'static,
    ) -> io::Result<Arc<Listing>> {
        let asked = Instant::now();
        let mut slot = self.listings.lock(saltenv.to_owned()).await;
        if let Some((_, listing)) = slot.as_ref().filter(|(checked, _)| *checked > asked) {
            return Ok(Arc::clone(listing));
        }
        let refresh = move || {
            let checked = Instant::now();
            let listing = match slot.take() {
                Some((_, known)) if known.is_current() => known,
                outdated => Arc::new(list(outdated.as_ref().map(|(_, listing)| &**listing))?),
            };
            *slot = Some((checked, Arc::clone(&listing)));
            Ok(listing)
        };
        self.pool.io(refresh).await
    }
}

/// A hash, with the stamp that the file had from start to end of reading it.
fn hash(mut file: &File, kind: HashType) -> io::Result<(String, Stamp)> {
    for _ in 0..HASH_ATTEMPTS {
        let before = file.metadata()?;
        file.rewind()?;
        let hash = kind.of(io::Read::take(file, before.len()))?;
        if Stamp::of(&file.metadata()?) == Stamp::of(&before) {
            return Ok((hash, Stamp::of(&before)));
        }
    }
    Err(io::Error::other("the file keeps changing while it is read"))
}
