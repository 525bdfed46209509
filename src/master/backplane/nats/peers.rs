//! The other members of the cluster, as their heartbeats show them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use salt_crypto::KeyId;
use tokio::sync::{Notify, watch};

use super::jetstream::records::Heartbeat;
use crate::master::node::Node;

/// Another member counts as gone after this long without a heartbeat. Only time in which this
/// member reads its own heartbeats back is counted, so an outage of NATS makes nobody look gone.
const GONE_AFTER: Duration = Duration::from_secs(6);
/// How many past runs of members are remembered, so that copies of their heartbeats are recognised.
const MAX_GONE: usize = 1024;

pub(super) struct Peers {
    /// Sends this member's heartbeat without waiting for the next interval.
    pub(super) heartbeat_due: Notify,
    /// Makes the next heartbeat list every minion.
    pub(super) full_report_due: AtomicBool,
    node: Arc<Node>,
    own_id: u64,
    /// By id. This member is among them, as far as it has read its own heartbeats back.
    members: watch::Sender<HashMap<u64, Member>>,
}

#[derive(Default)]
struct Member {
    /// How far it has applied the state.
    state: u64,
    /// `None` for an earlier release, which reports no holders.
    publish_key: Option<KeyId>,
    last_heartbeat: u64,
    silence: Duration,
    /// Whether it has listed every minion since it appeared.
    has_reported_all: bool,
}

impl Member {
    fn is_alive(&self) -> bool {
        self.silence < GONE_AFTER
    }
}

impl Peers {
    pub(super) fn new(node: Arc<Node>, own_id: u64) -> Self {
        let members = watch::Sender::new(HashMap::from([(own_id, Member::default())]));
        Self { heartbeat_due: Notify::new(), full_report_due: true.into(), node, own_id, members }
    }

    /// Resolves once every member has reported that it has applied the state this far.
    pub(super) async fn reached(&self, sequence: u64) {
        let has_it = |member: &Member| !member.is_alive() || member.state >= sequence;
        let _ = self.members.subscribe().wait_for(|all| all.values().all(has_it)).await;
    }

    /// Whether every other member has a later publish key, and so has reported all holders of this.
    pub(super) fn have_replaced(&self, key: KeyId) -> bool {
        let members = self.members.borrow();
        let mut others = members.iter().filter(|(id, it)| **id != self.own_id && it.is_alive());
        others.all(|(_, it)| it.publish_key.is_some_and(|its| self.node.vault.is_later(its, key)))
    }

    /// The members that have yet to list every minion.
    pub(super) fn without_full_report(&self) -> Vec<u64> {
        let lacks_it = |member: &Member| member.is_alive() && !member.has_reported_all;
        let members = self.members.borrow();
        let ids = members.iter().filter(|(_, member)| lacks_it(member)).map(|(id, _)| *id);
        ids.filter(|id| *id != self.own_id).collect()
    }

    /// Notes a heartbeat, and says whether it is new. `state` is how far its sender has got.
    pub(super) fn record_heartbeat(&self, from: u64, state: u64, heartbeat: &Heartbeat) -> bool {
        let publish_key = heartbeat.holders.as_ref().and_then(|it| it.current_key.parse().ok());
        let (mut previous, mut was_alive) = (0, false);
        let is_new = self.members.send_if_modified(|members| {
            was_alive = members.get(&from).is_some_and(Member::is_alive);
            let member = members.entry(from).or_default();
            previous = member.last_heartbeat;
            if heartbeat.number > previous {
                let has_reported_all = heartbeat.complete || (was_alive && member.has_reported_all);
                let (last_heartbeat, silence) = (heartbeat.number, Duration::ZERO);
                *member = Member { state, publish_key, last_heartbeat, silence, has_reported_all };
            }
            heartbeat.number > previous
        });
        if is_new && from != self.own_id {
            let has_gap = previous > 0 && heartbeat.number > previous + 1;
            if has_gap || publish_key.is_none() {
                self.node.vault.doubt_holders();
            }
            if !was_alive || heartbeat.asks.contains(&self.own_id) {
                self.full_report_due.store(true, Ordering::SeqCst);
                self.heartbeat_due.notify_one();
                self.share_jids();
            }
        }
        is_new
    }

    /// Adds `passed`, a time in which the log is known to have worked, to every other member's
    /// silence.
    pub(super) fn count_silence(&self, passed: Duration) {
        let mut gone = Vec::new();
        self.members.send_modify(|members| {
            for (id, member) in members.iter_mut().filter(|(id, _)| **id != self.own_id) {
                let was_alive = member.is_alive();
                member.silence += passed;
                gone.extend((was_alive && !member.is_alive()).then_some(*id));
            }
            let oldest = members.iter().max_by_key(|(_, member)| member.silence).map(|(id, _)| *id);
            if let Some(oldest) = oldest.filter(|_| members.len() > MAX_GONE) {
                members.remove(&oldest);
            }
        });
        for id in gone {
            // It may have handed out the publish key after its last heartbeat.
            self.node.vault.doubt_holders();
            self.remove(id);
        }
    }

    pub(super) fn remove(&self, id: u64) {
        tracing::debug!("another member has gone");
        self.members.send_modify(|members| members.entry(id).or_default().silence = GONE_AFTER);
        self.share_jids();
        let minions = &self.node.minions;
        for entry in minions.all() {
            minions.change_presence(&entry, true, |state| {
                state.linked_elsewhere.retain(|it| *it != id)
            });
        }
    }

    /// Members divide the microseconds among themselves, so that no two make the same jid.
    fn share_jids(&self) {
        let members = self.members.borrow();
        let present = || members.iter().filter(|(_, member)| member.is_alive());
        let index = present().filter(|(id, _)| **id < self.own_id).count();
        self.node.jids.share(index, present().count());
    }
}
