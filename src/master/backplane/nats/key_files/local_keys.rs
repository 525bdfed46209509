//! The key files as this member wrote them, and the journal that records it. Everything here blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use salt_proto::MinionId;
use tracing::warn;

use super::saved;
use crate::keys::{KeyFile, KeyFolders, KeyRecord};
use crate::master::backplane::nats::jetstream::records::Timestamp;
use crate::master::backplane::nats::jetstream::{
    Checkpoint, Decision, Error, KeyJournal, KeyRef, KnownFile, KnownFiles, State,
};

/// File systems stamp files with a clock that lags.
const CLOCK_LAG_MICROS: u64 = 1_000_000;

pub(super) struct LocalKeys {
    pub(super) state: Arc<State>,
    pub(super) pki_dir: PathBuf,
    pub(super) folders: KeyFolders,
    pub(super) journal: KeyJournal,
    is_saved: bool,
    /// The ids whose files may differ from the cluster's keys.
    pub(super) outdated: BTreeSet<MinionId>,
}

impl LocalKeys {
    /// Reads the journal, and puts its unsent decisions in force on this member.
    pub(super) fn open(
        state: Arc<State>,
        pki_dir: &Path,
        checkpoint: &Checkpoint,
    ) -> Result<Self, Error> {
        let folders = KeyFolders::create(pki_dir)?;
        let (journal, is_saved) = match KeyJournal::read(pki_dir, checkpoint)? {
            Some(journal) => (journal, true),
            None => (first_journal(&state, pki_dir, &folders, checkpoint)?, false),
        };
        for (id, decision) in &journal.unsent {
            state.set_unsent(id, Some(decision.clone()));
        }
        let outdated = state.table().ids().chain(journal.minions.keys()).cloned().collect();
        Ok(Self { state, pki_dir: pki_dir.to_owned(), folders, journal, is_saved, outdated })
    }

    /// Forgets a decision that the cluster has taken or overruled.
    pub(super) fn settle(&mut self, id: &MinionId, sent: &Decision, was_taken: bool) {
        let mut later = self.journal.unsent.remove(id).filter(|decision| decision != sent);
        if was_taken {
            // The operator's next decision on this id starts from the result of this one.
            let table = self.state.table();
            let main = table.keys_of(id).into_iter().find(|record| !record.state().is_denied());
            if let Some(later) = &mut later {
                (later.before, later.revoked_at) =
                    (main.as_ref().map(KeyRef::of), table.revoked_at(id));
            }
            if let Some(known) = self.journal.minions.get_mut(id) {
                known.revoked_at = table.revoked_at(id);
            }
        }
        self.set_unsent(id, later);
    }

    pub(super) fn set_unsent(&mut self, id: &MinionId, decision: Option<Decision>) {
        self.journal.unsent.extend(decision.clone().map(|decision| (id.clone(), decision)));
        self.state.set_unsent(id, decision);
        self.outdated.insert(id.clone());
        self.is_saved = false;
    }

    pub(super) fn save(&mut self) -> Result<(), Error> {
        if !self.is_saved {
            self.journal.write(&self.pki_dir)?;
            self.is_saved = true;
        }
        Ok(())
    }

    pub(super) fn known(&self, id: &MinionId) -> KnownFiles {
        let none =
            || KnownFiles { files: Vec::new(), revoked_at: self.state.table().revoked_at(id) };
        self.journal.minions.get(id).cloned().unwrap_or_else(none)
    }

    pub(super) fn remember(&mut self, id: &MinionId, files: &[KeyFile], revoked_at: u64) {
        let known = (!files.is_empty()).then(|| known_files(files, revoked_at));
        if self.journal.minions.get(id) != known.as_ref() {
            self.journal.minions.remove(id);
            self.journal.minions.extend(known.map(|known| (id.clone(), known)));
            self.is_saved = false;
        }
    }

    /// Creates any folder that is missing, and records the folders as this member's own.
    pub(super) fn adopt_folders(&mut self) -> Result<(), Error> {
        self.folders = KeyFolders::create(&self.pki_dir)?;
        self.journal.folders = self.folders.status().map(|status| Some(status?.id)).into();
        self.is_saved = false;
        Ok(())
    }

    /// Makes an id's files equal to the cluster's keys, and says whether it changed any. It leaves
    /// them alone and gives `None` if they are not as the journal has them.
    pub(super) fn write(&mut self, id: &MinionId) -> Result<Option<bool>, Error> {
        let (found, known) = (self.folders.read(id)?, self.known(id));
        if known_files(&found, known.revoked_at) != known {
            return Ok(None);
        }
        let (wanted, revoked_at) = {
            let table = self.state.table();
            (table.keys_once_sent(id), table.revoked_at(id))
        };
        let (mut files, mut has_written) = (Vec::new(), false);
        for is_denied in [false, true] {
            let in_slot = |record: &KeyRecord| record.state().is_denied() == is_denied;
            let held: Vec<_> = found.iter().filter(|file| in_slot(&file.record)).collect();
            match (wanted.iter().find(|record| in_slot(record)), &held[..]) {
                (None, []) => continue,
                (Some(record), &[file]) if KeyRef::of(record) == KeyRef::of(&file.record) => {
                    files.push(file.clone());
                    continue;
                }
                (None, [file, ..]) => self.folders.remove(&file.record)?,
                (Some(record), _) => {
                    self.folders.put(record)?;
                    let modified = self.folders.modified(id, record.state()).unwrap_or(0);
                    files.push(KeyFile { record: record.clone(), modified });
                }
            }
            has_written = true;
        }
        self.remember(id, &files, revoked_at);
        Ok(Some(has_written))
    }
}

fn known_files(files: &[KeyFile], revoked_at: u64) -> KnownFiles {
    let known =
        |file: &KeyFile| KnownFile { key: KeyRef::of(&file.record), modified: file.modified };
    KnownFiles { files: files.iter().map(known).collect(), revoked_at }
}

/// Without a journal the files' history is unknown, so none of them counts as an operator's
/// decision.
fn first_journal(
    state: &State,
    pki_dir: &Path,
    folders: &KeyFolders,
    checkpoint: &Checkpoint,
) -> Result<KeyJournal, Error> {
    let mut journal =
        KeyJournal::new(checkpoint, Timestamp::now().0.saturating_sub(CLOCK_LAG_MICROS));
    journal.folders = folders.status().map(|status| Some(status?.id)).into();
    let mut records = Vec::new();
    for id in folders.list()?.into_keys() {
        let files = folders.read(&id)?;
        let revoked_at = state.table().revoked_at(&id);
        journal.minions.insert(id, known_files(&files, revoked_at));
        records.extend(files.into_iter().map(|file| file.record));
    }
    let missing =
        state.table().accepted_ids().filter(|id| !journal.minions.contains_key(*id)).count();
    if missing > 0 && !records.is_empty() {
        warn!(
            count = missing,
            "the cluster keeps the accepted keys that {} lacks",
            pki_dir.display()
        );
    }
    saved::save(pki_dir, state, records)?;
    Ok(journal)
}
