//! Recent jobs, kept so that a rotation of the publish key costs no minion a job.
//!
//! A minion that cannot read a job signs in, and gets the publish key of that moment. If the key has
//! been replaced again, it can never read the job. So the job is sent once more under the new key,
//! with a target that leaves out every minion that had the old one and may have run it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use salt_crypto::KeyId;
use salt_proto::{MinionId, Publication, Target};
use tokio::time::Instant;

use crate::jobs::narrow::{combine, is_by_id};
use crate::master::{Published, Selection};

/// Longer than a large fleet takes to sign in. Whoever sent an older job has given up on it.
const KEEP_FOR: Duration = Duration::from_mins(1);
/// Past either limit, the oldest jobs are no longer sent again.
const MAX_JOBS: usize = 1024;
const MAX_BYTES: usize = 32 << 20;

/// In the order in which they were first sent.
#[derive(Default)]
pub(super) struct RecentJobs {
    jobs: VecDeque<RecentJob>,
    /// The index of the job that is being sent again.
    cursor: usize,
    bytes: usize,
}

#[derive(Clone)]
pub(super) struct RecentJob {
    pub(super) job: Publication,
    /// The serial that a cluster gave it.
    pub(super) serial: Option<u64>,
    /// The key under which it was last sent.
    pub(super) key: KeyId,
    /// The minions that it was last sent for. Sorted.
    pub(super) recipients: Arc<[MinionId]>,
    /// The minions that it was first sent for. Sorted.
    pub(super) first_recipients: Arc<[MinionId]>,
    pub(super) sent: Instant,
    pub(super) bytes: usize,
}

impl RecentJobs {
    pub(super) fn push(&mut self, job: RecentJob) {
        self.bytes += job.bytes;
        self.jobs.push_back(job);
        self.trim();
    }

    /// The oldest job that was last sent under another key than this.
    pub(super) fn oldest_outdated(&mut self, key: KeyId) -> Option<&RecentJob> {
        self.trim();
        self.cursor = self.jobs.iter().position(|job| job.key != key)?;
        self.jobs.get(self.cursor)
    }

    /// Replaces or removes the job that [`oldest_outdated`](Self::oldest_outdated) gave.
    pub(super) fn replace_outdated(&mut self, job: Option<RecentJob>) {
        match (job, self.jobs.get_mut(self.cursor)) {
            (Some(job), Some(slot)) => *slot = job,
            _ => self.bytes -= self.jobs.remove(self.cursor).map_or(0, |job| job.bytes),
        }
    }

    fn trim(&mut self) {
        while let Some(oldest) = self.jobs.front()
            && (self.jobs.len() > MAX_JOBS
                || self.bytes > MAX_BYTES
                || oldest.sent.elapsed() > KEEP_FOR)
        {
            self.bytes -= oldest.bytes;
            self.jobs.pop_front();
        }
    }
}

impl RecentJob {
    /// The job, with a target that only its present recipients match. `None` if it has no
    /// recipients left, or no such target can be written.
    ///
    /// The minions below a syndic are not known here. So if one of the recipients is a syndic, the
    /// target names whom to leave out instead.
    pub(super) fn narrowed(&self, has_syndics: bool, is_for_a_syndic: bool) -> Option<Published> {
        let owed = Some(&*self.recipients).filter(|owed| !owed.is_empty())?;
        let mut job = self.job.clone();
        job.target = if is_for_a_syndic {
            let others = self.first_recipients.iter().filter(|id| owed.binary_search(id).is_err());
            match others.cloned().collect::<Vec<_>>().as_slice() {
                [] => job.target,
                others => combine(&job.target, &["and", "not"], others)?,
            }
        } else if is_by_id(&job.target) && !has_syndics {
            Target::list(owed)
        } else {
            combine(&job.target, &["and"], owed)?
        };
        Some(Published::new(job, Selection { matched: owed.into(), ..Selection::default() }))
    }
}

#[cfg(test)]
mod tests {
    use salt_crypto::SymmetricKey;
    use salt_proto::target::{Nodegroups, Subject};
    use salt_proto::{Call, Calls, Jid, Map};

    use super::*;

    /// Who runs a job that is sent again for `web 2`, `web3` and `db1`, but not for `web1`.
    fn matched_again(target: Target, is_for_a_syndic: bool) -> Option<Vec<&'static str>> {
        let ids = |names: &[&str]| names.iter().map(|name| name.parse().unwrap()).collect();
        let call = Calls::One(Call::new("test.ping", Default::default()));
        let recent = RecentJob {
            job: Publication::new(Jid::from(1), target, call),
            serial: None,
            key: SymmetricKey::generate().id(),
            recipients: ids(&["db1", "web 2", "web3"]),
            first_recipients: ids(&["db1", "web 2", "web1", "web3"]),
            sent: Instant::now(),
            bytes: 0,
        };
        let target = recent.narrowed(true, is_for_a_syndic)?.job.target;
        let matcher = target.compile(&Nodegroups::default()).unwrap();
        let matches = |id: &&str| {
            let data = Map::new().with("role", format!("a:{}", id.split_at(2).0));
            matcher.matches(&Subject::new(id).grains(&data).pillar(&data))
        };
        Some(["db1", "web 2", "web1", "web3", "web9"].into_iter().filter(matches).collect())
    }

    #[test]
    fn a_job_that_is_sent_again_keeps_its_target_and_leaves_out_those_that_had_it() {
        for target in [
            Target::glob("web*"),
            Target::pcre("web"),
            Target::list(["web1", "web 2", "web3", "web9"]),
            Target::grain("role|a:we").with_delimiter("|"),
            Target::grain_pcre("role|a:w.").with_delimiter("|"),
            Target::pillar("role|*we").with_delimiter("|"),
            Target::compound("nobody or not db*"),
        ] {
            assert_eq!(
                matched_again(target.clone(), false).unwrap(),
                ["web 2", "web3"],
                "{target}"
            );
            let below_a_syndic_too = matched_again(target.clone(), true).unwrap();
            assert_eq!(below_a_syndic_too, ["web 2", "web3", "web9"], "{target}");
        }
        for unfit in [Target::glob("G@role:*"), Target::grain("role::*").with_delimiter("::")] {
            assert_eq!(matched_again(unfit, false), None);
        }
    }
}
