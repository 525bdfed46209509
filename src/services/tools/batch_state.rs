//! The files in which Salt 3008 keeps the progress of a batched job, and the events made of them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use salt_proto::{Calls, Jid, Map, MinionId, Target, Value};
use serde::{Deserialize, Serialize};

use crate::master::Outcome;
use crate::runtime::disk::{self, PUBLIC_FOLDER, cannot};
use crate::services::{HashType, job_cache, packed};
use crate::{Failure, Job};

/// The content of `.batch.p`, which `salt-run batch.status` reads.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) all_minions: Vec<MinionId>,
    pub(super) pending: Vec<MinionId>,
    /// When each was sent the job, in seconds since 1970.
    pub(super) active: BTreeMap<MinionId, f64>,
    done: BTreeMap<MinionId, Value>,
    failed: BTreeMap<MinionId, Value>,
    pub(super) halted: bool,
    halted_reason: Option<String>,
    last_progress: f64,
    /// The job and its limits, which never change.
    #[serde(flatten)]
    job: Map,
}

#[expect(clippy::indexing_slicing, reason = "a missing entry is `Nil`")]
impl State {
    /// Whether the master sends the batches, and not a `salt` command that is still running.
    pub(super) fn is_asynchronous(&self) -> bool {
        self.job["driver"].as_str() == Some("master")
    }

    pub(super) fn is_over(&self) -> bool {
        self.halted || (self.pending.is_empty() && self.active.is_empty())
    }

    /// Its target is the list of minions, since `salt` does not record the type of the original one.
    pub(super) fn job(&self) -> Result<Job, Failure> {
        let seconds =
            |name| self.job[name].as_f64().and_then(|it| Duration::try_from_secs_f64(it).ok());
        let calls = Calls::from_wire(self.job["fun"].clone(), self.job["arg"].clone())?;
        let mut job = Job::from_calls(Target::list(&self.all_minions), calls)
            .batch(self.job["batch_size"].clone().decode()?)
            .batch_wait(seconds("batch_wait").unwrap_or_default())
            .field("ret", self.job["ret"].as_str().unwrap_or_default())
            .user(self.job["user"].as_str().unwrap_or("root"));
        for (name, value) in self.job["kwargs"].as_map().into_iter().flatten() {
            job = job.kwarg(name.as_str().unwrap_or_default(), value);
        }
        job.timeout = seconds("timeout");
        job.max_failures = (self.job["failhard"].as_bool() == Some(true)).then_some(0);
        job.silence_fails = false;
        Ok(job)
    }

    pub(super) fn begin(&mut self, minions: &BTreeSet<MinionId>) {
        self.last_progress = now();
        self.pending.retain(|minion| !minions.contains(minion));
        self.active.extend(minions.iter().map(|minion| (minion.clone(), self.last_progress)));
    }

    /// Salt also keeps each return here. Nothing reads that, and the job cache has it.
    pub(super) fn finish(&mut self, outcome: &Outcome) {
        let minion = outcome.minion().clone();
        self.last_progress = now();
        if self.active.remove(&minion).is_none() {
            self.pending.retain(|other| *other != minion);
        }
        match outcome {
            Outcome::Returned(returned) => self
                .done
                .insert(minion, Map::new().with("retcode", returned.result.retcode()).into()),
            Outcome::NoAnswer { .. } => self.failed.insert(minion, "timeout".into()),
        };
    }

    pub(super) fn halt(&mut self, reason: &str) {
        (self.halted, self.last_progress) = (true, now());
        self.halted_reason.get_or_insert_with(|| reason.to_owned());
    }

    /// The last part of the tag, and the data, of the event that says how the job stands.
    pub(super) fn to_event(&self) -> (&'static str, Map) {
        let shown =
            ["jid", "fun", "tgt", "tgt_type", "user"].map(|name| (name, self.job[name].clone()));
        let data = Map::from_iter(shown)
            .with("completed", self.done.len())
            .with("failed", self.failed.len());
        let duration = now() - self.job["created"].as_f64().unwrap_or(self.last_progress);
        if self.halted {
            let data = data
                .with("reason", self.halted_reason.clone())
                .with("abandoned_active", Value::from_iter(self.active.keys()))
                .with("abandoned_pending", Value::from_iter(&self.pending));
            ("halted", data.with("duration", duration))
        } else if self.is_over() {
            (
                "complete",
                data.with("total_minions", self.all_minions.len()).with("duration", duration),
            )
        } else {
            let data = data
                .with("total", self.all_minions.len())
                .with("active", self.active.len())
                .with("pending", self.pending.len());
            ("progress", data.with("iter", ()).with("last_progress", self.last_progress))
        }
    }
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// Every method blocks.
pub(super) struct Files {
    cachedir: PathBuf,
    jobs: job_cache::Layout,
    /// Held while the index changes.
    index: salt_transport::lock::Mutex<()>,
}

impl Files {
    pub(super) fn new(cachedir: &Path, hash_type: HashType) -> Self {
        let mut jobs = job_cache::Layout::new(cachedir);
        jobs.hash_type = hash_type;
        Self { cachedir: cachedir.to_owned(), jobs, index: Default::default() }
    }

    pub(super) fn read(&self, jid: &Jid) -> Option<State> {
        let state = packed::read(&self.state_path(jid))?.decode();
        state
            .inspect_err(
                |error| tracing::warn!(%jid, %error, "cannot read the state of its batches"),
            )
            .ok()
    }

    /// Writes the state durably, and lists the job in the index until it is over.
    pub(super) fn write(&self, jid: &Jid, state: &State) -> io::Result<()> {
        replace(&self.state_path(jid), &Value::encode(state).map_err(io::Error::other)?)?;
        self.list(jid, !state.is_over())
    }

    /// The jobs that are under way.
    pub(super) fn listed(&self) -> BTreeSet<Jid> {
        packed::read(&self.index_path()).and_then(|jids| jids.decode().ok()).unwrap_or_default()
    }

    pub(super) fn list(&self, jid: &Jid, is_under_way: bool) -> io::Result<()> {
        let (_guard, mut jids) = (self.index.lock(), self.listed());
        let has_changed = if is_under_way { jids.insert(jid.clone()) } else { jids.remove(jid) };
        if has_changed { replace(&self.index_path(), &jids.iter().collect()) } else { Ok(()) }
    }

    fn state_path(&self, jid: &Jid) -> PathBuf {
        self.jobs.folder_of(jid).join(".batch.p")
    }

    fn index_path(&self) -> PathBuf {
        self.cachedir.join("batch_active.p")
    }
}

fn replace(path: &Path, content: &Value) -> io::Result<()> {
    disk::create_folder(disk::parent(path), PUBLIC_FOLDER)
        .and_then(|()| disk::replace(path, &packed::pack(content)?, job_cache::FILE_MODE))
        .map_err(|error| cannot("write", path, &error))
}
