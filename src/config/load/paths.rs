//! `root_dir`, applied as Salt applies it, so that stock tools look in the same places.

use std::path::{Component, Path, PathBuf};

use super::read;
use crate::config::{ConfigError, Options};

pub(super) const MASTER_PKI_DIR: &str = "/etc/salt/pki/master";
pub(super) const MASTER_CACHEDIR: &str = "/var/cache/salt/master";

pub(super) struct Root(PathBuf);

impl Root {
    pub(super) fn of(options: &Options) -> Result<Self, ConfigError> {
        let root = options.read("root_dir", read::text)?.unwrap_or_else(|| "/".into());
        let root = std::path::absolute(Path::new(".").join(root));
        let root = root.map_err(|error| options.invalid("root_dir", format!("a path: {error}")))?;
        Ok(Self(normalised(&root)))
    }

    /// Puts a path under the root, even an absolute one, unless it is below the root already.
    pub(super) fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let has_drive = matches!(path.components().next(), Some(Component::Prefix(_)));
        if has_drive || (path.starts_with(&self.0) && path.as_os_str() != self.0.as_os_str()) {
            return normalised(path);
        }
        normalised(&self.0.join(path.strip_prefix("/").unwrap_or(path)))
    }
}

impl Options {
    /// A path option such as `pidfile`, or its `default`, put below `root_dir` as Salt puts it.
    pub fn path(&self, name: &str, default: &str) -> Result<PathBuf, ConfigError> {
        Ok(Root::of(self)?.resolve(written(self, name)?.as_deref().unwrap_or(default)))
    }
}

/// A path option as written. Empty means unset.
pub(super) fn written(options: &Options, name: &str) -> Result<Option<String>, ConfigError> {
    Ok(options.read(name, |value| read::optional_text(value).map_err(|_| "a path"))?.flatten())
}

fn normalised(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(result.pop()),
            other => result.push(other),
        }
    }
    result
}
