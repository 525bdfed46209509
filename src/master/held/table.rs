//! Which jobs are held for which minions, in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use salt_proto::{Jid, MinionId};
use salt_transport::lock::Mutex;
use tokio::sync::watch;

use super::Held;

/// A job a day for months of absence, and a few large ones. A cluster rewrites a minion's whole list
/// with each change.
const MAX_JOBS_PER_MINION: usize = 256;
const MAX_BYTES_PER_MINION: usize = 4 << 20;
/// For all minions together. A job counts once, however many it is held for.
const MAX_JOBS: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;
/// A cluster stores a job once for each minion. This is 256 usual jobs for each of 10,000.
const MAX_COPIED_BYTES: usize = 1 << 30;

/// Only the backplane changes it, once a change is stored.
#[derive(Default)]
pub(in crate::master) struct HeldTable {
    state: Mutex<State>,
    is_in_use: watch::Sender<bool>,
    /// Locked while a job is being sent. It is then not in the table, and returns if the sending fails.
    pub(in crate::master) sending: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    jobs: BTreeMap<Jid, (Arc<Held>, BTreeSet<MinionId>)>,
    by_minion: HashMap<MinionId, BTreeSet<Jid>>,
    bytes: usize,
    copied_bytes: usize,
}

impl HeldTable {
    /// Says why a new job cannot be held for these minions, if it cannot.
    pub(in crate::master) fn check(
        &self,
        held: &Held,
        minions: &[MinionId],
        is_cluster: bool,
    ) -> Result<(), String> {
        let state = self.state.lock();
        let copies = held.size().saturating_mul(minions.len());
        if is_cluster && state.copied_bytes.saturating_add(copies) > MAX_COPIED_BYTES {
            let mebibytes = MAX_COPIED_BYTES >> 20;
            return Err(format!(
                "a cluster holds at most {mebibytes} MiB, with a copy for each minion"
            ));
        }
        if state.jobs.contains_key(&held.jid) {
            return Err(format!("a job with the id {} is held already", held.jid));
        }
        if state.jobs.len() >= MAX_JOBS || state.bytes + held.size() > MAX_BYTES {
            return Err(format!("at most {MAX_JOBS} jobs of {} MiB can be held", MAX_BYTES >> 20));
        }
        let is_full = |minion: &&MinionId| {
            let jobs = state.jobs_of(minion);
            let bytes: usize = jobs.iter().map(|job| job.size()).sum();
            jobs.len() >= MAX_JOBS_PER_MINION || bytes + held.size() > MAX_BYTES_PER_MINION
        };
        minions.iter().find(is_full).map_or(Ok(()), |minion| {
            let mebibytes = MAX_BYTES_PER_MINION >> 20;
            Err(format!(
                "at most {MAX_JOBS_PER_MINION} jobs of {mebibytes} MiB can be held for {minion}"
            ))
        })
    }

    pub(in crate::master) fn add<'a>(
        &self,
        held: &Arc<Held>,
        minions: impl IntoIterator<Item = &'a MinionId>,
    ) {
        self.change(|state| minions.into_iter().for_each(|minion| state.add(held, minion)));
    }

    pub(in crate::master) fn remove(&self, jid: &Jid, minions: &[MinionId]) {
        self.change(|state| minions.iter().for_each(|minion| state.remove(jid, minion)));
    }

    /// Replaces all that is held for a minion, as a cluster does.
    #[cfg(feature = "nats")]
    pub(in crate::master) fn replace(&self, minion: &MinionId, jobs: &[Arc<Held>]) {
        self.change(|state| {
            let before = state.by_minion.get(minion).cloned().unwrap_or_default();
            jobs.iter().for_each(|held| state.add(held, minion));
            let is_gone = |jid: &&Jid| jobs.iter().all(|held| held.jid != **jid);
            before.iter().filter(is_gone).for_each(|jid| state.remove(jid, minion));
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        let is_in_use = !state.jobs.is_empty();
        self.is_in_use.send_if_modified(|was| std::mem::replace(was, is_in_use) != is_in_use);
        outcome
    }

    pub(in crate::master) fn is_empty(&self) -> bool {
        !*self.is_in_use.borrow()
    }

    /// Resolves once any job is held.
    pub(in crate::master) async fn in_use(&self) {
        let _ = self.is_in_use.subscribe().wait_for(|is_in_use| *is_in_use).await;
    }

    pub(in crate::master) fn holds(&self, jid: &Jid, minion: &MinionId) -> bool {
        self.state.lock().by_minion.get(minion).is_some_and(|jids| jids.contains(jid))
    }

    pub(in crate::master) fn awaits(&self, minion: &MinionId) -> bool {
        self.state.lock().by_minion.contains_key(minion)
    }

    /// The minions for which anything is held.
    pub(in crate::master) fn awaited(&self) -> Vec<MinionId> {
        self.state.lock().by_minion.keys().cloned().collect()
    }

    /// In the order of their jids.
    pub(in crate::master) fn jobs_of(&self, minion: &MinionId) -> Vec<Arc<Held>> {
        self.state.lock().jobs_of(minion)
    }

    pub(in crate::master) fn minions_of(&self, jid: &Jid) -> Vec<MinionId> {
        let state = self.state.lock();
        state.jobs.get(jid).into_iter().flat_map(|(_, minions)| minions).cloned().collect()
    }

    /// How many minions a job is held for.
    pub(in crate::master) fn count(&self, jid: &Jid) -> usize {
        self.state.lock().jobs.get(jid).map_or(0, |(_, minions)| minions.len())
    }

    /// In the order of their jids.
    pub(in crate::master) fn jobs(&self) -> Vec<Arc<Held>> {
        self.state.lock().jobs.values().map(|(held, _)| Arc::clone(held)).collect()
    }
}

impl State {
    fn jobs_of(&self, minion: &MinionId) -> Vec<Arc<Held>> {
        let jids = self.by_minion.get(minion).into_iter().flatten();
        jids.filter_map(|jid| Some(Arc::clone(&self.jobs.get(jid)?.0))).collect()
    }

    fn add(&mut self, held: &Arc<Held>, minion: &MinionId) {
        let (held, minions) = self.jobs.entry(held.jid.clone()).or_insert_with(|| {
            self.bytes += held.size();
            (Arc::clone(held), BTreeSet::new())
        });
        self.copied_bytes += if minions.insert(minion.clone()) { held.size() } else { 0 };
        self.by_minion.entry(minion.clone()).or_default().insert(held.jid.clone());
    }

    fn remove(&mut self, jid: &Jid, minion: &MinionId) {
        if self.by_minion.get_mut(minion).is_some_and(|jids| jids.remove(jid) && jids.is_empty()) {
            self.by_minion.remove(minion);
        }
        let Some((held, rest)) = self.jobs.get_mut(jid) else { return };
        self.copied_bytes -= if rest.remove(minion) { held.size() } else { 0 };
        if rest.is_empty() {
            self.bytes -= self.jobs.remove(jid).map_or(0, |(held, _)| held.size());
        }
    }
}
