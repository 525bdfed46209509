//! Jobs and returns, into the cluster's log and out of it.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use salt_proto::Publication;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::secrets::refused;
use super::{ClusterMember, Membership, reached};
use crate::Failure;
use crate::config::MasterConfig;
use crate::master::backplane::nats::jetstream::records::{
    Body, Entry, Job, Packed, Return, Timestamp,
};
use crate::master::backplane::nats::jetstream::{self as cluster, Error, Priority};
use crate::master::requests::returns::RecentReturns;
use crate::master::{PublishError, Published, Returned, Selection};
use crate::runtime::hook::Hook;
use crate::runtime::tasks::{catch_panic, sized};

const JOBS: &str = "job";
pub(super) const OTHERS: &str = "other";
/// A job that a member reads later than this does not go out: whoever sent it has given up.
const JOB_LIFE: Duration = Duration::from_mins(1);
/// Between attempts to queue a job for subscribers that are all behind.
const BACKLOG_PAUSE: Duration = Duration::from_millis(100);
/// Anything older is stored, but is no longer announced. Repeats are recognised for longer.
const NEWS_LIFE: Duration = Duration::from_mins(10);
/// The returns that may wait for NATS at once.
pub(super) const MAX_WAITING_RETURN_BYTES: usize = 256 << 20;
const MIN_RETURN_BYTES: usize = 4 << 10;
/// What sealing and signing add to a publish, at most.
const PUBLISH_OVERHEAD: usize = 2 << 10;
/// A service that takes longer over one record would stall the whole member.
const HOOK_TIMEOUT: Duration = Duration::from_secs(10);

impl Membership {
    pub(super) fn entry(&self, body: Body) -> Entry {
        Entry { member: self.id, after: self.state_applied(), sent: Timestamp::now(), body }
    }

    /// Each job is a compare-and-swap on the one before, so its serial can be sealed inside it: a
    /// copy that is stored again later has an old serial, and goes nowhere.
    pub(in crate::master) async fn send_job(
        &self,
        config: &MasterConfig,
        Published { job, selection }: &Published,
    ) -> Result<(), PublishError> {
        let load = Packed::new(&job.to_load()).map_err(PublishError::unsendable)?;
        if load.len() + PUBLISH_OVERHEAD > config.max_message_size {
            return Err(PublishError::unsendable("it is over `max_message_size`"));
        }
        let Selection { matched, uncertain, missing } = selection.clone();
        let ticket = cluster::random_id().map_err(refused)?;
        let job = Job { serial: 0, ticket, load, matched, uncertain, missing };
        self.prepare_publish_key(config.rotate_aes_key).await?;

        let (log, in_doubt) = (&self.cluster.log, AtomicBool::new(false));
        let is_out = || self.last_ticket.load(Ordering::SeqCst) == ticket;
        let _turn = self.sending_job.lock().await;
        let attempt = || async {
            let last = log.last(JOBS).await?;
            reached(&self.applied.log, last).await;
            if is_out() {
                return Ok(last);
            }
            let serial = *self.applied.log.borrow() + 1;
            in_doubt.store(true, Ordering::Relaxed);
            log.send(JOBS, &self.entry(Body::Job(Job { serial, ..job.clone() })), Some(last)).await
        };
        match self.cluster.state.agree(attempt).await {
            // Callers expect to find the job stored and announced.
            Ok(sequence) => {
                let read_back =
                    timeout(self.config.timeout, reached(&self.applied.log, sequence)).await;
                let stalled =
                    |_| PublishError::InDoubt(Error::unavailable("its log has stalled").into());
                read_back.map_err(stalled)?;
            }
            Err(_) if is_out() => {}
            Err(error) if in_doubt.into_inner() => return Err(PublishError::InDoubt(error.into())),
            Err(error) => return Err(refused(error)),
        }
        Ok(())
    }

    /// It outwaits an outage, and the minion's patience too: a stock minion would drop the return.
    pub(in crate::master) async fn send_return(
        &self,
        Returned { minion, result, unprompted }: Returned,
        size: usize,
        reported: bool,
    ) -> Result<(), Failure> {
        let charge = size.clamp(MIN_RETURN_BYTES, MAX_WAITING_RETURN_BYTES) as u32;
        let room = timeout(self.config.timeout, self.room_for_returns.acquire_many(charge)).await;
        let _room = room.map_err(|_| "too many returns are waiting for NATS")??;
        let result = sized(size, move || Packed::new(&result)).await?;
        let entry = self.entry(Body::Return(Return { minion, result, unprompted, reported }));
        let limit = self.config.outage_limit;
        let sequence = self.cluster.log.append(OTHERS, &entry, limit, Priority::Bulk).await?;
        // Having read it back, this member knows that NATS still has the cluster's own log.
        let read_back = timeout(self.config.timeout, reached(&self.applied.log, sequence)).await;
        Ok(read_back.map_err(|_| Error::unavailable("its log has stalled"))?)
    }
}

impl ClusterMember {
    pub(super) async fn follow_log(self, start: u64) {
        let mut inbox = self.own.cluster.log.reader(start);
        let (mut last_serial, mut recent) = (start, RecentReturns::default());
        loop {
            if let Some(entry) = inbox.next::<Entry>().await {
                reached(&self.own.applied.state, entry.after).await;
                let Entry { member, after, sent, body } = entry;
                let taken = match body {
                    _ if sent.age() > NEWS_LIFE => {
                        warn!("a member's record is {:?} old: check the clocks", sent.age());
                        self.store(body).await
                    }
                    Body::Job(job) if job.serial > last_serial => {
                        last_serial = job.serial;
                        if member == self.own.id {
                            self.own.last_ticket.store(job.ticket, Ordering::SeqCst);
                        }
                        self.take_job(job, sent).await
                    }
                    Body::Job(job) if last_serial == start => self.store(Body::Job(job)).await,
                    Body::Job(_) => Err("it repeats an earlier job".into()),
                    Body::Return(record) => {
                        self.take_return(record, (member, sent), &mut recent).await
                    }
                    Body::Heartbeat(heartbeat) => self.take_heartbeat(member, after, heartbeat),
                };
                if let Err(error) = taken {
                    warn!(%error, "dropped a record of the cluster's log");
                }
            }
            let sequence = inbox.sequence();
            self.own
                .applied
                .log
                .send_if_modified(|applied| std::mem::replace(applied, sequence) != sequence);
        }
    }

    /// Gives the services the jobs and returns from while this member was not running.
    pub(super) async fn store_missed(&self, from: u64, to: u64) {
        let mut inbox = self.own.cluster.log.reader(from);
        while inbox.sequence() < to || !inbox.is_between_records() {
            if let Some(entry) = inbox.next::<Entry>().await
                && let Err(error) = self.store(entry.body).await
            {
                warn!(%error, "dropped a record of the cluster's log");
            }
            if inbox.is_at_end() {
                break;
            }
        }
        debug!("stored the jobs and returns that this member had missed");
    }

    async fn store(&self, body: Body) -> Result<(), Failure> {
        let hooks = &self.shared.running()?.hooks;
        match body {
            Body::Job(job) => tell_services(&hooks.store_jobs, &published(job)?).await,
            Body::Return(record) => {
                tell_services(&hooks.store_returns, &returned(record).await?).await
            }
            Body::Heartbeat(_) => {}
        }
        Ok(())
    }

    async fn take_job(&self, job: Job, sent: Timestamp) -> Result<(), Failure> {
        let (shared, serial, published) = (&self.shared, job.serial, published(job)?);
        tell_services(&shared.running()?.hooks.store_jobs, &published).await;
        let jid = &published.job.jid;
        while sent.age() <= JOB_LIFE {
            let mut turn = shared.serial.turn().await;
            turn.skip_to(serial);
            match shared.send_published(&mut turn, &published, shared.vault.secrets()).await {
                // Other members have sent it, so it is too late to refuse it.
                Err(error @ PublishError::Unavailable(_)) => warn!(%jid, %error, "the job waits"),
                outcome => return Ok(outcome?),
            }
            // Changes of keys wait for the turn.
            drop(turn);
            sleep(BACKLOG_PAUSE).await;
        }
        Err(format!("job {jid} has expired: it is {:?} old, or a clock is wrong", sent.age())
            .into())
    }

    /// `recent` has the returns that no minion's own memory of jids would recognise.
    async fn take_return(
        &self,
        record: Return,
        (member, sent): (u64, Timestamp),
        recent: &mut RecentReturns,
    ) -> Result<(), Failure> {
        let (shared, is_reported) = (&self.shared, record.reported);
        let returned = returned(record).await?;
        let (minion, jid) = (&returned.minion, &returned.result.jid);
        let is_new = match shared.known_member(minion.as_str()).filter(|_| !is_reported) {
            // Its jid tells nothing, but a copy of its record has the same stamp.
            _ if returned.result.is_uncached() => {
                recent.insert(shared.hasher.hash_one((minion, member, sent.0)))
            }
            Some(sender) => shared.is_first_from(&sender, &returned),
            None => recent.insert(shared.hasher.hash_one((minion, jid))),
        };
        if is_new {
            tell_services(&shared.running()?.hooks.store_returns, &returned).await;
            shared.announce_return(returned);
        }
        Ok(())
    }
}

fn published(
    Job { load, matched, uncertain, missing, .. }: Job,
) -> Result<Arc<Published>, Failure> {
    let job = Publication::from_load(load.unpack()?)?;
    Ok(Arc::new(Published { job, selection: Selection { matched, uncertain, missing } }))
}

async fn returned(
    Return { minion, result, unprompted, .. }: Return,
) -> Result<Arc<Returned>, Error> {
    let result = sized(result.len(), move || result.unpack()).await?;
    Ok(Arc::new(Returned { minion, result, unprompted }))
}

/// The cluster has the record whatever one member's services make of it.
pub(super) async fn tell_services<T: Clone>(hooks: &[Hook<T, ()>], record: &T) {
    for hook in hooks {
        let outcome =
            timeout(HOOK_TIMEOUT, catch_panic(async { hook(record.clone()).await })).await;
        if let Err(error) = outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            warn!(%error, "a service could not store a record of the cluster");
        }
    }
}
