//! The jobs that one minion has recently returned, so that a repeat is recognised.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Minions stop resending a return sooner than this.
const REMEMBER_FOR: Duration = Duration::from_mins(15);
/// How many of one minion's returns are remembered within that time.
const MAX_REMEMBERED: usize = 1024;

/// How far a return has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// Listeners have had it, but a service has yet to store or forward it.
    Announced,
    Done,
}

/// Keyed hashes of the returns, oldest first. A list takes less memory than a cache would.
#[derive(Debug, Default)]
pub(crate) struct RecentReturns(VecDeque<(u64, Instant, Stage)>);

impl RecentReturns {
    pub(crate) fn get(&self, digest: u64) -> Option<Stage> {
        self.0.iter().find(|(known, ..)| *known == digest).map(|(.., stage)| *stage)
    }

    pub(crate) fn set(&mut self, digest: u64, stage: Stage) {
        if let Some((.., known)) = self.0.iter_mut().rev().find(|(known, ..)| *known == digest) {
            return *known = stage;
        }
        let now = Instant::now();
        let expired = self.0.partition_point(|(_, at, _)| now - *at > REMEMBER_FOR);
        self.0.drain(..expired.max((self.0.len() + 1).saturating_sub(MAX_REMEMBERED)));
        self.0.push_back((digest, now, stage));
    }
}
