//! Counters, gauges and histograms on the `metrics` facade, for this crate and those built on it.
//!
//! Without the Cargo feature `metrics` they have no size and no code.

#![cfg_attr(not(feature = "metrics"), expect(unused_variables))]

#[cfg(feature = "metrics")]
use metrics::{Gauge, Key, Label, Metadata, with_recorder};

/// A label's name and value. Both are static, so that no peer can choose one.
pub type Tag = (&'static str, &'static str);

#[cfg(feature = "metrics")]
static METADATA: Metadata<'_> = Metadata::new("saltstack_sdk", metrics::Level::INFO, None);

#[cfg(feature = "metrics")]
fn key(name: &'static str, tags: &[Tag]) -> Key {
    let labels = tags.iter().map(|(name, value)| Label::from_static_parts(name, value));
    Key::from_parts(name, labels.collect::<Vec<_>>())
}

/// Adds one to a counter.
#[inline]
pub fn count(name: &'static str, tags: &[Tag]) {
    #[cfg(feature = "metrics")]
    with_recorder(|recorder| recorder.register_counter(&key(name, tags), &METADATA)).increment(1);
}

/// A guard that raises a gauge, and lowers it again when dropped. A gauge is thus the sum of all
/// such guards in the process.
#[derive(Debug)]
#[must_use]
pub struct Held(#[cfg(feature = "metrics")] (Gauge, f64));

impl Held {
    /// Raises a gauge by `amount`.
    #[inline]
    pub fn new(name: &'static str, tags: &[Tag], amount: usize) -> Self {
        #[cfg(feature = "metrics")]
        {
            let gauge = with_recorder(|to| to.register_gauge(&key(name, tags), &METADATA));
            gauge.increment(amount as f64);
            Self((gauge, amount as f64))
        }
        #[cfg(not(feature = "metrics"))]
        Self()
    }
}

#[cfg(feature = "metrics")]
impl Drop for Held {
    fn drop(&mut self) {
        let (gauge, amount) = &self.0;
        gauge.decrement(*amount);
    }
}

/// Measures a time for a histogram.
#[derive(Debug)]
#[must_use]
pub struct Stopwatch(#[cfg(feature = "metrics")] tokio::time::Instant);

impl Stopwatch {
    /// Starts measuring.
    #[inline]
    pub fn start() -> Self {
        Self(
            #[cfg(feature = "metrics")]
            tokio::time::Instant::now(),
        )
    }

    /// Records the seconds since the start.
    #[inline]
    pub fn stop(self, name: &'static str, tags: &[Tag]) {
        #[cfg(feature = "metrics")]
        with_recorder(|recorder| recorder.register_histogram(&key(name, tags), &METADATA))
            .record(self.0.elapsed());
    }
}

#[cfg(not(feature = "metrics"))]
const _: () = assert!(size_of::<(Held, Stopwatch)>() == 0);
