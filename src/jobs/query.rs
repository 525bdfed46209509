use std::time::SystemTime;

use salt_proto::{Jid, MinionId};

/// A page that a person reads, and that costs a store little.
const DEFAULT_LIMIT: usize = 100;

/// Which jobs to [list](super::JobHistory::list). Every condition that is set must hold.
///
/// ```
/// # use saltstack_sdk::master::JobQuery;
/// let query = JobQuery::new().function("state.*").user("ada").limit(20);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct JobQuery {
    /// Sent at or after this time.
    pub since: Option<SystemTime>,
    /// Sent before this time.
    pub until: Option<SystemTime>,
    /// A glob that one of its functions matches.
    pub function: Option<String>,
    /// Sent in this user's name.
    pub user: Option<String>,
    /// This minion was expected to answer.
    pub minion: Option<MinionId>,
    /// Its jid sorts before this one, as text. This is how a page follows another.
    pub before: Option<Jid>,
    /// The most jobs on a page.
    pub limit: usize,
}

impl Default for JobQuery {
    fn default() -> Self {
        let (since, until, function, user, minion, before) = Default::default();
        Self { since, until, function, user, minion, before, limit: DEFAULT_LIMIT }
    }
}

impl JobQuery {
    /// The latest 100 jobs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only jobs that were sent at or after this time.
    pub fn since(self, time: SystemTime) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only jobs that were sent before this time.
    pub fn until(self, time: SystemTime) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Only jobs with a function that matches this glob.
    pub fn function(self, glob: impl Into<String>) -> Self {
        Self { function: Some(glob.into()), ..self }
    }

    /// Only this user's jobs.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Only jobs that this minion was expected to answer.
    pub fn minion(self, minion: MinionId) -> Self {
        Self { minion: Some(minion), ..self }
    }

    /// The page after the one whose [`next`](super::JobPage::next) this is.
    pub fn before(self, jid: Jid) -> Self {
        Self { before: Some(jid), ..self }
    }

    /// At most this many jobs on a page.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// False if the jid alone rules its job out.
    pub(crate) fn may_cover(&self, jid: &Jid) -> bool {
        super::time_of(jid).is_none_or(|time| self.covers(jid, time))
    }

    /// The conditions that can be checked without reading the job.
    pub(crate) fn covers(&self, jid: &Jid, time: SystemTime) -> bool {
        self.before.as_ref().is_none_or(|before| jid < before)
            && self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time < until)
    }
}
