//! One open root. The system resolves paths beneath it, so a link that is swapped in at the last
//! moment cannot lead out. Everything here blocks.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};

use super::links::real_path;
use super::paths::{about, is_absence};

pub(crate) struct Folder {
    dir: Dir,
    path: PathBuf,
    links_out: bool,
}

/// What a path leads to.
pub(crate) enum Lookup<T> {
    Found(T),
    Absent,
    /// A link that leaves the root, and may not be followed.
    Outside,
}

impl Folder {
    pub(super) fn open(path: &Path, links_out: bool) -> io::Result<Self> {
        let dir = Dir::open_ambient_dir(path, ambient_authority())?;
        Ok(Self { dir, path: path.to_owned(), links_out })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn is_confined(&self) -> bool {
        !self.links_out
    }

    /// Makes a folder below this one a root of its own.
    pub(super) fn descend(&self, path: &Path) -> io::Result<Lookup<Self>> {
        Ok(match self.subfolder(path)? {
            Lookup::Found(dir) => {
                Lookup::Found(Self { dir, path: self.path.join(path), links_out: self.links_out })
            }
            Lookup::Absent => Lookup::Absent,
            Lookup::Outside => Lookup::Outside,
        })
    }

    pub(super) fn subfolder(&self, path: &Path) -> io::Result<Lookup<Dir>> {
        self.resolve(&Path::new(".").join(path), |dir, path| dir.open_dir(path))
    }

    /// Follows any link. Nothing that is read from this folder may reach a minion.
    pub(super) fn unconfined_subfolder(&self, path: &Path) -> io::Result<Lookup<Dir>> {
        self.classify(path, Dir::open_ambient_dir(self.path.join(path), ambient_authority()))
    }

    /// Opens a regular file for reading. Anything else counts as absent.
    pub(crate) fn file(&self, path: &str) -> io::Result<Lookup<(File, Metadata)>> {
        let mut options = OpenOptions::new();
        options.read(true);
        // Opening a named pipe would otherwise wait for a writer.
        #[cfg(unix)]
        cap_std::fs::OpenOptionsExt::custom_flags(&mut options, {
            (rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOCTTY).bits() as i32
        });
        let opened = self.resolve(path.as_ref(), |dir, path| match dir.open_with(path, &options) {
            Ok(file) => {
                let file = file.into_std();
                file.metadata().map(|metadata| metadata.is_file().then_some((file, metadata)))
            }
            // Sockets cannot be opened, nor can folders on Windows.
            Err(_) if dir.metadata(path).is_ok_and(|metadata| !metadata.is_file()) => Ok(None),
            Err(error) => Err(error),
        });
        Ok(match opened? {
            Lookup::Found(Some(file)) => Lookup::Found(file),
            Lookup::Found(None) | Lookup::Absent => Lookup::Absent,
            Lookup::Outside => Lookup::Outside,
        })
    }

    /// Runs an operation on a path, following such links as are allowed.
    fn resolve<T>(
        &self,
        path: &Path,
        operation: impl Fn(&Dir, &Path) -> io::Result<T>,
    ) -> io::Result<Lookup<T>> {
        let outcome = match operation(&self.dir, path) {
            Err(error) if is_escape(&error) => self.resolve_link(path, operation),
            other => other,
        };
        self.classify(path, outcome)
    }

    fn classify<T>(&self, path: &Path, outcome: io::Result<T>) -> io::Result<Lookup<T>> {
        match outcome {
            Ok(found) => Ok(Lookup::Found(found)),
            Err(error) if is_escape(&error) => Ok(Lookup::Outside),
            Err(error) if is_absence(&error) => Ok(Lookup::Absent),
            Err(error) => Err(about(&self.path.join(path), &error)),
        }
    }

    /// An absolute link, or one through the root's parent, may still end inside. Where it ends is
    /// only a hint: the operation is confined again.
    fn resolve_link<T>(
        &self,
        path: &Path,
        operation: impl Fn(&Dir, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let (full_path, root) = (self.path.join(path), real_path(&self.path));
        let target = real_path(&full_path);
        let inside = target.strip_prefix(root);
        // Refused whether or not the target exists, so that a minion cannot probe for files.
        if inside.is_err() && !self.links_out {
            return Err(ErrorKind::PermissionDenied.into());
        }
        // `real_path` ignores loops and missing folders along the way, so let the system report
        // them.
        fs::metadata(full_path)?;
        if let Ok(inside) = inside {
            return operation(&self.dir, &Path::new(".").join(inside));
        }
        let parent = Dir::open_ambient_dir(target.parent().unwrap_or(&target), ambient_authority());
        operation(&parent?, Path::new(target.file_name().unwrap_or(".".as_ref())))
    }
}

/// A refusal to leave the root, which unlike the system's own refusals has no error number.
fn is_escape(error: &io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}
