//! Hashes and listings, remembered for as long as the disk shows no change.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::hash::Hash;
use std::io::{self, Seek};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Mutex;

use crate::runtime::digest::HashType;
use crate::runtime::tasks::blocking;
use crate::services::roots::{Listing, Stamp};

/// About 15 MiB, and more files than a fleet's states use.
const MAX_HASHES: usize = 50_000;
/// Under `__env__`, minions can name any number of environments.
const MAX_LISTINGS: usize = 128;
/// How often to hash a file that changes meanwhile, before giving up.
const HASH_ATTEMPTS: usize = 3;

/// One lock for each key, so that a fleet that asks the same thing at once has it worked out once.
struct Slots<K, V>(parking_lot::Mutex<HashMap<K, Arc<Mutex<Option<V>>>>>);

impl<K, V> Default for Slots<K, V> {
    fn default() -> Self {
        Self(parking_lot::Mutex::default())
    }
}

impl<K: Eq + Hash, V> Slots<K, V> {
    fn slot(&self, key: K, limit: usize) -> Arc<Mutex<Option<V>>> {
        let mut slots = self.0.lock();
        if slots.len() >= limit && !slots.contains_key(&key) {
            slots.retain(|_, _| fastrand::bool());
        }
        Arc::clone(slots.entry(key).or_default())
    }
}

#[derive(Default)]
pub(super) struct Hashes(Slots<Stamp, String>);

impl Hashes {
    /// The hash of an open file, which had this status when it was opened.
    pub(super) async fn of(
        &self,
        file: File,
        status: &Metadata,
        kind: HashType,
    ) -> io::Result<String> {
        let stamp = Stamp::of(status);
        if !stamp.is_settled() {
            return blocking(move || Ok(hash(&file, kind)?.0)).await;
        }
        let mut slot = self.0.slot(stamp, MAX_HASHES).lock_owned().await;
        if let Some(known) = &*slot {
            return Ok(known.clone());
        }
        blocking(move || {
            let (hash, hashed) = hash(&file, kind)?;
            *slot = (hashed == stamp).then(|| hash.clone());
            Ok(hash)
        })
        .await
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

/// Each with the time at which it was last compared with the disk.
#[derive(Default)]
pub(super) struct Listings(Slots<String, (Instant, Arc<Listing>)>);

impl Listings {
    /// A listing that was true at some time after this call. `list` is given the outdated one.
    pub(super) async fn get(
        &self,
        saltenv: &str,
        list: impl FnOnce(Option<&Listing>) -> io::Result<Listing> + Send + 'static,
    ) -> io::Result<Arc<Listing>> {
        let asked = Instant::now();
        let mut slot = self.0.slot(saltenv.to_owned(), MAX_LISTINGS).lock_owned().await;
        if let Some((_, listing)) = slot.as_ref().filter(|(checked, _)| *checked > asked) {
            return Ok(Arc::clone(listing));
        }
        blocking(move || {
            let checked = Instant::now();
            let listing = match slot.take() {
                Some((_, known)) if known.is_current() => known,
                outdated => Arc::new(list(outdated.as_ref().map(|(_, listing)| &**listing))?),
            };
            *slot = Some((checked, Arc::clone(&listing)));
            Ok(listing)
        })
        .await
    }
}
