//! The folders that files and pillar are read from, and how paths are kept inside them.

mod folder;
mod stamp;
mod walk;

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use salt_proto::{Map, Value};

use crate::config::{ConfigError, Options, expand_wildcards};
pub(super) use folder::{Folder, Lookup};
pub(super) use stamp::{Stamp, stat};
pub(super) use walk::Listing;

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
    environments: Vec<(String, Vec<Root>)>,
    links_out: bool,
}

#[derive(Clone, Debug)]
struct Root {
    path: PathBuf,
    /// Whether it has ever been there. One that vanishes is broken, not empty.
    seen: Arc<AtomicBool>,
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
        let root = Root { path: std::path::absolute(&path).unwrap_or(path), seen: Arc::default() };
        match self.environments.iter_mut().find(|(name, _)| name == saltenv) {
            Some((_, roots)) => roots.push(root),
            None => self.environments.push((saltenv.to_owned(), vec![root])),
        }
        self
    }

    /// Follows symbolic links that lead out of their root. Whoever can write in a root can then
    /// have any file served that the master can read.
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
            roots.environments.push((saltenv.clone(), Vec::new()));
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
        self.environments.iter().map(|(name, _)| name.as_str())
    }

    /// Whether requests for this environment go to the folders of `__env__`.
    pub(super) fn is_dynamic(&self, saltenv: &str) -> bool {
        self.named(saltenv).is_none() && self.named(ANY_ENV).is_some() && is_plain_env(saltenv)
    }

    /// The paths of an environment's folders, of which an unknown one has none.
    pub(super) fn paths(&self, saltenv: &str) -> Vec<PathBuf> {
        self.roots(saltenv).into_iter().map(|root| root.path).collect()
    }

    /// Opens an environment's folders one by one, less those that have never existed. Blocks.
    pub(super) fn open(&self, saltenv: &str) -> impl Iterator<Item = io::Result<Folder>> + use<> {
        let links_out = self.links_out;
        self.roots(saltenv).into_iter().filter_map(move |root| {
            match Folder::open(&root.path, links_out) {
                Ok(folder) => {
                    root.seen.store(true, Ordering::Relaxed);
                    Some(Ok(folder))
                }
                Err(error) if is_absence(&error) && !root.seen.load(Ordering::Relaxed) => None,
                Err(error) => Some(Err(about(&root.path, &error))),
            }
        })
    }

    /// Notes which folders exist, and warns of an environment that has none. Blocks.
    pub(super) fn survey(&self) -> io::Result<()> {
        for saltenv in self.names().filter(|name| *name != ANY_ENV) {
            if self.open(saltenv).collect::<io::Result<Vec<_>>>()?.is_empty() {
                let folders = self.paths(saltenv);
                tracing::warn!(saltenv, ?folders, "none of the environment's folders exists");
            }
        }
        Ok(())
    }

    fn named(&self, saltenv: &str) -> Option<&[Root]> {
        self.environments.iter().find(|(name, _)| name == saltenv).map(|(_, roots)| &**roots)
    }

    fn roots(&self, saltenv: &str) -> Vec<Root> {
        if !self.is_dynamic(saltenv) {
            return self.named(saltenv).unwrap_or_default().to_vec();
        }
        let fill = |root: &Root| match root.path.to_str().filter(|path| path.contains(ANY_ENV)) {
            Some(path) => {
                Root { path: path.replace(ANY_ENV, saltenv).into(), seen: Arc::default() }
            }
            None => root.clone(),
        };
        self.named(ANY_ENV).unwrap_or_default().iter().map(fill).collect()
    }
}

/// Whether a minion's name for an environment can stand in a path, and in a template.
fn is_plain_env(name: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | '+');
    (1..=MAX_ENV_BYTES).contains(&name.len())
        && !name.starts_with('.')
        && name.chars().all(is_plain)
}

/// Whether the text names one entry of a folder, on this system.
pub(super) fn is_file_name(name: &str) -> bool {
    let mut components = Path::new(name).components();
    matches!(components.next(), Some(Component::Normal(first)) if first == name)
        && !name.contains('\0')
        && !(cfg!(windows) && name.contains(':'))
}

/// A path from a peer without its `.` and empty steps, unless it is absolute, empty or has `..`.
pub(super) fn relative(path: &str) -> Option<String> {
    let steps: Vec<_> = path.split('/').filter(|step| !matches!(*step, "" | ".")).collect();
    let is_inside = !path.starts_with('/') && steps.iter().all(|step| is_file_name(step));
    (is_inside && !steps.is_empty()).then(|| steps.join("/"))
}

/// Whether the error says that nothing is there, as opposed to that it could not be read.
fn is_absence(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    #[cfg(unix)]
    if rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::LOOP) {
        return true;
    }
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}

/// Adds the path, of which a peer may have chosen a part.
pub(super) fn about(path: &Path, error: &io::Error) -> io::Error {
    let path = salt_proto::Excerpt::of(path.as_os_str().as_encoded_bytes());
    io::Error::new(error.kind(), format!("{path}: {error}"))
}
