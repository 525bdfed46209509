//! The returns of peers' jobs, kept while their senders ask for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use salt_proto::commands::PeerReturn;
use salt_proto::{Jid, MinionId, Publication, Value};
use tokio::time::Instant;

use crate::master::Returned;

/// The field of a publish that names the minion behind it. Functions see it as `__pub_id`.
pub(super) const REQUESTER: &str = "id";

/// How long returns are kept beyond the time that the sender says it will wait.
const GRACE: Duration = Duration::from_mins(5);
const MAX_WAIT: Duration = Duration::from_hours(1);
/// Past this many, a sender's oldest job is forgotten. Past `MAX_BYTES`, the oldest of anyone's is.
const MAX_JOBS_PER_MINION: usize = 1024;
const MAX_BYTES: usize = 256 << 20;
/// What a job or a return costs besides its value.
const ENTRY_COST: usize = 512;

#[derive(Default)]
pub(super) struct Results {
    /// The ids that a master makes sort by age.
    jobs: BTreeMap<Jid, Job>,
    by_expiry: BTreeSet<(Instant, Jid)>,
    by_requester: HashMap<MinionId, BTreeSet<Jid>>,
    bytes: usize,
}

struct Job {
    requester: MinionId,
    expires: Instant,
    returns: Vec<Arc<Returned>>,
    bytes: usize,
}

impl Results {
    pub(super) fn expect(&mut self, jid: &Jid, requester: &MinionId, wait: Option<Duration>) {
        if self.jobs.contains_key(jid) {
            return;
        }
        let expires = Instant::now() + wait.unwrap_or_default().min(MAX_WAIT) + GRACE;
        let job =
            Job { requester: requester.clone(), expires, returns: Vec::new(), bytes: ENTRY_COST };
        self.bytes += job.bytes;
        self.jobs.insert(jid.clone(), job);
        self.by_expiry.insert((expires, jid.clone()));
        let own = self.by_requester.entry(requester.clone()).or_default();
        own.insert(jid.clone());
        if let Some(oldest) = own.first().filter(|_| own.len() > MAX_JOBS_PER_MINION).cloned() {
            self.forget(&oldest);
        }
        self.trim();
    }

    /// Learns of a peer's job that another member of a cluster sent.
    pub(super) fn note(&mut self, job: &Publication) {
        if let Some(Ok(requester)) = job.fields.get(REQUESTER).map(MinionId::try_from) {
            self.expect(&job.jid, &requester, Some(MAX_WAIT));
        }
    }

    pub(super) fn add(&mut self, returned: Arc<Returned>) {
        if let Some(job) = self.jobs.get_mut(&returned.result.jid) {
            let bytes = ENTRY_COST + returned.weight();
            job.returns.push(returned);
            job.bytes += bytes;
            self.bytes += bytes;
        }
        self.trim();
    }

    /// Empty unless this minion sent the job, as in Salt.
    pub(super) fn of(&self, jid: &Jid, requester: &MinionId) -> Vec<Arc<Returned>> {
        let job = self.jobs.get(jid).filter(|job| job.requester == *requester);
        job.map(|job| job.returns.clone()).unwrap_or_default()
    }

    fn trim(&mut self) {
        let now = Instant::now();
        while let Some((_, jid)) = self.by_expiry.first().filter(|(expires, _)| *expires <= now) {
            self.forget(&jid.clone());
        }
        while let Some(oldest) = self.jobs.keys().next().filter(|_| self.bytes > MAX_BYTES) {
            self.forget(&oldest.clone());
        }
    }

    fn forget(&mut self, jid: &Jid) {
        let Some(job) = self.jobs.remove(jid) else { return };
        self.bytes -= job.bytes;
        self.by_expiry.remove(&(job.expires, jid.clone()));
        if self
            .by_requester
            .get_mut(&job.requester)
            .is_some_and(|own| own.remove(jid) && own.is_empty())
        {
            self.by_requester.remove(&job.requester);
        }
    }
}

pub(super) fn to_reply(returns: &[Arc<Returned>]) -> BTreeMap<String, PeerReturn> {
    let entry = |returned: &Arc<Returned>| {
        let mut entry = PeerReturn::default();
        // The kept return stays packed, which is what it was charged for.
        entry.value = returned.result.packed_value().unpack();
        entry.out = returned.result.fields.get("out").and_then(Value::as_str).map(str::to_owned);
        (returned.minion.to_string(), entry)
    };
    returns.iter().map(entry).collect()
}
