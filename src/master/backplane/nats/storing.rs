//! Giving the log's jobs and returns to this member's services, without holding up the log.
//!
//! A record that the services fail on, or that does not fit in memory, stays in NATS and is read
//! again by the backfill. So are the records from while this member was not running.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::poll_immediate;
use salt_proto::Publication;
use salt_proto::commands::PackedReturn;
use salt_transport::Backoff;
use salt_transport::lock::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, error, warn};

use super::Membership;
use super::jetstream::records::{Body, Entry, Job, Return, Timestamp};
use crate::Failure;
use crate::jobs::is_roll_call;
use crate::master::intake::{Logged, Pending};
use crate::master::node::Node;
use crate::master::{MasterEvent, Published, Returned, Selection};
use crate::runtime::hook;

/// An older record is stored, but no longer announced. Repeats are recognised for longer than this.
pub(super) const ANNOUNCE_FOR: Duration = Duration::from_mins(10);
/// The most bytes of returns that services are storing at once. The live log and the backfill each
/// have this much.
const MAX_BYTES: usize = 32 << 20;
const MIN_RECORD_BYTES: usize = 4 << 10;
/// How long a job waits for a service to store it. It has gone out on other members already.
const JOB_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A record is dropped if it still fails after this long while the services store other records. It
/// would otherwise hold up the checkpoint for good. By then the job cache expires its job.
const GIVE_UP_AFTER: Duration = Duration::from_hours(24);

pub(super) struct Storing {
    node: Arc<Node>,
    own: Arc<Membership>,
    /// The end of the log when this member started. Nothing before it is announced.
    start: u64,
    progress: Mutex<Progress>,
    backfill_due: Notify,
    live_budget: Arc<Semaphore>,
}

/// Each position is a sequence number from which a new reader would get the records in question.
struct Progress {
    /// The position of the live reader.
    read: u64,
    /// The positions of the records that services are storing, and how many are at each.
    held: BTreeMap<u64, usize>,
    /// The span of the log that the backfill has yet to start reading.
    missed: Option<Range<u64>>,
    last_success: Instant,
}

/// Keeps the checkpoint from passing a position, until it is dropped.
struct Hold(Arc<Storing>, u64);

impl Storing {
    /// `stored` is how far the last run had got.
    pub(super) fn new(node: Arc<Node>, own: Arc<Membership>, stored: u64) -> Self {
        let start = own.applied.log.get();
        let missed = Some(stored..start).filter(|missed| !missed.is_empty());
        let progress =
            Progress { read: start, held: BTreeMap::new(), missed, last_success: Instant::now() };
        let (backfill_due, live_budget) = (Notify::new(), Arc::new(Semaphore::new(MAX_BYTES)));
        Self { node, own, start, progress: progress.into(), backfill_due, live_budget }
    }

    /// The position up to which the services have everything, and from which a restart reads on.
    pub(super) fn stored_through(&self) -> u64 {
        let Progress { read, held, missed, .. } = &*self.progress.lock();
        let unstored = held.keys().next().into_iter().chain(missed.as_ref().map(|it| &it.start));
        *unstored.fold(read, Ord::min)
    }

    pub(super) fn set_read(&self, position: u64) {
        self.progress.lock().read = position;
    }

    /// Leaves the records within a span of the log to the backfill.
    pub(super) fn defer(&self, Range { start, end }: Range<u64>) {
        let missed = &mut self.progress.lock().missed;
        let known = missed.take().unwrap_or(start..end);
        *missed = Some(known.start.min(start)..known.end.max(end));
        self.backfill_due.notify_one();
    }

    /// Stores a job from the live log, or defers it.
    pub(super) async fn take_job(&self, published: &Arc<Published>, span: Range<u64>) {
        if !matches!(timeout(JOB_TIMEOUT, self.store_job(published)).await, Ok(Ok(()))) {
            self.defer(span);
        }
    }

    /// Begins to apply a return from the live log, or defers it.
    pub(super) async fn take_return(
        self: &Arc<Self>,
        record: Return,
        origin: (u64, Timestamp),
        span: Range<u64>,
    ) -> Result<(), Failure> {
        let budget = Arc::clone(&self.live_budget);
        let Ok(permit) = budget.try_acquire_many_owned(charge(record.result.len())) else {
            self.defer(span);
            return Ok(());
        };
        let Some(pending) = self.track(record, origin).await? else { return Ok(()) };
        let hold = self.hold(span.start);
        self.begin(async move {
            let (Hold(this, _), _permit) = (&hold, permit);
            match this.node.intake.apply(&pending, true).await {
                Ok(()) => this.progress.lock().last_success = Instant::now(),
                Err(_) => this.defer(span),
            }
        })
        .await;
        Ok(())
    }

    /// Reads what was deferred, and retries each record until the services take it.
    pub(super) async fn backfill(self: Arc<Self>) {
        let budget = Arc::new(Semaphore::new(MAX_BYTES));
        loop {
            // The position is held before `missed` is taken, so the checkpoint cannot pass it in
            // between.
            let _hold = self.hold(self.stored_through());
            let missed = self.progress.lock().missed.take();
            let Some(Range { start, end }) = missed else {
                drop(_hold);
                self.backfill_due.notified().await;
                continue;
            };
            let (mut reader, mut overdue) = (self.own.cluster.log.reader(start), 0);
            // A record that is still being sent is read to its end: the live reader lacks its start.
            while (reader.sequence() < end && !reader.is_at_end()) || !reader.is_between_records() {
                let Some(entry) = reader.next::<Entry>().await else { continue };
                let span = reader.restart_point()..reader.sequence();
                if let Err(error) = self.backfill_one(entry, span, &budget, &mut overdue).await {
                    warn!(%error, "dropped a record of the cluster's log");
                }
            }
            if overdue > 0 {
                warn!(count = overdue, "stored returns that were too old to be announced");
                self.node.context.events.emit(MasterEvent::Missed(overdue));
            }
            debug!("read the jobs and returns that this member had yet to store");
        }
    }

    async fn backfill_one(
        self: &Arc<Self>,
        Entry { member, sent, body, .. }: Entry,
        span: Range<u64>,
        budget: &Arc<Semaphore>,
        overdue: &mut u64,
    ) -> Result<(), Failure> {
        let reserve = |bytes| Arc::clone(budget).acquire_many_owned(charge(bytes));
        let (hold, is_live) = (self.hold(span.start), span.end > self.start);
        match body {
            Body::Heartbeat(_) => {}
            Body::Job(job) => {
                let (permit, published) = (reserve(job.load.len()).await?, published(job)?);
                // Awaited, so that a job is in the store before its returns are.
                if !matches!(timeout(JOB_TIMEOUT, self.store_job(&published)).await, Ok(Ok(()))) {
                    self.node.context.spawn_for_requests(async move {
                        let (Hold(this, _), _permit) = (&hold, permit);
                        this.retry(|| this.store_job(&published)).await;
                    });
                }
            }
            Body::Return(record) => {
                let permit = reserve(record.result.len()).await?;
                let Some(pending) = self.track(record, (member, sent)).await? else {
                    return Ok(());
                };
                let is_overdue = is_live && sent.age() > ANNOUNCE_FOR;
                *overdue += u64::from(is_overdue);
                let is_live = is_live && !is_overdue;
                self.begin(async move {
                    let (Hold(this, _), _permit) = (&hold, permit);
                    this.retry(|| this.node.intake.apply(&pending, is_live)).await;
                })
                .await;
            }
        }
        Ok(())
    }

    async fn retry<F: Future<Output = Result<(), Failure>>>(&self, attempt: impl Fn() -> F) {
        let (began, mut backoff) = (Instant::now(), Backoff::new(FIRST_RETRY, LONGEST_RETRY));
        for number in 1.. {
            let is_last = self.progress.lock().last_success > began + GIVE_UP_AFTER;
            match attempt().await {
                Ok(()) => return self.progress.lock().last_success = Instant::now(),
                Err(error) if is_last => {
                    return error!(%error, "gave up on a job or return that a service keeps refusing");
                }
                Err(error) if number == 1 => warn!(%error, "cannot store a job or return yet"),
                Err(_) => {}
            }
            sleep(backoff.next_delay()).await;
        }
    }

    /// Runs a task up to its first wait and then spawns it, so that hooks are called in the log's order.
    async fn begin(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut task = Box::pin(task);
        if poll_immediate(&mut task).await.is_none() {
            self.node.context.spawn_for_requests(task);
        }
    }

    async fn store_job(&self, published: &Arc<Published>) -> Result<(), Failure> {
        if is_roll_call(&published.job.jid) {
            return Ok(());
        }
        hook::call_all(&self.node.context.hooks()?.store_jobs, published).await
    }

    /// `None` if the return has been dealt with.
    async fn track(
        &self,
        record: Return,
        (member, sent): (u64, Timestamp),
    ) -> Result<Option<Arc<Pending>>, Failure> {
        let Return { minion, result, unprompted, reported, stamp } = record;
        let pool = &self.node.context.pool;
        let result = pool.sized(result.len(), move || PackedReturn::from_bytes(result.0)).await?;
        let returned = Returned { minion, result, unprompted };
        let logged = Logged { stamp: stamp.unwrap_or(sent.0), is_relayed: member != self.own.id };
        Ok(self.node.intake.track(returned, reported, Some(logged)))
    }

    fn hold(self: &Arc<Self>, position: u64) -> Hold {
        *self.progress.lock().held.entry(position).or_default() += 1;
        Hold(Arc::clone(self), position)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Self(storing, position) = self;
        // A task that was dropped because the master is stopping has not stored its record.
        if storing.node.context.closing.is_cancelled() {
            return;
        }
        let held = &mut storing.progress.lock().held;
        if let Some(count @ 2..) = held.remove(position) {
            held.insert(*position, count - 1);
        }
    }
}

fn charge(bytes: usize) -> u32 {
    bytes.clamp(MIN_RECORD_BYTES, MAX_BYTES) as u32
}

pub(super) fn published(
    Job { load, matched, uncertain, missing, asked_for, kind, .. }: Job,
) -> Result<Arc<Published>, Failure> {
    let job = Publication::from_load(load.unpack()?)?;
    let mut published = Published::new(job, Selection { matched, uncertain, missing });
    published.kind = kind.and_then(|kind| kind.unpack().ok()).unwrap_or_default();
    if let Some(target) = asked_for {
        published.sent_target =
            Some(std::mem::replace(&mut published.job.target, target.unpack()?));
    }
    Ok(Arc::new(published))
}
