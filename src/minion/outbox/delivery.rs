//! Delivers an outbox's messages, and decides what to do about each failure.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use salt_proto::commands::Ack;
use salt_proto::{Layout, Value};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span, debug, warn, warn_span};

use super::attempts::Attempts;
use super::message::Message;
use super::queue::Writer;
use super::{Outbox, stand_in};
use crate::minion::pacing::Pacing;
use crate::minion::{CallError, CallErrorKind, MinionEvent};

/// How many messages may be under way at once, so that a slow one holds up no other.
const WINDOW: usize = 4;

impl Outbox {
    pub(super) async fn deliver(&self) {
        let mut under_way = FuturesUnordered::new();
        let mut pacing = Pacing::new(self.session.profile());
        loop {
            let changed = self.changed.notified();
            while under_way.len() < WINDOW
                && let Some((number, message, earlier)) = self.take_due()
            {
                let span = message.jid().map_or_else(Span::none, |jid| warn_span!("return", %jid));
                under_way.push(Box::pin(self.attempt(number, message, earlier).instrument(span)));
            }
            let next_due = self.queue.lock().next_due().filter(|_| under_way.len() < WINDOW);
            tokio::select! {
                biased;
                Some(outcome) = under_way.next() => match outcome {
                    Ok(()) => pacing = Pacing::new(self.session.profile()),
                    Err(outage) => self.update(|queue| queue.pause(|| pacing.pause(outage.sign_in()))),
                },
                () = changed => {}
                () = sleep_until(next_due.unwrap_or_else(Instant::now)), if next_due.is_some() => {}
            }
        }
    }

    /// This announces no change, which would only wake the loop that called it.
    fn take_due(&self) -> Option<(u64, Message, Option<Box<Attempts>>)> {
        self.queue.lock().take_due()
    }

    /// An error means that no message can get through to the master now.
    async fn attempt(
        &self,
        number: u64,
        message: Message,
        earlier: Option<Box<Attempts>>,
    ) -> Result<(), CallError> {
        let (config, channel) = (self.session.config(), self.session.channel());
        let mut attempts = earlier.unwrap_or_else(|| Attempts::new(config, &message.cmd).into());
        let load = match self.load_of(&message).await {
            Ok(load) => load,
            Err(error) => {
                let is_gone = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData);
                let error = attempts.exchange.abandon(channel, error);
                let pause = attempts.note_refusal().filter(|_| !is_gone);
                self.retry_or_give_up(number, &message, attempts, pause, error).await;
                return Ok(());
            }
        };
        let timeout = attempts.timeout(config, message.size);
        let reply = attempts.exchange.attempt(channel, &load, timeout).await;
        let Err(error) = reply.and_then(|reply| self.check(&message, reply)) else {
            self.finish(number).await;
            if let Some(jid) = message.jid().cloned() {
                let master = self.session.master().clone();
                self.session.profile().events.emit(MinionEvent::Returned { master, jid });
            }
            return Ok(());
        };
        let pause = match error.kind() {
            CallErrorKind::SignIn | CallErrorKind::Unreachable => {
                debug!("{error}");
                self.update(|queue| queue.put_back(number, attempts, Duration::ZERO));
                return Err(error);
            }
            CallErrorKind::Unsendable if !message.is_stand_in => {
                Box::pin(self.replace(number, message, load, error)).await;
                return Ok(());
            }
            CallErrorKind::NoReply => Some(attempts.note_no_reply()),
            CallErrorKind::BadReply => attempts.note_refusal(),
            _ => None,
        };
        self.retry_or_give_up(number, &message, attempts, pause, error).await;
        Ok(())
    }

    async fn load_of(&self, message: &Message) -> std::io::Result<Bytes> {
        match (&message.load, &message.file, &self.spool) {
            (None, Some(file), Some(spool)) => spool.read_load(file.clone()).await,
            (load, ..) => Ok(load.clone().unwrap_or_default()),
        }
    }

    fn check(&self, message: &Message, reply: Value) -> Result<(), CallError> {
        match message.reply_layout() {
            Layout::Flat => self.session.decode::<Ack>(&message.cmd, Layout::Flat, reply).map(drop),
            layout => self.session.decode::<Value>(&message.cmd, layout, reply).map(drop),
        }
    }

    async fn retry_or_give_up(
        &self,
        number: u64,
        message: &Message,
        attempts: Box<Attempts>,
        pause: Option<Duration>,
        error: CallError,
    ) {
        if let Some(pause) = pause {
            warn!("{error}; the outbox will try again");
            self.update(|queue| queue.put_back(number, attempts, pause));
        } else {
            self.report_loss(message.jid(), error);
            self.finish(number).await;
        }
    }

    /// Queues smaller messages in place of one that is too large, or else reports its loss.
    async fn replace(&self, number: u64, message: Message, load: Bytes, error: CallError) {
        let (session, jid) = (self.session.clone(), message.jid().cloned());
        let split = move || stand_in::replacements(&session, &message, &load, error);
        let mut parts = Vec::new();
        for part in self.session.profile().pool().compute(split).await {
            match part {
                Ok(part) => parts.push(part),
                Err(error) => self.report_loss(jid.as_ref(), error),
            }
        }
        if let Some(last) = parts.pop() {
            parts.into_iter().for_each(|part| self.push(part, None));
            // Messages are stored in order, so the last part answers for them all.
            self.push(last, self.update(|queue| queue.get_mut(number)?.receipt.take()));
            // The original's file stays until the parts are on disk, or the disk has failed.
            let end = self.queue.lock().next_number();
            self.wait_until(|queue| {
                queue.unsynced.range(..end).next().is_none() || queue.writer == Writer::Failing
            })
            .await;
        }
        self.finish(number).await;
    }

    /// Forgets a message that was under way, and removes its file.
    async fn finish(&self, number: u64) {
        let file = self.update(|queue| queue.remove(number));
        if let (Some(file), Some(spool)) = (file, &self.spool) {
            spool.remove(file).await;
        }
        self.update(|queue| queue.end_attempt(number));
    }
}
