//! What a member remembers of its key files, so that it can tell what an operator did to them, even
//! while it was stopped. Everything here blocks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use salt_proto::MinionId;
use serde::{Deserialize, Serialize};

use super::checkpoint::Checkpoint;
use super::decision::{Decision, KeyRef};
use super::error::Error;
use super::records;
use crate::keys::FolderId;
use crate::runtime::disk::{self, OWNER_FILE, PRIVATE_FOLDER};

const FILE: &str = "nats_cluster_keys";
const FORMAT: u8 = 1;

/// On disk: the format's number in one byte, then this as MessagePack. Times are in microseconds
/// since 1970.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct KeyJournal {
    founding: String,
    /// When this member began to keep the files.
    pub(crate) since: u64,
    /// The folders of pending, accepted, rejected and denied keys.
    pub(crate) folders: Vec<Option<FolderId>>,
    pub(crate) minions: BTreeMap<MinionId, KnownFiles>,
    /// The operator's changes that the cluster has yet to confirm.
    pub(crate) unsent: BTreeMap<MinionId, Decision>,
}

/// One id's files, as the member last left them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownFiles {
    /// In the order of their states.
    pub(crate) files: Vec<KnownFile>,
    /// The id's last revocation when they were written.
    pub(crate) revoked_at: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownFile {
    pub(crate) key: KeyRef,
    pub(crate) modified: u64,
}

impl KnownFiles {
    /// The file that takes precedence among the pending, accepted and rejected ones.
    pub(crate) fn main(&self) -> Option<&KnownFile> {
        self.files.iter().rfind(|file| !file.key.state.is_denied())
    }
}

impl KeyJournal {
    pub(crate) fn new(checkpoint: &Checkpoint, since: u64) -> Self {
        let (folders, minions, unsent) = Default::default();
        Self { founding: checkpoint.founding.clone(), since, folders, minions, unsent }
    }

    fn path(pki_dir: &Path) -> PathBuf {
        pki_dir.join(FILE)
    }

    /// `None` if there is none, or only that of another cluster.
    pub(crate) fn read(pki_dir: &Path, checkpoint: &Checkpoint) -> Result<Option<Self>, Error> {
        let path = Self::path(pki_dir);
        let unusable = |why: String| {
            Error::invalid(format!(
                "cannot use {}: {why}; without the file, this member forgets the changes of \
                 salt-key that have yet to reach the cluster",
                path.display()
            ))
        };
        let bytes = disk::if_found(fs::read(&path)).map_err(|e| unusable(e.to_string()))?;
        let parse = |bytes: Vec<u8>| {
            Self::parse(&bytes).ok_or_else(|| unusable(format!("it is not in format {FORMAT}")))
        };
        Ok(bytes.map(parse).transpose()?.filter(|journal| journal.founding == checkpoint.founding))
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        records::decode(bytes.strip_prefix(&[FORMAT])?).ok()
    }

    pub(crate) fn write(&self, pki_dir: &Path) -> Result<(), Error> {
        let (path, bytes) =
            (Self::path(pki_dir), [&[FORMAT], &records::encode(self)?[..]].concat());
        disk::create_folder(pki_dir, PRIVATE_FOLDER)
            .and_then(|()| disk::replace(&path, &bytes, OWNER_FILE))
            .map_err(|error| Error::invalid(disk::cannot("write", &path, &error)))
    }
}
