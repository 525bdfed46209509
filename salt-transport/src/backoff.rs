use std::time::Duration;

/// Delays between attempts, which double up to a cap.
///
/// Each is drawn from the upper half of its range, so that a fleet does not return in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    next: Duration,
    jitter: bool,
}

/// A delay of zero would spin.
const SHORTEST: Duration = Duration::from_millis(10);

impl Backoff {
    /// Delays from `first` up to `max`.
    pub fn new(first: Duration, max: Duration) -> Self {
        let first = first.max(SHORTEST);
        Self { first, max: max.max(first), next: first, jitter: true }
    }

    /// Turns the randomness on or off.
    #[must_use]
    pub fn jitter(self, jitter: bool) -> Self {
        Self { jitter, ..self }
    }

    /// The delay before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = delay.saturating_mul(2).min(self.max);
        if self.jitter { delay / 2 + (delay / 2).mul_f64(fastrand::f64()) } else { delay }
    }

    /// Starts again from the first delay, if what just ended outlasted the longest. A peer that
    /// accepts and hangs up at once thus still gets longer and longer delays.
    pub fn reset_after(&mut self, lasted: Duration) {
        if lasted >= self.max {
            self.next = self.first;
        }
    }
}

impl Default for Backoff {
    /// Salt's `recon_default` and `recon_max`: one second, up to ten.
    fn default() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(10))
    }
}
