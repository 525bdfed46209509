//! Returns and other requests on their way to one master, kept until it acknowledges them.
//!
//! Two loops work on one queue: `delivery` sends the messages, and `writer` puts them on disk. A
//! full outbox never drops what it has accepted. It makes senders and new jobs wait instead.

mod attempts;
mod delivery;
mod message;
mod queue;
mod spool;
mod stand_in;
mod writer;

use std::sync::Arc;

use futures_util::future::{FutureExt, Shared};
use salt_proto::{Jid, Map, Value};
use tokio::sync::{Mutex, MutexGuard, Notify, oneshot};
use tracing::warn;

pub(super) use self::message::Message;
use self::message::Purpose;
use self::queue::Queue;
pub(super) use self::spool::Spool;
pub(super) use self::stand_in::ECHOED_FIELDS;
pub(crate) use self::stand_in::syndic_stand_in;
use super::{CallError, CallErrorKind, MinionEvent, Session};

const STOPPED: &str = "the minion has stopped";
const FULL: &str = "the outbox is full: see outbox_max_messages and outbox_max_bytes";

pub(super) struct Outbox {
    session: Session,
    spool: Option<Arc<Spool>>,
    queue: salt_transport::lock::Mutex<Queue>,
    /// Wakes whoever waits for the queue to reach some state.
    changed: Notify,
    /// Those who wait for capacity line up here, so that a change wakes only the first.
    waiting: Mutex<()>,
}

/// Lets you wait until a request that was queued with [`Minion::enqueue`](crate::Minion::enqueue)
/// is synced to disk or has left the queue. Dropping it does not affect the request.
#[derive(Clone, Debug)]
pub struct Receipt {
    is_durable: Shared<oneshot::Receiver<()>>,
    stopped: CallError,
}

impl Receipt {
    /// Resolves once the request is synced to disk or has left the outbox, and at once if the
    /// outbox is only in memory. It fails if the minion stops before that.
    pub async fn durable(self) -> Result<(), CallError> {
        self.is_durable.await.map_err(|_| self.stopped)
    }
}

impl Outbox {
    pub(super) fn new(session: Session, spool: Option<Arc<Spool>>) -> Self {
        let (queue, changed, waiting) = Default::default();
        Self { session, spool, queue, changed, waiting }
    }

    /// Never ends. Both loops run in one task, so each sees the other's changes only at an await.
    pub(super) async fn run(&self) {
        tokio::join!(self.write_to_disk(), self.deliver());
    }

    /// Waits until the outbox is not full. The next in line waits until the guard is dropped.
    pub(super) async fn capacity(&self) -> MutexGuard<'_, ()> {
        let guard = self.waiting.lock().await;
        self.wait_until(|queue| !queue.is_full(self.session.config(), false)).await;
        guard
    }

    /// Waits for capacity, and then adds a message.
    pub(super) async fn enqueue(&self, message: Message) -> Result<Receipt, CallError> {
        let _guard = self.capacity().await;
        let mut stopped = self.session.error(&message.cmd, CallErrorKind::Abandoned, STOPPED);
        if self.queue.lock().is_closed {
            return Err(stopped);
        }
        stopped.may_have_been_carried_out = true;
        let (receipt, is_durable) = oneshot::channel();
        self.push(message, Some(receipt));
        Ok(Receipt { is_durable: is_durable.shared(), stopped })
    }

    /// Adds a job's return even if the outbox is full, since the job waited for
    /// [`capacity`](Self::capacity) before it began. A transient return is not written to disk.
    pub(super) fn push_return(&self, jid: &Jid, fun: &Value, fields: Map, is_transient: bool) {
        let failure = stand_in::failure_fields(&fields);
        let message = Message::job_return(&self.session, jid, fun, fields)
            .or_else(|error| stand_in::for_return(&self.session, jid, fun, failure, &error));
        match message {
            Ok(message) => self.push(Message { is_transient, ..message }, None),
            Err(error) => self.report_loss(Some(jid), error),
        }
    }

    /// Adds the return of a job that did not wait for capacity, or gives it up if there is none.
    #[cfg(feature = "schedule")]
    pub(super) fn push_return_if_capacity(&self, jid: &Jid, fun: &Value, fields: Map) {
        let is_full = self.queue.lock().is_full(self.session.config(), false);
        match is_full {
            true => self.report_loss(
                Some(jid),
                self.session.error("_return", CallErrorKind::Abandoned, FULL),
            ),
            false => self.push_return(jid, fun, fields, false),
        }
    }

    /// Adds a message without waiting. Only a transient one can be refused for lack of capacity.
    pub(super) fn push(&self, mut message: Message, receipt: Option<oneshot::Sender<()>>) {
        let refused = self.update(|queue| {
            if queue.is_closed {
                return Some((message, STOPPED));
            }
            if message.is_transient && queue.is_full(self.session.config(), true) {
                return Some((message, FULL));
            }
            if !message.is_transient && message.file.is_none() {
                message.file = self.spool.as_deref().map(Spool::next_file);
            }
            queue.push(message, receipt);
            None
        });
        if let Some((message, reason)) = refused {
            self.abandon(&message, reason, false);
        }
    }

    /// What `saltutil.find_job` says of a job whose return is here.
    pub(super) fn describe(&self, wanted: &str) -> Option<Map> {
        self.queue.lock().messages().find_map(|message| match &message.purpose {
            Purpose::Return { jid, fun } if *jid == *wanted => {
                let job = Map::new().with("jid", jid).with("fun", fun.clone());
                Some(job.with("pid", std::process::id()))
            }
            _ => None,
        })
    }

    pub(super) fn retry_now(&self) {
        self.update(Queue::end_pauses);
    }

    /// Resolves when every message is delivered, or else is stored and pauses after a failed attempt.
    pub(super) async fn idle(&self) {
        self.wait_until(Queue::is_idle).await;
    }

    pub(super) async fn calls_delivered(&self) {
        self.wait_until(|queue| !queue.has_calls()).await;
    }

    /// Gives up whatever is not on disk.
    pub(super) fn close(&self) {
        for entry in self.update(Queue::close).values().filter(|entry| !entry.is_written) {
            self.abandon(&entry.message, STOPPED, entry.may_have_been_carried_out);
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let outcome = change(&mut self.queue.lock());
        self.changed.notify_waiters();
        outcome
    }

    async fn wait_until(&self, condition: impl Fn(&Queue) -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition(&self.queue.lock()) {
                return;
            }
            changed.await;
        }
    }

    fn abandon(&self, message: &Message, reason: &'static str, may_have_been_carried_out: bool) {
        let error = self.session.error(&message.cmd, CallErrorKind::Abandoned, reason);
        self.report_loss(message.jid(), CallError { may_have_been_carried_out, ..error });
    }

    fn report_loss(&self, jid: Option<&Jid>, error: CallError) {
        crate::minion::metrics::outbox_gave_up(error.kind());
        warn!(minion = %self.session.id(), jid = jid.map(Jid::as_str), "gave up: {error}");
        self.session.profile().events.emit(MinionEvent::Lost { jid: jid.cloned(), error });
    }
}
