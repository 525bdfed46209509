//! What a member stores about its cluster, to resume reading and to detect a replaced NATS.

use std::fs;
use std::path::{Path, PathBuf};

use super::error::Error;
use crate::runtime::disk::{self, OWNER_FILE, PRIVATE_FOLDER};
use crate::runtime::tasks::blocking;

const FILE: &str = "nats_cluster";
/// Format 1 lacks the revocation's nonce, and is still read.
const FORMAT: &str = "2";

/// On disk, one line: the format and these fields, with spaces between.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Checkpoint {
    pub(super) name: String,
    pub(super) founding: String,
    /// The fingerprint of the master key.
    pub(super) key: String,
    /// A sequence number that the state has reached.
    pub(crate) state: u64,
    /// The sequence number in the log up to which jobs and returns are stored here.
    pub(crate) log: u64,
    /// The last removal of an accepted key. A NATS that was rolled back may have grown past
    /// `state` again, but it lacks this.
    pub(crate) revocation: Revocation,
}

/// The token of an id, and the sequence number at which it lost its key. By default there is none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Revocation {
    pub(super) token: String,
    pub(super) sequence: u64,
    /// The nonce in the revocation's record, or 0 if it is unknown.
    pub(super) nonce: u64,
}

impl Checkpoint {
    pub(super) fn path(pki_dir: &Path) -> PathBuf {
        pki_dir.join(FILE)
    }

    pub(super) async fn read(pki_dir: &Path) -> Result<Option<Self>, Error> {
        let path = Self::path(pki_dir);
        blocking(move || {
            let unusable =
                |why: String| Error::invalid(format!("cannot use {}: {why}", path.display()));
            let text =
                disk::if_found(fs::read_to_string(&path)).map_err(|e| unusable(e.to_string()))?;
            let parse = |text: String| {
                Self::parse(&text)
                    .ok_or_else(|| unusable(format!("it is not in format 1 or {FORMAT}")))
            };
            text.map(parse).transpose()
        })
        .await
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.split_whitespace().collect();
        let (fields, nonce) = match fields[..] {
            ["1", ref fields @ ..] => (fields, 0),
            [FORMAT, ref fields @ .., nonce] => (fields, nonce.parse().ok()?),
            _ => return None,
        };
        let &[name, founding, key, state, log, revocation] = fields else { return None };
        let (state, log) = (state.parse().ok()?, log.parse().ok()?);
        let (token, sequence) = revocation.split_once('@')?;
        let revocation =
            Revocation { token: token.into(), sequence: sequence.parse().ok()?, nonce };
        Some(Self {
            name: name.into(),
            founding: founding.into(),
            key: key.into(),
            state,
            log,
            revocation,
        })
    }

    pub(crate) async fn write(&self, pki_dir: &Path) -> Result<(), Error> {
        let (Self { name, founding, key, state, log, revocation }, path) =
            (self, Self::path(pki_dir));
        let Revocation { token, sequence, nonce } = revocation;
        let line =
            format!("{FORMAT} {name} {founding} {key} {state} {log} {token}@{sequence} {nonce}\n");
        blocking(move || {
            disk::create_folder(disk::parent(&path), PRIVATE_FOLDER)
                .and_then(|()| disk::replace(&path, line.as_bytes(), OWNER_FILE))
                .map_err(|error| Error::invalid(disk::cannot("write", &path, &error)))
        })
        .await
    }
}
