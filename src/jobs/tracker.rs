//! Following a job until every minion has returned or been given up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::pending;
use std::sync::Arc;

use salt_proto::{Jid, MinionId, Target, Value};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::following::{Followers, Following, Update};
use super::{Job, Outcome, Presence, PublishError, Selection, Silence};
use crate::config::MasterConfig;
use crate::runtime::tasks::{FOREVER, after};

/// How many rounds of `saltutil.find_job` in a row may fail to go out. With default settings that
/// takes longer than `outage_limit`, which is how long a cluster member holds returns after losing
/// NATS.
const MAX_UNSENT_PROBES: u32 = 30;

/// Where jobs are sent from: a master, or the client of one.
pub(crate) trait Sender: Send + Sync + 'static {
    fn config(&self) -> &MasterConfig;
    fn followers(&self) -> &Followers;
    fn new_jid(&self) -> Jid;
    /// Cancelled when no more returns can come for the jobs sent so far.
    fn lost(&self) -> CancellationToken;
    /// `None` if the minion's key is known not to be accepted.
    fn presence(&self, minion: &MinionId) -> Option<Presence>;
    /// If the id is a resource's, the minion that manages it. That minion is asked about the job
    /// instead.
    fn host_of(&self, _resource: &MinionId) -> Option<MinionId> {
        None
    }
    fn send_job(
        self: &Arc<Self>,
        jid: Jid,
        job: Job,
    ) -> impl Future<Output = Result<Selection, PublishError>> + Send;
}

pub(crate) struct Tracker<S> {
    sender: Arc<S>,
    following: Following,
    user: Option<Value>,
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
        let MasterConfig { timeout, order_masters, syndic_wait, .. } = *self.sender.config();
        let (timeout, is_list) = (job.timeout.unwrap_or(timeout), job.target.listed().is_some());
        let selection = self.sender.send_job(self.jid().clone(), job).await?;
        let due = after(timeout);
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
        Ok(selection)
    }

    /// How many minions have the job and no outcome.
    pub(crate) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// The reason to send no further batch, if there is one.
    pub(crate) fn ended(&self) -> Option<Silence> {
        let late = (Instant::now() >= self.deadline).then_some(Silence::Deadline);
        self.lost.is_cancelled().then_some(Silence::MasterStopped).or(late)
    }

    /// Records the outcome of a minion that the job was never sent to.
    pub(crate) fn skip(&mut self, minion: MinionId, reason: Silence) {
        self.ready.push_back((minion, reason));
    }

    pub(crate) async fn next(&mut self) -> Option<Outcome> {
        loop {
            if let Some((minion, reason)) = self.ready.pop_front() {
                self.given_up.insert(minion.clone());
                return Some(Outcome::NoAnswer { minion, reason });
            }
            self.syndic_wait.take_if(|until| *until <= Instant::now() || self.lost.is_cancelled());
            let is_done = self.waiting.is_empty() && self.syndic_wait.is_none();
            if is_done && self.following.returns.is_empty() {
                return None;
            }
            // Whatever has arrived is read before any timer, so a slow reader loses nothing.
            tokio::select! {
                biased;
                Some(update) = self.following.returns.recv() => match update {
                    Update::Returned(returned) => {
                        self.waiting.remove(&returned.minion);
                        if !self.given_up.contains(&returned.minion) {
                            return Some(Outcome::Returned(returned));
                        }
                    }
                    Update::Expected(minion) if self.given_up.contains(&minion) => {}
                    Update::Expected(minion) => _ = self.waiting.entry(minion).or_insert_with(Instant::now),
                },
                () = Probe::receive(&mut self.probe) => {}
                () = self.lost.cancelled() => self.give_up(|_| Some(Silence::MasterStopped)),
                () = sleep_until(self.deadline) => self.give_up(|_| Some(Silence::Deadline)),
                () = sleep_until(self.next_probe), if !self.waiting.is_empty() => {
                    self.probe_again().await;
                }
                () = sleep_until(self.syndic_wait.unwrap_or(self.deadline)) => {}
            }
        }
    }

    fn give_up(&mut self, reason: impl Fn(&MinionId) -> Option<Silence>) {
        self.waiting.retain(|minion, _| {
            reason(minion).map(|reason| self.ready.push_back((minion.clone(), reason))).is_none()
        });
    }

    /// Gives up on the minions that failed the last probe, and sends the next one. A minion that
    /// said it was idle gets until now, because its return may have been in flight.
    async fn probe_again(&mut self) {
        let (sender, last) = (Arc::clone(&self.sender), self.probe.take());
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
            Job::auxiliary(self.user.as_ref(), Target::list(&unanswered), "saltutil.find_job")
                .arg(self.jid());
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
    use std::time::Duration;

    use parking_lot::Mutex;

    use super::*;
    use crate::jobs::JidSource;

    /// Minions that never answer.
    struct Silent {
        config: MasterConfig,
        followers: Followers,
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
        let (config, followers, jids, sent) = Default::default();
        Arc::new(Silent { config, followers, jids, sent, cannot_ask })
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
