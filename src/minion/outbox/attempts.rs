//! What the attempts at one message have met so far, and how that shapes the next.

use std::time::Duration;

use salt_proto::Command;
use salt_proto::commands::SyndicReturn;
use salt_transport::Backoff;

use crate::config::MinionConfig;
use crate::minion::session::Exchange;

/// How often a master may answer a message with an error. With the default pauses, about an hour.
const MAX_REFUSALS: u32 = 20;
/// The longest pause after a master has answered with an error.
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// The speed, in bytes a second, of the slowest link for which a message is given enough time.
const SLOWEST_LINK: f64 = 4000.0;

pub(super) struct Attempts {
    pub(super) exchange: Exchange,
    /// How many were answered with an error.
    pub(super) refused: u32,
    /// How many got no reply.
    pub(super) unanswered: u32,
    /// Whether the message holds the only copy of returns that a syndic has acknowledged.
    is_never_given_up: bool,
    after_refusal: Backoff,
    after_no_reply: Backoff,
}

impl Attempts {
    pub(super) fn new(config: &MinionConfig, cmd: &str) -> Self {
        Self {
            exchange: Exchange::new(cmd),
            refused: 0,
            unanswered: 0,
            is_never_given_up: cmd == SyndicReturn::NAME,
            after_refusal: Backoff::new(config.recon_default, MAX_PAUSE).jitter(false),
            after_no_reply: Backoff::new(config.recon_default, config.recon_max),
        }
    }

    /// Counts an error reply, and gives the pause before the next attempt, if there is to be one.
    pub(super) fn note_refusal(&mut self) -> Option<Duration> {
        self.refused = self.refused.saturating_add(1);
        let tries_again = self.is_never_given_up || self.refused < MAX_REFUSALS;
        tries_again.then(|| self.after_refusal.next_delay())
    }

    /// Counts a missing reply, and gives the pause before the next attempt. That stays short,
    /// because the cause may be an outage, after which the message is wanted soon.
    pub(super) fn note_no_reply(&mut self) -> Duration {
        self.unanswered = self.unanswered.saturating_add(1);
        self.after_no_reply.next_delay()
    }

    /// The time-out grows with each missing reply. Every attempt starts again from the first byte,
    /// so on a slow link attempts of equal length would all fail.
    pub(super) fn timeout(&self, config: &MinionConfig, size: usize) -> Duration {
        let first = config.request_channel_timeout;
        let longest = first.saturating_add(Duration::from_secs_f64(size as f64 / SLOWEST_LINK));
        first.saturating_mul(2_u32.saturating_pow(self.unanswered)).min(longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fresh() -> (Attempts, MinionConfig) {
        let config = MinionConfig::new("web1".parse().unwrap(), "salt".parse().unwrap());
        (Attempts::new(&config, "_return"), config)
    }

    #[test]
    fn missing_replies_are_retried_for_ever_and_refusals_for_about_an_hour() {
        let (mut attempts, config) = fresh();
        assert!((0..100).all(|_| attempts.note_no_reply() <= config.recon_max));
        let waited: Duration = std::iter::from_fn(|| attempts.note_refusal()).sum();
        assert_eq!(waited.as_secs() / 60, 58);
    }

    #[test]
    fn a_syndic_outwaits_any_failure_of_the_store_above() {
        let mut attempts = Attempts::new(&fresh().1, SyndicReturn::NAME);
        assert!((0..1000).all(|_| attempts.note_refusal().is_some_and(|it| it <= MAX_PAUSE)));
    }

    #[test]
    fn only_a_large_message_gets_more_time_after_a_missing_reply() {
        let seconds = |size| {
            [0, 1, 2, u32::MAX].map(|unanswered| {
                let (attempts, config) = fresh();
                Attempts { unanswered, ..attempts }.timeout(&config, size).as_secs()
            })
        };
        assert_eq!(seconds(500), [60; 4]);
        assert_eq!(seconds(4_000_000), [60, 120, 240, 1060]);
    }
}
