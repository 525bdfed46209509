//! The publishes that a minion has already accepted, kept so that no job runs twice.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use salt_crypto::KeyId;
use salt_crypto::publish::SerialTracker;
use salt_transport::lock::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tracing::warn;

use super::session::MAX_PUBLISH_KEYS;
use super::storage;
use crate::Failure;
use crate::config::MasterAddress;
use crate::runtime::disk;
use crate::runtime::pool::Pool;

const VERSION: u32 = 1;
/// How many recent jobs are remembered, to recognise a second copy. A plain list of them costs a
/// device 8 KiB, which is a fifth of what a hash table would.
const MAX_JOBS: usize = 1024;
/// The same limit for probes such as `test.ping`, which do no harm if they are repeated.
const MAX_PROBES: usize = 64;
/// More than the keys that can still decrypt a publish.
const KEYS_PER_MASTER: usize = 2 * MAX_PUBLISH_KEYS;

pub(super) struct History {
    path: Option<PathBuf>,
    pool: Pool,
    state: Mutex<State>,
    /// The number of changes on disk. Held while writing, even if the caller has left.
    saved: Arc<tokio::sync::Mutex<u64>>,
}

#[derive(Default)]
struct State {
    serials: Vec<(MasterAddress, KeyId, u64)>,
    jobs: VecDeque<u64>,
    /// These are never saved.
    probes: VecDeque<u64>,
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
    /// An unreadable file is ignored with a warning, which loses only the record of earlier jobs.
    pub(super) async fn load(path: Option<PathBuf>, pool: Pool) -> Self {
        let mut state = State::default();
        if let Some(path) = path.clone() {
            let ignore = |path: &Path, error| warn!("ignoring {}: {error}", path.display());
            let read = move || read(&path).map_err(|error| ignore(&path, error));
            state = pool.io(read).await.unwrap_or_default();
        }
        Self { path, pool, state: Mutex::new(state), saved: Arc::default() }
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

    /// Records a job, and tells whether it is new. Probes are kept apart, so that a master's
    /// frequent pings never push a real job out.
    pub(super) fn admit(&self, name: &str, is_probe: bool) -> bool {
        let digest = Sha256::digest(name);
        let hash = digest.first_chunk().copied().map_or(0, u64::from_be_bytes);
        let State { jobs, probes, changes, .. } = &mut *self.state.lock();
        let (seen, limit) = if is_probe { (probes, MAX_PROBES) } else { (jobs, MAX_JOBS) };
        if seen.contains(&hash) {
            return false;
        }
        if seen.len() >= limit {
            seen.pop_front();
        }
        seen.push_back(hash);
        *changes += u64::from(!is_probe);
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
        let write = move || {
            if let Err(error) = storage::save(&path, &record) {
                let risk = "a replayed job could run again after a restart";
                warn!("cannot write {}, so {risk}: {error}", path.display());
            }
            *saved = changes;
        };
        self.pool.io(write).await;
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
    let record: Record = storage::decode(&bytes, VERSION)?;
    let mut serials = Vec::new();
    for (master, key, serial) in record.serials {
        serials.push((master.parse()?, key.parse()?, serial));
    }
    Ok(State { serials, jobs: record.jobs, ..State::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reads_format_1() {
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/src/minion/samples/history-1");
        let history = History::load(Some(sample.into()), Pool::new()).await;
        let master = "salt.example.org:4506".parse().unwrap();
        let key = "00112233445566778899aabbccddeeff".parse().unwrap();
        assert_eq!(history.tracker(&master, key).position(), Some((key, 7)));
        assert!(!history.admit("20260101000000000001", false));
        assert!(history.admit("20260101000000000002", false));
    }
}
