//! Keeps the key files equal to the cluster's keys, and turns an operator's changes to them into
//! decisions for the cluster. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_proto::MinionId;
use tracing::{error, warn};

use super::drop_file::Claim;
use super::judge::{Change, Doubt, Evidence, Folder, Proof};
use super::saved;
use crate::keys::{Changed, FolderStatus, KeyFile, KeyFolders, KeyRecord, KeyState};
use crate::master::backplane::nats::jetstream::records::Timestamp;
use crate::master::backplane::nats::jetstream::{
    Checkpoint, Decision, Error, KeyJournal, KeyRef, KnownFile, KnownFiles, State,
};

/// How long the folders must rest before they are put right, so as not to cross a running restore.
pub(super) const REST: Duration = Duration::from_secs(1);
/// How long `salt-key` may take from removing a file to leaving `.dfn`. It reads every key between.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_PER_KEY: Duration = Duration::from_millis(2);
/// A `.dfn` counts only when the folders are unchanged for this long, unlike during a wipe.
const STEADY: Duration = Duration::from_millis(25);
/// How long files are written before the operator's changes are looked at again.
const WRITE_SLICE: Duration = Duration::from_millis(500);
/// File systems stamp files with a clock that lags.
const CLOCK_LAG_MICROS: u64 = 1_000_000;
const MAX_LOGGED_IDS: usize = 20;

pub(super) struct Mirror {
    state: Arc<State>,
    pki_dir: PathBuf,
    folders: KeyFolders,
    journal: KeyJournal,
    is_saved: bool,
    /// `None` if `salt-key` leaves no `.dfn` with these settings.
    claim: Option<Claim>,
    /// The ids whose files may have been changed by others, and whether any id may be among them.
    touched: BTreeSet<MinionId>,
    must_list: bool,
    /// The ids whose files may differ from the cluster's keys.
    outdated: BTreeSet<MinionId>,
    /// Changes that are not taken so far. Their files are left alone until the folders rest.
    doubts: BTreeMap<MinionId, Doubt>,
    awaits_steady_folders: bool,
    status: [Option<FolderStatus>; 4],
    last_outside_change: Instant,
    review_at: Option<Instant>,
}

impl Mirror {
    /// Reads the journal, and puts its unsent decisions in force on this member.
    pub(super) fn open(
        state: Arc<State>,
        pki_dir: &Path,
        checkpoint: &Checkpoint,
        claim: Option<Claim>,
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
        Ok(Self {
            state,
            pki_dir: pki_dir.to_owned(),
            status: folders.status(),
            folders,
            journal,
            is_saved,
            claim,
            touched: BTreeSet::new(),
            must_list: true,
            outdated,
            doubts: BTreeMap::new(),
            awaits_steady_folders: false,
            last_outside_change: Instant::now(),
            review_at: None,
        })
    }

    pub(super) fn files_changed(&mut self, changed: Changed) {
        match changed {
            Changed::Ids(ids) => self.touched.extend(ids),
            Changed::All => self.must_list = true,
        }
    }

    pub(super) fn keys_changed(&mut self, ids: impl IntoIterator<Item = MinionId>) {
        self.outdated.extend(ids);
    }

    /// Whether `salt-key` has left a `.dfn` whose deletions are not yet known.
    pub(super) fn awaits_steady_folders(&self) -> bool {
        self.awaits_steady_folders
    }

    pub(super) fn has_doubts(&self) -> bool {
        self.review_at.is_some()
    }

    /// Does what is due, and says how soon to call again if nothing changes.
    pub(super) fn update(&mut self) -> Result<Option<Duration>, Error> {
        self.read_changes()?;
        // Before any file is written, since a change that is overwritten cannot be found again.
        self.save()?;
        let is_writable = !self.is_any_folder_replaced();
        let written = if is_writable { self.write_files() } else { Ok(()) };
        self.save().and(written)?;
        let is_busy = self.awaits_steady_folders
            || !self.touched.is_empty()
            || (is_writable && !self.outdated.is_empty());
        let review = self.review_at.map(|at| at.saturating_duration_since(Instant::now()));
        Ok(if is_busy { Some(Duration::ZERO) } else { review })
    }

    /// Forgets a decision that the cluster has taken or overruled.
    pub(super) fn settle(&mut self, id: &MinionId, sent: &Decision, was_taken: bool) {
        let mut later = self.journal.unsent.remove(id).filter(|decision| decision != sent);
        if was_taken {
            // What the operator does next builds on it.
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

    fn set_unsent(&mut self, id: &MinionId, decision: Option<Decision>) {
        self.journal.unsent.extend(decision.clone().map(|decision| (id.clone(), decision)));
        self.state.set_unsent(id, decision);
        self.outdated.insert(id.clone());
        self.is_saved = false;
    }

    fn save(&mut self) -> Result<(), Error> {
        if !self.is_saved {
            self.journal.write(&self.pki_dir)?;
            self.is_saved = true;
        }
        if let Some(claim) = &mut self.claim {
            claim.release();
        }
        Ok(())
    }

    fn is_any_folder_replaced(&self) -> bool {
        self.journal.folders != self.status.map(|status| status.map(|status| status.id))
    }

    /// Says whether others have added or removed any file since the last look.
    fn look_at_folders(&mut self) -> bool {
        let status = self.folders.status();
        let has_changed = mem::replace(&mut self.status, status) != status;
        if has_changed {
            self.last_outside_change = Instant::now();
        }
        has_changed
    }

    fn patience(&self) -> Duration {
        let keys = u32::try_from(self.journal.minions.len()).unwrap_or(u32::MAX);
        PATIENCE + PATIENCE_PER_KEY * keys
    }

    fn known(&self, id: &MinionId) -> KnownFiles {
        let none =
            || KnownFiles { files: Vec::new(), revoked_at: self.state.table().revoked_at(id) };
        self.journal.minions.get(id).cloned().unwrap_or_else(none)
    }

    fn remember(&mut self, id: &MinionId, files: &[KeyFile], revoked_at: u64) {
        let known = (!files.is_empty()).then(|| known_files(files, revoked_at));
        if self.journal.minions.get(id) != known.as_ref() {
            self.journal.minions.remove(id);
            self.journal.minions.extend(known.map(|known| (id.clone(), known)));
            self.is_saved = false;
        }
    }

    /// Takes the operator's changes, and gives up on doubtful ones whose time is over.
    fn read_changes(&mut self) -> Result<(), Error> {
        let drop_file = self.claim.as_mut().and_then(Claim::take);
        self.look_at_folders();
        let is_review = self.review_at.is_some_and(|at| at <= Instant::now());
        if drop_file.is_some() {
            std::thread::sleep(STEADY);
        }
        let mut emptied = Vec::new();
        if self.must_list || is_review || drop_file.is_some() {
            emptied = self.list()?;
            self.touched.extend(self.doubts.keys().cloned());
            self.must_list = false;
        }
        let read = |id: &MinionId| Ok((id.clone(), self.folders.read(id)?));
        let found = self.touched.iter().map(read).collect::<Result<Vec<_>, Error>>()?;
        self.touched.clear();

        let is_steady = !self.look_at_folders();
        let has_rested = is_review && self.last_outside_change.elapsed() >= REST;
        let proof = match (drop_file, &mut self.claim) {
            (Some(left), Some(claim)) if is_steady => {
                claim.mark_used();
                Proof::DropFile(left)
            }
            (_, None) if has_rested => Proof::Rest,
            _ => Proof::None,
        };
        self.awaits_steady_folders = drop_file.is_some() && !is_steady;
        let evidence = self.evidence(proof, &emptied);
        for (id, files) in &found {
            self.judge(&evidence, id, files);
        }
        if is_review && !self.awaits_steady_folders {
            self.give_up(&found)?;
        }
        let wait = if self.last_outside_change.elapsed() < REST || !is_review {
            REST
        } else {
            self.patience()
        };
        let is_open = !self.doubts.is_empty() || self.is_any_folder_replaced();
        self.review_at = is_open.then(|| self.last_outside_change + wait);
        Ok(())
    }

    /// Marks the ids whose files are not as known, and gives the states whose folder was emptied.
    fn list(&mut self) -> Result<Vec<KeyState>, Error> {
        let mut listing = self.folders.list()?;
        let known = || self.journal.minions.values().flat_map(|known| &known.files);
        let is_emptied = |state: &KeyState| {
            listing.values().flatten().all(|(its, _)| its != state)
                && known().filter(|file| file.key.state == *state).nth(1).is_some()
        };
        let emptied = KeyState::ALL.into_iter().filter(is_emptied).collect();
        for (id, known) in &self.journal.minions {
            let files = known.files.iter().map(|file| (file.key.state, file.modified));
            if !files.eq(listing.remove(id).unwrap_or_default()) {
                self.touched.insert(id.clone());
            }
        }
        self.touched.extend(listing.into_keys());
        Ok(emptied)
    }

    fn evidence(&self, proof: Proof, emptied: &[KeyState]) -> Evidence {
        let mut folders = [Folder::default(); 4];
        let known = KeyState::ALL.iter().zip(&self.journal.folders);
        for ((folder, status), (state, id)) in folders.iter_mut().zip(self.status).zip(known) {
            let Some(status) = status else { continue };
            let (is_same, is_emptied) = (Some(status.id) == *id, emptied.contains(state));
            *folder = Folder { is_same, modified: status.modified, is_emptied };
        }
        Evidence { folders, proof, patience: self.patience(), since: self.journal.since }
    }

    fn judge(&mut self, evidence: &Evidence, id: &MinionId, files: &[KeyFile]) {
        let (known, unsent) = (self.known(id), self.journal.unsent.get(id).cloned());
        let may_be_revoked = |digest: &_| {
            self.state.table().may_be_revoked(id, digest)
                || unsent.as_ref().and_then(Decision::accepted_before) == Some(digest)
        };
        let wanted = self.state.table().keys_once_sent(id);
        let verdict = if files.iter().map(|file| &file.record).eq(&wanted) {
            Ok(Change::default())
        } else {
            evidence.judge(&known, files, may_be_revoked)
        };
        let change = match verdict {
            Ok(change) => change,
            Err(doubt) => {
                let earlier = self.doubts.insert(id.clone(), doubt);
                if earlier.is_none() {
                    self.last_outside_change = Instant::now();
                } else if (earlier, doubt) == (Some(Doubt::Emptied), Doubt::Unconfirmed) {
                    // Its `.dfn` has come, and did not suffice.
                    self.doubts.insert(id.clone(), Doubt::Emptied);
                }
                return;
            }
        };
        let mut files = files.to_vec();
        if change != Change::default() {
            // A moved file gets the time of its move, so that a backup from before is older.
            let is_new = |file: &&mut KeyFile| {
                known.files.iter().all(|old| old.key != KeyRef::of(&file.record))
            };
            for KeyFile { record, modified } in files.iter_mut().filter(is_new) {
                self.folders.touch(id, record.state(), evidence.folder(record.state()).modified);
                *modified = self.folders.modified(id, record.state()).unwrap_or(*modified);
            }
            let mut decision = unsent.unwrap_or_else(|| Decision {
                before: known.main().map(|file| file.key.clone()),
                revoked_at: known.revoked_at,
                action: None,
                dropped_denied: None,
            });
            decision.action = change.action.or(decision.action);
            decision.dropped_denied = change.dropped_denied.or(decision.dropped_denied);
            self.set_unsent(id, Some(decision));
        }
        self.accept_as_known(id, &files);
    }

    /// From now on these files count as the member's own, to be overwritten where they are wrong.
    fn accept_as_known(&mut self, id: &MinionId, files: &[KeyFile]) {
        self.remember(id, files, self.known(id).revoked_at);
        self.doubts.remove(id);
        self.outdated.insert(id.clone());
    }

    fn give_up(&mut self, found: &[(MinionId, Vec<KeyFile>)]) -> Result<(), Error> {
        let rest = self.last_outside_change.elapsed();
        if rest < REST {
            return Ok(());
        }
        let may_be_confirmed = self.claim.is_some() && rest < self.patience();
        let (mut refused, mut records) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (id, files) in found {
            match self.doubts.get(id) {
                None => continue,
                Some(Doubt::Unconfirmed) if may_be_confirmed => continue,
                Some(doubt) => refused.entry(*doubt).or_default().push((id, files)),
            }
            records.extend(files.iter().map(|file| file.record.clone()));
        }
        saved::save(&self.pki_dir, &self.state, records)?;
        for (doubt, ids) in refused {
            let minions: Vec<_> =
                ids.iter().take(MAX_LOGGED_IDS).map(|(id, _)| id.as_str()).collect();
            error!(
                count = ids.len(),
                ?minions,
                "the cluster keeps these minions' keys as they were, and their files are put back: {doubt}"
            );
            ids.into_iter().for_each(|(id, files)| self.accept_as_known(id, files));
        }
        if self.is_any_folder_replaced() {
            self.folders = KeyFolders::create(&self.pki_dir)?;
            self.status = self.folders.status();
            self.journal.folders = self.status.map(|status| status.map(|status| status.id)).into();
            self.is_saved = false;
        }
        Ok(())
    }

    /// One id that fails does not hold up the others.
    fn write_files(&mut self) -> Result<(), Error> {
        let (began, mut failed, mut outcome) = (Instant::now(), Vec::new(), Ok(()));
        let mut has_written = false;
        while began.elapsed() < WRITE_SLICE
            && let Some(id) = self.outdated.pop_first()
        {
            match self.write_files_of(&id) {
                Ok(wrote) => has_written |= wrote,
                Err(error) => {
                    failed.push(id);
                    outcome = Err(error);
                }
            }
        }
        self.outdated.extend(failed);
        if has_written {
            self.status = self.folders.status();
        }
        outcome
    }

    /// Says whether it changed any file.
    fn write_files_of(&mut self, id: &MinionId) -> Result<bool, Error> {
        if self.doubts.contains_key(id) {
            return Ok(false);
        }
        let (found, known) = (self.folders.read(id)?, self.known(id));
        if known_files(&found, known.revoked_at) != known {
            self.touched.insert(id.clone());
            return Ok(false);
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
        Ok(has_written)
    }
}

fn known_files(files: &[KeyFile], revoked_at: u64) -> KnownFiles {
    let known =
        |file: &KeyFile| KnownFile { key: KeyRef::of(&file.record), modified: file.modified };
    KnownFiles { files: files.iter().map(known).collect(), revoked_at }
}

/// Without a journal nothing shows how the files came to be, so none of them is a decision.
fn first_journal(
    state: &State,
    pki_dir: &Path,
    folders: &KeyFolders,
    checkpoint: &Checkpoint,
) -> Result<KeyJournal, Error> {
    let mut journal =
        KeyJournal::new(checkpoint, Timestamp::now().0.saturating_sub(CLOCK_LAG_MICROS));
    journal.folders = folders.status().map(|status| status.map(|status| status.id)).into();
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
