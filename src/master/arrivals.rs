//! Finding out when a minion can be reached.
//!
//! Only an answer to a job proves that. A sign-in, a hello and a start event can each come before
//! the minion reads jobs, and Salt 3006 on ZeroMQ sends none of them when it reconnects. So those
//! are only reasons to ping it. Nobody is pinged unless a job is held or somebody reads the arrivals.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use salt_proto::{Jid, MinionId};
use tokio::time::{Instant, sleep};

use super::core::Core;
use super::roll_call::{Arrival, Inbox};
use super::{MasterEvent, Presence, SignInOutcome};
use crate::Events;
use crate::jobs::time_of;

/// The pauses between the pings of a minion that has shown a sign of life and does not answer.
const RETRIES: [Duration; 4] = [secs(2), secs(4), secs(8), secs(16)];
/// A minion that signs in has yet to subscribe. Anyone can send a sign-in, so this is also the most
/// often that one can cause a ping.
const AFTER_SIGN_IN: Duration = secs(1);
/// An answer to an older ping has been waiting in a queue, and says nothing about the present.
const MAX_ANSWER_AGE: Duration = secs(60);

/// Every anonymous subscriber is sent each ping's list of ids, so pauses grow with its length.
/// Each is the least time, and the time for each id.
type Pause = (Duration, Duration);
const BETWEEN_PINGS: Pause = (Duration::from_millis(100), Duration::from_micros(100));
/// All minions that are awaited are pinged this soon after an anonymous subscriber has connected,
/// and in any case this often.
const SWEEP_FOR_SUBSCRIBER: Pause = (secs(2), Duration::from_millis(10));
const SWEEP: Pause = (secs(60), Duration::from_millis(50));

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn pause((least, each): Pause, count: usize) -> Duration {
    least.max(each.saturating_mul(count.try_into().unwrap_or(u32::MAX)))
}

pub(super) async fn watch(core: Arc<Core>) {
    loop {
        tokio::select! {
            () = core.node.held.in_use() => {}
            () = core.node.roll_call.changed.notified() => {}
        }
        Watcher::new(Arc::clone(&core)).run().await;
    }
}

struct Watcher {
    core: Arc<Core>,
    signs: Events<MasterEvent>,
    /// The minions that readers have been told of, and whether each has signed in since.
    ready: HashMap<MinionId, bool>,
    due: HashMap<MinionId, Due>,
    /// This master's pings whose answers still count, oldest first.
    pings: VecDeque<(Jid, Instant)>,
    next_ping: Instant,
    /// When all awaited minions were last pinged, and how many they were. `None` if that is due.
    last_sweep: Option<(Instant, usize)>,
    /// The count of anonymous subscriptions at that time.
    subscriptions: u64,
}

/// A minion that is to be pinged.
struct Due {
    at: Instant,
    retries: &'static [Duration],
    /// An answer to a ping with an earlier jid may have come over a link that is gone.
    since: Option<Jid>,
}

impl Watcher {
    fn new(core: Arc<Core>) -> Self {
        let signs = core.node.context.events.observe_only(|event, _| {
            matches!(
                event,
                MasterEvent::SignIn { outcome: SignInOutcome::Accepted, .. }
                    | MasterEvent::MinionStarted(_)
                    | MasterEvent::PresenceChanged { presence: Presence::Connected, .. }
                    | MasterEvent::KeyChanged { .. }
            )
        });
        let (ready, due, pings) = Default::default();
        let next_ping = Instant::now();
        Self { core, signs, ready, due, pings, next_ping, last_sweep: None, subscriptions: 0 }
    }

    /// Ends when nobody is awaited any more.
    async fn run(mut self) {
        let node = Arc::clone(&self.core.node);
        while !node.held.is_empty() || node.roll_call.readers.has_readers() {
            // Signs come first, since they can make an answer outdated.
            while let Some(Some(sign)) =
                tokio::task::unconstrained(self.signs.next()).now_or_never()
            {
                self.take_sign(sign);
            }
            self.take_inbox(node.roll_call.take_inbox());
            if self.next_ping <= Instant::now() {
                self.sweep_if_due();
                self.ping_due().await;
            }
            tokio::select! {
                Some(sign) = self.signs.next() => self.take_sign(sign),
                () = node.roll_call.changed.notified() => {}
                () = sleep(BETWEEN_PINGS.0) => {}
            }
        }
    }

    fn is_awaited(&self, minion: &MinionId) -> bool {
        let node = &self.core.node;
        let is_unreported =
            !self.ready.contains_key(minion) && node.roll_call.readers.has_readers();
        (is_unreported || node.held.awaits(minion)) && node.keys.accepted(minion.as_str()).is_some()
    }

    fn take_sign(&mut self, sign: MasterEvent) {
        match sign {
            // Minions that stay connected sign in too, after each rotation.
            MasterEvent::SignIn { minion, .. } => {
                self.ready.entry(minion.clone()).and_modify(|has_signed_in| *has_signed_in = true);
                self.ping_within(minion, AFTER_SIGN_IN, &RETRIES);
            }
            // Without a sign-in it has not restarted: its start event only came after its answer.
            MasterEvent::MinionStarted(minion) if self.ready.get(&minion) == Some(&false) => {}
            MasterEvent::MinionStarted(minion) | MasterEvent::PresenceChanged { minion, .. } => {
                self.ready.remove(&minion);
                self.ping_afresh(minion, &self.core.node.jids.next());
            }
            MasterEvent::KeyChanged { minion, .. } => _ = self.ready.remove(&minion),
            _ => self.last_sweep = None,
        }
    }

    /// Pings a minion, and disregards its answers to the pings before `now`.
    fn ping_afresh(&mut self, minion: MinionId, now: &Jid) {
        if let Some(due) = self.ping_within(minion, Duration::ZERO, &RETRIES) {
            due.since = Some(now.clone());
        }
    }

    fn ping_within(
        &mut self,
        minion: MinionId,
        delay: Duration,
        retries: &'static [Duration],
    ) -> Option<&mut Due> {
        if !self.is_awaited(&minion) {
            return None;
        }
        let at = Instant::now() + delay;
        let due = self.due.entry(minion).or_insert(Due { at, retries, since: None });
        due.at = due.at.min(at);
        if due.retries.len() < retries.len() {
            due.retries = retries;
        }
        Some(due)
    }

    fn take_inbox(&mut self, Inbox { has_first_reader, called, answers }: Inbox) {
        if has_first_reader {
            self.ready.clear();
            self.last_sweep = None;
        }
        while self.pings.pop_front_if(|(_, at)| at.elapsed() > MAX_ANSWER_AGE).is_some() {}
        for (minion, jid) in answers {
            self.take_answer(minion, &jid);
        }
        if !called.is_empty() {
            let now = self.core.node.jids.next();
            called.into_iter().for_each(|minion| self.ping_afresh(minion, &now));
        }
    }

    fn take_answer(&mut self, minion: MinionId, jid: &Jid) {
        if self.pings.binary_search_by(|(own, _)| own.cmp(jid)).is_err() {
            // A recent one is another member's, which acts on it by itself.
            let is_old = time_of(jid).and_then(|it| it.elapsed().ok()) > Some(MAX_ANSWER_AGE);
            if is_old || !self.core.node.held.awaits(&minion) {
                self.ping_within(minion, AFTER_SIGN_IN, &RETRIES);
            }
            return;
        }
        if self.due.get(&minion).is_some_and(|due| Some(jid) < due.since.as_ref()) {
            return;
        }
        self.due.remove(&minion);
        let roll_call = &self.core.node.roll_call;
        if roll_call.readers.has_readers() && !self.ready.contains_key(&minion) {
            self.ready.insert(minion.clone(), false);
            roll_call.readers.emit(Arrival::Ready(minion.clone()));
        }
        roll_call.mark_present(minion);
    }

    fn sweep_if_due(&mut self) {
        let node = Arc::clone(&self.core.node);
        let subscriptions = node.publisher.anonymous_subscriptions();
        let spacing =
            if subscriptions == self.subscriptions { SWEEP } else { SWEEP_FOR_SUBSCRIBER };
        if self.last_sweep.is_some_and(|(at, count)| at.elapsed() < pause(spacing, count)) {
            return;
        }
        let has_readers = node.roll_call.readers.has_readers();
        let all = if has_readers { node.keys.accepted_ids() } else { node.held.awaited().into() };
        let mut count = 0;
        for minion in all.iter().cloned() {
            count += usize::from(self.ping_within(minion, Duration::ZERO, &[]).is_some());
        }
        (self.last_sweep, self.subscriptions) = (Some((Instant::now(), count)), subscriptions);
    }

    async fn ping_due(&mut self) {
        let (now, mut matched) = (Instant::now(), Vec::new());
        self.due.retain(|minion, due| {
            if due.at > now {
                return true;
            }
            matched.push(minion.clone());
            let Some((retry, later)) = due.retries.split_first() else { return false };
            (due.at, due.retries) = (now + *retry, later);
            true
        });
        matched.retain(|minion| self.is_awaited(minion));
        self.next_ping = now + pause(BETWEEN_PINGS, matched.len());
        if matched.is_empty() {
            return;
        }
        matched.sort_unstable();
        let jid = self.core.node.jids.next_roll_call();
        self.pings.push_back((jid.clone(), now));
        if let Err(error) = self.core.send_roll_call(jid, matched).await {
            tracing::debug!(%error, "cannot ping the minions that are awaited");
        }
    }
}
