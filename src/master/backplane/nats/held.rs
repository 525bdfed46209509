//! Held jobs in a cluster: one record for each minion, changed by compare-and-swap.

use std::collections::HashMap;
use std::sync::Arc;

use salt_proto::{Jid, MinionId};
use salt_transport::lock::Mutex;
use serde::{Deserialize, Serialize};

use super::jetstream::Error;
use super::jetstream::records::Packed;
use crate::Failure;
use crate::master::held::Held;
use crate::master::node::Node;

pub(super) const BANK: &str = "held";
const VERSION: u32 = 1;
/// A member that got no answer to its write finds its ticket, unless this many others came after it.
const MAX_TICKETS: usize = 32;

/// All that is held for one minion.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    jobs: Vec<Arc<Held>>,
    /// Who made the latest changes, oldest first.
    tickets: Vec<u64>,
}

impl Record {
    fn pack(mut self, ticket: u64) -> Result<Packed, Error> {
        self.tickets.push(ticket);
        self.tickets.drain(..self.tickets.len().saturating_sub(MAX_TICKETS));
        Packed::new(&self)
    }
}

pub(super) struct SharedHeld {
    node: Arc<Node>,
    tickets: Mutex<HashMap<MinionId, Vec<u64>>>,
}

impl SharedHeld {
    pub(super) fn new(node: Arc<Node>) -> Self {
        Self { node, tickets: Mutex::default() }
    }

    pub(super) fn apply(&self, minion: &MinionId, value: &Packed) -> Result<(), Failure> {
        let Record { jobs, tickets, .. } = read(value)?;
        self.tickets.lock().insert(minion.clone(), tickets);
        self.node.held.replace(minion, &jobs);
        Ok(())
    }

    pub(super) fn forget(&self, minion: &MinionId) {
        self.tickets.lock().remove(minion);
        self.node.held.replace(minion, &[]);
    }

    /// The minion's record with one more job. `None` if it has the job, or this ticket gave it that.
    pub(super) fn with(
        &self,
        minion: &MinionId,
        held: &Arc<Held>,
        ticket: u64,
    ) -> Result<Option<Packed>, Error> {
        let mut record = self.record(minion);
        if record.tickets.contains(&ticket) || record.jobs.iter().any(|it| it.jid == held.jid) {
            return Ok(None);
        }
        record.jobs.push(Arc::clone(held));
        record.pack(ticket).map(Some)
    }

    /// The minion's record without a job. `None` if it lacks the job already.
    pub(super) fn without(
        &self,
        minion: &MinionId,
        jid: &Jid,
        ticket: u64,
    ) -> Result<Option<Packed>, Error> {
        let mut record = self.record(minion);
        let Some(index) = record.jobs.iter().position(|held| held.jid == *jid) else {
            return Ok(None);
        };
        record.jobs.remove(index);
        record.pack(ticket).map(Some)
    }

    pub(super) fn was_changed_by(&self, minion: &MinionId, ticket: u64) -> bool {
        self.tickets.lock().get(minion).is_some_and(|tickets| tickets.contains(&ticket))
    }

    fn record(&self, minion: &MinionId) -> Record {
        let tickets = self.tickets.lock().get(minion).cloned().unwrap_or_default();
        Record { version: VERSION, jobs: self.node.held.jobs_of(minion), tickets }
    }
}

fn read(value: &Packed) -> Result<Record, Failure> {
    let record: Record = value.unpack()?;
    if record.version != VERSION {
        return Err(format!("its held jobs are not in format version {VERSION}").into());
    }
    Ok(record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_format_1() {
        let sample = include_bytes!("jetstream/samples/held-1").as_slice();
        let record = read(&Packed(sample.into())).unwrap();
        let job = record.jobs[0].job(&[]).unwrap();
        assert_eq!((job.user(), job.calls.fun()), (Some("ada"), "pkg.install".into()));
        assert_eq!(Record { tickets: Vec::new(), ..record }.pack(7).unwrap().0, sample);
    }
}
