//! Returns and other requests on their way to one master, kept until it acknowledges them.

mod delivery;
mod queue;
mod spool;
mod stand_in;

use std::sync::Arc;

use parking_lot::Mutex;
use salt_proto::commands::JobReturn;
use salt_proto::{Command, Jid, Layout, Map, Value};
use tokio::sync::{Notify, watch};
use tracing::warn;

use self::queue::{Entry, Queue};
pub(super) use self::spool::{Spool, Stored};
pub(crate) use self::stand_in::syndic_stand_in;
use super::session::Exchange;
use super::{CallError, CallErrorKind, MinionEvent, Session};

const STOPPED: &str = "the minion has stopped";

pub(super) struct Outbox {
    session: Session,
    spool: Option<Arc<Spool>>,
    queue: Mutex<Queue>,
    wake: Notify,
    /// Changes when the courier has nothing under way.
    idle: watch::Sender<()>,
}

#[derive(Clone)]
enum Purpose {
    Return {
        jid: Jid,
        fun: Value,
    },
    /// With the layout of its reply.
    Call(Layout),
}

impl Purpose {
    fn jid(&self) -> Option<&Jid> {
        match self {
            Self::Return { jid, .. } => Some(jid),
            Self::Call(_) => None,
        }
    }
}

struct Message {
    exchange: Exchange,
    layout: Layout,
    refusals: u32,
    /// How often it went out and got no reply.
    silences: u32,
    /// Whether it only says that the real return cannot be sent.
    is_stand_in: bool,
}

impl Message {
    fn new(exchange: Exchange, purpose: &Purpose) -> Self {
        let layout = match purpose {
            Purpose::Return { .. } => JobReturn::LAYOUT,
            Purpose::Call(layout) => *layout,
        };
        Self { exchange, layout, refusals: 0, silences: 0, is_stand_in: false }
    }
}

impl Outbox {
    pub(super) fn new(session: Session, spool: Option<Arc<Spool>>) -> Self {
        let idle = watch::Sender::default();
        Self { session, spool, queue: Mutex::default(), wake: Notify::new(), idle }
    }

    pub(super) async fn restore(&self, Stored { file, exchange, purpose, .. }: Stored) {
        let message = Message::new(exchange, &purpose);
        self.queue.lock().push(purpose, message, Some(file));
        self.make_room().await;
    }

    /// A transient return is not worth writing to disk.
    pub(super) async fn push_return(&self, jid: &Jid, fun: Value, load: Map, is_transient: bool) {
        let kept = stand_in::kept_fields(&load);
        match self.job_return(jid, fun.clone(), load) {
            Ok((purpose, message)) => self.push(purpose, message, is_transient).await,
            Err(error) => self.push_stand_in(jid, fun, kept, &error).await,
        }
    }

    fn job_return(
        &self,
        jid: &Jid,
        fun: Value,
        load: Map,
    ) -> Result<(Purpose, Message), CallError> {
        let load = load.with("jid", jid).with("fun", fun.clone());
        let exchange = Exchange::new(&self.session, JobReturn::NAME, load)?;
        let purpose = Purpose::Return { jid: jid.clone(), fun };
        let message = Message::new(exchange, &purpose);
        Ok((purpose, message))
    }

    pub(super) async fn push_call(
        &self,
        cmd: &str,
        fields: Map,
        layout: Layout,
    ) -> Result<(), CallError> {
        let exchange = Exchange::new(&self.session, cmd, fields)?;
        if self.queue.lock().is_closed {
            return Err(exchange.abandon(&self.session, STOPPED));
        }
        let purpose = Purpose::Call(layout);
        let message = Message::new(exchange, &purpose);
        self.push(purpose, message, false).await;
        Ok(())
    }

    async fn push(&self, purpose: Purpose, message: Message, is_transient: bool) {
        let mut file = None;
        if let Some(spool) = self.spool.as_ref().filter(|_| !is_transient) {
            file = spool.store(self.session.master(), &message.exchange, &purpose).await;
        }
        let is_closed = {
            let mut queue = self.queue.lock();
            queue.push(purpose, message, file);
            queue.is_closed
        };
        if is_closed {
            return self.close();
        }
        self.wake.notify_one();
        self.make_room().await;
    }

    async fn make_room(&self) {
        let config = self.session.config();
        let evict = || self.queue.lock().evict(config.outbox_max_messages, config.outbox_max_bytes);
        while let Some(entry) = evict() {
            self.abandon(
                &entry,
                "the outbox is full: see outbox_max_messages and outbox_max_bytes",
            );
            if let Some(file) = entry.file {
                spool::remove(file).await;
            }
        }
    }

    /// Forgets a message that was under way.
    async fn finish(&self, number: u64) -> Option<Purpose> {
        let file = self.queue.lock().get(number)?.file.clone();
        if let Some(file) = file {
            spool::remove(file).await;
        }
        self.queue.lock().remove(number).map(|entry| entry.purpose)
    }

    /// What `saltutil.find_job` says of a job whose return is here.
    pub(super) fn describe(&self, wanted: &str) -> Option<Map> {
        self.queue.lock().purposes().find_map(|purpose| match purpose {
            Purpose::Return { jid, fun } if *jid == *wanted => {
                let job = Map::new().with("jid", jid).with("fun", fun.clone());
                Some(job.with("pid", std::process::id()))
            }
            _ => None,
        })
    }

    pub(super) fn retry_now(&self) {
        self.queue.lock().end_pauses();
        self.wake.notify_one();
    }

    /// Resolves when every message is delivered, or has to wait before its next attempt.
    pub(super) async fn rested(&self) {
        let _ = self.idle.subscribe().wait_for(|()| self.queue.lock().is_resting()).await;
    }

    /// Gives up whatever is not on disk.
    pub(super) fn close(&self) {
        let entries = self.queue.lock().close();
        entries
            .filter(|entry| entry.file.is_none())
            .for_each(|entry| self.abandon(&entry, STOPPED));
        self.idle.send_replace(());
    }

    fn abandon(&self, entry: &Entry, reason: &'static str) {
        let error = match &entry.message {
            Some(message) => message.exchange.abandon(&self.session, reason),
            None => {
                let error = self.session.error(&entry.cmd, CallErrorKind::Abandoned, reason);
                CallError { may_have_been_carried_out: true, ..error }
            }
        };
        self.report_loss(&entry.purpose, error);
    }

    fn report_loss(&self, purpose: &Purpose, error: CallError) {
        let jid = purpose.jid().cloned();
        crate::minion::metrics::outbox_gave_up(error.kind());
        warn!(minion = %self.session.id(), jid = jid.as_ref().map(Jid::as_str), "gave up: {error}");
        self.session.profile().events.emit(MinionEvent::Lost { jid, error });
    }
}
