//! The pools of helpers. No two kinds of task share one, since one may wait for the other: a runner
//! for a minion, and that minion for its pillar.

use std::sync::Arc;
use std::time::Duration;

use super::helpers::{Helpers, Limits};
use super::launcher::Python;
use super::settings::Settings;

/// The most helpers in a pool, unless `worker_threads` is higher.
const MAX_HELPERS: usize = 16;
/// An orchestration holds its helper for as long as its minions work.
const MAX_RUNNERS: usize = 64;
/// The first fetch of a large repository takes long, and a fetch that is ended starts afresh.
const CHORE_TIMEOUT: Duration = Duration::from_mins(30);
/// As for a password. Anyone can have a token looked up.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);
/// How late an idle helper may be ended.
const LONGEST_TRIM_PAUSE: Duration = Duration::from_secs(30);

/// Dropping this closes them all.
pub(super) struct Pools {
    pub(super) python: Arc<Python>,
    limits: Limits,
    runner_timeout: Duration,
    idle_timeout: Duration,
    all: Vec<Arc<Helpers>>,
}

impl Pools {
    pub(super) fn new(python: Python, settings: &Settings) -> Self {
        let Settings { workers, module_timeout, runner_timeout, idle_timeout, .. } = *settings;
        let limits = Limits { quick: workers, helpers: MAX_HELPERS, time: module_timeout };
        Self { python: Arc::new(python), limits, runner_timeout, idle_timeout, all: Vec::new() }
    }

    /// A pool for requests that somebody is waiting for. It has no helper until its first task.
    pub(super) fn for_requests(&mut self, name: &'static str) -> Arc<Helpers> {
        self.add(name, self.limits)
    }

    pub(super) fn for_tokens(&mut self) -> Arc<Helpers> {
        self.add("tokens", Limits { time: self.limits.time.min(TOKEN_TIMEOUT), ..self.limits })
    }

    pub(super) fn for_runners(&mut self, name: &'static str) -> Arc<Helpers> {
        self.add(name, Limits { helpers: MAX_RUNNERS, time: self.runner_timeout, ..self.limits })
    }

    pub(super) fn for_chores(&mut self) -> Arc<Helpers> {
        self.add("chores", Limits { time: self.limits.time.max(CHORE_TIMEOUT), ..self.limits })
    }

    fn add(&mut self, name: &'static str, limits: Limits) -> Arc<Helpers> {
        let pool = Arc::new(Helpers::new(name, Arc::clone(&self.python), limits));
        self.all.push(Arc::clone(&pool));
        pool
    }

    /// Ends idle helpers, for ever.
    pub(super) async fn trim(&self) {
        loop {
            tokio::time::sleep((self.idle_timeout / 2).min(LONGEST_TRIM_PAUSE)).await;
            self.all.iter().for_each(|pool| pool.trim(self.idle_timeout));
        }
    }

    /// Ends idle helpers now, and busy ones as they finish. Resolves when none is left.
    pub(super) async fn finish(&self) {
        const PAUSE: Duration = Duration::from_millis(50);
        // A runner that ends now still needs a helper to store its result, so the pools stay open.
        let trim = async {
            loop {
                self.all.iter().for_each(|pool| pool.trim(Duration::ZERO));
                tokio::time::sleep(PAUSE).await;
            }
        };
        tokio::select! {
            () = self.python.ended() => {}
            () = trim => {}
        }
    }
}

impl Drop for Pools {
    fn drop(&mut self) {
        self.all.iter().for_each(|pool| pool.close());
    }
}
