//! The publishes that a minion has already taken, kept so that none is taken twice.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use salt_crypto::KeyId;
use salt_crypto::publish::SerialTracker;
use salt_proto::{Value, msgpack};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tracing::warn;

use crate::Failure;
use crate::config::MasterAddress;
use crate::runtime::disk;
use crate::runtime::tasks::blocking;

const VERSION: u32 = 1;
/// How far apart two masters' copies of one job may arrive. It costs 8 KiB.
const MAX_JOBS: usize = 1024;
/// The present publish key and the one before it.
const KEYS_PER_MASTER: usize = 2;

pub(super) struct History {
    path: Option<PathBuf>,
    state: Mutex<State>,
    /// The number of changes on disk. Held while writing, even if the caller has left.
    saved: Arc<tokio::sync::Mutex<u64>>,
}

#[derive(Default)]
struct State {
    serials: Vec<(MasterAddress, KeyId, u64)>,
    jobs: VecDeque<u64>,
    changes: u64,
}

/// The file, as MessagePack.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// The master, the id of a publish key, and the last serial under it.
    serials: Vec<(String, String, u64)>,
    /// Hashes of the latest jobs, oldest first.
    jobs: VecDeque<u64>,
}

impl History {
    /// A file that cannot be read costs only the protection that it gave.
    pub(super) async fn load(path: Option<PathBuf>) -> Self {
        let mut state = State::default();
        if let Some(path) = path.clone() {
            let ignore = |path: &Path, error| warn!("ignoring {}: {error}", path.display());
            state = blocking(move || read(&path).map_err(|error| ignore(&path, error)))
                .await
                .unwrap_or_default();
        }
        Self { path, state: Mutex::new(state), saved: Arc::default() }
    }

    pub(super) fn tracker(&self, master: &MasterAddress, key: KeyId) -> SerialTracker {
        let state = self.state.lock();
        let known = state.serials.iter().find(|known| known.0 == *master && known.1 == key);
        known.map_or_else(SerialTracker::new, |known| SerialTracker::resume(key, known.2))
    }

    pub(super) fn advance(&self, master: &MasterAddress, tracker: SerialTracker) {
        let Some((key, serial)) = tracker.position() else { return };
        let mut state = self.state.lock();
        state.changes += 1;
        let serials = &mut state.serials;
        if let Some(known) = serials.iter_mut().find(|known| known.0 == *master && known.1 == key) {
            known.2 = serial;
            return;
        }
        serials.insert(0, (master.clone(), key, serial));
        let mut keys = 0;
        serials.retain(|known| {
            keys += usize::from(known.0 == *master);
            known.0 != *master || keys <= KEYS_PER_MASTER
        });
    }

    /// Notes a job, and tells whether it is new.
    pub(super) fn admit(&self, name: &str) -> bool {
        let digest = Sha256::digest(name);
        let hash = digest.first_chunk().copied().map_or(0, u64::from_be_bytes);
        let mut state = self.state.lock();
        if state.jobs.contains(&hash) {
            return false;
        }
        if state.jobs.len() >= MAX_JOBS {
            state.jobs.pop_front();
        }
        state.jobs.push_back(hash);
        state.changes += 1;
        true
    }

    /// Makes every change so far durable. Concurrent callers share a write.
    pub(super) async fn save(&self) {
        let Some(path) = self.path.clone() else { return };
        let wanted = self.state.lock().changes;
        let mut saved = Arc::clone(&self.saved).lock_owned().await;
        if *saved >= wanted {
            return;
        }
        let (record, changes) = self.record();
        blocking(move || {
            if let Err(error) = write(&path, &record) {
                let risk = "a recorded job could run again after a restart";
                warn!("cannot write {}, so {risk}: {error}", path.display());
            }
            *saved = changes;
        })
        .await;
    }

    fn record(&self) -> (Record, u64) {
        let state = self.state.lock();
        let serials = state.serials.iter();
        let serials = serials.map(|(master, key, n)| (master.to_string(), key.to_string(), *n));
        let (serials, jobs) = (serials.collect(), state.jobs.clone());
        (Record { version: VERSION, serials, jobs }, state.changes)
    }
}

fn read(path: &Path) -> Result<State, Failure> {
    let Some(bytes) = disk::if_found(fs::read(path))? else { return Ok(State::default()) };
    let record: Record = unpack_version(&bytes, VERSION)?.decode()?;
    let mut serials = Vec::new();
    for (master, key, serial) in record.serials {
        serials.push((master.parse()?, key.parse()?, serial));
    }
    Ok(State { serials, jobs: record.jobs, changes: 0 })
}

fn write(path: &Path, record: &Record) -> Result<(), Failure> {
    let packed = msgpack::pack(&Value::encode(record)?)?;
    disk::create_folder(disk::parent(path), disk::PRIVATE_FOLDER)?;
    Ok(disk::replace(path, &packed, disk::OWNER_FILE)?)
}

/// Unpacks one of a minion's own files, which must be a map with this `version`.
pub(super) fn unpack_version(bytes: &[u8], version: u32) -> Result<Value, Failure> {
    let value = msgpack::unpack(bytes)?;
    if value.get("version").and_then(Value::as_u64) != Some(version.into()) {
        return Err(io::Error::other(format!("the file is not in format version {version}")).into());
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reads_format_1() {
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/minion/samples/history-1");
        let history = History::load(Some(sample.into())).await;
        let master = "salt.example.org:4506".parse().unwrap();
        let key = "00112233445566778899aabbccddeeff".parse().unwrap();
        assert_eq!(history.tracker(&master, key).position(), Some((key, 7)));
        assert!(!history.admit("20260101000000000001"));
        assert!(history.admit("20260101000000000002"));
    }
}
