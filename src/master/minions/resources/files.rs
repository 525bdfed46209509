//! Each minion's resources on disk. A minion does not register them again when its master restarts.
//!
//! Everything here blocks.

use std::fs;
use std::path::{Path, PathBuf};

use salt_proto::msgpack::{self, Style};
use salt_proto::{MinionId, Value};

use super::Record;
use crate::Failure;
use crate::runtime::disk::{self, OWNER_FILE, PRIVATE_FOLDER, cannot};

fn folder(cachedir: &Path) -> PathBuf {
    cachedir.join("sdk-resources")
}

/// For an empty record, it removes the file.
pub(super) fn write(cachedir: &Path, host: &MinionId, record: &Record) -> Result<(), Failure> {
    let (folder, mut packed) = (folder(cachedir), Vec::new());
    let path = folder.join(host.as_str());
    if record.is_empty() {
        return Ok(disk::remove(&path).map_err(|error| cannot("remove", &path, &error))?);
    }
    msgpack::pack_into(&mut packed, &Value::encode(record)?, Style::Bin)?;
    let written = disk::create_folder(&folder, PRIVATE_FOLDER)
        .and_then(|()| disk::replace(&path, &packed, OWNER_FILE));
    Ok(written.map_err(|error| cannot("write", &path, &error))?)
}

/// It removes the files of minions that are no longer accepted, so that nobody inherits them.
pub(super) fn read_all(
    cachedir: &Path,
    is_accepted: impl Fn(&MinionId) -> bool,
) -> Vec<(MinionId, Record)> {
    let read = |file: &fs::DirEntry| -> Result<_, Failure> {
        let host: MinionId = file.file_name().to_string_lossy().parse()?;
        if !is_accepted(&host) {
            disk::remove(&file.path())?;
            return Ok(None);
        }
        Ok(Some((host, Record::read(msgpack::unpack(&fs::read(file.path())?)?)?)))
    };
    let files = folder(cachedir).read_dir().into_iter().flatten().flatten();
    let read_or_warn = |file: fs::DirEntry| {
        read(&file)
            .inspect_err(|error| tracing::warn!(%error, "ignoring {:?}", file.path()))
            .ok()?
    };
    files.filter_map(read_or_warn).collect()
}
