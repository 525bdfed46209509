//! Each minion's resources on disk. A minion does not register them again when its master restarts.
//!
//! Everything here blocks.

use std::fs;
use std::path::Path;

use salt_proto::{MinionId, msgpack};

use super::Resources;
use crate::Failure;
use crate::runtime::disk::{self, OWNER_FILE, PRIVATE_FOLDER, cannot};

const FOLDER: &str = "sdk-resources";

impl Resources {
    /// Writes a minion's record from the registry to its file. An empty record has no file.
    pub(crate) fn save(&self, cachedir: &Path, host: &MinionId) -> Result<(), Failure> {
        let (folder, record) = (cachedir.join(FOLDER), self.registry.of(host));
        let path = folder.join(host.as_str());
        if record.is_empty() {
            return Ok(disk::remove(&path).map_err(|error| cannot("remove", &path, &error))?);
        }
        let packed = rmp_serde::to_vec_named(&*record)?;
        let written = disk::create_folder(&folder, PRIVATE_FOLDER)
            .and_then(|()| disk::replace(&path, &packed, OWNER_FILE));
        Ok(written.map_err(|error| cannot("write", &path, &error))?)
    }

    /// Loads every record. The files of minions that are no longer accepted are removed, so that a
    /// new minion with the same id does not inherit them.
    pub(crate) fn load(&self, cachedir: &Path) {
        let load = |file: &fs::DirEntry| -> Result<(), Failure> {
            let host: MinionId = file.file_name().to_string_lossy().parse()?;
            match self.minions.keys.accepted(host.as_str()) {
                Some(_) => self.apply(&host, msgpack::unpack(&fs::read(file.path())?)?),
                None => Ok(disk::remove(&file.path())?),
            }
        };
        for file in cachedir.join(FOLDER).read_dir().into_iter().flatten().flatten() {
            if let Err(error) = load(&file) {
                tracing::warn!(%error, "ignoring {:?}", file.path());
            }
        }
    }
}
