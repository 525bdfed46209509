//! The interface to wherever served files come from.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use salt_proto::commands::FileStat;

use crate::Failure;
use crate::runtime::failure::BoxFuture;

const REGULAR_FILE: u32 = 0o100_000;
const PERMISSION_BITS: u32 = 0o7777;

/// Files for a [`FileServer`](super::FileServer) to serve, which adds hashes, chunks and gzip.
///
/// Paths are relative, with `/` between their steps. The server passes none that has `..`, but a
/// minion chooses the environment's name freely. An environment that the source lacks has no files.
///
/// Fail when you cannot tell. Never answer as if files were missing, because minions delete what a
/// listing lacks.
///
/// ```
/// # use std::ops::Range;
/// # use saltstack_sdk::Failure;
/// # use saltstack_sdk::services::{FileInfo, FileServer, FileSource};
/// /// Serves one file, `salt://motd`.
/// struct Motd(Vec<u8>);
///
/// impl FileSource for Motd {
///     fn name(&self) -> &str {
///         "motd"
///     }
///
///     async fn environments(&self) -> Result<Vec<String>, Failure> {
///         Ok(vec!["base".into()])
///     }
///
///     async fn files(&self, saltenv: &str, prefix: &str) -> Result<Vec<String>, Failure> {
///         let is_listed = saltenv == "base" && "motd".starts_with(prefix);
///         Ok(if is_listed { vec!["motd".into()] } else { Vec::new() })
///     }
///
///     async fn metadata(&self, saltenv: &str, path: &str) -> Result<Option<FileInfo>, Failure> {
///         Ok((saltenv == "base" && path == "motd").then(|| FileInfo::new(self.0.len() as u64)))
///     }
///
///     async fn read(&self, _: &str, _: &str, range: Range<u64>) -> Result<Vec<u8>, Failure> {
///         let part = self.0.get(range.start as usize..range.end as usize);
///         Ok(part.ok_or("the range is past the end")?.to_vec())
///     }
/// }
///
/// let server = FileServer::empty().source(Motd("Welcome".into()));
/// ```
pub trait FileSource: Send + Sync + 'static {
    /// Its name, which minions see as the back end that has a file.
    fn name(&self) -> &str;

    /// The names of its environments.
    fn environments(&self) -> impl Future<Output = Result<Vec<String>, Failure>> + Send;

    /// The files whose paths start with `prefix`, in any order. Others do no harm.
    fn files(
        &self,
        saltenv: &str,
        prefix: &str,
    ) -> impl Future<Output = Result<Vec<String>, Failure>> + Send;

    /// Describes a file, or gives `None` if there is no such file.
    fn metadata(
        &self,
        saltenv: &str,
        path: &str,
    ) -> impl Future<Output = Result<Option<FileInfo>, Failure>> + Send;

    /// The bytes of a file in a range, which is within the size that `metadata` has just given.
    /// If the file has changed and fewer come, the request fails.
    fn read(
        &self,
        saltenv: &str,
        path: &str,
        range: Range<u64>,
    ) -> impl Future<Output = Result<Vec<u8>, Failure>> + Send;

    /// Whether the server's ignore patterns and `ignore_symlinks` apply to it. By default they do.
    fn is_filtered(&self) -> bool {
        true
    }

    /// As [`files`](Self::files), for folders. The default gives those that hold a file.
    fn folders(
        &self,
        saltenv: &str,
        prefix: &str,
    ) -> impl Future<Output = Result<Vec<String>, Failure>> + Send {
        async move {
            let files = self.files(saltenv, prefix).await?;
            let folders = files
                .iter()
                .flat_map(|path| path.match_indices('/').filter_map(|(at, _)| path.get(..at)));
            Ok(BTreeSet::from_iter(folders).into_iter().map(String::from).collect())
        }
    }

    /// The same for the folders that hold nothing. The default gives none.
    fn empty_folders(
        &self,
        _saltenv: &str,
        _prefix: &str,
    ) -> impl Future<Output = Result<Vec<String>, Failure>> + Send {
        async { Ok(Vec::new()) }
    }

    /// The same for symbolic links, each with its target. The default gives none.
    fn links(
        &self,
        _saltenv: &str,
        _prefix: &str,
    ) -> impl Future<Output = Result<BTreeMap<String, String>, Failure>> + Send {
        async { Ok(BTreeMap::new()) }
    }
}

/// What a [`FileSource`] says of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct FileInfo {
    /// Without the time of last access, which reading the file changes.
    stat: FileStat,
    accessed: i64,
    modified: Option<SystemTime>,
    pub(super) version: Option<String>,
    pub(super) location: Option<PathBuf>,
}

impl FileInfo {
    /// A file of this many bytes, with the mode 644 and no version.
    pub fn new(size: u64) -> Self {
        let mut stat = FileStat::default();
        (stat.size, stat.nlink) = (size, 1);
        Self { stat, accessed: 0, modified: None, version: None, location: None }.mode(0o644)
    }

    /// Sets its permissions, which states apply with `keep_mode`.
    pub fn mode(mut self, mode: u32) -> Self {
        self.stat.mode = REGULAR_FILE | (mode & PERMISSION_BITS);
        self
    }

    /// Sets when it last changed.
    pub fn modified(mut self, time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        (self.stat.mtime, self.modified) = (since.as_secs() as i64, Some(time));
        self
    }

    /// Sets text that differs whenever the content does, such as a revision. The server then hashes
    /// each version once. Without one, it reads the whole file for each request of its hash.
    pub fn version(self, version: impl ToString) -> Self {
        Self { version: Some(version.to_string()), ..self }
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.stat.size
    }

    pub(super) fn on_disk(
        mut stat: FileStat,
        modified: Option<SystemTime>,
        location: PathBuf,
    ) -> Self {
        let accessed = std::mem::take(&mut stat.atime);
        Self { stat, accessed, modified, version: None, location: Some(location) }
    }

    pub(super) fn stat(&self) -> FileStat {
        let mut stat = self.stat;
        stat.atime = self.accessed;
        stat
    }

    /// Whether nothing shows a change of the file since `earlier`.
    pub(super) fn is_unchanged_since(&self, earlier: &Self) -> bool {
        let is_other_version = earlier.version.is_some() && self.version != earlier.version;
        (self.stat, self.modified) == (earlier.stat, earlier.modified) && !is_other_version
    }
}

/// The kinds of path that a source lists.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Files,
    Folders,
    EmptyFolders,
}

type Reply<'a, T> = BoxFuture<'a, Result<T, Failure>>;

/// Any [`FileSource`], with its type erased.
pub(super) trait DynFileSource: Send + Sync {
    fn back_end(&self) -> &str;
    fn takes_filters(&self) -> bool;
    fn names(&self) -> Reply<'_, Vec<String>>;
    fn paths<'a>(&'a self, kind: Kind, saltenv: &'a str, prefix: &'a str)
    -> Reply<'a, Vec<String>>;
    fn link_targets<'a>(
        &'a self,
        saltenv: &'a str,
        prefix: &'a str,
    ) -> Reply<'a, BTreeMap<String, String>>;
    fn info<'a>(&'a self, saltenv: &'a str, path: &'a str) -> Reply<'a, Option<FileInfo>>;
    fn bytes<'a>(
        &'a self,
        saltenv: &'a str,
        path: &'a str,
        range: Range<u64>,
    ) -> Reply<'a, Vec<u8>>;
}

impl<S: FileSource> DynFileSource for S {
    fn back_end(&self) -> &str {
        self.name()
    }

    fn takes_filters(&self) -> bool {
        self.is_filtered()
    }

    fn names(&self) -> Reply<'_, Vec<String>> {
        Box::pin(self.environments())
    }

    fn paths<'a>(
        &'a self,
        kind: Kind,
        saltenv: &'a str,
        prefix: &'a str,
    ) -> Reply<'a, Vec<String>> {
        match kind {
            Kind::Files => Box::pin(self.files(saltenv, prefix)),
            Kind::Folders => Box::pin(self.folders(saltenv, prefix)),
            Kind::EmptyFolders => Box::pin(self.empty_folders(saltenv, prefix)),
        }
    }

    fn link_targets<'a>(
        &'a self,
        saltenv: &'a str,
        prefix: &'a str,
    ) -> Reply<'a, BTreeMap<String, String>> {
        Box::pin(self.links(saltenv, prefix))
    }

    fn info<'a>(&'a self, saltenv: &'a str, path: &'a str) -> Reply<'a, Option<FileInfo>> {
        Box::pin(self.metadata(saltenv, path))
    }

    fn bytes<'a>(
        &'a self,
        saltenv: &'a str,
        path: &'a str,
        range: Range<u64>,
    ) -> Reply<'a, Vec<u8>> {
        Box::pin(self.read(saltenv, path, range))
    }
}
