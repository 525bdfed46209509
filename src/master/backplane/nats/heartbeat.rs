//! Events and presence between members, and who the other members are.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, warn};

use super::log::OTHERS;
use super::{ClusterMember, Membership};
use crate::master::backplane::nats::jetstream::records::{
    Body, Event, Heartbeat, Packed, Sighting,
};
use crate::master::backplane::nats::jetstream::{Error, Priority};
use crate::master::{Delegated, FiredEvent, MasterEvent, SignInOutcome};
use crate::{Events, Failure};

/// The longest that a member goes without sending heartbeat, and the shortest.
const BEAT: Duration = Duration::from_secs(1);
const PACE: Duration = Duration::from_millis(10);
/// A member is gone once this one has read its own heartbeat for so long, and none of the other's. An
/// outage of NATS thus makes nobody look gone.
const GONE_AFTER: Duration = Duration::from_secs(6);
/// Past either, further events wait for the next heartbeat.
const MAX_EVENTS: usize = 4096;
const MAX_EVENT_BYTES: usize = 4 << 20;
/// How many past runs of members are remembered, so that copies of their heartbeat are recognised.
const MAX_GONE: usize = 1024;

/// Their names in the log, which are part of its format.
const OUTCOMES: [(SignInOutcome, &str); 5] = [
    (SignInOutcome::Accepted, "accepted"),
    (SignInOutcome::Pending, "pending"),
    (SignInOutcome::Rejected, "rejected"),
    (SignInOutcome::Denied, "denied"),
    (SignInOutcome::Full, "full"),
];

/// Another member.
#[derive(Default)]
pub(super) struct Peer {
    /// How far it has applied the state.
    pub(super) state: u64,
    last_heartbeat: u64,
    silence: Duration,
    has_told_all: bool,
}

impl Peer {
    pub(super) fn is_there(&self) -> bool {
        self.silence < GONE_AFTER
    }
}

/// Lets go of NATS when the last task that needs it ends, however that happens.
struct Closer(Arc<Membership>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.cluster.close();
    }
}

impl ClusterMember {
    /// Ends after the master's last event.
    pub(super) fn send_heartbeats(
        self,
        mut events: Events<MasterEvent>,
    ) -> impl Future<Output = ()> {
        let closer = Closer(Arc::clone(&self.own));
        async move {
            let (Closer(own), mut due) = (&closer, Instant::now());
            for number in 1.. {
                let mut heartbeat = Heartbeat { number, ..Heartbeat::default() };
                self.gather(&mut events, &mut heartbeat, due).await;
                due = Instant::now() + BEAT;
                heartbeat.complete = std::mem::take(&mut *own.asked.lock()) || number == 1;
                heartbeat.sightings = self.sightings(heartbeat.complete);
                let lacks = |peer: &Peer| peer.is_there() && !peer.has_told_all;
                heartbeat.asks = own
                    .peers
                    .borrow()
                    .iter()
                    .filter(|(_, p)| lacks(p))
                    .map(|(id, _)| *id)
                    .collect();

                let (leaving, mut entry) =
                    (heartbeat.leaving, own.entry(Body::Heartbeat(heartbeat)));
                while let Err(error) =
                    own.cluster.log.append(OTHERS, &entry, BEAT * 3, Priority::Urgent).await
                {
                    if self.shared.life.closing.is_cancelled()
                        || !matches!(error, Error::Unavailable(_))
                    {
                        debug!(%error, "the other members miss some events");
                        break;
                    }
                    entry = own.entry(entry.body);
                }
                if leaving {
                    return;
                }
                sleep(PACE).await;
            }
        }
    }

    /// Waits for a reason to send heartbeat, and adds the events that are ready.
    async fn gather(
        &self,
        events: &mut Events<MasterEvent>,
        heartbeat: &mut Heartbeat,
        due: Instant,
    ) {
        let (mut bytes, mut is_urgent) = (0, false);
        while heartbeat.events.len() < MAX_EVENTS && bytes < MAX_EVENT_BYTES {
            let next = tokio::select! {
                biased;
                next = tokio::task::coop::unconstrained(events.next()) => next,
                () = std::future::ready(()), if is_urgent => return,
                () = self.own.nudge.notified() => return,
                () = sleep_until(due) => return,
            };
            let Some(event) = next else { return heartbeat.leaving = true };
            match event {
                MasterEvent::PresenceChanged { .. } => is_urgent = true,
                MasterEvent::MinionDataChanged(_) => self.own.new_data.notify_one(),
                MasterEvent::Missed(count) => {
                    warn!(count, "events were lost while NATS was slow or away");
                    self.own.new_data.notify_one();
                }
                event => {
                    let Some(event) = export(event) else { continue };
                    if let Event::Fired { data, fields, .. } = &event {
                        bytes += data.len() + fields.as_ref().map_or(0, Packed::len);
                    }
                    heartbeat.events.push(event);
                    is_urgent = true;
                }
            }
        }
    }

    fn sightings(&self, all: bool) -> Vec<Sighting> {
        let members = self.shared.roster.all();
        let sighting = |member: &Arc<crate::master::minions::registry::MinionEntry>| {
            let mut state = member.state();
            let is_wanted = std::mem::take(&mut state.seen_lately) || all;
            let at = state.last_seen.filter(|_| is_wanted)?.into();
            Some(Sighting { minion: member.id.clone(), at, linked: state.links > 0 })
        };
        members.iter().filter_map(sighting).collect()
    }

    pub(super) fn take_heartbeat(
        &self,
        from: u64,
        state: u64,
        heartbeat: Heartbeat,
    ) -> Result<(), Failure> {
        let (own, shared) = (&self.own, &self.shared);
        if from == own.id {
            self.count_silence();
            return Ok(());
        }
        let (mut is_new, mut was_there) = (false, false);
        own.peers.send_modify(|peers| {
            was_there = peers.get(&from).is_some_and(Peer::is_there);
            let peer = peers.entry(from).or_default();
            is_new = heartbeat.number > peer.last_heartbeat;
            if is_new {
                let has_told_all = heartbeat.complete || (was_there && peer.has_told_all);
                *peer = Peer {
                    state,
                    last_heartbeat: heartbeat.number,
                    silence: Duration::ZERO,
                    has_told_all,
                };
            }
        });
        if !is_new {
            return Ok(());
        }
        if !was_there || heartbeat.asks.contains(&own.id) {
            *own.asked.lock() = true;
            own.nudge.notify_one();
            self.share_jids();
        }
        for Sighting { minion, at, linked } in heartbeat.sightings {
            let Some(member) = shared.known_member(minion.as_str()) else { continue };
            shared.change_presence(&member, true, |state| {
                state.last_seen = state.last_seen.max(Some(at.time()));
                state.linked_elsewhere.retain(|peer| *peer != from);
                state.linked_elsewhere.extend(linked.then_some(from));
            });
        }
        if heartbeat.leaving {
            own.peers.send_modify(|peers| peers.entry(from).or_default().silence = GONE_AFTER);
            self.lose(from);
        }
        heartbeat.events.into_iter().try_for_each(|event| self.import(event))
    }

    fn count_silence(&self) {
        let passed =
            std::mem::replace(&mut *self.own.heard.lock(), Instant::now()).elapsed().min(BEAT);
        let mut gone = Vec::new();
        self.own.peers.send_modify(|peers| {
            for (id, peer) in peers.iter_mut() {
                let was_there = peer.is_there();
                peer.silence += passed;
                gone.extend((was_there && !peer.is_there()).then_some(*id));
            }
            let oldest = peers.iter().max_by_key(|(_, peer)| peer.silence).map(|(id, _)| *id);
            if let Some(oldest) = oldest.filter(|_| peers.len() > MAX_GONE) {
                peers.remove(&oldest);
            }
        });
        gone.into_iter().for_each(|peer| self.lose(peer));
    }

    fn lose(&self, peer: u64) {
        debug!("another member has gone");
        self.share_jids();
        for member in self.shared.roster.all() {
            self.shared.change_presence(&member, true, |state| {
                state.linked_elsewhere.retain(|id| *id != peer)
            });
        }
    }

    /// Members take turns with the microseconds, so that no two make the same jid.
    fn share_jids(&self) {
        let peers = self.own.peers.borrow();
        let others = || peers.iter().filter(|(_, peer)| peer.is_there());
        self.shared
            .jids
            .share(others().filter(|(id, _)| **id < self.own.id).count(), others().count() + 1);
    }

    fn import(&self, event: Event) -> Result<(), Failure> {
        let (event, size) = match event {
            Event::SignIn { minion, outcome, peer } => {
                let known = OUTCOMES.into_iter().find(|(_, name)| *name == outcome);
                let Some((outcome, _)) = known else { return Ok(()) };
                (MasterEvent::SignIn { minion, outcome, peer: peer.parse()? }, 0)
            }
            Event::Started { minion } => (MasterEvent::MinionStarted(minion), 0),
            Event::Fired { minion, tag, data, batched, fields } => {
                let fields = fields.map(|fields| fields.unpack()).transpose()?.unwrap_or_default();
                let event = FiredEvent { minion, tag, data: data.unpack()?, batched, fields };
                let size = event.weight();
                (MasterEvent::Fired(Arc::new(event)), size)
            }
            Event::Delegated { syndic, jid, minions } => {
                self.shared.followers.expect(&jid, &minions);
                let size = size_of_val(minions.as_slice());
                (MasterEvent::Delegated(Arc::new(Delegated { syndic, jid, minions })), size)
            }
        };
        self.shared.events.relay(event, size);
        Ok(())
    }
}

/// `None` for what every member finds out by itself.
fn export(event: MasterEvent) -> Option<Event> {
    Some(match event {
        MasterEvent::SignIn { minion, outcome, peer } => {
            let (_, name) = OUTCOMES.into_iter().find(|(known, _)| *known == outcome)?;
            Event::SignIn { minion, outcome: name.into(), peer: peer.to_string() }
        }
        MasterEvent::MinionStarted(minion) => Event::Started { minion },
        MasterEvent::Fired(event) => {
            let packed =
                Packed::new(&event.data).and_then(|d| Ok((d, Packed::new(&event.fields)?)));
            let (data, fields) =
                packed.inspect_err(|error| warn!(%error, "cannot share an event")).ok()?;
            Event::Fired {
                minion: event.minion.clone(),
                tag: event.tag.clone(),
                data,
                batched: event.batched,
                fields: Some(fields),
            }
        }
        MasterEvent::Delegated(delegated) => {
            let Delegated { syndic, jid, minions } = Arc::unwrap_or_clone(delegated);
            Event::Delegated { syndic, jid, minions }
        }
        _ => return None,
    })
}
