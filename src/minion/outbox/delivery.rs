//! Delivers an outbox's messages, and decides what to do about each failure.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use salt_proto::commands::Ack;
use salt_proto::{Layout, Value};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span, debug, info_span, warn};

use super::{Message, Outbox, Purpose};
use crate::config::MinionConfig;
use crate::minion::pacing::Pacing;
use crate::minion::{CallError, CallErrorKind, MinionEvent};

/// Messages under way at once, so that a slow one holds up no other.
const WINDOW: usize = 4;
/// How often a master may answer a message with an error. With the default pauses, about an hour.
const MAX_REFUSALS: u32 = 20;
/// The longest pause between attempts at one message.
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// Bytes a second of the slowest link that a message is given time for.
const SLOWEST_LINK: f64 = 4000.0;

impl Outbox {
    pub(in crate::minion) async fn deliver(&self) {
        let mut under_way = FuturesUnordered::new();
        let mut pacing = Pacing::new(self.session.profile());
        loop {
            while under_way.len() < WINDOW
                && let Some((number, message)) = self.take_due()
            {
                under_way
                    .push(Box::pin(self.attempt(number, message).instrument(self.span(number))));
            }
            let next_due = self.queue.lock().next_due().filter(|_| under_way.len() < WINDOW);
            if under_way.is_empty() {
                self.idle.send_replace(());
            }
            tokio::select! {
                biased;
                Some(outcome) = under_way.next() => match outcome {
                    Ok(()) => pacing = Pacing::new(self.session.profile()),
                    Err(outage) => self.queue.lock().pause(|| pacing.pause(outage.sign_in())),
                },
                () = self.wake.notified() => {}
                () = sleep_until(next_due.unwrap_or_else(Instant::now)), if next_due.is_some() => {}
            }
        }
    }

    fn span(&self, number: u64) -> Span {
        let jid = self.queue.lock().get(number).and_then(|entry| entry.purpose.jid().cloned());
        jid.map_or_else(Span::none, |jid| info_span!("return", %jid))
    }

    fn take_due(&self) -> Option<(u64, Message)> {
        self.queue.lock().take_due()
    }

    /// An error means that no message can get through now.
    async fn attempt(&self, number: u64, mut message: Message) -> Result<(), CallError> {
        let size = message.exchange.load().len();
        let timeout = timeout(self.session.config(), size, message.silences);
        let reply = message.exchange.attempt(&self.session.with_timeout(timeout)).await;
        let error = match reply.and_then(|reply| self.check(&message, reply)) {
            Ok(()) => {
                if let Some(Purpose::Return { jid, .. }) = self.finish(number).await {
                    let master = self.session.master().clone();
                    self.session.profile().events.emit(MinionEvent::Returned { master, jid });
                }
                return Ok(());
            }
            Err(error) => error,
        };
        message.refusals += u32::from(error.kind() == CallErrorKind::BadReply);
        message.silences =
            message.silences.saturating_add((error.kind() == CallErrorKind::NoReply).into());
        match error.kind() {
            CallErrorKind::SignIn | CallErrorKind::Unreachable => {
                debug!("{error}");
                self.queue.lock().put_back(number, message, Duration::ZERO);
                return Err(error);
            }
            CallErrorKind::NoReply | CallErrorKind::BadReply if message.refusals < MAX_REFUSALS => {
                warn!("{error}; the outbox will try again");
                let pause = pause(self.session.config(), message.refusals, message.silences);
                self.queue.lock().put_back(number, message, pause);
            }
            _ => Box::pin(self.give_up(number, message, error)).await,
        }
        Ok(())
    }

    fn check(&self, message: &Message, reply: Value) -> Result<(), CallError> {
        let cmd = message.exchange.cmd();
        match message.layout {
            Layout::Flat => self.session.decode::<Ack>(cmd, Layout::Flat, reply).map(drop),
            layout => self.session.decode::<Value>(cmd, layout, reply).map(drop),
        }
    }

    async fn give_up(&self, number: u64, message: Message, error: CallError) {
        let purpose = self.queue.lock().get(number).map(|entry| entry.purpose.clone());
        match purpose {
            Some(purpose) if error.kind() == CallErrorKind::Unsendable && !message.is_stand_in => {
                self.replace(purpose, message, error).await;
            }
            Some(purpose) => self.report_loss(&purpose, error),
            None => {}
        }
        self.finish(number).await;
    }
}

/// Each attempt starts from the first byte, so on a slow link equal ones would all fail.
fn timeout(config: &MinionConfig, size: usize, silences: u32) -> Duration {
    let first = config.request_channel_timeout;
    let longest = first.saturating_add(Duration::from_secs_f64(size as f64 / SLOWEST_LINK));
    first.saturating_mul(2_u32.saturating_pow(silences)).min(longest)
}

/// Silence may be an outage, after which the message is wanted soon.
fn pause(config: &MinionConfig, refusals: u32, silences: u32) -> Duration {
    let first = config.recon_default.max(Duration::from_millis(10));
    let doubled = |times: u32| first.saturating_mul(2_u32.saturating_pow(times));
    let after_silence = doubled(silences.saturating_sub(1)).min(config.recon_max);
    doubled(refusals).min(MAX_PAUSE).max(after_silence.mul_f64(1.0 - fastrand::f64() / 2.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_recon_max_after_silence_and_further_after_refusals() {
        let config = MinionConfig::new("web1".parse().unwrap(), "salt".parse().unwrap());
        let seconds = |refusals, silences| pause(&config, refusals, silences).as_secs();
        assert_eq!(seconds(0, 1), 1);
        assert!((4..=8).contains(&seconds(0, 4)));
        assert!((5..=10).contains(&seconds(0, u32::MAX)));
        assert_eq!((seconds(5, 0), seconds(MAX_REFUSALS, 0)), (32, 300));
    }

    #[test]
    fn only_a_large_message_gets_more_time_after_silence() {
        let config = MinionConfig::new("web1".parse().unwrap(), "salt".parse().unwrap());
        let seconds = |size| [0, 1, 2, u32::MAX].map(|n| timeout(&config, size, n).as_secs());
        assert_eq!(seconds(500), [60; 4]);
        assert_eq!(seconds(4_000_000), [60, 120, 240, 1060]);
    }
}
