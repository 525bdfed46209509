//! Salt's files that accept or reject keys unattended. Everything here blocks.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_proto::{Map, MinionId, Value};
use subtle::ConstantTimeEq;
use tracing::warn;
use zeroize::Zeroizing;

use crate::config::MasterConfig;
use crate::keys::directory::AUTOSIGN_FOLDER;
use crate::keys::{KeyError, files};
use crate::runtime::patterns::Patterns;

/// Room for a list of 100,000 long host names.
const MAX_LIST_BYTES: u64 = 16 << 20;

#[derive(Debug, PartialEq)]
pub(super) enum Ruling {
    Accept {
        by: &'static str,
        /// The entry in `minions_autosign` to use up.
        ticket: Option<PathBuf>,
    },
    Reject {
        by: &'static str,
    },
    /// The id may be one that should be rejected, so nothing may accept it unattended.
    Hold,
    Undecided,
}

pub(super) struct Rules {
    auto_accept: bool,
    autosign: Option<PatternFile>,
    autoreject: Option<PatternFile>,
    tickets: Option<PathBuf>,
    ticket_life: Option<Duration>,
    grains: Option<PathBuf>,
    trust_group: bool,
}

impl Rules {
    pub(super) fn new(config: &MasterConfig) -> Self {
        Self {
            auto_accept: config.auto_accept,
            autosign: config.autosign_file.clone().map(PatternFile::new),
            autoreject: config.autoreject_file.clone().map(PatternFile::new),
            tickets: config.pki_dir.as_ref().map(|pki_dir| pki_dir.join(AUTOSIGN_FOLDER)),
            ticket_life: config.autosign_timeout,
            grains: config.autosign_grains_dir.clone(),
            trust_group: config.permissive_pki_access,
        }
    }

    pub(super) fn reads_files(&self) -> bool {
        self.autosign.is_some()
            || self.autoreject.is_some()
            || self.tickets.is_some()
            || self.grains.is_some()
    }

    pub(super) fn apply(&self, id: &MinionId, grains: &Map) -> Ruling {
        let accept = |by| Ruling::Accept { by, ticket: None };
        match self.autorejects(id) {
            Ok(true) => return Ruling::Reject { by: "autoreject_file" },
            Ok(false) => {}
            Err(error) => {
                warn!("not accepting minion {id} unattended: autoreject_file: {}", error.report());
                return Ruling::Hold;
            }
        }
        if self.auto_accept {
            accept("auto_accept")
        } else if or_warn(self.autosigns(id)) {
            accept("autosign_file")
        } else if let Some(ticket) = or_warn(self.ticket(id)) {
            Ruling::Accept { by: AUTOSIGN_FOLDER, ticket: Some(ticket) }
        } else if or_warn(self.grains_match(grains)) {
            accept("autosign_grains_dir")
        } else {
            Ruling::Undecided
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

    fn ticket(&self, id: &MinionId) -> Result<Option<PathBuf>, KeyError> {
        let Some(folder) = &self.tickets else { return Ok(None) };
        let path = folder.join(id.as_str());
        let Some(metadata) = files::metadata(&path)? else { return Ok(None) };
        let age = metadata.modified().map_err(KeyError::io("read", &path))?.elapsed();
        if self.ticket_life.is_some_and(|life| age.is_ok_and(|age| age > life)) {
            warn!("removing {}, which is older than autosign_timeout", path.display());
            return files::remove(&path).map(|()| None);
        }
        Ok(Some(path))
    }

    /// The folder's files choose the grains, so no name from a peer becomes a path.
    fn grains_match(&self, grains: &Map) -> Result<bool, KeyError> {
        let Some(folder) = self.grains.as_ref().filter(|_| !grains.is_empty()) else {
            return Ok(false);
        };
        for item in fs::read_dir(folder).map_err(KeyError::io("list", folder))? {
            let item = item.map_err(KeyError::io("list", folder))?;
            let shown = item.file_name().to_str().and_then(|name| grains.get(name));
            if shown.and_then(spelling).is_some_and(|text| or_warn(self.lists(&item.path(), &text)))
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
fn spelling(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(if *flag { "True" } else { "False" }.to_owned()),
        Value::Int(_) | Value::UInt(_) | Value::Float(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Read at each use, so that an edit counts at once, and compiled again only if it differs.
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
                // An unsupported line shows in the answer for each id that no other line matches.
                entries(&text).for_each(|line| _ = patterns.add_glob_or_regex(line));
                *compiled = (text, Arc::new(patterns));
            }
            Arc::clone(&compiled.1)
        };
        Ok(patterns.matches(id.as_str()))
    }
}
