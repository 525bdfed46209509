//! Following a job until every minion has returned or been given up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use salt_proto::{Jid, MinionId, Target, Value};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::following::{Following, Update};
use super::{FIND_JOB, Job, Outcome, Presence, PublishError, Selection, Sender, Silence};
use crate::config::MasterConfig;
use crate::runtime::tasks::{FOREVER, after};

/// How many rounds of `saltutil.find_job` in a row may fail to go out. With default settings that
/// takes longer than `outage_limit`, which is how long a cluster member holds returns after losing
/// NATS.
const MAX_UNSENT_PROBES: u32 = 30;
/// How many rounds to wait for a minion that is there while its job stays held, as when a hook refuses it.
const MAX_HELD_ROUNDS: u32 = 6;

pub(crate) struct Tracker<S> {
    sender: Arc<S>,
    following: Following,
    user: Option<Value>,
    began: SystemTime,
    timeout: Duration,
    /// The minions that have not been seen to get a held job, and for how many rounds each was awaited.
    held: BTreeMap<MinionId, u32>,
    /// How many consecutive rounds of `saltutil.find_job` could not be sent.
    unsent_probes: u32,
    lost: CancellationToken,
    /// The minions that have yet to return, and when each may first be asked about the job. A stock
    /// minion that is asked too soon says that it is idle.
    waiting: BTreeMap<MinionId, Instant>,
    given_up: BTreeSet<MinionId>,
    ready: VecDeque<(MinionId, Silence)>,
    probe: Option<Probe>,
    next_probe: Instant,
    deadline: Instant,
    /// The deadline for syndics to report which of their minions got the job.
    syndic_wait: Option<Instant>,
}

/// One round of `saltutil.find_job`.
struct Probe {
    following: Following,
    unanswered: BTreeSet<MinionId>,
    idle: BTreeSet<MinionId>,
}

impl<S: Sender> Tracker<S> {
    /// Begins to listen, before the job is sent.
    pub(crate) fn new(sender: &Arc<S>, job: &Job) -> Self {
        let jid = job.jid.clone().unwrap_or_else(|| sender.new_jid());
        Self {
            sender: Arc::clone(sender),
            following: sender.followers().follow(&jid),
            user: job.fields.get("user").cloned(),
            began: SystemTime::now(),
            timeout: job.timeout.unwrap_or(sender.config().timeout),
            held: BTreeMap::new(),
            unsent_probes: 0,
            lost: sender.lost(),
            waiting: BTreeMap::new(),
            given_up: BTreeSet::new(),
            ready: VecDeque::new(),
            probe: None,
            next_probe: after(FOREVER),
            deadline: after(job.deadline.unwrap_or(FOREVER)),
            syndic_wait: None,
        }
    }

    pub(crate) fn jid(&self) -> &Jid {
        &self.following.jid
    }

    /// Sends the job, to its first minions or to more.
    pub(crate) async fn send(&mut self, job: Job) -> Result<Selection, PublishError> {
        let (is_held, is_list) = (job.hold_for.is_some(), job.names_its_minions());
        let selection = self.sender.send_job(self.jid().clone(), job).await?;
        if is_held {
            self.held.extend(selection.expected().map(|minion| (minion.clone(), 0)));
        }
        self.expect(&selection, is_list);
        Ok(selection)
    }

    /// Waits for the minions that the job has gone to. Unless it went to a list, syndics may add more.
    pub(crate) fn expect(&mut self, selection: &Selection, is_list: bool) {
        let MasterConfig { order_masters, syndic_wait, .. } = *self.sender.config();
        let due = after(self.timeout);
        if self.waiting.is_empty() {
            (self.probe, self.next_probe) = (None, due);
        }
        self.waiting.extend(selection.expected().map(|minion| (minion.clone(), due)));
        let unaccepted = selection.missing.iter().filter_map(|name| MinionId::new(name).ok());
        if order_masters {
            self.waiting.extend(unaccepted.map(|minion| (minion, due)));
            self.syndic_wait = (!is_list).then(|| after(syndic_wait).min(self.deadline));
        } else {
            self.ready.extend(unaccepted.map(|minion| (minion, Silence::NotAccepted)));
        }
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Records the outcome of a minion that the job was never sent to.
    pub(crate) fn skip(&mut self, minion: MinionId, reason: Silence) {
        self.ready.push_back((minion, reason));
    }

    /// Stops waiting for anyone.
    pub(crate) fn abandon(&mut self, reason: Silence) {
        self.syndic_wait = None;
        self.settle_held(|_, _| true);
        self.give_up(|_| Some(reason));
    }

    /// An outcome that is known already.
    pub(crate) fn try_next(&mut self) -> Option<Outcome> {
        if let Some((minion, reason)) = self.ready.pop_front() {
            self.given_up.insert(minion.clone());
            return Some(Outcome::NoAnswer { minion, reason });
        }
        while let Ok(update) = self.following.returns.try_recv() {
            if let Some(outcome) = self.apply(update) {
                return Some(outcome);
            }
        }
        None
    }

    /// If the future is dropped, at most a round of `saltutil.find_job` is lost, and sent again.
    pub(crate) async fn next(&mut self) -> Option<Outcome> {
        loop {
            tokio::task::coop::consume_budget().await;
            // Whatever has arrived is read before any timer, so a slow reader loses nothing.
            if let Some(outcome) = self.try_next() {
                return Some(outcome);
            }
            self.syndic_wait.take_if(|until| *until <= Instant::now() || self.lost.is_cancelled());
            if self.waiting.is_empty() && self.syndic_wait.is_none() {
                return None;
            }
            tokio::select! {
                biased;
                Some(update) = self.following.returns.recv() => {
                    if let Some(outcome) = self.apply(update) {
                        return Some(outcome);
                    }
                }
                () = Probe::receive(&mut self.probe) => {}
                () = self.lost.cancelled() => self.abandon(Silence::MasterStopped),
                () = sleep_until(self.deadline) => self.abandon(Silence::Deadline),
                () = sleep_until(self.next_probe), if !self.waiting.is_empty() => {
                    self.probe_again().await;
                }
                () = sleep_until(self.syndic_wait.unwrap_or(self.deadline)) => {}
            }
        }
    }

    fn apply(&mut self, update: Update) -> Option<Outcome> {
        match update {
            Update::Returned(returned) => {
                self.waiting.remove(&returned.minion);
                (!self.given_up.contains(&returned.minion)).then_some(Outcome::Returned(returned))
            }
            Update::Expected(minion) => {
                if !self.given_up.contains(&minion) {
                    self.waiting.entry(minion).or_insert_with(Instant::now);
                }
                None
            }
        }
    }

    fn give_up(&mut self, reason: impl Fn(&MinionId) -> Option<Silence>) {
        self.waiting.retain(|minion, _| {
            reason(minion).map(|reason| self.ready.push_back((minion.clone(), reason))).is_none()
        });
    }

    /// Gives up on those for which the job is still held and that are `overdue`. One that has been
    /// sent it may have got it only a moment ago, so its time-out begins again.
    fn settle_held(&mut self, overdue: impl Fn(&MinionId, &mut u32) -> bool) {
        self.held.retain(|minion, rounds| {
            let Some(due) = self.waiting.get_mut(minion) else { return false };
            if !self.sender.is_held(&self.following.jid, minion) {
                *due = after(self.timeout);
                return false;
            }
            if !overdue(minion, rounds) {
                return true;
            }
            self.waiting.remove(minion);
            self.ready.push_back((minion.clone(), Silence::Held));
            false
        });
    }

    /// Gives up on the minions that failed the last probe, and sends the next one. A minion that
    /// said it was idle gets until now, because its return may have been in flight.
    async fn probe_again(&mut self) {
        let (sender, mut last) = (Arc::clone(&self.sender), self.probe.take());
        // What a minion said before it had the job is no reason to give it up.
        let mut silent = BTreeSet::new();
        if let Some(probe) = &mut last {
            probe.idle.retain(|id| !self.held.contains_key(id));
            silent.extend(probe.unanswered.extract_if(.., |id| self.held.contains_key(id)));
        }
        // On a busy fleet, one that has answered the master's ping may be slow to answer this too.
        let began = self.began;
        let is_there = |minion| match sender.presence(minion) {
            Some(Presence::LastSeen(time)) => time > began,
            other => other == Some(Presence::Connected),
        };
        let away: BTreeSet<_> = silent.iter().filter(|minion| !is_there(minion)).collect();
        self.settle_held(|minion, rounds| {
            *rounds += 1;
            away.contains(minion) || *rounds > MAX_HELD_ROUNDS
        });
        let below_a_syndic = sender.config().order_masters.then_some(Presence::Unknown);
        let respondent = |id: &MinionId| sender.host_of(id).unwrap_or_else(|| id.clone());
        self.give_up(|id| {
            let minion = &respondent(id);
            match (sender.presence(minion).or(below_a_syndic), &last) {
                (None, _) => Some(Silence::NotAccepted),
                (_, Some(probe)) if probe.idle.contains(minion) => Some(Silence::NotRunning),
                (Some(presence), Some(probe)) if probe.unanswered.contains(minion) => {
                    Some(Silence::Unresponsive(presence))
                }
                _ => None,
            }
        });
        let now = Instant::now();
        let overdue = self.waiting.iter().filter(|(_, due)| **due <= now);
        let unanswered: BTreeSet<_> = overdue.map(|(id, _)| respondent(id)).collect();
        if unanswered.is_empty() {
            self.next_probe = self.waiting.values().copied().min().unwrap_or(now);
            return;
        }
        let find_job =
            Job::probe(self.user.as_ref(), Target::list(&unanswered), FIND_JOB).arg(self.jid());
        let following = sender.followers().follow(&sender.new_jid());
        let sent = sender.send_job(following.jid.clone(), find_job).await;
        if let Err(error) = &sent {
            tracing::warn!(jid = %self.jid(), %error, "cannot ask about the job");
        }
        // A probe that could not be sent does not count against the minions, as long as a later
        // attempt could succeed.
        let is_unsent =
            !matches!(sent, Ok(_) | Err(PublishError::NoMatch | PublishError::Refused(_)));
        self.unsent_probes = if is_unsent { self.unsent_probes + 1 } else { 0 };
        if !is_unsent || self.unsent_probes > MAX_UNSENT_PROBES {
            self.probe = Some(Probe { following, unanswered, idle: BTreeSet::new() });
        }
        self.next_probe = after(sender.config().gather_job_timeout);
    }
}

impl Probe {
    async fn receive(probe: &mut Option<Self>) {
        let Some(Self { following, unanswered, idle }) = probe else { return pending().await };
        let Some(update) = following.returns.recv().await else { return pending().await };
        let Update::Returned(answer) = update else { return };
        let is_running = answer.result.packed_value().entries().next().is_some();
        if unanswered.remove(&answer.minion) && !is_running {
            idle.insert(answer.minion.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use salt_transport::lock::Mutex;

    use super::*;
    use crate::jobs::{Followers, JidSource, Pinged, Rollouts};

    /// Minions that never answer.
    struct Silent {
        config: MasterConfig,
        followers: Followers,
        rollouts: Rollouts,
        jids: JidSource,
        sent: Mutex<Vec<String>>,
        cannot_ask: Option<fn() -> PublishError>,
    }

    impl Sender for Silent {
        fn config(&self) -> &MasterConfig {
            &self.config
        }

        fn followers(&self) -> &Followers {
            &self.followers
        }

        fn rollouts(&self) -> &Rollouts {
            &self.rollouts
        }

        async fn send_ping(
            self: &Arc<Self>,
            _: Jid,
            _: Jid,
            _: &Job,
        ) -> Result<Pinged, PublishError> {
            Err(PublishError::NoMatch)
        }

        fn new_jid(&self) -> Jid {
            self.jids.next()
        }

        fn lost(&self) -> CancellationToken {
            CancellationToken::new()
        }

        fn presence(&self, _: &MinionId) -> Option<Presence> {
            Some(Presence::Unknown)
        }

        async fn send_job(self: &Arc<Self>, _: Jid, job: Job) -> Result<Selection, PublishError> {
            let names = job.target.listed().unwrap();
            let function = &job.calls.as_slice()[0].function;
            self.sent.lock().push(format!("{function} {}", names.join(",")));
            assert_eq!(job.fields.get("user"), Some(&"ada".into()));
            if let Some(error) = self.cannot_ask.filter(|_| function != "work") {
                return Err(error());
            }
            let matched = names.iter().map(|name| name.parse().unwrap()).collect();
            Ok(Selection { matched, ..Selection::default() })
        }
    }

    fn fleet(cannot_ask: Option<fn() -> PublishError>) -> Arc<Silent> {
        let (config, followers, rollouts, jids, sent) = Default::default();
        Arc::new(Silent { config, followers, rollouts, jids, sent, cannot_ask })
    }

    fn job(id: &str) -> Job {
        Job::new(Target::list([id]), "work").user("ada")
    }

    #[tokio::test(start_paused = true)]
    async fn a_minion_that_cannot_be_asked_is_waited_for_through_an_outage_but_not_for_ever() {
        let minutes_waited = async |error: fn() -> PublishError| {
            let (fleet, since) = (fleet(Some(error)), Instant::now());
            let mut tracker = Tracker::new(&fleet, &job("web1"));
            tracker.send(job("web1")).await.unwrap();
            assert!(matches!(tracker.next().await, Some(Outcome::NoAnswer { .. })));
            since.elapsed().as_secs() / 60
        };
        assert_eq!(minutes_waited(|| PublishError::Unavailable("an outage".into())).await, 5);
        assert_eq!(minutes_waited(|| PublishError::NotStored("a full disk".into())).await, 5);
        assert_eq!(minutes_waited(|| PublishError::NoMatch).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_later_batch_gets_its_whole_timeout_before_it_is_asked_about_the_job() {
        let fleet = fleet(None);
        let mut tracker = Tracker::new(&fleet, &job("web1"));
        tracker.send(job("web1")).await.unwrap();
        tokio::time::advance(fleet.config.timeout - Duration::from_millis(1)).await;
        tracker.send(job("web2")).await.unwrap();

        for expected in ["web1", "web2"] {
            let Some(Outcome::NoAnswer { minion, reason }) = tracker.next().await else { panic!() };
            assert_eq!((minion.as_str(), &*reason.to_string()), (expected, "it does not answer"));
        }
        assert_eq!(
            *fleet.sent.lock(),
            ["work web1", "work web2", "saltutil.find_job web1", "saltutil.find_job web2"]
        );
    }
}
