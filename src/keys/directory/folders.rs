//! Single key files with their times, from which a cluster's member works out what an operator has
//! changed. Everything here blocks. Times are in microseconds since 1970.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::path::Path;
use std::time::{Duration, SystemTime};

use salt_proto::MinionId;
use serde::{Deserialize, Serialize};

use super::changes::{TEMPORARY_LIFE, looks_temporary};
use super::layout::Layout;
use crate::keys::{KeyError, KeyRecord, KeyState};
use crate::runtime::timestamp::Timestamp;

#[derive(Debug)]
pub(crate) struct KeyFolders(Layout);

/// Differs for a folder that was removed and made again, or swapped for another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FolderId {
    inode: u64,
    /// The inode alone would not do, because file systems reuse one at once.
    created: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FolderStatus {
    pub(crate) id: FolderId,
    pub(crate) modified: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct KeyFile {
    pub(crate) record: KeyRecord,
    pub(crate) modified: u64,
}

impl KeyFolders {
    /// Creates the folders that are missing.
    pub(crate) fn create(pki_dir: &Path) -> Result<Self, KeyError> {
        Layout::create(pki_dir).map(Self)
    }

    /// In the order of [`KeyState::ALL`]. `None` for a folder that is missing.
    pub(crate) fn status(&self) -> [Option<FolderStatus>; 4] {
        self.0.folders().map(|folder| {
            let metadata = fs::metadata(folder).ok()?;
            #[cfg(unix)]
            let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
            #[cfg(not(unix))]
            let inode = 0;
            let created = metadata.created().ok().map(|time| Timestamp::from(time).0);
            Some(FolderStatus { id: FolderId { inode, created }, modified: modified(&metadata) })
        })
    }

    /// The state and time of each id's files, without reading them.
    pub(crate) fn list(&self) -> Result<BTreeMap<MinionId, Vec<(KeyState, u64)>>, KeyError> {
        let mut listing = BTreeMap::<_, Vec<_>>::new();
        for state in KeyState::ALL {
            for id in self.0.ids(state)? {
                let Some(modified) = self.modified(&id, state) else { continue };
                let is_fresh = Timestamp(modified).age() < TEMPORARY_LIFE;
                if !(is_fresh && looks_temporary(&id)) {
                    listing.entry(id).or_default().push((state, modified));
                }
            }
        }
        Ok(listing)
    }

    /// Every file of an id, including one that is overridden, as a pending key is by an accepted
    /// one.
    pub(crate) fn read(&self, id: &MinionId) -> Result<Vec<KeyFile>, KeyError> {
        let mut files = Vec::new();
        for state in KeyState::ALL {
            if let Some(record) = self.0.read(id, state)?
                && let Some(modified) = self.modified(id, state)
            {
                files.push(KeyFile { record, modified });
            }
        }
        Ok(files)
    }

    /// `None` if there is no such file. A folder of that name does not count.
    pub(crate) fn modified(&self, id: &MinionId, state: KeyState) -> Option<u64> {
        let metadata = fs::symlink_metadata(self.0.file(id, state)).ok()?;
        (!metadata.is_dir()).then(|| modified(&metadata))
    }

    /// Sets a file's time, if this user may.
    pub(crate) fn touch(&self, id: &MinionId, state: KeyState, time: u64) {
        let time = SystemTime::UNIX_EPOCH + Duration::from_micros(time);
        let _ = File::open(self.0.file(id, state)).and_then(|file| file.set_modified(time));
    }

    /// Writes a record's file, and removes the others of its slot.
    pub(crate) fn put(&self, record: &KeyRecord) -> Result<(), KeyError> {
        self.0.put(record)
    }

    /// Removes all files of a record's slot.
    pub(crate) fn remove(&self, record: &KeyRecord) -> Result<(), KeyError> {
        self.0.remove(record)
    }
}

fn modified(metadata: &Metadata) -> u64 {
    metadata.modified().map_or(0, |time| Timestamp::from(time).0)
}
