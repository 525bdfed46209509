//! Heartbeats, which show that a member is alive, and carry its events and its minions' presence.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use salt_crypto::KeyId;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, warn};

use super::jetstream::records::{Body, Event, Heartbeat, Holders, Packed, PresenceReport};
use super::jetstream::{Error, Priority};
use super::membership::OTHERS;
use super::peers::Peers;
use super::{Membership, events};
use crate::master::MasterEvent;
use crate::master::minions::{MinionEntry, Namesake, State};
use crate::master::node::Node;
use crate::{Events, Failure};

/// The longest time between two heartbeats, and the shortest.
const MAX_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// Past either limit, further events wait for the next heartbeat.
const MAX_EVENTS: usize = 4096;
const MAX_EVENT_BYTES: usize = 4 << 20;

pub(super) struct Heartbeats {
    pub(super) node: Arc<Node>,
    pub(super) own: Arc<Membership>,
    pub(super) peers: Arc<Peers>,
    /// Notified when a minion's grains or pillar have changed here.
    pub(super) data_changed: Arc<Notify>,
}

/// Disconnects from NATS when the last task that needs it ends, however that happens.
struct Disconnect(Arc<Membership>);

impl Drop for Disconnect {
    fn drop(&mut self) {
        self.0.cluster.close();
    }
}

impl Heartbeats {
    /// Sends heartbeats until the master's last event has gone out.
    pub(super) fn send_all(self: Arc<Self>) -> impl Future<Output = ()> {
        let disconnect = Disconnect(Arc::clone(&self.own));
        let mut events = self.node.context.events.observe_only(|event, is_relayed| {
            !is_relayed && !matches!(event, MasterEvent::Returned(_) | MasterEvent::Published(_))
        });
        async move {
            let (_disconnect, mut due) = (disconnect, Instant::now());
            for number in 1.. {
                let mut heartbeat = Heartbeat { number, ..Heartbeat::default() };
                self.gather(&mut events, &mut heartbeat, due).await;
                due = Instant::now() + MAX_INTERVAL;
                let is_last = heartbeat.leaving;
                self.send(heartbeat).await;
                if is_last {
                    return;
                }
                sleep(MIN_INTERVAL).await;
            }
        }
    }

    /// Waits for a reason to send a heartbeat, and adds the events that are ready.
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
                () = self.peers.heartbeat_due.notified() => return,
                () = sleep_until(due) => return,
            };
            let Some(event) = next else { return heartbeat.leaving = true };
            match event {
                MasterEvent::PresenceChanged { .. } => is_urgent = true,
                MasterEvent::MinionDataChanged(_) => self.data_changed.notify_one(),
                MasterEvent::Missed(count) => {
                    warn!(count, "events were lost while NATS was slow or away");
                    self.data_changed.notify_one();
                }
                event => {
                    let Some(event) = events::export(event) else { continue };
                    if let Event::Fired { data, fields, .. } = &event {
                        bytes += data.len() + fields.as_ref().map_or(0, Packed::len);
                    }
                    heartbeat.events.push(event);
                    is_urgent = true;
                }
            }
        }
    }

    async fn send(&self, mut heartbeat: Heartbeat) {
        // The state's position is read before the holders are. A heartbeat that reports a state
        // with a new publish key has then reported every minion that was given the old one.
        let (log, after) = (&self.own.cluster.log, self.own.applied.state.get());
        let (current_key, by_key) = self.node.vault.take_unreported();
        let by_key = by_key.into_iter().map(|(key, minions)| (key.to_string(), minions)).collect();
        heartbeat.holders = Some(Holders { current_key: current_key.to_string(), by_key });
        heartbeat.complete = self.peers.full_report_due.swap(false, Ordering::SeqCst);
        heartbeat.presence = self.presence(heartbeat.complete);
        heartbeat.asks = self.peers.without_full_report();

        let mut body = Body::Heartbeat(heartbeat);
        loop {
            let mut entry = self.own.entry(body);
            entry.after = after;
            match log.append(OTHERS, &entry, MAX_INTERVAL * 3, Priority::Urgent).await {
                Ok(_) => return,
                Err(Error::Unavailable(_)) if !self.node.context.closing.is_cancelled() => {}
                Err(error) => return debug!(%error, "the other members miss some events"),
            }
            body = entry.body;
        }
    }

    fn presence(&self, all: bool) -> Vec<PresenceReport> {
        let report = |entry: Arc<MinionEntry>| {
            let mut state = entry.state();
            let is_wanted = std::mem::take(&mut state.last_seen_is_unshared) || all;
            let at = state.last_seen.filter(|_| is_wanted)?.into();
            let (minion, linked) = (entry.id.clone(), state.links > 0);
            let (proven, namesake) = (linked && state.daemons.has_proved, state.daemons.namesake);
            let namesake = (namesake != Namesake::default()).then_some(namesake);
            Some(PresenceReport { minion, at, linked, proven, namesake })
        };
        let minions = &self.node.minions;
        let changed = minions.take_changed(&minions.unshared_presence);
        (if all { minions.all() } else { changed }).into_iter().filter_map(report).collect()
    }

    /// Applies a heartbeat from the log. `state` is how far its sender had applied the state.
    pub(super) fn apply(&self, from: u64, state: u64, heartbeat: Heartbeat) -> Result<(), Failure> {
        let is_new = self.peers.record_heartbeat(from, state, &heartbeat);
        if from == self.own.id {
            let last = std::mem::replace(&mut *self.own.log_confirmed.lock(), Instant::now());
            self.peers.count_silence(last.elapsed().min(MAX_INTERVAL));
        }
        if from == self.own.id || !is_new {
            return Ok(());
        }
        let (minions, is_earlier_release) = (&self.node.minions, heartbeat.holders.is_none());
        for (key, holders) in heartbeat.holders.into_iter().flat_map(|holders| holders.by_key) {
            for entry in holders.iter().filter_map(|id| minions.accepted(id.as_str())) {
                entry.state().signing_in_since = Some(Instant::now());
            }
            self.node.vault.add_holders(key.parse::<KeyId>()?, holders);
        }
        for report in &heartbeat.presence {
            let Some(entry) = minions.accepted(report.minion.as_str()) else { continue };
            let apply = |state: &mut State| apply_report(state, report, from, is_earlier_release);
            minions.change_presence(&entry, true, apply);
        }
        if heartbeat.leaving {
            self.peers.remove(from);
        }
        heartbeat.events.into_iter().try_for_each(|event| events::import(&self.node, event))
    }
}

fn apply_report(state: &mut State, report: &PresenceReport, from: u64, is_earlier_release: bool) {
    state.last_seen = state.last_seen.max(Some(report.at.time()));
    state.signing_in_since = None;
    state.linked_elsewhere.retain(|peer| *peer != from);
    if report.linked {
        state.linked_elsewhere.push(from);
        state.daemons.has_proved = report.proven;
    }
    state.daemons.namesake.merge(report.namesake.unwrap_or_default());
    // Such a member cannot tell which daemon it has heard from.
    if is_earlier_release {
        state.daemons.namesake.hear();
    }
}

#[cfg(test)]
mod tests {
    use super::super::jetstream::records::Timestamp;
    use super::*;

    fn report(proven: bool, namesake: Option<Namesake>) -> PresenceReport {
        let (minion, at) = ("web1".parse().unwrap(), Timestamp::now());
        PresenceReport { minion, at, linked: proven, proven, namesake }
    }

    #[test]
    fn a_request_to_a_member_of_an_earlier_release_may_be_a_namesakes() {
        for is_earlier_release in [false, true] {
            let mut state = State::default();
            apply_report(&mut state, &report(true, None), 1, false);
            apply_report(&mut state, &report(false, None), 2, is_earlier_release);
            assert_eq!(state.daemons.is_alone(), !is_earlier_release);
        }
    }

    #[test]
    fn reports_of_a_namesake_give_the_same_result_in_any_order() {
        let mut heard = Namesake::default();
        heard.hear();
        let mut stopped = heard;
        stopped.rule_out(heard);
        let mut back = heard;
        back.hear();
        for (one, other, is_alone) in [(heard, stopped, true), (stopped, back, false)] {
            for order in [[one, other], [other, one]] {
                let mut state = State::default();
                for namesake in order {
                    apply_report(&mut state, &report(true, Some(namesake)), 1, false);
                }
                assert_eq!(state.daemons.is_alone(), is_alone);
            }
        }
    }
}
