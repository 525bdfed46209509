//! Who is connected to a publisher, and what each one wants.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use bytes::Bytes;
use salt_proto::MinionId;

use super::audience::SubscriberId;
use super::proven::{Presence, Proven};
use super::unidentified::Unidentified;
use crate::Error;
use crate::link::Handle;

/// A minion needs two. A relay passes on those of its whole site.
const MAX_PER_SUBSCRIBER: usize = 20_000;
/// Subscribers are anonymous, so the total needs a bound of its own.
const MAX_IN_ALL: usize = 500_000;
/// Salt's longest topic is a SHA-1 in hex.
const MAX_TOPIC_BYTES: usize = 64;

/// An index from topics to links. ZeroMQ topics match by prefix; on TCP, a topic is a minion's id.
#[derive(Debug, Default)]
pub(crate) struct Subscriptions {
    next_id: SubscriberId,
    links: BTreeMap<SubscriberId, Handle>,
    by_topic: BTreeSet<(Bytes, SubscriberId)>,
    by_link: BTreeSet<(SubscriberId, Bytes)>,
    /// How many subscriptions each link has.
    counts: BTreeMap<SubscriberId, usize>,
    /// The other end of each ZeroMQ or WebSocket link.
    peers: BTreeMap<SubscriberId, IpAddr>,
    pub(super) proven: Proven,
    /// How many subscriptions have ever been made.
    pub(crate) made: u64,
    /// TCP links are here, and in none of the above, until their hello.
    pub(crate) unidentified: Unidentified,
}

pub(crate) fn id_topic(id: &MinionId) -> Bytes {
    Bytes::copy_from_slice(id.as_str().as_bytes())
}

impl Subscriptions {
    pub(crate) fn add(&mut self, link: Handle, peer: IpAddr) -> SubscriberId {
        self.next_id += 1;
        self.peers.insert(self.next_id, peer);
        self.links.insert(self.next_id, link);
        self.next_id
    }

    pub(crate) fn add_unidentified(&mut self, link: Handle) -> SubscriberId {
        self.next_id += 1;
        self.unidentified.add(self.next_id, link);
        self.next_id
    }

    /// Sends a TCP link what was kept for its minion, and subscribes it to the rest.
    pub(crate) fn identify(&mut self, id: SubscriberId, minion: &MinionId) {
        if let Some(link) = self.unidentified.identify(id, minion) {
            self.links.insert(id, link);
            self.subscribe(id, id_topic(minion));
        }
    }

    pub(super) fn remove(&mut self, id: SubscriberId) -> Vec<Presence> {
        self.unidentified.remove(id);
        self.peers.remove(&id);
        self.links.remove(&id);
        self.counts.remove(&id);
        let own = (id, Bytes::new())..(id + 1, Bytes::new());
        for (_, topic) in self.by_link.extract_if(own, |_| true) {
            self.by_topic.remove(&(topic, id));
        }
        self.proven.remove_link(id)
    }

    pub(crate) fn subscribe_prefix(&mut self, id: SubscriberId, topic: Bytes) -> Result<(), Error> {
        if topic.len() > MAX_TOPIC_BYTES {
            return Err(Error::Unexpected("a subscription longer than any topic"));
        }
        let own = self.counts.get(&id).copied().unwrap_or(0);
        // The first two are always allowed, so that a flood cannot lock minions out.
        if own >= MAX_PER_SUBSCRIBER || (own >= 2 && self.by_link.len() >= MAX_IN_ALL) {
            return Err(Error::Overloaded("too many subscriptions"));
        }
        self.subscribe(id, topic);
        Ok(())
    }

    pub(crate) fn subscribe(&mut self, id: SubscriberId, topic: Bytes) {
        if self.by_link.insert((id, topic.clone())) {
            self.by_topic.insert((topic, id));
            self.made += 1;
            *self.counts.entry(id).or_default() += 1;
        }
    }

    pub(crate) fn cancel(&mut self, id: SubscriberId, topic: Bytes) {
        if self.by_link.remove(&(id, topic.clone())) {
            self.by_topic.remove(&(topic, id));
            self.counts.entry(id).and_modify(|count| *count -= 1);
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Handle> {
        self.links.values()
    }

    pub(crate) fn get(&self, id: SubscriberId) -> Option<&Handle> {
        self.links.get(&id)
    }

    pub(crate) fn is_subscribed(&self, id: SubscriberId) -> bool {
        self.counts.get(&id).is_some_and(|count| *count > 0)
    }

    /// The addresses of the links that do not have only proven minions behind them.
    pub(crate) fn anonymous_peers(&self) -> Vec<IpAddr> {
        let is_anonymous = |id| self.is_subscribed(id) || self.proven.count_on(id) == 0;
        self.peers.iter().filter(|(id, _)| is_anonymous(**id)).map(|(_, peer)| *peer).collect()
    }

    pub(crate) fn exactly(&self, topic: Bytes) -> impl Iterator<Item = (SubscriberId, &Handle)> {
        let subscribed = self.by_topic.range((topic.clone(), 0)..=(topic, SubscriberId::MAX));
        subscribed.filter_map(|(_, id)| Some((*id, self.links.get(id)?)))
    }

    /// The links subscribed to any prefix of `message`, each once.
    pub(crate) fn matching(&self, message: &Bytes) -> BTreeMap<SubscriberId, &Handle> {
        let mut found = BTreeMap::new();
        let mut prefix = message.slice(..message.len().min(MAX_TOPIC_BYTES));
        // Every subscribed prefix sorts at or before `prefix`, and is a prefix of whatever sorts
        // between. So the nearest topic tells which length to try next.
        while let Some((nearest, _)) =
            self.by_topic.range(..=(prefix.clone(), SubscriberId::MAX)).next_back()
        {
            let shared = nearest.iter().zip(&prefix).take_while(|(a, b)| a == b).count();
            if shared < nearest.len() {
                prefix.truncate(shared);
                continue;
            }
            found.extend(self.exactly(nearest.clone()));
            let Some(shorter) = shared.checked_sub(1) else { break };
            prefix.truncate(shorter);
        }
        found
    }
}
