//! Functions that run on the master: Salt's runners and wheel functions.

mod flag;
mod jobs;
mod keys;
mod source;

pub use source::{RunnerContext, RunnerSource, Runners};

use super::SaltRelease;

impl Runners {
    /// The wheel functions `key.*`, on whatever store the master keeps its keys in, and the runners
    /// `jobs.lookup_jid`, `jobs.list_job` and `jobs.list_jobs`. Fingerprints are those of `release`.
    pub fn built_in(release: SaltRelease) -> Self {
        jobs::add(keys::add(Self::new(), release))
    }
}
