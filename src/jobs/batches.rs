//! Running a job on a few minions at a time.

use std::collections::BTreeSet;

use salt_proto::{MinionId, Target};

use super::tracker::Tracker;
use super::{Job, Outcome, Sender, Silence};

pub(crate) struct Batches<S> {
    /// Tracks the ping that finds which minions really match and are up. Each batch is then sent to
    /// a list of those.
    ping: Option<Tracker<S>>,
    queued: BTreeSet<MinionId>,
    tracker: Tracker<S>,
    job: Job,
    size: usize,
}

impl<S: Sender> Batches<S> {
    pub(crate) fn new(ping: Tracker<S>, tracker: Tracker<S>, job: Job, size: usize) -> Self {
        Self { ping: Some(ping), queued: BTreeSet::new(), tracker, job, size }
    }

    pub(crate) async fn next(&mut self) -> Option<Outcome> {
        while let Some(ping) = &mut self.ping {
            match ping.next().await {
                Some(Outcome::Returned(present)) => _ = self.queued.insert(present.minion.clone()),
                Some(absent) => return Some(absent),
                None => self.ping = None,
            }
        }
        let capacity = self.size.saturating_sub(self.tracker.waiting());
        let batch: Vec<_> = std::iter::from_fn(|| self.queued.pop_first()).take(capacity).collect();
        if !batch.is_empty()
            && let Err(reason) = self.send(&batch).await
        {
            batch.into_iter().for_each(|minion| self.tracker.skip(minion, reason));
        }
        self.tracker.next().await
    }

    async fn send(&mut self, batch: &[MinionId]) -> Result<(), Silence> {
        self.tracker.ended().map_or(Ok(()), Err)?;
        let job = Job { target: Target::list(batch), ..self.job.clone() };
        self.tracker.send(job).await.map(drop).map_err(|error| {
            tracing::warn!(jid = %self.tracker.jid(), %error, "cannot send a batch");
            Silence::NotSent
        })
    }
}
