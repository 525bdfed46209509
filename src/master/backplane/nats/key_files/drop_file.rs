//! `salt-key`'s `.dfn` as the sign that it has deleted keys. Everything here blocks.
//!
//! It is renamed before the folders are read, so that the next `salt-key` leaves a new one, and
//! removed only once the deletions are in the journal, so that a crash loses none.

use std::fs;
use std::path::{Path, PathBuf};

use tracing::warn;

use crate::keys::DropFile;
use crate::master::backplane::nats::jetstream::records::Timestamp;
use crate::runtime::disk;

const CLAIMED: &str = ".dfn-claimed";

#[derive(Clone)]
pub(super) struct Claim {
    left: PathBuf,
    claimed: PathBuf,
    /// Whether the deletions that the claimed file confirms have been read.
    is_used: bool,
    has_warned: bool,
}

impl Claim {
    pub(super) fn new(cachedir: &Path) -> Self {
        let (left, claimed) = (cachedir.join(DropFile::NAME), cachedir.join(CLAIMED));
        Self { left, claimed, is_used: false, has_warned: false }
    }

    /// Whether there may be deletions that have yet to be noticed.
    pub(super) fn is_pending(&self) -> bool {
        self.left.exists() || self.claimed.exists()
    }

    /// When `salt-key` left the file, if there is one that has not been used.
    pub(super) fn take(&mut self) -> Option<u64> {
        if let Ok(metadata) = fs::metadata(&self.left) {
            DropFile::let_writer_finish(&metadata);
            match fs::rename(&self.left, &self.claimed) {
                Ok(()) => (self.is_used, self.has_warned) = (false, false),
                Err(_) if self.has_warned => {}
                Err(error) => {
                    let error = disk::cannot("rename", &self.left, &error);
                    warn!("deletions by salt-key cannot be taken: {error}");
                    self.has_warned = true;
                }
            }
        }
        let left = fs::metadata(&self.claimed).and_then(|file| file.modified());
        left.ok().filter(|_| !self.is_used).map(|time| Timestamp::from(time).0)
    }

    pub(super) fn mark_used(&mut self) {
        self.is_used = true;
    }

    /// Removes the file if it has been used.
    pub(super) fn release(&mut self) {
        if self.is_used && disk::remove(&self.claimed).is_ok() {
            self.is_used = false;
        }
    }
}
