//! Salt's four key folders. Everything here blocks.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use salt_crypto::PublicKey;
use salt_proto::MinionId;
use tracing::warn;

use crate::keys::files::{self, MAX_KEY_BYTES, PRIVATE_FOLDER, PUBLIC_FILE, PUBLIC_FOLDER};
use crate::keys::record::Entry;
use crate::keys::{KeyError, KeyRecord, KeyState};
use crate::runtime::disk::if_found;

pub(in crate::keys) const AUTOSIGN_FOLDER: &str = "minions_autosign";

/// A bad file younger than this may be half written, as `cp` and Salt 3006 write in place.
const WRITE_GRACE: Duration = Duration::from_millis(250);
const GRACE_STEPS: u32 = 10;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) root: PathBuf,
}

impl Layout {
    pub(super) fn create(root: &Path) -> Result<Self, KeyError> {
        let layout = Self { root: std::path::absolute(root).map_err(KeyError::io("find", root))? };
        files::create_folder(root, PRIVATE_FOLDER)?;
        files::warn_if_loose(root, 0o022);
        for folder in layout.folders().into_iter().chain([root.join(AUTOSIGN_FOLDER)]) {
            // Keys that are mounted read-only can still be served.
            if let Err(error) = files::create_folder(&folder, PUBLIC_FOLDER) {
                warn!("{}", error.report());
            }
            files::warn_if_loose(&folder, 0o022);
        }
        Ok(layout)
    }

    pub(super) fn folders(&self) -> [PathBuf; 4] {
        KeyState::ALL.map(|state| self.folder(state))
    }

    fn folder(&self, state: KeyState) -> PathBuf {
        self.root.join(match state {
            KeyState::Pending => "minions_pre",
            KeyState::Accepted => "minions",
            KeyState::Rejected => "minions_rejected",
            KeyState::Denied => "minions_denied",
        })
    }

    pub(super) fn file(&self, id: &MinionId, state: KeyState) -> PathBuf {
        self.folder(state).join(id.as_str())
    }

    /// The files that share a slot with `record`. A later one overrides an earlier one.
    fn slot(&self, record: &KeyRecord) -> impl Iterator<Item = (KeyState, PathBuf)> {
        let states = KeyState::ALL.into_iter();
        let states = states.filter(|state| state.is_denied() == record.state().is_denied());
        states.map(|state| (state, self.file(record.id(), state)))
    }

    fn rivals(&self, record: &KeyRecord) -> impl Iterator<Item = PathBuf> {
        self.slot(record).filter(|(state, _)| *state != record.state()).map(|(_, path)| path)
    }

    pub(super) fn list(&self) -> Result<Vec<KeyRecord>, KeyError> {
        let mut entries = HashMap::<MinionId, Entry>::new();
        for state in KeyState::ALL {
            for id in self.ids(state)? {
                if let Some(record) = self.read(&id, state)? {
                    entries.entry(id).or_default().add(record);
                }
            }
        }
        Ok(entries.values().flat_map(Entry::records).cloned().collect())
    }

    pub(super) fn ids(&self, state: KeyState) -> Result<Vec<MinionId>, KeyError> {
        let folder = self.folder(state);
        let listing = if_found(fs::read_dir(&folder)).map_err(KeyError::io("list", &folder))?;
        let mut ids = Vec::new();
        for item in listing.into_iter().flatten() {
            let name = item.map_err(KeyError::io("list", &folder))?.file_name();
            match name.to_str().map(MinionId::new) {
                Some(Ok(id)) => ids.push(id),
                _ if name.as_encoded_bytes().starts_with(b".") => {}
                Some(Err(error)) => warn!("ignoring a file in {}: {error}", folder.display()),
                None => warn!("ignoring {name:?} in {}: its name is not UTF-8", folder.display()),
            }
        }
        Ok(ids)
    }

    /// Folders are read in the order in which keys usually move, so a moving key is not missed.
    pub(super) fn get(&self, id: &MinionId) -> Result<Vec<KeyRecord>, KeyError> {
        let found = KeyState::ALL.into_iter().filter_map(|state| self.read(id, state).transpose());
        Ok(found.collect::<Result<Entry, _>>()?.records().cloned().collect())
    }

    pub(super) fn read(
        &self,
        id: &MinionId,
        state: KeyState,
    ) -> Result<Option<KeyRecord>, KeyError> {
        let path = self.file(id, state);
        let mut record = read_record(&path, id, state)?;
        for _ in 0..GRACE_STEPS {
            if record.as_ref().is_none_or(|record| record.key().is_some()) || !is_fresh(&path) {
                break;
            }
            std::thread::sleep(WRITE_GRACE / GRACE_STEPS);
            record = read_record(&path, id, state)?;
        }
        Ok(record)
    }

    /// A crash midway leaves two files, which read as either the old record or the new one.
    pub(super) fn put(&self, record: &KeyRecord) -> Result<(), KeyError> {
        let path = self.prepare(record)?;
        files::replace(&self.root, &path, &record.to_pem(), PUBLIC_FILE)?;
        self.rivals(record).try_for_each(|rival| files::remove(&rival))
    }

    pub(super) fn insert(&self, record: &KeyRecord) -> Result<bool, KeyError> {
        let contested = || self.rivals(record).any(|rival| rival.symlink_metadata().is_ok());
        let path = self.prepare(record)?;
        if contested() || !files::create(&self.root, &path, &record.to_pem(), PUBLIC_FILE)? {
            return Ok(false);
        }
        // Creating the file and checking the other folders is not atomic, so check again.
        if contested() {
            files::remove(&path)?;
            return Ok(false);
        }
        Ok(true)
    }

    /// A rejected key's file goes last, so that a crash cannot leave an accepted one in force.
    pub(super) fn remove(&self, record: &KeyRecord) -> Result<(), KeyError> {
        self.slot(record).try_for_each(|(_, path)| files::remove(&path))
    }

    fn prepare(&self, record: &KeyRecord) -> Result<PathBuf, KeyError> {
        files::create_folder(&self.root, PRIVATE_FOLDER)?;
        files::create_folder(&self.folder(record.state()), PUBLIC_FOLDER)?;
        Ok(self.file(record.id(), record.state()))
    }
}

fn read_record(path: &Path, id: &MinionId, state: KeyState) -> Result<Option<KeyRecord>, KeyError> {
    let (text, error) = match files::read_text(path, MAX_KEY_BYTES) {
        Ok(None) => return Ok(None),
        Ok(Some(text)) => match PublicKey::from_pem(&text) {
            Ok(key) => return Ok(Some(KeyRecord::new(id.clone(), state, key))),
            Err(error) => (text.to_string(), KeyError::unusable(path, error)),
        },
        // Running out of descriptors must not make every key look damaged.
        Err(KeyError::Io { action, path, source }) if files::is_exhaustion(&source) => {
            return Err(KeyError::Io { action, path, source });
        }
        Err(error) => (String::new(), error),
    };
    Ok(Some(KeyRecord::damaged(id.clone(), state, text, error.report())))
}

fn is_fresh(path: &Path) -> bool {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < WRITE_GRACE))
}
