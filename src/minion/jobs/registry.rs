//! The jobs that `saltutil` can find and kill.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use salt_proto::{Jid, Map};
use salt_transport::lock::Mutex;

use super::job::Job;
use crate::minion::uplink::Uplink;

/// How many jobs may be running or waiting. A further one fails at once.
pub(super) const MAX_JOBS: usize = 10_000;

pub(super) struct Registry {
    jobs: Mutex<BTreeMap<Jid, Weak<Job>>>,
    uplinks: Vec<Arc<Uplink>>,
}

impl Registry {
    pub(super) fn new(uplinks: Vec<Arc<Uplink>>) -> Self {
        Self { jobs: Mutex::default(), uplinks }
    }

    /// Gives false if there are too many jobs.
    pub(super) fn insert(&self, job: &Arc<Job>) -> bool {
        let mut jobs = self.jobs.lock();
        let has_capacity = jobs.len() < MAX_JOBS;
        if has_capacity {
            jobs.insert(job.publication.jid.clone(), Arc::downgrade(job));
        }
        has_capacity
    }

    pub(super) fn remove(&self, jid: &Jid) {
        self.jobs.lock().remove(jid);
    }

    /// A job counts as running until its return is delivered, so that its caller keeps waiting.
    pub(super) fn describe(&self, jid: &str) -> Map {
        let undelivered = || self.uplinks.iter().find_map(|uplink| uplink.outbox.describe(jid));
        self.find(jid).map(|job| job.describe()).or_else(undelivered).unwrap_or_default()
    }

    pub(super) fn all(&self) -> Vec<Arc<Job>> {
        self.jobs.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn kill(&self, jid: &str) -> bool {
        self.find(jid).map(|job| job.cancel.cancel()).is_some()
    }

    fn find(&self, jid: &str) -> Option<Arc<Job>> {
        self.jobs.lock().get(jid)?.upgrade()
    }
}
