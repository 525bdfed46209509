//! The names in a folder, which are read again only once it has changed. Everything here blocks.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, FileType};

use super::Stamp;
use crate::runtime::disk::if_found;
use crate::services::memo::Memo;

/// The names of about a million files.
const MAX_BYTES: usize = 64 << 20;

/// Sorted by the bytes of their names.
pub(super) type Entries = Arc<[Entry]>;

pub(super) struct Entry {
    pub(super) name: Box<OsStr>,
    pub(super) is_link: bool,
    pub(super) is_folder: bool,
}

#[derive(Debug)]
pub(super) struct EntryCache(Memo<(PathBuf, Stamp), Entries>);

impl Default for EntryCache {
    fn default() -> Self {
        Self(Memo::new(MAX_BYTES))
    }
}

impl EntryCache {
    /// It stops after `most` entries.
    pub(super) fn of(&self, path: &Path, dir: Dir, most: usize) -> io::Result<(Dir, Entries)> {
        let file = dir.into_std_file();
        // Taken before reading, since a later stamp could hide a change.
        let stamp = Some(Stamp::of(&file.metadata()?)).filter(Stamp::is_settled);
        let dir = Dir::from_std_file(file);
        let key = stamp.map(|stamp| (path.to_owned(), stamp));
        if let Some(known) = key.as_ref().and_then(|key| self.0.get(key)) {
            return Ok((dir, known));
        }
        let entries = read(&dir, most)?;
        if let Some(key) = key {
            let bytes: usize =
                entries.iter().map(|entry| 2 * size_of::<Entry>() + entry.name.len()).sum();
            self.0.insert(key, Arc::clone(&entries), path.as_os_str().len() + bytes);
        }
        Ok((dir, entries))
    }
}

fn read(dir: &Dir, most: usize) -> io::Result<Entries> {
    let mut entries = Vec::new();
    for entry in dir.entries()?.take(most) {
        let entry = entry?;
        let (name, mut kind) = (entry.file_name(), entry.file_type()?);
        // Some file systems do not say.
        if kind == FileType::unknown() {
            let Some(metadata) = if_found(dir.symlink_metadata(&name))? else { continue };
            kind = metadata.file_type();
        }
        entries.push(Entry {
            name: name.into(),
            is_link: kind.is_symlink(),
            is_folder: kind.is_dir(),
        });
    }
    entries.sort_unstable_by(|a, b| a.name.as_encoded_bytes().cmp(b.name.as_encoded_bytes()));
    Ok(entries.into())
}

/// The entries of the folder at `path` that a listing by `prefix` needs: those that lead to it, and
/// those whose paths start with it.
pub(super) fn towards<'a>(entries: &'a [Entry], path: &str, prefix: &str) -> &'a [Entry] {
    let below = match path {
        "" => Some(prefix),
        _ => prefix.strip_prefix(path).and_then(|rest| rest.strip_prefix('/')),
    };
    let Some(below) = below else { return entries };
    let (start, is_whole) = below.split_once('/').map_or((below, false), |(step, _)| (step, true));
    let first = entries.partition_point(|entry| entry.name.as_encoded_bytes() < start.as_bytes());
    let onwards = entries.split_at(first).1;
    let fits = |entry: &Entry| {
        let name = entry.name.as_encoded_bytes();
        name.starts_with(start.as_bytes()) && (!is_whole || name.len() == start.len())
    };
    onwards.split_at(onwards.partition_point(fits)).0
}
