//! The file server.

mod folders;
mod hiding;
mod index;
mod master_opts;
mod memory;
mod service;
mod slots;
mod source;
mod uploads;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use salt_proto::Value;
use salt_proto::target::TargetError;

use super::Roots;
use crate::config::{ConfigError, MasterConfig, Options, Part};
use crate::runtime::digest::HashType;
use crate::runtime::patterns::Patterns;
use hiding::Hiding;
pub use memory::MemoryFiles;
use source::DynFileSource;
pub use source::{FileInfo, FileSource};
use uploads::Uploads;

const DEFAULT_BUFFER_SIZE: usize = 1 << 20;
/// From 3008.6, minions refuse a longer string.
const MAX_BUFFER_SIZE: usize = 50 << 20;
const DEFAULT_MAX_UPLOAD_MIB: u64 = 100;

/// Serves `salt://` files, and with them states and custom modules, from folders and from any
/// number of other [sources](FileSource).
///
/// As with Salt's `fileserver_backend`, listings are merged, and the first source that has a file
/// serves it.
///
/// ```no_run
/// # use saltstack_sdk::{config::MasterConfig, master::Master, services::{FileServer, Roots}};
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let files = FileServer::new(Roots::base("/srv/salt")).ignore_glob("*.swp");
/// let master = Master::builder(MasterConfig::new()).service(files).start().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FileServer {
    back_ends: Vec<BackEnd>,
    hiding: Hiding,
    buffer_size: usize,
    hash_type: HashType,
    uploads: Option<Uploads>,
}

#[derive(Clone)]
enum BackEnd {
    /// These become a source once the server's other settings are final.
    Roots(Roots),
    Other(Arc<dyn DynFileSource>),
}

impl fmt::Debug for BackEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Roots(roots) => roots.fmt(f),
            Self::Other(source) => source.back_end().fmt(f),
        }
    }
}

impl FileServer {
    /// Serves these folders, and takes no uploads.
    pub fn new(roots: Roots) -> Self {
        Self::empty().roots(roots)
    }

    /// Serves nothing until it is given a source, and takes no uploads.
    pub fn empty() -> Self {
        Self {
            back_ends: Vec::new(),
            hiding: Hiding {
                ignored: Patterns::default(),
                ignore_symlinks: false,
                follow_symlinks: true,
            },
            buffer_size: DEFAULT_BUFFER_SIZE,
            hash_type: HashType::default(),
            uploads: None,
        }
    }

    /// Adds folders, behind the sources that it has.
    pub fn roots(mut self, roots: Roots) -> Self {
        self.back_ends.push(BackEnd::Roots(roots));
        self
    }

    /// Adds a source, behind those that it has.
    pub fn source(mut self, source: impl FileSource) -> Self {
        self.back_ends.push(BackEnd::Other(Arc::new(source)));
        self
    }

    /// Puts sources in the place of the roots, which stay only where `None` stands for them.
    #[cfg(all(unix, feature = "python"))]
    pub(super) fn back_ends(mut self, sources: Vec<Option<impl FileSource>>) -> Self {
        let at = self.back_ends.iter().position(|it| matches!(it, BackEnd::Roots(_)));
        let mut roots = at.map(|at| self.back_ends.remove(at));
        let other = |source| BackEnd::Other(Arc::new(source));
        let new = sources.into_iter().filter_map(|it| it.map(other).or_else(|| roots.take()));
        let at = at.unwrap_or(self.back_ends.len());
        self.back_ends.splice(at..at, new);
        self
    }

    /// Serves `file_roots` as Salt's options say. Blocks, to expand wildcards in them.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let options = &config.options;
        let roots = Roots::from_options(options, "file_roots", ["/srv/salt", "/srv/spm/salt"])?;
        let mut server = Self::new(roots);
        for pattern in patterns(options, "file_ignore_glob")? {
            server = server.ignore_glob(&pattern);
        }
        for pattern in patterns(options, "file_ignore_regex")? {
            let invalid =
                |error| options.invalid("file_ignore_regex", format!("valid patterns: {error}"));
            server = server.ignore_regex(&pattern).map_err(invalid)?;
        }
        server.hiding.ignore_symlinks = options.get("fileserver_ignoresymlinks")?.unwrap_or(false);
        server.hiding.follow_symlinks = options.get("fileserver_followsymlinks")?.unwrap_or(true);
        server.buffer_size = number(options, "file_buffer_size")?.unwrap_or(DEFAULT_BUFFER_SIZE);
        if !(1..=MAX_BUFFER_SIZE).contains(&server.buffer_size) {
            return Err(
                options.invalid("file_buffer_size", format!("1 to {MAX_BUFFER_SIZE} bytes"))
            );
        }
        server.hash_type = HashType::configured(options)?;
        let max_mib = number(options, "file_recv_max_size")?.unwrap_or(DEFAULT_MAX_UPLOAD_MIB);
        if options.get("file_recv")? == Some(true) {
            let no_cachedir = || options.invalid("file_recv", "a `cachedir` to store uploads in");
            let cachedir = config.cachedir.as_ref().ok_or_else(no_cachedir)?;
            server = server.uploads(cachedir.join("minions"), max_mib.saturating_mul(1 << 20));
        }
        options.check(Part::Files)?;
        Ok(server)
    }

    /// Whatever keeps an environment of the roots from being listed, with its name. Blocks.
    #[cfg(all(unix, feature = "python"))]
    pub(super) fn listing_faults(&self) -> Vec<(String, std::io::Error)> {
        let faults = |back_end: &BackEnd| match back_end {
            BackEnd::Roots(roots) => self.hiding.with_filter(|filter| roots.listing_faults(filter)),
            BackEnd::Other(_) => Vec::new(),
        };
        self.back_ends.iter().flat_map(faults).collect()
    }

    /// Hides the paths that fit a shell pattern, in which `*` also matches `/`.
    ///
    /// A file is not listed if its relative path fits, and not served if that or its full path does.
    pub fn ignore_glob(mut self, pattern: &str) -> Self {
        self.hiding.ignored.add_glob(pattern);
        self
    }

    /// Hides the paths in which a Python regular expression matches anywhere, as
    /// [`ignore_glob`](Self::ignore_glob) does.
    pub fn ignore_regex(mut self, pattern: &str) -> Result<Self, TargetError> {
        self.hiding.ignored.add_search(pattern)?;
        Ok(self)
    }

    /// Leaves symbolic links out of listings. As in Salt, they can still be fetched by name.
    pub fn ignore_symlinks(mut self, ignore_symlinks: bool) -> Self {
        self.hiding.ignore_symlinks = ignore_symlinks;
        self
    }

    /// Sets the size of a chunk, 1 MiB, within 1 byte to 50 MiB.
    pub fn buffer_size(self, bytes: usize) -> Self {
        Self { buffer_size: bytes.clamp(1, MAX_BUFFER_SIZE), ..self }
    }

    /// Sets the algorithm of the files' hashes.
    pub fn hash_type(self, hash_type: HashType) -> Self {
        Self { hash_type, ..self }
    }

    /// Stores what minions push under `<folder>/<minion>/files/`, up to `max_bytes` a file.
    pub fn uploads(self, folder: impl Into<PathBuf>, max_bytes: u64) -> Self {
        Self { uploads: Some(Uploads { folder: folder.into(), max_bytes }), ..self }
    }
}

/// Empty patterns are dropped, since one would hide everything.
fn patterns(options: &Options, name: &str) -> Result<Vec<String>, ConfigError> {
    let patterns = super::texts(options.get::<Value>(name)?.unwrap_or_default());
    let patterns = patterns.ok_or_else(|| options.invalid(name, "a list of patterns"))?;
    Ok(patterns.into_iter().filter(|pattern| !pattern.is_empty()).collect())
}

/// Numbers may be quoted, as templates often leave them.
fn number<T: std::str::FromStr>(options: &Options, name: &str) -> Result<Option<T>, ConfigError> {
    let parse =
        |text: String| text.trim().parse().map_err(|_| options.invalid(name, "a whole number"));
    options.get(name)?.map(parse).transpose()
}
