//! Telling an operator's change to one id's key files from a wipe or a restore.
//!
//! `salt-key` accepts and rejects a key by moving its file, and follows a deletion with `.dfn`. A
//! restore replaces folders, or brings files and folders with their old times, or keys that were
//! revoked. A change that could be either is refused.

use std::time::Duration;

use crate::keys::{KeyFile, KeyState};
use crate::master::backplane::nats::jetstream::records::Timestamp;
use crate::master::backplane::nats::jetstream::{Action, KeyDigest, KeyRef, KnownFile, KnownFiles};

/// Why a change is refused. It displays as the reason and the remedy, for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum Suspicion {
    #[error("their folder was removed or replaced, or their files come from a backup")]
    Restored,
    #[error("their whole folder was emptied; to delete every key, use `saltd keys delete`")]
    Emptied,
    #[error(
        "a key that may have been revoked was copied in; to accept it, use `saltd keys import`"
    )]
    Revoked,
    #[error("their files hold no usable key, or are in a folder that salt-key never adds to")]
    Unusable,
    #[error(
        "their files were removed or overwritten with no `.dfn`; to delete a key, use `salt-key -d` \
         without `--rotate-aes-key=False`"
    )]
    Unconfirmed,
}

/// What shows that files were removed on purpose.
#[derive(Clone, Copy)]
pub(super) enum Proof {
    None,
    /// `salt-key` left `.dfn` at this time.
    DropFile(u64),
    /// `salt-key` leaves none with these settings, and the folders have stopped changing.
    Quiet,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Folder {
    /// Whether it is still the folder that the member wrote to, and not a replacement.
    pub(super) is_same: bool,
    pub(super) modified: u64,
    /// It held several keys, and now holds none.
    pub(super) is_emptied: bool,
}

/// What is known apart from one id's files.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    /// In the order of [`KeyState::ALL`].
    pub(super) folders: [Folder; 4],
    pub(super) proof: Proof,
    /// How long `salt-key` may take to leave `.dfn`.
    pub(super) drop_file_wait: Duration,
    /// When the member began to keep the files.
    pub(super) since: u64,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Change {
    pub(super) action: Option<Action>,
    pub(super) dropped_denied: Option<KeyDigest>,
}

impl Evidence {
    pub(super) fn folder(&self, state: KeyState) -> Folder {
        let mut folders = KeyState::ALL.into_iter().zip(self.folders);
        folders.find_map(|(its, folder)| (its == state).then_some(folder)).unwrap_or_default()
    }

    /// Works out what the operator did, from the files as they were (`known`) and are now
    /// (`found`).
    pub(super) fn judge(
        &self,
        known: &KnownFiles,
        found: &[KeyFile],
        may_be_revoked: impl Fn(&KeyDigest) -> bool,
    ) -> Result<Change, Suspicion> {
        let found: Vec<_> = found.iter().map(|file| (KeyRef::of(&file.record), file)).collect();
        let is_gone = |old: &&KnownFile| found.iter().all(|(key, _)| *key != old.key);
        let gone: Vec<_> = known.files.iter().filter(is_gone).collect();
        let mut new = found.iter().filter(|(key, _)| known.files.iter().all(|old| old.key != *key));
        let states = gone.iter().map(|old| old.key.state).chain(new.clone().map(|new| new.0.state));
        if states.into_iter().any(|state| !self.folder(state).is_same) {
            return Err(Suspicion::Restored);
        }
        let Some((key, file)) = new.next_back() else { return self.deletion(known, &gone) };
        if !key.state.is_decided() || file.record.key().is_none() {
            return Err(Suspicion::Unusable);
        }
        let pem = file.record.to_pem();

        if let Some(source) = gone.iter().find(|old| old.key.digest == key.digest) {
            // Moving a file keeps or updates its modification time, so an older time means a
            // backup.
            if file.modified < source.modified {
                return Err(Suspicion::Restored);
            }
            let action =
                if key.state == KeyState::Accepted { Action::Accept } else { Action::Reject };
            let denied = gone.iter().find(|old| old.key.state.is_denied());
            let dropped_denied = denied.map(|old| old.key.digest.clone());
            return Ok(Change { action: Some(action(pem)), dropped_denied });
        }

        if key.state != KeyState::Accepted {
            return Err(Suspicion::Unusable);
        } else if may_be_revoked(&key.digest) {
            return Err(Suspicion::Revoked);
        } else if file.modified < self.since {
            return Err(Suspicion::Restored);
        }
        // A key that is accepted or rejected can be replaced only after it was deleted.
        match known.main().filter(|old| old.key.state.is_decided()) {
            Some(old) if gone.contains(&old) => self.confirm(old)?,
            Some(_) => return Err(Suspicion::Unconfirmed),
            None => {}
        }
        Ok(Change { action: Some(Action::Preseed(pem)), dropped_denied: None })
    }

    fn deletion(&self, known: &KnownFiles, gone: &[&KnownFile]) -> Result<Change, Suspicion> {
        let mut change = Change::default();
        for &file in gone {
            self.confirm(file)?;
            if file.key.state.is_denied() {
                change.dropped_denied = Some(file.key.digest.clone());
            } else if known.main() == Some(file) {
                change.action = Some(Action::Delete(file.key.clone()));
            }
        }
        Ok(change)
    }

    /// Whether a file that is gone was deleted on purpose.
    fn confirm(&self, file: &KnownFile) -> Result<(), Suspicion> {
        let folder = self.folder(file.key.state);
        // Removing the file would have updated the folder's modification time.
        if folder.modified < file.modified && file.modified <= Timestamp::now().0 {
            return Err(Suspicion::Restored);
        }
        let emptied_by_salt_key = match self.proof {
            Proof::None => return Err(Suspicion::Unconfirmed),
            Proof::Quiet => false,
            // The `.dfn` may be that of another command, before or after a wipe.
            Proof::DropFile(left) => left
                .checked_sub(folder.modified)
                .is_some_and(|lag| Duration::from_micros(lag) <= self.drop_file_wait),
        };
        if folder.is_emptied && file.key.state.is_decided() && !emptied_by_salt_key {
            return Err(Suspicion::Emptied);
        }
        Ok(())
    }
}
