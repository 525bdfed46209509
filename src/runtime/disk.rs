//! Writing files so that a crash leaves either the old content or the new. Everything here blocks.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

pub(crate) use system::{is_exhaustion, mode, relink, sync_folder, writable_by_strangers};
use tempfile::NamedTempFile;

pub(crate) const OWNER_FILE: u32 = 0o600;
pub(crate) const PUBLIC_FILE: u32 = 0o644;
pub(crate) const PRIVATE_FOLDER: u32 = 0o700;
pub(crate) const PUBLIC_FOLDER: u32 = 0o755;

pub(crate) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Writes `path` whole or not at all, and durably.
pub(crate) fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    write(parent(path), path, content, mode, |file| file.persist(path))
}

/// Writes a file whole or not at all. It outlives the process, but a power cut only once a
/// [`SyncGroup`](super::sync_group::SyncGroup) has synced it.
pub(crate) fn replace_unsynced(path: &Path, content: &[u8], mode: u32) -> io::Result<File> {
    let mut builder = tempfile::Builder::new();
    system::create_with_mode(builder.prefix(".tmp"), mode);
    let mut file = builder.tempfile_in(parent(path))?;
    file.write_all(content)?;
    #[cfg(test)]
    super::simulated::wrote_unsynced(path);
    file.persist(path).map_err(|error| error.error)
}

/// Prepares a file in `staging`, unless that is on another file system, and has `publish` move it.
pub(crate) fn write(
    staging: &Path,
    path: &Path,
    content: &[u8],
    mode: u32,
    publish: impl Fn(NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> io::Result<()> {
    let folder = parent(path);
    let write_in = |staging| {
        let mut file = tempfile::Builder::new().prefix(".tmp").tempfile_in(staging)?;
        file.write_all(content)?;
        system::set_access(file.as_file(), mode, folder)?;
        file.as_file().sync_all()?;
        publish(file).map(drop).map_err(|error| error.error)
    };
    write_in(staging).or_else(|error| match error.kind() {
        ErrorKind::CrossesDevices | ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => {
            write_in(folder)
        }
        _ => Err(error),
    })?;
    sync_folder(folder)
}

/// Removes a file durably, if it exists.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match if_found(fs::remove_file(path))? {
        Some(()) => sync_folder(parent(path)),
        None => Ok(()),
    }
}

/// Creates a folder unless it exists. Missing parents get the usual mode.
pub(crate) fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(parent(path))?;
    match system::create_folder(path, mode) {
        Err(_) if path.is_dir() => Ok(()),
        other => other.and_then(|()| sync_folder(parent(path))),
    }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(unix)]
mod system {
    use std::fs::{self, DirBuilder, File, Metadata, Permissions};
    use std::io;
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown, lchown, symlink};
    use std::path::Path;

    use rustix::io::Errno;
    use rustix::process::{geteuid, getgroups};

    pub(crate) fn mode(metadata: &Metadata) -> Option<u32> {
        Some(metadata.mode() & 0o7777)
    }

    /// Salt's rule for files that decide on keys.
    pub(crate) fn writable_by_strangers(metadata: &Metadata, trust_group: bool) -> bool {
        let own_group = || {
            !geteuid().is_root()
                || getgroups().is_ok_and(|all| all.iter().any(|g| g.as_raw() == metadata.gid()))
        };
        let mode = metadata.mode();
        mode & 0o002 != 0 || (mode & 0o020 != 0 && !(trust_group && own_group()))
    }

    /// Whether the process ran out of something, which says nothing about the file.
    pub(crate) fn is_exhaustion(error: &io::Error) -> bool {
        matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
    }

    /// Points `link` at `target` in one step.
    pub(crate) fn relink(link: &Path, target: &Path) -> io::Result<()> {
        let folder = super::parent(link);
        let staged = tempfile::Builder::new().make_in(folder, |path| symlink(target, path))?;
        staged.persist(link).map_err(|error| error.error)?;
        sync_folder(folder)
    }

    /// Salt's packages run the master as the user who owns the folder. What root adds goes to that
    /// user too, where the file system allows it.
    fn owner_to_inherit(folder: &Path) -> Option<u32> {
        fs::metadata(folder).ok().filter(|_| geteuid().is_root()).map(|folder| folder.uid())
    }

    pub(super) fn set_access(file: &File, mode: u32, folder: &Path) -> io::Result<()> {
        let _ = fchown(file, owner_to_inherit(folder), None);
        file.set_permissions(Permissions::from_mode(mode))
    }

    pub(super) fn create_with_mode(builder: &mut tempfile::Builder<'_, '_>, mode: u32) {
        builder.permissions(Permissions::from_mode(mode));
    }

    pub(super) fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
        DirBuilder::new().mode(mode).create(path)?;
        if mode != super::PRIVATE_FOLDER {
            let _ = lchown(path, owner_to_inherit(super::parent(path)), None);
        }
        Ok(())
    }

    pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
        match File::open(path)?.sync_all() {
            // Some network file systems cannot sync a folder.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            other => other,
        }
    }
}

/// Elsewhere files inherit their folder's access rules.
#[cfg(not(unix))]
mod system {
    use std::fs::{self, File, Metadata};
    use std::io;
    use std::path::Path;

    pub(crate) fn mode(_: &Metadata) -> Option<u32> {
        None
    }

    pub(crate) fn writable_by_strangers(_: &Metadata, _: bool) -> bool {
        false
    }

    pub(crate) fn is_exhaustion(error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::OutOfMemory
    }

    pub(crate) fn relink(_: &Path, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn set_access(_: &File, _: u32, _: &Path) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn create_with_mode(_: &mut tempfile::Builder<'_, '_>, _: u32) {}

    pub(super) fn create_folder(path: &Path, _: u32) -> io::Result<()> {
        fs::create_dir(path)
    }

    pub(crate) fn sync_folder(_: &Path) -> io::Result<()> {
        Ok(())
    }
}

/// The same error, saying what was tried on which file.
pub(crate) fn cannot(action: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}
