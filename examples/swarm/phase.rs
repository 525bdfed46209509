//! The counts and latencies of one phase of a run.

use std::fmt::Display;
use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use serde_json::json;

#[derive(Clone)]
pub(crate) struct Phase(Arc<Mutex<Tally>>);

struct Tally {
    began: Instant,
    done: u32,
    errors: u32,
    last_error: Option<String>,
    microseconds: Histogram<u64>,
}

impl Default for Phase {
    fn default() -> Self {
        #[expect(clippy::expect_used, reason = "three digits is a valid precision")]
        let microseconds = Histogram::new(3).expect("a histogram");
        let tally =
            Tally { began: Instant::now(), done: 0, errors: 0, last_error: None, microseconds };
        Self(Arc::new(Mutex::new(tally)))
    }
}

impl Phase {
    pub(crate) fn succeeded(&self, began: Option<Instant>) {
        let taken = began.map(|began| began.elapsed().as_micros().try_into().unwrap_or(u64::MAX));
        let mut tally = self.0.lock();
        tally.done = tally.done.saturating_add(1);
        if let Some(taken) = taken {
            let _ = tally.microseconds.record(taken);
        }
    }

    pub(crate) fn failed(&self, error: impl Display) {
        let mut tally = self.0.lock();
        tally.errors = tally.errors.saturating_add(1);
        tally.last_error = Some(error.to_string());
    }

    /// Never ends. A terminal's last line is rewritten; a log gets a line now and then.
    pub(crate) async fn show_progress(&self, name: &str) {
        let (pause, before, after) =
            if stderr().is_terminal() { (200, "\r\x1b[K", "") } else { (10_000, "", "\n") };
        loop {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let Tally { done, errors, .. } = *self.0.lock();
            eprint!("{before}{name}: {done} done, {errors} errors{after}");
        }
    }

    pub(crate) fn report(&self, name: &str, as_json: bool) {
        if stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }
        let Tally { began, done, errors, last_error, microseconds } = &*self.0.lock();
        let seconds = began.elapsed().as_secs_f64();
        let rate = f64::from(*done) / seconds;
        let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0].map(|q| microseconds.value_at_quantile(q));
        if as_json {
            let latency = json!({"p50": p50, "p90": p90, "p99": p99, "max": max});
            let report = json!({
                "phase": name, "done": done, "errors": errors, "last_error": last_error,
                "seconds": seconds, "per_second": rate,
                "latency_us": (!microseconds.is_empty()).then_some(latency),
            });
            return println!("{report}");
        }
        println!("{name}: {done} in {seconds:.1} s ({rate:.0} a second), {errors} errors");
        if !microseconds.is_empty() {
            let [p50, p90, p99, max] = [p50, p90, p99, max].map(Duration::from_micros);
            println!("  latency: median {p50:.1?}, 90% {p90:.1?}, 99% {p99:.1?}, most {max:.1?}");
        }
        last_error.iter().for_each(|error| println!("  last error: {error}"));
    }
}
