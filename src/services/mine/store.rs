//! Each minion's entries, in memory and in Salt's cache files.
//!
//! Whatever touches a file blocks. The caller runs one change at a time, which keeps the files in
//! the order of the changes.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use salt_proto::{Map, MinionId, Value, msgpack};

use crate::runtime::disk::OWNER_FILE;
use crate::services::minion_cache::MinionCache;
use crate::services::minions;
use crate::services::packed::{self, Stamp};
use crate::{Failure, Master};

pub(super) const BANK: &str = "mine";
/// What one minion may keep. Its interfaces, grains and certificates come to some 50 KiB.
const MAX_BYTES_PER_MINION: usize = 4 << 20;
/// What an entry costs besides its name and value.
const ENTRY_COST: usize = 128;

/// Values by function name. They stay packed, which takes a fraction of the memory.
pub(super) type Entries = BTreeMap<String, Arc<[u8]>>;

#[derive(Debug, Default)]
pub(super) struct Store {
    /// `None` keeps the mine in memory only.
    cache: Option<MinionCache>,
    /// With the stamp of the minion's file when it was last read or written.
    minions: RwLock<HashMap<MinionId, (Entries, Stamp)>>,
}

impl Store {
    pub(super) fn new(cache: Option<MinionCache>) -> Self {
        Self { cache, ..Self::default() }
    }

    pub(super) fn entries(&self, minion: &MinionId) -> Entries {
        self.minions.read().get(minion).map(|(entries, _)| entries.clone()).unwrap_or_default()
    }

    pub(super) fn entry(&self, minion: &MinionId, function: &str) -> Option<Arc<[u8]>> {
        self.minions.read().get(minion)?.0.get(function).cloned()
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

    /// Whether a minion's file differs from when it was last read or written.
    pub(super) fn has_changed(&self, minion: &MinionId) -> bool {
        let known = self.minions.read().get(minion).map(|(_, stamp)| *stamp);
        known.is_some_and(|known| known != self.stamp(minion))
    }

    /// The functions that are gone from a minion's file, as after `salt-run cache.clear_mine`.
    pub(super) fn cleared(&self, minion: &MinionId) -> Vec<String> {
        if !self.has_changed(minion) {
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
            self.minions.write().insert(minion.clone(), (entries, stamp));
        }
    }
}

pub(super) fn check_size(entries: &Entries) -> Result<(), Failure> {
    let size: usize =
        entries.iter().map(|(name, value)| name.len() + value.len() + ENTRY_COST).sum();
    if size > MAX_BYTES_PER_MINION {
        return Err(format!("the minion's mine would be over {MAX_BYTES_PER_MINION} bytes").into());
    }
    Ok(())
}

pub(super) fn to_map(entries: &Entries) -> Map {
    entries.iter().map(|(name, value)| (name.as_str(), unpack(value))).collect()
}

pub(super) fn pack(data: Map) -> Result<Entries, Failure> {
    data.into_iter()
        .map(|(name, value)| Ok((name.decode()?, msgpack::pack(&value)?.into())))
        .collect()
}

pub(super) fn unpack(packed: &[u8]) -> Value {
    msgpack::unpack(packed).unwrap_or_default()
}
