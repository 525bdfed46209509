//! Jobs and returns, into the cluster's log and out of it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use salt_proto::msgpack::Style;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Membership;
use super::heartbeat::Heartbeats;
use super::jetstream::records::{Body, Entry, Job, Packed, Return, Timestamp};
use super::jetstream::{self, Error, Priority};
use super::membership::{JOBS, OTHERS, is_compromised};
use super::peers::Peers;
use super::storing::{self, ANNOUNCE_FOR, Storing};
use crate::Failure;
use crate::jobs::is_roll_call;
use crate::master::intake::Pending;
use crate::master::node::Node;
use crate::master::{JobKind, PublishError, Published, Returned, Selection};

/// A job that a member reads later than this does not go out: whoever sent it has given up.
const JOB_LIFE: Duration = Duration::from_mins(1);
/// The pause between attempts to queue a job for subscribers that are all behind.
const BACKLOG_PAUSE: Duration = Duration::from_millis(100);
/// How long a job waits for the other members to get a new publish key. One may have died.
const AWAIT_PEERS_FOR: Duration = Duration::from_secs(2);
/// The most bytes of returns that may wait for NATS at once.
const MAX_WAITING_RETURN_BYTES: usize = 256 << 20;
const MIN_RETURN_BYTES: usize = 4 << 10;
/// What sealing and signing add to a publish, at most.
const PUBLISH_OVERHEAD: usize = 2 << 10;

pub(super) struct Log {
    node: Arc<Node>,
    own: Arc<Membership>,
    peers: Arc<Peers>,
    submitting_job: Mutex<()>,
    /// The ticket of this member's last job that came out of the log.
    last_ticket: AtomicU64,
    waiting_returns: Semaphore,
}

pub(super) fn unavailable(error: Error) -> PublishError {
    PublishError::Unavailable(error.into())
}

impl Log {
    pub(super) fn new(node: Arc<Node>, own: Arc<Membership>, peers: Arc<Peers>) -> Self {
        let (submitting_job, last_ticket) = Default::default();
        let waiting_returns = Semaphore::new(MAX_WAITING_RETURN_BYTES);
        Self { node, own, peers, submitting_job, last_ticket, waiting_returns }
    }

    /// Each job is a compare-and-swap on the one before, so its serial can be sealed inside it. A copy
    /// that is stored again later has an old serial, and is not published.
    pub(super) async fn submit_job(&self, published: &Published) -> Result<(), PublishError> {
        let load =
            Packed::new(&published.as_sent().job.to_load()).map_err(PublishError::unsendable)?;
        if load.len() + PUBLISH_OVERHEAD > self.node.context.config.max_message_size {
            return Err(PublishError::unsendable("it is over `max_message_size`"));
        }
        let Selection { matched, uncertain, missing } = published.selection.clone();
        let ticket = jetstream::random_id().map_err(unavailable)?;
        let asked_for = published.sent_target.as_ref().map(|_| Packed::new(&published.job.target));
        let kind = (published.kind != JobKind::Whole).then(|| Packed::new(&published.kind));
        let asked_for = asked_for.transpose().map_err(PublishError::unsendable)?;
        let kind = kind.transpose().map_err(PublishError::unsendable)?;
        let is_anonymous = |id: &&_| self.node.minions.may_have_namesake(id);
        let anonymous = published.selection.expected().filter(is_anonymous).cloned().collect();
        let job = Job {
            serial: 0,
            ticket,
            load,
            matched,
            uncertain,
            missing,
            asked_for,
            kind,
            anonymous,
        };
        self.prepare_publish_key().await.map_err(unavailable)?;

        let (Membership { cluster, applied, .. }, in_doubt) = (&*self.own, AtomicBool::new(false));
        let is_out = || self.last_ticket.load(Ordering::SeqCst) == ticket;
        let _guard = self.submitting_job.lock().await;
        let attempt = || async {
            let last = cluster.log.last(JOBS).await?;
            applied.log.reached(last).await;
            if is_out() {
                return Ok(last);
            }
            let entry =
                self.own.entry(Body::Job(Job { serial: applied.log.get() + 1, ..job.clone() }));
            in_doubt.store(true, Ordering::Relaxed);
            cluster.log.send(JOBS, &entry, Some(last)).await
        };
        match cluster.state.retry(attempt).await {
            Ok(sequence) => {
                self.read_back(sequence).await.map_err(|e| PublishError::InDoubt(e.into()))
            }
            Err(_) if is_out() => Ok(()),
            Err(error) if in_doubt.into_inner() => Err(PublishError::InDoubt(error.into())),
            Err(error) => Err(unavailable(error)),
        }
    }

    /// Makes sure that no deleted minion can read the next job, and that every other one can.
    async fn prepare_publish_key(&self) -> Result<(), Error> {
        let state = &self.own.cluster.state;
        if self.node.context.config.rotate_aes_key && is_compromised(&state.table()) {
            self.own.rotate_after_revocation().await?;
        }
        let since = state.table().secrets.as_ref().map_or(0, |secrets| secrets.publish_key_since);
        if self.own.applied.state.get() < since {
            state.retry(|| self.own.try_catch_up()).await?;
        }
        // A minion that cannot read the job signs in once, and any member may answer.
        let _ = timeout(AWAIT_PEERS_FOR, self.peers.reached(since)).await;
        Ok(())
    }

    /// Appends a return to the log. It keeps trying through an outage even after the minion has
    /// stopped waiting, because a stock minion then drops the return.
    pub(super) async fn submit_return(&self, pending: &Pending) -> Result<(), Failure> {
        let (Returned { minion, result, unprompted }, config) =
            (&*pending.returned, &self.own.config);
        let charge = result.weight().clamp(MIN_RETURN_BYTES, MAX_WAITING_RETURN_BYTES) as u32;
        let permit = timeout(config.timeout, self.waiting_returns.acquire_many(charge)).await;
        let _permit = permit.map_err(|_| "too many returns are waiting for NATS")??;
        let (load, pool) = (result.to_load(), &self.node.context.pool);
        let packed = pool.sized(result.weight(), move || load.pack(Style::Bin)).await?;
        let entry = self.own.entry(Body::Return(Return {
            minion: minion.clone(),
            result: Packed(packed.into()),
            unprompted: *unprompted,
            reported: pending.is_reported,
            stamp: result.is_uncached().then_some(pending.stamp),
        }));
        let log = &self.own.cluster.log;
        let sequence = log.append(OTHERS, &entry, config.outage_limit, Priority::Bulk).await?;
        drop(entry);
        Ok(self.read_back(sequence).await?)
    }

    /// Once it has read a record back, this member knows that NATS still has the cluster's own log.
    async fn read_back(&self, sequence: u64) -> Result<(), Error> {
        let read = timeout(self.own.config.timeout, self.own.applied.log.reached(sequence)).await;
        read.map_err(|_| Error::unavailable("its log has stalled"))
    }

    /// Applies each record from now on.
    pub(super) async fn follow(
        self: Arc<Self>,
        storing: Arc<Storing>,
        heartbeats: Arc<Heartbeats>,
    ) {
        let (Membership { cluster, applied, .. }, start) = (&*self.own, self.own.applied.log.get());
        let (mut reader, mut last_serial) = (cluster.log.reader(start), start);
        loop {
            if let Some(Entry { member, after, sent, body }) = reader.next().await {
                applied.state.reached(after).await;
                let (span, mut outcome) = (reader.restart_point()..reader.sequence(), Ok(()));
                match body {
                    _ if sent.age() > ANNOUNCE_FOR => {
                        warn!("a member's record is {:?} old: check the clocks", sent.age());
                        storing.defer(span);
                    }
                    Body::Job(job) if job.serial > last_serial => {
                        last_serial = job.serial;
                        outcome = self.take_job(job, (member, sent), &storing, span).await;
                    }
                    // It was submitted before this member started.
                    Body::Job(_) if last_serial == start => storing.defer(span),
                    Body::Job(_) => outcome = Err("it repeats an earlier job".into()),
                    Body::Return(record) => {
                        outcome = storing.take_return(record, (member, sent), span).await
                    }
                    Body::Heartbeat(heartbeat) => {
                        outcome = heartbeats.apply(member, after, heartbeat);
                        if let Some(mut guard) = self.node.publisher.try_lock() {
                            guard.resend(|key| self.peers.have_replaced(key)).await;
                        }
                    }
                }
                if let Err(error) = outcome {
                    warn!(%error, "dropped a record of the cluster's log");
                }
            }
            let is_whole = reader.is_between_records();
            storing.set_read(if is_whole { reader.sequence() } else { reader.restart_point() });
            applied.log.set(reader.sequence());
        }
    }

    async fn take_job(
        &self,
        mut job: Job,
        (member, sent): (u64, Timestamp),
        storing: &Storing,
        span: Range<u64>,
    ) -> Result<(), Failure> {
        let is_own = member == self.own.id;
        if is_own {
            self.last_ticket.store(job.ticket, Ordering::SeqCst);
        }
        let anonymous = std::mem::take(&mut job.anonymous);
        let (serial, published) = (job.serial, storing::published(job)?);
        let minions = &self.node.minions;
        for entry in anonymous.iter().filter_map(|id| minions.accepted(id.as_str())) {
            match is_roll_call(&published.job.jid) {
                // Its answer settles the doubt, so no other need be sent.
                true => entry.state().daemons.is_in_doubt = true,
                false => minions.doubt(&entry.id, &mut entry.state()),
            }
        }
        // This member stored its own job before it submitted it.
        if !is_own {
            storing.take_job(&published, span).await;
        }
        let jid = &published.job.jid;
        while sent.age() <= JOB_LIFE {
            let mut guard = self.node.publisher.lock().await;
            guard.resend(|key| self.peers.have_replaced(key)).await;
            match guard.publish(&published, Some(serial), !is_own).await {
                // Other members have sent it, so it is too late to refuse it.
                Err(error @ PublishError::Unavailable(_)) => warn!(%jid, %error, "the job waits"),
                outcome => return Ok(outcome?),
            }
            // A change of keys may be waiting for the guard.
            drop(guard);
            sleep(BACKLOG_PAUSE).await;
        }
        Err(format!("job {jid} has expired: it is {:?} old, or a clock is wrong", sent.age())
            .into())
    }
}
