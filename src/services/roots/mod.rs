//! The folders that files and pillar are read from, and how paths are kept inside them.

mod entries;
mod folder;
mod links;
mod listing;
mod paths;
mod stamp;
mod walk;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use indexmap::IndexMap;
use salt_proto::{Excerpt, Map, Value};

use crate::config::{ConfigError, Options, expand_wildcards};
use entries::EntryCache;
pub(super) use folder::{Folder, Lookup};
pub(super) use links::leads_out;
pub(super) use listing::{Filter, Gap, Listing};
use paths::is_absence;
pub(super) use paths::{MAX_PATH_BYTES, about, is_file_name, relative};
pub(super) use stamp::{Stamp, stat};

/// Stands for every environment that is not named, and for its name within a folder's path.
const ANY_ENV: &str = "__env__";
/// The longest file name on common file systems.
const MAX_ENV_BYTES: usize = 255;

/// Folders by environment: Salt's `file_roots` or `pillar_roots`.
///
/// An environment's folders are searched in the order in which they were added. The environment
/// `__env__` answers to any other name, which replaces `__env__` in its folders' paths.
///
/// ```
/// # use saltstack_sdk::services::Roots;
/// let roots = Roots::base("/srv/salt").with("dev", "/srv/dev").with("dev", "/srv/salt");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Roots {
    environments: IndexMap<String, Vec<Root>>,
    links_out: bool,
    entries: Arc<EntryCache>,
}

#[derive(Clone, Debug)]
struct Root {
    path: PathBuf,
    /// Whether the folder has ever existed. If it vanishes, requests fail instead of finding
    /// nothing.
    seen: Arc<AtomicBool>,
    /// For an environment with `/` in its name, the folder that the name's first part selects. The
    /// rest of the path must stay inside it.
    anchor: Option<PathBuf>,
}

impl Roots {
    /// One folder, as the environment `base`.
    pub fn base(folder: impl Into<PathBuf>) -> Self {
        Self::default().with("base", folder)
    }

    /// Adds a folder to an environment.
    #[must_use]
    pub fn with(mut self, saltenv: &str, folder: impl Into<PathBuf>) -> Self {
        let path = folder.into();
        let root = Root::new(std::path::absolute(&path).unwrap_or(path));
        self.environments.entry(saltenv.to_owned()).or_default().push(root);
        self
    }

    /// Follows symbolic links that lead out of their root. Whoever can write in a root can then
    /// have any file served that the master can read.
    ///
    /// Otherwise a request for such a link fails, and so does any listing that would hold it.
    #[must_use]
    pub fn danger_follow_links_out(mut self, follow: bool) -> Self {
        self.links_out = follow;
        self
    }

    /// Reads an option such as `file_roots`, and expands its wildcards. Blocks.
    pub(super) fn from_options(
        options: &Options,
        name: &str,
        defaults: [&str; 2],
    ) -> Result<Self, ConfigError> {
        let malformed = || options.invalid(name, "a map from environments to lists of folders");
        let written = options.get::<Value>(name)?;
        let written = written.unwrap_or_else(|| Map::new().with("base", defaults.to_vec()).into());
        let mut roots = Self::default();
        for (saltenv, patterns) in written.into_map().ok_or_else(malformed)? {
            let saltenv: String = saltenv.decode().map_err(|_| malformed())?;
            roots.environments.entry(saltenv.clone()).or_default();
            for pattern in super::texts(patterns).ok_or_else(malformed)? {
                // An empty path would be the working directory.
                if pattern.trim().is_empty() {
                    return Err(malformed());
                }
                for folder in expand_wildcards(Path::new("."), &pattern)? {
                    roots = roots.with(&saltenv, folder);
                }
            }
        }
        let follow = options.get("fileserver_followsymlinks")?;
        Ok(roots.danger_follow_links_out(follow.unwrap_or(false)))
    }

    /// The environments as written, in order.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.environments.keys().map(String::as_str)
    }

    /// Whether requests for this environment go to the folders of `__env__`, and its name is
    /// harmless in a template.
    pub(super) fn is_dynamic(&self, saltenv: &str) -> bool {
        self.named(saltenv).is_none() && self.named(ANY_ENV).is_some() && is_plain_env(saltenv)
    }

    /// Whether the environment has any folder. Fails if its name cannot stand for `__env__`.
    pub(super) fn has_folders(&self, saltenv: &str) -> io::Result<bool> {
        Ok(!self.roots(saltenv)?.is_empty())
    }

    /// The paths of an environment's folders, of which an unknown one has none.
    pub(super) fn paths(&self, saltenv: &str) -> Vec<PathBuf> {
        self.roots(saltenv).into_iter().flatten().map(|root| root.path).collect()
    }

    /// Opens an environment's folders one by one, skipping those that have never existed. Blocks.
    pub(super) fn open(&self, saltenv: &str) -> impl Iterator<Item = io::Result<Folder>> + use<> {
        let (roots, refusal) = match self.roots(saltenv) {
            Ok(roots) => (roots, None),
            Err(error) => (Vec::new(), Some(Err(error))),
        };
        let links_out = self.links_out;
        roots.into_iter().filter_map(move |root| root.open(links_out).transpose()).chain(refusal)
    }

    /// Lists at least the paths that start with `prefix`, and fails if any folder that may hold one
    /// cannot be read. The caller must also check the listing's gaps, because minions delete whatever
    /// a listing lacks. Blocks.
    pub(super) fn list(
        &self,
        saltenv: &str,
        prefix: &str,
        filter: Filter<'_>,
    ) -> io::Result<Listing> {
        let mut listing = Listing::default();
        self.paths(saltenv).into_iter().for_each(|path| listing.record_stamp(path));
        for root in self.open(saltenv) {
            walk::add_root(&mut listing, &root?, &self.entries, prefix, filter)?;
        }
        Ok(listing)
    }

    /// Notes which folders exist, and warns of whatever will make requests fail. Blocks.
    pub(super) fn check(&self, filter: Filter<'_>) -> io::Result<()> {
        for saltenv in self.names().filter(|name| *name != ANY_ENV) {
            if self.open(saltenv).collect::<io::Result<Vec<_>>>()?.is_empty() {
                let folders = self.paths(saltenv);
                tracing::warn!(
                    saltenv,
                    ?folders,
                    "none of an environment's `file_roots` or `pillar_roots` exists"
                );
            }
        }
        for (saltenv, error) in self.listing_faults(filter) {
            tracing::warn!(saltenv = %Excerpt::of(&saltenv), "listings will fail: {error}");
        }
        Ok(())
    }

    /// Whatever keeps a whole environment from being listed, with that environment's name. Blocks.
    pub(super) fn listing_faults(&self, filter: Filter<'_>) -> Vec<(String, io::Error)> {
        let on_disk = self.named(ANY_ENV).unwrap_or_default().iter().flat_map(Root::names_on_disk);
        let mut faults = Vec::new();
        for saltenv in self.names().map(str::to_owned).chain(on_disk).collect::<BTreeSet<_>>() {
            let errors = match self.list(&saltenv, "", filter) {
                Ok(listing) => listing.gap_errors(),
                Err(error) => vec![error],
            };
            faults.extend(errors.into_iter().map(|error| (saltenv.clone(), error)));
        }
        faults
    }

    fn named(&self, saltenv: &str) -> Option<&[Root]> {
        self.environments.get(saltenv).map(Vec::as_slice)
    }

    fn roots(&self, saltenv: &str) -> io::Result<Vec<Root>> {
        if let Some(roots) = self.named(saltenv) {
            return Ok(roots.to_vec());
        }
        self.named(ANY_ENV).unwrap_or_default().iter().map(|root| root.for_env(saltenv)).collect()
    }
}

impl Root {
    fn new(path: PathBuf) -> Self {
        Self { path, seen: Arc::default(), anchor: None }
    }

    /// `None` if it has never existed.
    fn open(&self, links_out: bool) -> io::Result<Option<Folder>> {
        let first = self.anchor.as_ref().unwrap_or(&self.path);
        let folder = match Folder::open(first, links_out) {
            Ok(folder) => folder,
            Err(error) if is_absence(&error) && !self.seen.load(Ordering::Relaxed) => {
                return Ok(None);
            }
            Err(error) => return Err(about(first, &error)),
        };
        self.seen.store(true, Ordering::Relaxed);
        if self.anchor.is_none() {
            return Ok(Some(folder));
        }
        match folder.descend(self.path.strip_prefix(first).map_err(io::Error::other)?)? {
            Lookup::Found(folder) => Ok(Some(folder)),
            Lookup::Absent => Ok(None),
            Lookup::Outside => Err(leads_out(&self.path.to_string_lossy())),
        }
    }

    /// This folder of `__env__`, for a name that a minion chose.
    fn for_env(&self, saltenv: &str) -> io::Result<Self> {
        let refusal = |reason: &str| {
            io::Error::other(format!("the environment {} {reason}", Excerpt::of(saltenv)))
        };
        if saltenv.len() > MAX_ENV_BYTES {
            return Err(refusal("has too long a name"));
        }
        let Some((before, after)) = self.around_env() else { return Ok(self.clone()) };
        if !saltenv.split('/').all(is_file_name) {
            return Err(refusal("would lead out of the folders of `__env__`"));
        }
        let path = [before, saltenv, &after.replace(ANY_ENV, saltenv)].concat();
        let anchor = saltenv.split_once('/').map(|(first, _)| [before, first].concat().into());
        Ok(Self { anchor, ..Self::new(path.into()) })
    }

    /// The path before and after the first `__env__` in it.
    fn around_env(&self) -> Option<(&str, &str)> {
        self.path.to_str()?.split_once(ANY_ENV)
    }

    /// The environments for which this folder of `__env__` may exist now.
    fn names_on_disk(&self) -> Vec<String> {
        let Some((before, after)) = self.around_env() else { return Vec::new() };
        let prefix = before.rsplit(std::path::is_separator).next().unwrap_or_default();
        let suffix = after.split(std::path::is_separator).next().unwrap_or_default();
        let name = |entry: fs::DirEntry| {
            Some(entry.file_name().to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.to_owned())
        };
        let entries = fs::read_dir(before.strip_suffix(prefix).unwrap_or(before));
        entries.into_iter().flatten().flatten().filter_map(name).collect()
    }
}

/// Whether a minion's name for an environment can stand in a path, and in a template.
fn is_plain_env(name: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | '+');
    let is_plain_step =
        |step: &str| !step.is_empty() && !step.starts_with('.') && step.chars().all(is_plain);
    name.len() <= MAX_ENV_BYTES && name.split('/').all(is_plain_step)
}
