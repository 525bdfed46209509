//! Salt's `.p` cache files. Everything here blocks.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use salt_proto::Value;
use salt_proto::msgpack::{self, Style};

use crate::runtime::disk::{self, PUBLIC_FOLDER, cannot, if_found};

/// A file that cannot be read counts as absent, with a warning: it is only a cache.
pub(super) fn read(path: &Path) -> Option<Value> {
    let read = || {
        if_found(fs::read(path))?
            .map(|bytes| msgpack::unpack(&bytes).map_err(io::Error::other))
            .transpose()
    };
    read().inspect_err(|error| tracing::warn!(%error, "ignoring {}", path.display())).ok()?
}

pub(super) fn pack(value: &Value) -> io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    msgpack::pack_into(&mut packed, value, Style::Bin).map_err(io::Error::other)?;
    Ok(packed)
}

/// Gives the stamp of what was written, even if the file has been cleared since.
pub(super) fn write(path: &Path, value: &Value, mode: u32) -> io::Result<Stamp> {
    Ok(write_bytes(path, &pack(value)?, mode)?.metadata()?.into())
}

/// Replaces a file in one step, without syncing it. Creates its folder if that is missing.
pub(super) fn write_bytes(path: &Path, content: &[u8], mode: u32) -> io::Result<File> {
    let written = match disk::replace_unsynced(path, content, mode) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            disk::create_folder(disk::parent(path), PUBLIC_FOLDER)
                .and_then(|()| disk::replace_unsynced(path, content, mode))
        }
        other => other,
    };
    written.map_err(|error| cannot("write", path, &error))
}

pub(super) fn remove(path: &Path) {
    if let Err(error) = if_found(fs::remove_file(path)) {
        tracing::warn!("{}", cannot("remove", path, &error));
    }
}

/// Tells whether a file was removed or rewritten, as `salt-run cache.clear_*` does.
///
/// Take it before reading the file, or from [`write()`]. A later one could hide a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp(Option<(u64, Option<SystemTime>)>);

impl Stamp {
    /// The default stamp is that of a missing file.
    pub(super) fn of(path: &Path) -> Self {
        fs::metadata(path).map(Self::from).unwrap_or_default()
    }
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        Self(Some((file.len(), file.modified().ok())))
    }
}

/// A folder that is opened once for all the files whose stamps are taken, so that the system need not
/// follow its path each time.
pub(super) struct StampedFolder {
    path: PathBuf,
    #[cfg(unix)]
    opened: std::cell::OnceCell<Option<File>>,
}

impl StampedFolder {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            #[cfg(unix)]
            opened: Default::default(),
        }
    }

    /// As [`Stamp::of`], for a path within the folder.
    pub(super) fn stamp(&self, file: &str) -> Stamp {
        #[cfg(unix)]
        if let Some(folder) = self.opened.get_or_init(|| File::open(&self.path).ok()) {
            let status = rustix::fs::statat(folder, file, rustix::fs::AtFlags::empty());
            let Ok(status) = status else { return Stamp::default() };
            if let Ok(seconds) = status.st_mtime.try_into() {
                let since = std::time::Duration::new(seconds, status.st_mtime_nsec as u32);
                return Stamp(Some((
                    status.st_size as u64,
                    SystemTime::UNIX_EPOCH.checked_add(since),
                )));
            }
        }
        Stamp::of(&self.path.join(file))
    }
}
