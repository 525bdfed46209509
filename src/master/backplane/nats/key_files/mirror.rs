//! Turns an operator's changes to the key files into decisions for the cluster, and decides when
//! the [`LocalKeys`] may overwrite the files. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::{Duration, Instant};

use salt_proto::MinionId;
use tracing::error;

use super::drop_file::Claim;
use super::judge::{Change, Evidence, Folder, Proof, Suspicion};
use super::local_keys::LocalKeys;
use super::saved;
use crate::keys::{Changed, FolderStatus, KeyFile, KeyState};
use crate::master::backplane::nats::jetstream::{Decision, Error, KeyRef};

/// How long the folders must be unchanged before they are repaired, since a restore may be running.
pub(super) const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// How long `salt-key` may take from removing a file to leaving `.dfn`. In between it reads every key.
const DROP_FILE_WAIT: Duration = Duration::from_secs(10);
const DROP_FILE_WAIT_PER_KEY: Duration = Duration::from_millis(2);
/// A `.dfn` counts only when the folders are unchanged for this long, unlike during a wipe.
const STEADY: Duration = Duration::from_millis(25);
/// How long files are written before the operator's changes are looked at again.
const WRITE_SLICE: Duration = Duration::from_millis(500);
const MAX_LOGGED_IDS: usize = 20;

pub(super) struct Mirror {
    pub(super) local: LocalKeys,
    /// `None` if `salt-key` leaves no `.dfn` with these settings.
    claim: Option<Claim>,
    /// The ids whose files may have been changed by others, and whether any id may be among them.
    touched: BTreeSet<MinionId>,
    must_list: bool,
    /// Changes that may come from a wipe or a restore, and have not been accepted. Their files are
    /// left alone until the folders are quiet.
    suspects: BTreeMap<MinionId, Suspicion>,
    awaits_steady_folders: bool,
    status: [Option<FolderStatus>; 4],
    last_outside_change: Instant,
    review_at: Option<Instant>,
}

impl Mirror {
    pub(super) fn new(local: LocalKeys, claim: Option<Claim>) -> Self {
        Self {
            status: local.folders.status(),
            local,
            claim,
            touched: BTreeSet::new(),
            must_list: true,
            suspects: BTreeMap::new(),
            awaits_steady_folders: false,
            last_outside_change: Instant::now(),
            review_at: None,
        }
    }

    pub(super) fn files_changed(&mut self, changed: Changed) {
        match changed {
            Changed::Ids(ids) => self.touched.extend(ids),
            Changed::All => self.must_list = true,
        }
    }

    /// Whether `salt-key` has left a `.dfn` whose deletions are not yet known.
    pub(super) fn awaits_steady_folders(&self) -> bool {
        self.awaits_steady_folders
    }

    pub(super) fn has_suspects(&self) -> bool {
        self.review_at.is_some()
    }

    /// Does what is due, and says how soon to call again if nothing changes.
    pub(super) fn update(&mut self) -> Result<Option<Duration>, Error> {
        self.read_changes()?;
        // The journal is saved first, since a change that is overwritten cannot be found again.
        self.local.save()?;
        if let Some(claim) = &mut self.claim {
            claim.release();
        }
        let is_writable = !self.is_any_folder_replaced();
        let written = if is_writable { self.write_files() } else { Ok(()) };
        self.local.save().and(written)?;
        let is_busy = self.awaits_steady_folders
            || !self.touched.is_empty()
            || (is_writable && !self.local.outdated.is_empty());
        let review = self.review_at.map(|at| at.saturating_duration_since(Instant::now()));
        Ok(if is_busy { Some(Duration::ZERO) } else { review })
    }

    fn is_any_folder_replaced(&self) -> bool {
        self.local.journal.folders != self.status.map(|status| status.map(|status| status.id))
    }

    /// Says whether others have added or removed any file since the last call.
    fn refresh_status(&mut self) -> bool {
        let status = self.local.folders.status();
        let has_changed = mem::replace(&mut self.status, status) != status;
        if has_changed {
            self.last_outside_change = Instant::now();
        }
        has_changed
    }

    fn drop_file_wait(&self) -> Duration {
        let keys = u32::try_from(self.local.journal.minions.len()).unwrap_or(u32::MAX);
        DROP_FILE_WAIT + DROP_FILE_WAIT_PER_KEY * keys
    }

    /// Accepts the operator's changes, and refuses suspect ones that have waited long enough.
    fn read_changes(&mut self) -> Result<(), Error> {
        let drop_file = self.claim.as_mut().and_then(Claim::take);
        self.refresh_status();
        let is_review = self.review_at.is_some_and(|at| at <= Instant::now());
        if drop_file.is_some() {
            std::thread::sleep(STEADY);
        }
        let mut emptied = Vec::new();
        if self.must_list || is_review || drop_file.is_some() {
            emptied = self.list()?;
            self.touched.extend(self.suspects.keys().cloned());
            self.must_list = false;
        }
        let read = |id: &MinionId| Ok((id.clone(), self.local.folders.read(id)?));
        let found = self.touched.iter().map(read).collect::<Result<Vec<_>, Error>>()?;
        self.touched.clear();

        let is_steady = !self.refresh_status();
        let is_quiet = is_review && self.last_outside_change.elapsed() >= QUIET_PERIOD;
        let proof = match (drop_file, &mut self.claim) {
            (Some(left), Some(claim)) if is_steady => {
                claim.mark_used();
                Proof::DropFile(left)
            }
            (_, None) if is_quiet => Proof::Quiet,
            _ => Proof::None,
        };
        self.awaits_steady_folders = drop_file.is_some() && !is_steady;
        let evidence = self.evidence(proof, &emptied);
        for (id, files) in &found {
            self.judge(&evidence, id, files);
        }
        if is_review && !self.awaits_steady_folders {
            self.refuse_suspects(&found)?;
        }
        let wait = if self.last_outside_change.elapsed() < QUIET_PERIOD || !is_review {
            QUIET_PERIOD
        } else {
            self.drop_file_wait()
        };
        let is_open = !self.suspects.is_empty() || self.is_any_folder_replaced();
        self.review_at = is_open.then(|| self.last_outside_change + wait);
        Ok(())
    }

    /// Marks the ids whose files are not as known, and gives the states whose folder was emptied.
    fn list(&mut self) -> Result<Vec<KeyState>, Error> {
        let mut listing = self.local.folders.list()?;
        let known = || self.local.journal.minions.values().flat_map(|known| &known.files);
        let is_emptied = |state: &KeyState| {
            listing.values().flatten().all(|(its, _)| its != state)
                && known().filter(|file| file.key.state == *state).nth(1).is_some()
        };
        let emptied = KeyState::ALL.into_iter().filter(is_emptied).collect();
        for (id, known) in &self.local.journal.minions {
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
        let known = KeyState::ALL.iter().zip(&self.local.journal.folders);
        for ((folder, status), (state, id)) in folders.iter_mut().zip(self.status).zip(known) {
            let Some(status) = status else { continue };
            let (is_same, is_emptied) = (Some(status.id) == *id, emptied.contains(state));
            *folder = Folder { is_same, modified: status.modified, is_emptied };
        }
        Evidence {
            folders,
            proof,
            drop_file_wait: self.drop_file_wait(),
            since: self.local.journal.since,
        }
    }

    fn judge(&mut self, evidence: &Evidence, id: &MinionId, files: &[KeyFile]) {
        let (known, unsent) = (self.local.known(id), self.local.journal.unsent.get(id).cloned());
        let may_be_revoked = |digest: &_| {
            self.local.state.table().may_be_revoked(id, digest)
                || unsent.as_ref().and_then(Decision::accepted_before) == Some(digest)
        };
        let wanted = self.local.state.table().keys_once_sent(id);
        let verdict = if files.iter().map(|file| &file.record).eq(&wanted) {
            Ok(Change::default())
        } else {
            evidence.judge(&known, files, may_be_revoked)
        };
        let change = match verdict {
            Ok(change) => change,
            Err(suspicion) => {
                let earlier = self.suspects.insert(id.clone(), suspicion);
                if earlier.is_none() {
                    self.last_outside_change = Instant::now();
                } else if (earlier, suspicion) == (Some(Suspicion::Emptied), Suspicion::Unconfirmed)
                {
                    // Keep the earlier reason: a `.dfn` did come, but did not explain the empty
                    // folder.
                    self.suspects.insert(id.clone(), Suspicion::Emptied);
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
                self.local.folders.touch(
                    id,
                    record.state(),
                    evidence.folder(record.state()).modified,
                );
                *modified = self.local.folders.modified(id, record.state()).unwrap_or(*modified);
            }
            let mut decision = unsent.unwrap_or_else(|| Decision {
                before: known.main().map(|file| file.key.clone()),
                revoked_at: known.revoked_at,
                action: None,
                dropped_denied: None,
            });
            decision.action = change.action.or(decision.action);
            decision.dropped_denied = change.dropped_denied.or(decision.dropped_denied);
            self.local.set_unsent(id, Some(decision));
        }
        self.accept_as_known(id, &files);
    }

    /// From now on these files count as the member's own, to be overwritten where they are wrong.
    fn accept_as_known(&mut self, id: &MinionId, files: &[KeyFile]) {
        self.local.remember(id, files, self.local.known(id).revoked_at);
        self.suspects.remove(id);
        self.local.outdated.insert(id.clone());
    }

    fn refuse_suspects(&mut self, found: &[(MinionId, Vec<KeyFile>)]) -> Result<(), Error> {
        let quiet = self.last_outside_change.elapsed();
        if quiet < QUIET_PERIOD {
            return Ok(());
        }
        let may_be_confirmed = self.claim.is_some() && quiet < self.drop_file_wait();
        let (mut refused, mut records) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (id, files) in found {
            match self.suspects.get(id) {
                None => continue,
                Some(Suspicion::Unconfirmed) if may_be_confirmed => continue,
                Some(suspicion) => refused.entry(*suspicion).or_default().push((id, files)),
            }
            records.extend(files.iter().map(|file| file.record.clone()));
        }
        saved::save(&self.local.pki_dir, &self.local.state, records)?;
        for (suspicion, ids) in refused {
            let minions: Vec<_> =
                ids.iter().take(MAX_LOGGED_IDS).map(|(id, _)| id.as_str()).collect();
            error!(
                count = ids.len(),
                ?minions,
                "the cluster keeps these minions' keys as they were, and their files are put back: {suspicion}"
            );
            ids.into_iter().for_each(|(id, files)| self.accept_as_known(id, files));
        }
        if self.is_any_folder_replaced() {
            self.local.adopt_folders()?;
            self.status = self.local.folders.status();
        }
        Ok(())
    }

    /// One id that fails does not hold up the others.
    fn write_files(&mut self) -> Result<(), Error> {
        let (began, mut failed, mut outcome) = (Instant::now(), Vec::new(), Ok(()));
        let mut has_written = false;
        while began.elapsed() < WRITE_SLICE
            && let Some(id) = self.local.outdated.pop_first()
        {
            if self.suspects.contains_key(&id) {
                continue;
            }
            match self.local.write(&id) {
                Ok(Some(wrote)) => has_written |= wrote,
                Ok(None) => _ = self.touched.insert(id),
                Err(error) => {
                    failed.push(id);
                    outcome = Err(error);
                }
            }
        }
        self.local.outdated.extend(failed);
        if has_written {
            self.status = self.local.folders.status();
        }
        outcome
    }
}
