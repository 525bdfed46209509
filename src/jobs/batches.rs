//! Running a job on a few minions at a time, in a task of its own.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use salt_proto::MinionId;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, warn};

use super::tracker::Tracker;
use super::{
    Halt, Job, JobKind, Outcome, PublishError, Rollout, Scope, Selection, Sender, Silence, narrow,
};
use crate::Failure;
use crate::runtime::tasks::{FOREVER, after};

/// A batch that may safely be sent again is retried this often, for this long. That outlasts a
/// cluster's default `outage_limit`.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const RETRY_FOR: Duration = Duration::from_mins(5);

pub(super) struct Batches<S: Sender> {
    sender: Arc<S>,
    job: Job,
    tracker: Tracker<S>,
    rollout: Rollout,
    lost: CancellationToken,
    /// Bounded by the minions, each of which has one outcome.
    outcomes: mpsc::UnboundedSender<Outcome>,
    queued: BTreeSet<MinionId>,
    running: BTreeSet<MinionId>,
    /// The minions that did not answer the ping of a job that is to be held for them.
    absent: Vec<(MinionId, Silence)>,
    /// When each place in the batch that has become free may be used again.
    pauses: VecDeque<Instant>,
    failures: usize,
    /// Since when batches have failed to go out, and when to try again.
    retry: Option<(Instant, Instant)>,
}

impl<S: Sender> Batches<S> {
    pub(super) fn new(
        sender: &Arc<S>,
        tracker: Tracker<S>,
        job: Job,
        outcomes: mpsc::UnboundedSender<Outcome>,
    ) -> Self {
        let rollout = Rollout::default();
        sender.rollouts().insert(tracker.jid().clone(), rollout.clone());
        Self {
            sender: Arc::clone(sender),
            job,
            tracker,
            rollout,
            lost: sender.lost(),
            outcomes,
            queued: BTreeSet::new(),
            running: BTreeSet::new(),
            absent: Vec::new(),
            pauses: VecDeque::new(),
            failures: 0,
            retry: None,
        }
    }

    /// Runs the job on the minions that answer the ping.
    ///
    /// The task ends soon after the sender is lost, so it needs no owner.
    pub(super) fn start(mut self, ping: Tracker<S>, pinged: &Selection) -> Rollout {
        let (rollout, expected) = (self.rollout.clone(), pinged.expected().cloned().collect());
        let task = async move {
            self.read_ping(ping, expected).await;
            self.run().await;
        };
        tokio::spawn(task.in_current_span());
        rollout
    }

    /// Goes on with a job that the `running` minions have been sent.
    pub(super) fn resume(
        mut self,
        running: Vec<MinionId>,
        queued: Vec<MinionId>,
        catch_up: impl Future<Output = ()> + Send + 'static,
    ) -> Rollout {
        let rollout = self.rollout.clone();
        let (allowed, others) = queued.into_iter().partition(|id| self.job.is_in_scope(id));
        (self.running, self.queued) = (BTreeSet::from_iter(running), allowed);
        others.into_iter().for_each(|minion| self.tracker.skip(minion, Silence::NotSent));
        self.wait_for(self.running.clone());
        let task = async move {
            self.lost.run_until_cancelled(catch_up).await;
            self.run().await;
        };
        tokio::spawn(task.in_current_span());
        rollout
    }

    async fn read_ping(&mut self, mut ping: Tracker<S>, expected: BTreeSet<MinionId>) {
        let matcher = self.job.target.compile(&self.sender.config().nodegroups).ok();
        let may_match = |id: &MinionId| {
            expected.contains(id) || matcher.as_ref().is_some_and(|it| it.may_match(id.as_str()))
        };
        loop {
            let outcome = self.rollout.stop.run_until_cancelled(ping.next()).await;
            let outcome = outcome.unwrap_or_else(|| {
                ping.abandon(Silence::NotSent);
                ping.try_next()
            });
            let Some(outcome) = outcome else { return };
            let minion = outcome.minion().clone();
            match outcome {
                // Any minion can answer a ping that was not meant for it.
                _ if !self.job.is_in_scope(&minion) || !may_match(&minion) => {}
                Outcome::NoAnswer {
                    reason: reason @ (Silence::Unresponsive(_) | Silence::NotRunning),
                    ..
                } if self.job.hold_for.is_some() => {
                    self.absent.push((minion, reason));
                }
                // If the wait was cut short, so are the batches, and `run` reports these.
                Outcome::Returned(_)
                | Outcome::NoAnswer {
                    reason: Silence::NotSent | Silence::Deadline | Silence::MasterStopped,
                    ..
                } => _ = self.queued.insert(minion),
                Outcome::NoAnswer { reason, .. } => self.tracker.skip(minion, reason),
            }
        }
    }

    async fn run(mut self) {
        narrow::drop_long_list(&mut self.job.target);
        let size = self.job.batch.map_or(1, |size| size.of(self.running.len() + self.queued.len()));
        loop {
            // Every failure that is known must count before the next batch goes out.
            while let Some(outcome) = self.tracker.try_next() {
                self.record(outcome);
            }
            let has_more = !self.queued.is_empty() || !self.absent.is_empty();
            if let Some(halt) = self.reason_to_halt().filter(|_| has_more) {
                self.halt(halt);
            } else if let Some(batch) = self.next_batch(size) {
                self.send(batch).await;
            } else if !self.running.is_empty() || !self.queued.is_empty() {
                self.wait().await;
            } else if !self.absent.is_empty() {
                self.hold_for_absent().await;
            } else {
                return;
            }
        }
    }

    fn record(&mut self, outcome: Outcome) {
        self.queued.remove(outcome.minion());
        if self.running.remove(outcome.minion()) {
            let counts = self.job.silence_fails || matches!(outcome, Outcome::Returned(_));
            self.failures += usize::from(counts && !outcome.is_success());
            self.pauses.push_back(after(self.job.batch_wait));
        }
        let _ = self.outcomes.send(outcome);
    }

    fn reason_to_halt(&self) -> Option<Halt> {
        if self.rollout.stop.is_cancelled() {
            Some(Halt::Stopped)
        } else if self.lost.is_cancelled() {
            Some(Halt::Failed(PublishError::MasterStopped.into()))
        } else if Instant::now() >= self.tracker.deadline() {
            Some(Halt::Deadline)
        } else {
            self.job
                .max_failures
                .filter(|most| self.failures > *most)
                .map(|_| Halt::TooManyFailures)
        }
    }

    fn halt(&mut self, halt: Halt) {
        let (jid, reason) = (self.tracker.jid(), Failure::from(halt.clone()));
        warn!(%jid, %reason, "sending no further batch");
        let _ = self.rollout.halted.set(halt);
        let absent = std::mem::take(&mut self.absent).into_iter().map(|(minion, _)| minion);
        for minion in std::mem::take(&mut self.queued).into_iter().chain(absent) {
            self.tracker.skip(minion, Silence::NotSent);
        }
    }

    fn next_batch(&mut self, size: usize) -> Option<BTreeSet<MinionId>> {
        let now = Instant::now();
        while self.pauses.pop_front_if(|end| *end <= now).is_some() {}
        if self.retry.is_some_and(|(_, next)| next > now) {
            return None;
        }
        let free = size.saturating_sub(self.running.len() + self.pauses.len());
        let batch: BTreeSet<_> =
            std::iter::from_fn(|| self.queued.pop_first()).take(free).collect();
        (!batch.is_empty()).then_some(batch)
    }

    /// Waits for an outcome, or for anything else that can change what happens next.
    async fn wait(&mut self) {
        let (has_more, now) = (!self.queued.is_empty(), Instant::now());
        let retry = self.retry.map(|(_, next)| next).filter(|next| *next > now);
        let timer = retry.or(self.pauses.front().copied()).unwrap_or(after(FOREVER));
        let timer = timer.min(self.tracker.deadline());
        tokio::select! {
            outcome = self.tracker.next(), if !self.running.is_empty() => match outcome {
                Some(outcome) => self.record(outcome),
                None => self.running.clear(),
            },
            () = sleep_until(timer), if has_more => {}
            () = self.rollout.stop.cancelled(), if has_more => {}
            () = self.lost.cancelled(), if has_more => {}
        }
    }

    fn part(&self, minions: BTreeSet<MinionId>, kind: JobKind) -> Job {
        let target = narrow::or_list_of(&self.job.target, &minions);
        let scope = Scope { minions: minions.into(), is_proven: kind == JobKind::Batch };
        let hold_for = self.job.hold_for.filter(|_| kind == JobKind::Whole);
        Job { target, scope: Some(scope), kind, hold_for, ..self.job.clone() }
    }

    async fn send(&mut self, mut batch: BTreeSet<MinionId>) {
        let job = self.part(batch.clone(), JobKind::Batch);
        let sent = self.lost.run_until_cancelled(self.tracker.send(job)).await;
        let since = self.retry.take().map_or_else(Instant::now, |(since, _)| since);
        match sent {
            Some(Ok(selection)) => {
                self.running.extend(selection.expected().filter_map(|id| batch.take(id)));
                // The tracker reports these as not accepted, unless they may be below a syndic.
                let missing = selection.missing.iter().filter_map(|id| batch.take(id.as_str()));
                let has_syndics = self.sender.config().order_masters;
                self.running.extend(missing.filter(|_| has_syndics));
                batch.into_iter().for_each(|minion| self.tracker.skip(minion, Silence::NotSent));
            }
            Some(Err(PublishError::NoMatch)) => {
                batch
                    .into_iter()
                    .for_each(|minion| self.tracker.skip(minion, Silence::NotAccepted));
            }
            // They may have the job, so they keep their places until they have been asked.
            None | Some(Err(PublishError::InDoubt(_))) => {
                self.running.extend(batch.iter().cloned());
                self.wait_for(batch);
            }
            Some(Err(error)) => {
                self.queued.append(&mut batch);
                let may_pass =
                    matches!(error, PublishError::Unavailable(_) | PublishError::NotStored(_));
                if may_pass && since.elapsed() < RETRY_FOR {
                    warn!(jid = %self.tracker.jid(), %error, "cannot send a batch yet");
                    self.retry = Some((since, after(RETRY_PAUSE)));
                } else {
                    self.halt(Halt::Failed(error.into()));
                }
            }
        }
    }

    fn wait_for(&mut self, minions: BTreeSet<MinionId>) {
        let matched = minions.into_iter().collect();
        self.tracker.expect(&Selection { matched, ..Selection::default() }, true);
    }

    async fn hold_for_absent(&mut self) {
        let minions = self.absent.iter().map(|(minion, _)| minion.clone()).collect();
        let held =
            self.sender.send_job(self.tracker.jid().clone(), self.part(minions, JobKind::Whole));
        let held = match self.lost.run_until_cancelled(held).await {
            Some(Ok(selection)) => selection.expected().cloned().collect(),
            Some(Err(PublishError::NoMatch)) => BTreeSet::new(),
            // They may yet run it, so they must not be reported as never sent it.
            Some(Err(error @ (PublishError::InDoubt(_) | PublishError::MasterStopped))) => {
                return self.halt_in_doubt(error);
            }
            None => return self.halt_in_doubt(PublishError::MasterStopped),
            Some(Err(error)) => return self.halt(Halt::Failed(error.into())),
        };
        for (minion, reason) in std::mem::take(&mut self.absent) {
            let reason = if held.contains(&minion) { Silence::Held } else { reason };
            self.tracker.skip(minion, reason);
        }
    }

    fn halt_in_doubt(&mut self, error: PublishError) {
        let is_stopped = matches!(error, PublishError::MasterStopped);
        let reason = if is_stopped { Silence::MasterStopped } else { Silence::Held };
        let absent = std::mem::take(&mut self.absent);
        self.halt(Halt::Failed(error.into()));
        absent.into_iter().for_each(|(minion, _)| self.tracker.skip(minion, reason));
    }
}

impl<S: Sender> Drop for Batches<S> {
    fn drop(&mut self) {
        self.sender.rollouts().remove(self.tracker.jid(), &self.rollout);
    }
}
