//! The threads on which a minion does blocking work, and the records that it keeps in `cachedir`.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use salt_transport::lock::Mutex;
use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::config::MinionConfig;
use crate::runtime::disk;
use crate::runtime::pool::Pool;
use crate::runtime::sync_group::SyncGroup;

/// Clones share threads and flushes of the disk, which is how the devices of a host share them.
#[derive(Clone, Default)]
pub(super) struct Storage {
    pub(super) pool: Pool,
    sync_groups: Arc<Mutex<HashMap<PathBuf, Arc<SyncGroup>>>>,
}

impl Storage {
    /// The group that syncs the files below `root`, which must exist. Blocks.
    pub(super) fn sync_group(&self, root: &Path) -> io::Result<Arc<SyncGroup>> {
        let mut groups = self.sync_groups.lock();
        if let Some(group) = groups.get(root) {
            return Ok(Arc::clone(group));
        }
        let group = Arc::new(SyncGroup::open(root, self.pool.clone())?);
        groups.insert(root.to_owned(), Arc::clone(&group));
        Ok(group)
    }
}

/// The folder of one minion's records, if it has a `cachedir`.
pub(super) fn folder(config: &MinionConfig) -> Option<PathBuf> {
    Some(config.cachedir.as_ref()?.join("sdk").join(config.id.as_str()))
}

/// Decodes a record, which must be a MessagePack map with this `version`.
pub(super) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8], version: u32) -> Result<T, Failure> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    if rmp_serde::from_slice::<Header>(bytes)?.version != version {
        return Err(format!("the file is not in format version {version}").into());
    }
    Ok(rmp_serde::from_slice(bytes)?)
}

/// Replaces a record durably, in a file that only its owner can read. Blocks.
pub(super) fn save(path: &Path, record: &impl Serialize) -> Result<(), Failure> {
    disk::create_folder(disk::parent(path), disk::PRIVATE_FOLDER)?;
    Ok(disk::replace(path, &rmp_serde::to_vec_named(record)?, disk::OWNER_FILE)?)
}
