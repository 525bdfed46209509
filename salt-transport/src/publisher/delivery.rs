//! Which links get a publish, and what a shared link is told about whom it is for.

use std::collections::BTreeMap;

use bytes::Bytes;
use salt_proto::frame::notice::{MAX_ADDRESSED, Notice, Ticket};
use salt_proto::frame::{Route, zmtp};

use super::audience::{Audience, SubscriberId};
use super::subscriptions::{Subscriptions, id_topic};
use crate::link::{Framing, Handle};

pub(super) struct Delivery<'a> {
    pub(super) subscriptions: &'a Subscriptions,
    pub(super) framing: Framing,
    pub(super) zmq_filtering: bool,
    pub(super) frame: &'a Bytes,
}

/// Whom a publish is for, among those behind one link that has proofs.
#[derive(Default)]
struct Address {
    /// `None` for all of its proofs.
    tickets: Option<Vec<Ticket>>,
    anonymous: bool,
}

impl Delivery<'_> {
    pub(super) fn send(&self, audience: Audience<'_>) {
        if self.framing == Framing::Tcp {
            return self.send_by_hello(audience);
        }
        let mut addresses = self.proven_among(audience);
        for (route, matched_on) in self.topics(audience) {
            let prefix = self.prefix(&route);
            for (id, link) in self.subscriptions.matching(&matched_on) {
                if self.subscriptions.proven.count_on(id) == 0 {
                    link.send([prefix.clone(), self.frame.clone()]);
                } else {
                    let nobody = || Address { tickets: Some(Vec::new()), anonymous: false };
                    addresses.entry(id).or_insert_with(nobody).anonymous = true;
                }
            }
        }
        let prefix = self.prefix(&Route::default());
        for (id, address) in addresses {
            if let Some(link) = self.subscriptions.get(id) {
                self.send_address(id, link, address);
                link.send([prefix.clone(), self.frame.clone()]);
            }
        }
    }

    fn send_by_hello(&self, audience: Audience<'_>) {
        let send = |link: &Handle| link.send([self.frame.clone()]);
        let Some(ids) = audience.minions() else { return self.subscriptions.all().for_each(send) };
        for topic in ids.iter().map(id_topic) {
            self.subscriptions.exactly(topic).for_each(|(_, link)| send(link));
        }
    }

    fn proven_among(&self, audience: Audience<'_>) -> BTreeMap<SubscriberId, Address> {
        let proven = &self.subscriptions.proven;
        let Some(ids) = audience.minions() else {
            return proven.links().map(|link| (link, Address::default())).collect();
        };
        let mut addresses = BTreeMap::<_, Address>::new();
        for (link, ticket) in ids.iter().flat_map(|id| proven.of(id)) {
            addresses.entry(*link).or_default().tickets.get_or_insert_default().push(*ticket);
        }
        addresses
    }

    /// The route of each copy for anonymous links, and the bytes that their subscriptions match.
    fn topics(&self, audience: Audience<'_>) -> Vec<(Route, Bytes)> {
        let topic = |topic: Bytes| (zmtp::topic_route(&topic), topic);
        match audience {
            Audience::Identified(_) => Vec::new(),
            _ if self.framing != Framing::Zmtp || !self.zmq_filtering => {
                vec![(Route::default(), self.frame.clone())]
            }
            Audience::Minions(ids) => {
                let topics = ids.iter().map(zmtp::minion_topic);
                topics.chain([zmtp::SYNDIC_TOPIC.into()]).map(topic).collect()
            }
            Audience::Everyone | Audience::IdentifiedAndAnonymous(_) => {
                vec![topic(zmtp::BROADCAST_TOPIC.into())]
            }
        }
    }

    fn prefix(&self, route: &Route) -> Bytes {
        match self.framing {
            Framing::Zmtp => zmtp::encode_prefix(route, self.frame.len()),
            _ => Bytes::new(),
        }
    }

    /// Sends nothing if the publish is for everyone behind the link, as it is on most links.
    fn send_address(
        &self,
        id: SubscriberId,
        link: &Handle,
        Address { tickets, anonymous }: Address,
    ) {
        let Some(tickets) = tickets else { return };
        let is_for_all_proven = tickets.len() == self.subscriptions.proven.count_on(id);
        if is_for_all_proven && (anonymous || !self.subscriptions.is_subscribed(id)) {
            return;
        }
        let parts = tickets.chunks(MAX_ADDRESSED).map(<[Ticket]>::to_vec);
        for tickets in parts.chain(tickets.is_empty().then(Vec::new)) {
            link.send(self.framing.encode_notice(&Notice::Address { tickets, anonymous }));
        }
    }
}
