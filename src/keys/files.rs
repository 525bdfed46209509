//! Reading and writing key files. Everything here blocks.

use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Read};
use std::path::Path;

use tracing::warn;
use zeroize::Zeroizing;

use super::KeyError;
use crate::runtime::disk::{self, if_found};
pub(super) use crate::runtime::disk::{PRIVATE_FOLDER, PUBLIC_FILE, PUBLIC_FOLDER};
pub(super) use crate::runtime::disk::{is_exhaustion, mode, parent, relink, writable_by_strangers};

/// Twice a 16,384-bit private key saved as UTF-16.
pub(super) const MAX_KEY_BYTES: u64 = 64 * 1024;

pub(super) const PRIVATE_FILE: u32 = 0o400;

/// `None` if nothing is there. A link that leads nowhere is an error, not an absence.
pub(super) fn metadata(path: &Path) -> Result<Option<Metadata>, KeyError> {
    match if_found(fs::metadata(path)).map_err(KeyError::io("read", path))? {
        None if path.is_symlink() => {
            Err(KeyError::unusable(path, "it is a link to a missing file"))
        }
        found => Ok(found),
    }
}

/// The text of a file, however it was saved. `None` if there is no such file.
pub(super) fn read_text(path: &Path, limit: u64) -> Result<Option<Zeroizing<String>>, KeyError> {
    let Some(metadata) = metadata(path)? else { return Ok(None) };
    // Opening a pipe would wait for a writer.
    if !metadata.is_file() {
        return Err(KeyError::unusable(path, "it is not a regular file"));
    }
    let Some(file) = if_found(File::open(path)).map_err(KeyError::io("read", path))? else {
        return Ok(None);
    };
    // Growing the buffer would leave copies of a private key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(metadata.len().min(limit) as usize + 1));
    file.take(limit + 1).read_to_end(&mut bytes).map_err(KeyError::io("read", path))?;
    if bytes.len() as u64 > limit {
        return Err(KeyError::unusable(path, format!("it is larger than {limit} bytes")));
    }
    let text =
        crate::runtime::text::decode(&bytes).map_err(|error| KeyError::unusable(path, error))?;
    Ok(Some(Zeroizing::new(text)))
}

/// Writes `path` whole or not at all, and durably.
///
/// The temporary file goes into `staging`, because Salt 3008 takes even a hidden file in a key
/// folder for a minion's key.
pub(super) fn replace(staging: &Path, path: &Path, text: &str, mode: u32) -> Result<(), KeyError> {
    disk::write(staging, path, text.as_bytes(), mode, |file| file.persist(path))
        .map_err(KeyError::io("write", path))
}

/// Like [`replace`], but leaves an existing file alone and returns `false`.
pub(super) fn create(staging: &Path, path: &Path, text: &str, mode: u32) -> Result<bool, KeyError> {
    match disk::write(staging, path, text.as_bytes(), mode, |file| file.persist_noclobber(path)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|()| true).map_err(KeyError::io("write", path)),
    }
}

/// Removes a file durably, if it exists.
pub(super) fn remove(path: &Path) -> Result<(), KeyError> {
    disk::remove(path).map_err(KeyError::io("remove", path))
}

/// Creates a folder unless it exists. Missing parents get the usual mode.
pub(super) fn create_folder(path: &Path, mode: u32) -> Result<(), KeyError> {
    disk::create_folder(path, mode).map_err(KeyError::io("create the folder", path))
}

/// Warns if `path` has any of the permission bits in `unwanted`.
pub(super) fn warn_if_loose(path: &Path, unwanted: u32) {
    let mode = fs::metadata(path).ok().as_ref().and_then(mode).unwrap_or(0);
    if mode & unwanted != 0 {
        let (path, tight) = (path.display(), mode & !unwanted);
        warn!("{path} is open to other users (mode {mode:04o}); run `chmod {tight:o}` on it");
    }
}
