//! Each minion's entries, in memory and in Salt's cache files.
//!
//! Whatever touches a file blocks. The caller runs one change at a time, which keeps the files in
//! the order of the changes.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use salt_proto::commands::MineEntry;
use salt_proto::{Map, MinionId, Packed};

use crate::runtime::disk::OWNER_FILE;
use crate::services::minion_cache::MinionCache;
use crate::services::minions;
use crate::services::packed::{self, Stamp};
use crate::{Failure, Master};

pub(super) const BANK: &str = "mine";
/// What one minion may keep. Its interfaces, grains and certificates come to some 50 KiB.
const MAX_BYTES_PER_MINION: usize = 4 << 20;
/// What an entry costs besides its name and value.
const ENTRY_COST: usize = 256;

/// Values by function name. They stay packed, which takes a fraction of the memory.
pub(super) type Entries = BTreeMap<String, Arc<Entry>>;

#[derive(Debug)]
pub(super) struct Entry {
    /// As its minion sent it.
    wire: Packed,
    /// The part of that which readers get.
    value: Packed,
    /// Its `allow_tgt`, as [`MineEntry::split_wire`] gives it.
    rules: Option<Packed>,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.wire.as_bytes() == other.wire.as_bytes()
    }
}

#[derive(Debug)]
struct Held {
    entries: Entries,
    /// That of the minion's file when it was last read or written.
    stamp: Stamp,
    /// The [moment](Store::now) just before the file was last found to have that stamp.
    checked: AtomicU64,
}

#[derive(Debug, Default)]
pub(super) struct Store {
    /// `None` keeps the mine in memory only.
    cache: Option<MinionCache>,
    minions: RwLock<HashMap<MinionId, Held>>,
    moments: AtomicU64,
}

impl Store {
    pub(super) fn new(cache: Option<MinionCache>) -> Self {
        Self { cache, ..Self::default() }
    }

    pub(super) fn entries(&self, minion: &MinionId) -> Entries {
        self.minions.read().get(minion).map(|held| held.entries.clone()).unwrap_or_default()
    }

    /// One function's value of each owner that has it, and the rules on who may read that.
    pub(super) fn values<'a>(
        &self,
        owners: &'a [MinionId],
        function: &str,
    ) -> Vec<(&'a MinionId, Packed, Option<Packed>)> {
        let all = self.minions.read();
        let value = |owner| {
            let entry = all.get(owner)?.entries.get(function)?;
            Some((owner, entry.value.clone(), entry.rules.clone()))
        };
        owners.iter().filter_map(value).collect()
    }

    pub(super) fn owners(&self) -> Vec<MinionId> {
        self.minions.read().keys().cloned().collect()
    }

    /// The minion's file, then where the other releases of Salt keep it.
    fn paths(&self, minion: &MinionId) -> Option<[PathBuf; 2]> {
        self.cache.as_ref().map(|own| [own.file(BANK, minion), own.other().file(BANK, minion)])
    }

    fn stamp(&self, minion: &MinionId) -> Stamp {
        self.cache.as_ref().map(|cache| Stamp::of(&cache.file(BANK, minion))).unwrap_or_default()
    }

    pub(super) fn read(&self, minion: &MinionId) -> Option<Entries> {
        pack(self.paths(minion)?.iter().find_map(|path| packed::read(path))?.into_map()?).ok()
    }

    /// Loads a minion's entries from its file, unless it has sent some already.
    pub(super) fn load(&self, minion: &MinionId) {
        if self.minions.read().contains_key(minion) {
            return;
        }
        let mut stamp = self.stamp(minion);
        let Some(entries) = self.read(minion) else { return };
        // Salt's tools can clear only a file in their own layout.
        if stamp == Stamp::default() {
            match self.save(minion, &entries) {
                Ok(saved) => stamp = saved,
                Err(error) => {
                    tracing::warn!(%minion, %error, "cannot move its mine to this release's layout");
                }
            }
        }
        self.keep(minion, entries, stamp);
    }

    /// A number that is above all that were given before.
    pub(super) fn now(&self) -> u64 {
        self.moments.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// The minions whose files differ from when they were last read or written. A file that has been
    /// checked since the moment `asked` is not checked again, so requests that wait share the work.
    pub(super) fn changed(&self, minions: &[MinionId], asked: u64) -> Vec<MinionId> {
        let Some(cache) = &self.cache else { return Vec::new() };
        let (now, mut files) = (self.now(), cache.stamps(BANK));
        let all = self.minions.read();
        let due = minions.iter().filter_map(|minion| {
            let held =
                all.get(minion).filter(|held| held.checked.load(Ordering::SeqCst) < asked)?;
            Some((minion, held.stamp))
        });
        let due: Vec<_> = due.collect();
        drop(all);
        let (same, changed): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|(minion, known)| files.of(minion) == *known);
        let all = self.minions.read();
        for (minion, stamp) in same {
            if let Some(held) = all.get(minion).filter(|held| held.stamp == stamp) {
                held.checked.fetch_max(now, Ordering::SeqCst);
            }
        }
        changed.into_iter().map(|(minion, _)| minion.clone()).collect()
    }

    /// The functions that are gone from a minion's file, as after `salt-run cache.clear_mine`.
    pub(super) fn cleared(&self, minion: &MinionId) -> Vec<String> {
        if self.changed(std::slice::from_ref(minion), self.now()).is_empty() {
            return Vec::new();
        }
        let stamp = self.stamp(minion);
        let (held, stored) = (self.entries(minion), self.read(minion).unwrap_or_default());
        let gone: Vec<_> =
            held.keys().filter(|name| !stored.contains_key(*name)).cloned().collect();
        if gone.is_empty() {
            self.keep(minion, held, stamp);
        }
        gone
    }

    /// Drops the entries of a minion whose key is gone.
    pub(super) fn forget(&self, minion: &MinionId) {
        self.minions.write().remove(minion);
        if !self.preserves() {
            self.paths(minion).iter().flatten().for_each(|path| packed::remove(path));
        }
    }

    /// Whether a minion's file outlives its key.
    pub(super) fn preserves(&self) -> bool {
        self.cache.as_ref().is_some_and(|cache| cache.preserve)
    }

    pub(super) fn remove_orphans(&self, master: &Master) {
        self.minions.write().retain(|minion, _| minions::is_accepted(master, minion));
        if let Some(cache) = &self.cache {
            cache.remove_orphans(master, BANK);
            cache.other().remove_orphans(master, BANK);
        }
    }

    /// Removes the files of minions for which the cluster has no entries.
    pub(super) fn remove_outdated_files(&self, master: &Master) {
        for minion in minions::accepted(master) {
            // An unreadable file stays, because its entries were never offered to the cluster.
            if !self.minions.read().contains_key(&minion) && self.read(&minion).is_some() {
                self.paths(&minion).iter().flatten().for_each(|path| packed::remove(path));
            }
        }
    }

    /// A change that fails leaves the mine as it was.
    pub(super) fn change(
        &self,
        minion: &MinionId,
        change: impl FnOnce(&mut Entries),
    ) -> Result<(), Failure> {
        let before = self.entries(minion);
        let mut entries = before.clone();
        change(&mut entries);
        if entries == before {
            return Ok(());
        }
        check_size(&entries)?;
        let stamp = self.save(minion, &entries)?;
        self.keep(minion, entries, stamp);
        Ok(())
    }

    /// Takes a minion's entries from the cluster. They stay in memory even if they cannot be saved,
    /// because the next change builds on them.
    pub(super) fn adopt(&self, minion: &MinionId, entries: Entries) -> Result<(), Failure> {
        let stamp = self.stamp(minion);
        let is_saved = stamp != Stamp::default() && self.read(minion).as_ref() == Some(&entries);
        let saved = if is_saved { Ok(stamp) } else { self.save(minion, &entries) };
        self.keep(minion, entries, *saved.as_ref().unwrap_or(&stamp));
        saved.map(drop)
    }

    fn save(&self, minion: &MinionId, entries: &Entries) -> Result<Stamp, Failure> {
        let Some([path, superseded]) = self.paths(minion) else { return Ok(Stamp::default()) };
        let stamp = if entries.is_empty() {
            packed::remove(&path);
            Stamp::default()
        } else {
            packed::write(&path, &to_map(entries).into(), OWNER_FILE)?
        };
        packed::remove(&superseded);
        Ok(stamp)
    }

    fn keep(&self, minion: &MinionId, entries: Entries, stamp: Stamp) {
        if entries.is_empty() {
            self.minions.write().remove(minion);
        } else {
            self.minions.write().insert(minion.clone(), Held { entries, stamp, checked: 0.into() });
        }
    }
}

pub(super) fn check_size(entries: &Entries) -> Result<(), Failure> {
    let size = |entry: &Entry| entry.wire.len() + entry.rules.as_ref().map_or(0, Packed::len);
    let size: usize =
        entries.iter().map(|(name, entry)| name.len() + size(entry) + ENTRY_COST).sum();
    if size > MAX_BYTES_PER_MINION {
        return Err(format!("the minion's mine would be over {MAX_BYTES_PER_MINION} bytes").into());
    }
    Ok(())
}

pub(super) fn to_map(entries: &Entries) -> Map {
    entries.iter().map(|(name, value)| (name.as_str(), value.wire.unpack())).collect()
}

pub(super) fn pack(data: Map) -> Result<Entries, Failure> {
    let entry = |wire: Packed| {
        let (value, rules) = MineEntry::split_wire(&wire)?;
        Ok::<_, Failure>(Arc::new(Entry { wire, value, rules }))
    };
    data.into_iter()
        .map(|(name, value)| Ok((name.decode()?, entry(Packed::of(&value)?)?)))
        .collect()
}
