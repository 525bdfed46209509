//! Salt's files that accept or reject keys unattended. Everything here blocks.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ctutils::CtEq;
use salt_proto::{Map, MinionId, Value};
use salt_transport::lock::Mutex;
use tracing::warn;
use zeroize::Zeroizing;

use crate::config::MasterConfig;
use crate::keys::directory::AUTOSIGN_FOLDER;
use crate::keys::{KeyError, files};
use crate::runtime::patterns::Patterns;

/// Enough for a list of 100,000 long host names.
const MAX_LIST_BYTES: u64 = 16 << 20;

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Accept {
        by: &'static str,
        /// The file in `minions_autosign` to remove, since it is valid only once.
        autosign_entry: Option<PathBuf>,
    },
    Reject {
        by: &'static str,
    },
    /// `autoreject_file` could not be applied. It may name this id, so the key stays pending.
    Hold,
    Undecided,
}

pub(super) struct Rules {
    auto_accept: bool,
    autosign: Option<PatternFile>,
    autoreject: Option<PatternFile>,
    autosign_folder: Option<PathBuf>,
    autosign_timeout: Option<Duration>,
    grains: Option<PathBuf>,
    trust_group: bool,
}

impl Rules {
    pub(super) fn new(config: &MasterConfig) -> Self {
        Self {
            auto_accept: config.auto_accept,
            autosign: config.autosign_file.clone().map(PatternFile::new),
            autoreject: config.autoreject_file.clone().map(PatternFile::new),
            autosign_folder: config.pki_dir.as_ref().map(|pki_dir| pki_dir.join(AUTOSIGN_FOLDER)),
            autosign_timeout: config.autosign_timeout,
            grains: config.autosign_grains_dir.clone(),
            trust_group: config.permissive_pki_access,
        }
    }

    pub(super) fn reads_files(&self) -> bool {
        self.autosign.is_some()
            || self.autoreject.is_some()
            || self.autosign_folder.is_some()
            || self.grains.is_some()
    }

    pub(super) fn apply(&self, id: &MinionId, grains: &Map) -> Decision {
        let accept = |by| Decision::Accept { by, autosign_entry: None };
        match self.autorejects(id) {
            Ok(true) => return Decision::Reject { by: "autoreject_file" },
            Ok(false) => {}
            Err(error) => {
                warn!("not accepting minion {id} unattended: autoreject_file: {}", error.report());
                return Decision::Hold;
            }
        }
        if self.auto_accept {
            accept("auto_accept")
        } else if or_warn(self.autosigns(id)) {
            accept("autosign_file")
        } else if let Some(autosign_entry) = or_warn(self.autosign_entry(id)) {
            Decision::Accept { by: AUTOSIGN_FOLDER, autosign_entry: Some(autosign_entry) }
        } else if or_warn(self.grains_match(grains)) {
            accept("autosign_grains_dir")
        } else {
            Decision::Undecided
        }
    }

    fn autorejects(&self, id: &MinionId) -> Result<bool, KeyError> {
        let Some(file) = &self.autoreject else { return Ok(false) };
        match file.matches(id)? {
            Some(false) => Ok(false),
            Some(true) => self.check_writers(&file.path).map(|()| true),
            None => Err(KeyError::unusable(
                &file.path,
                "an expression is not supported, or takes too long on this id",
            )),
        }
    }

    fn autosigns(&self, id: &MinionId) -> Result<bool, KeyError> {
        let Some(file) = &self.autosign else { return Ok(false) };
        self.check_writers(&file.path)?;
        Ok(file.matches(id)? == Some(true))
    }

    fn autosign_entry(&self, id: &MinionId) -> Result<Option<PathBuf>, KeyError> {
        let Some(folder) = &self.autosign_folder else { return Ok(None) };
        let path = folder.join(id.as_str());
        let Some(metadata) = files::metadata(&path)? else { return Ok(None) };
        let age = metadata.modified().map_err(KeyError::io("read", &path))?.elapsed();
        if self.autosign_timeout.is_some_and(|life| age.is_ok_and(|age| age > life)) {
            warn!("removing {}, which is older than autosign_timeout", path.display());
            return files::remove(&path).map(|()| None);
        }
        Ok(Some(path))
    }

    /// It goes through the folder's files, not the grains, so that no name from a peer becomes a
    /// path.
    fn grains_match(&self, grains: &Map) -> Result<bool, KeyError> {
        let Some(folder) = self.grains.as_ref().filter(|_| !grains.is_empty()) else {
            return Ok(false);
        };
        for item in fs::read_dir(folder).map_err(KeyError::io("list", folder))? {
            let item = item.map_err(KeyError::io("list", folder))?;
            let presented = item.file_name().to_str().and_then(|name| grains.get(name));
            if presented
                .and_then(as_text)
                .is_some_and(|text| or_warn(self.lists(&item.path(), &text)))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn lists(&self, path: &Path, value: &str) -> Result<bool, KeyError> {
        self.check_writers(path)?;
        let text = files::read_text(path, MAX_LIST_BYTES)?.unwrap_or_default();
        Ok(entries(&text).any(|line| line.as_bytes().ct_eq(value.as_bytes()).into()))
    }

    fn check_writers(&self, path: &Path) -> Result<(), KeyError> {
        match files::metadata(path)? {
            Some(metadata) if files::writable_by_strangers(&metadata, self.trust_group) => {
                Err(KeyError::unusable(path, "other users can write to it; run `chmod go-w` on it"))
            }
            _ => Ok(()),
        }
    }
}

/// The lines that count: trimmed, and neither blank nor comments.
fn entries(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn or_warn<T: Default>(outcome: Result<T, KeyError>) -> T {
    outcome.unwrap_or_else(|error| {
        warn!("skipping an autosign rule: {}", error.report());
        T::default()
    })
}

/// A single value as Python prints it. A grain that the minion lacks arrives as nil, and matches
/// nothing.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(if *flag { "True" } else { "False" }.to_owned()),
        Value::Int(_) | Value::UInt(_) | Value::Float(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A file of patterns. It is read at each use, so that an edit takes effect at once, and compiled
/// again only if it has changed.
struct PatternFile {
    path: PathBuf,
    compiled: Mutex<(Zeroizing<String>, Arc<Patterns>)>,
}

impl PatternFile {
    fn new(path: PathBuf) -> Self {
        if !path.exists() {
            warn!("{} does not exist, so it matches no id", path.display());
        }
        Self { path, compiled: Mutex::default() }
    }

    fn matches(&self, id: &MinionId) -> Result<Option<bool>, KeyError> {
        let text = files::read_text(&self.path, MAX_LIST_BYTES)?.unwrap_or_default();
        let patterns = {
            let mut compiled = self.compiled.lock();
            if compiled.0 != text {
                let mut patterns = Patterns::default();
                // After an unsupported line, `matches` gives `None` for ids that no other line
                // matches.
                entries(&text).for_each(|line| _ = patterns.add_glob_or_regex(line));
                *compiled = (text, Arc::new(patterns));
            }
            Arc::clone(&compiled.1)
        };
        Ok(patterns.matches(id.as_str()))
    }
}
