//! A link's time-outs. They count ticks of one timer, so traffic never has to read the clock.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Sleep, sleep};

pub(super) struct Watchdog {
    timer: Pin<Box<Sleep>>,
    period: Duration,
    /// Since the last byte came in.
    pub(super) silent: Ticks,
    /// Since the peer last took a byte that was waiting for it.
    pub(super) unread: Ticks,
    /// Since the current message began.
    pub(super) receiving: Ticks,
    /// Since the last request.
    pub(super) unused: Ticks,
}

/// The timer cannot be finer than this, and a period of zero would spin.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

impl Watchdog {
    pub(super) fn new(period: Duration) -> Self {
        let period = period.max(SHORTEST_PERIOD);
        let [silent, unread, receiving, unused] = [Ticks(0); 4];
        Self { timer: Box::pin(sleep(period)), period, silent, unread, receiving, unused }
    }

    pub(super) fn poll_tick(&mut self, cx: &mut Context<'_>) -> bool {
        let due = self.timer.as_mut().poll(cx).is_ready();
        if due {
            self.timer.set(sleep(self.period));
        }
        due
    }

    /// The first tick may come at once, so it does not count.
    pub(super) fn exceeds(&self, ticks: Ticks, limit: Duration) -> bool {
        ticks.0 > 0 && self.period.saturating_mul(ticks.0 - 1) >= limit
    }
}

#[derive(Clone, Copy)]
pub(super) struct Ticks(u32);

impl Ticks {
    pub(super) fn count_if(&mut self, waiting: bool) {
        self.0 = if waiting { self.0.saturating_add(1) } else { 0 };
    }

    pub(super) fn reset(&mut self) {
        self.0 = 0;
    }
}
