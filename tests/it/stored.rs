//! A job store in memory.

use std::io;
use std::sync::{Arc, Mutex};

use saltstack_sdk::master::{Service, Setup};
use saltstack_sdk::{Failure, Jid};

/// The jids of the jobs and returns that a member has stored.
#[derive(Clone, Default)]
pub(crate) struct Stored(Arc<Mutex<Disk>>);

#[derive(Default)]
struct Disk {
    records: Vec<(&'static str, Jid)>,
    is_full: bool,
    refused: Vec<Jid>,
}

impl Stored {
    /// The jids of each `"job"` or each `"return"`, in the order in which they were stored.
    pub(crate) fn of_kind(&self, kind: &str) -> Vec<Jid> {
        let disk = self.0.lock().unwrap();
        disk.records.iter().filter(|(its, _)| *its == kind).map(|(_, jid)| jid.clone()).collect()
    }

    pub(crate) fn set_full(&self, is_full: bool) {
        self.0.lock().unwrap().is_full = is_full;
    }

    pub(crate) fn has_refused(&self, jid: &Jid) -> bool {
        self.0.lock().unwrap().refused.contains(jid)
    }

    fn store(&self, kind: &'static str, jid: &Jid) -> Result<(), Failure> {
        let mut disk = self.0.lock().unwrap();
        if disk.is_full {
            disk.refused.push(jid.clone());
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        disk.records.push((kind, jid.clone()));
        Ok(())
    }
}

impl Service for Stored {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let jobs = self.clone();
        setup.store_jobs(async move |published| jobs.store("job", &published.job.jid));
        setup.store_returns(async move |returned| self.store("return", &returned.result.jid));
        Ok(())
    }
}
