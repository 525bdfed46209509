//! One minion's publishes from one master: over a link of its own, or over one that it shares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use salt_proto::frame::notice::{Proof, Ticket};
use salt_transport::lock::Mutex;
use salt_transport::{Error, Greeter, Subscriber, SubscriberEvent};
use tokio_util::task::AbortOnDropHandle;

use crate::Events;
use crate::runtime::events::Bus;

/// It lasts up to the first `Disconnected`. Every publish that it gives may be for this minion,
/// and every verdict is on a proof of this minion's.
pub(super) enum Feed {
    Own(Subscriber),
    Shared(Share),
}

impl Feed {
    /// Dropping the future loses no event.
    pub(super) async fn next(&mut self) -> SubscriberEvent {
        let event = match self {
            Self::Own(subscriber) => Some(subscriber.next().await),
            Self::Shared(share) => share.events.next().await,
        };
        match event {
            Some(SubscriberEvent::Addressed { envelope, .. }) => SubscriberEvent::Publish(envelope),
            other => other.unwrap_or(SubscriberEvent::Disconnected(Error::Closed)),
        }
    }

    /// Sends this minion's proof. It must have no other that is in force or awaits its verdict.
    pub(super) fn prove(&self, greeter: &Greeter, proof: Proof) {
        match self {
            Self::Own(_) => _ = greeter.prove(proof),
            Self::Shared(Share { hub, number, .. }) => {
                // Locked from before the proof is sent, so that its verdict finds it.
                let mut minions = hub.minions.lock();
                if let Some(ticket) = greeter.prove(proof) {
                    minions.by_ticket.insert(ticket, *number);
                    minions.all.entry(*number).and_modify(|minion| minion.ticket = Some(ticket));
                }
            }
        }
    }

    /// Stops the jobs for anonymous subscribers, now that the minion's proof is accepted. A hub
    /// does that by itself, once it is so for all of its minions.
    pub(super) fn end_anonymity(&self, greeter: &Greeter) {
        if let Self::Own(_) = self {
            greeter.set_anonymous(false);
        }
    }
}

/// One shared publish link. It does not reconnect, since each minion reconnects by its own rules.
pub(super) struct Hub {
    minions: Arc<Mutex<Minions>>,
    _reader: AbortOnDropHandle<()>,
}

/// One minion's part in a [`Hub`].
pub(super) struct Share {
    hub: Arc<Hub>,
    number: u64,
    events: Events<SubscriberEvent>,
}

#[derive(Default)]
struct Minions {
    /// How the link last changed, which is the first that a joining minion hears.
    link: Option<SubscriberEvent>,
    joined: u64,
    all: BTreeMap<u64, Minion>,
    by_ticket: BTreeMap<Ticket, u64>,
    /// Those that have no proof in force.
    anonymous: BTreeSet<u64>,
    /// Whether the link has stopped taking the jobs for anonymous subscribers.
    has_cancelled: bool,
}

struct Minion {
    /// Each has a queue of its own, so one that lags loses only its own jobs.
    queue: Bus<SubscriberEvent>,
    ticket: Option<Ticket>,
}

impl Hub {
    pub(super) fn start(mut subscriber: Subscriber) -> Self {
        let minions = Arc::<Mutex<Minions>>::default();
        let shared = Arc::clone(&minions);
        let reader = tokio::spawn(async move {
            while !shared.lock().has_ended() {
                let event = subscriber.next().await;
                shared.lock().take(&event);
            }
        });
        Self { minions, _reader: AbortOnDropHandle::new(reader) }
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.minions.lock().has_ended()
    }

    pub(super) fn join(self: Arc<Self>) -> Share {
        let queue =
            Bus::new(|_| SubscriberEvent::Skipped(Error::Overloaded("the minion fell behind")));
        let (events, mut minions) = (queue.observe(), self.minions.lock());
        if let Some(event) = &minions.link {
            queue.emit(event.clone());
        }
        minions.joined += 1;
        let number = minions.joined;
        minions.all.insert(number, Minion { queue, ticket: None });
        minions.anonymous.insert(number);
        minions.update_anonymity();
        drop(minions);
        Share { hub: self, number, events }
    }
}

impl Minions {
    fn has_ended(&self) -> bool {
        matches!(self.link, Some(SubscriberEvent::Disconnected(_)))
    }

    fn greeter(&self) -> Option<&Greeter> {
        match &self.link {
            Some(SubscriberEvent::Connected(greeter)) => Some(greeter),
            _ => None,
        }
    }

    fn update_anonymity(&mut self) {
        let cancels = self.anonymous.is_empty();
        if let Some(greeter) = self.greeter().filter(|_| cancels != self.has_cancelled) {
            greeter.set_anonymous(!cancels);
            self.has_cancelled = cancels;
        }
    }

    fn take(&mut self, event: &SubscriberEvent) {
        let mut size = 0;
        match event {
            SubscriberEvent::Addressed { envelope, tickets, anonymous, .. } => {
                let proven = tickets.iter().filter_map(|ticket| self.by_ticket.get(ticket));
                let others = anonymous.then_some(&self.anonymous).into_iter().flatten();
                for minion in proven.chain(others).filter_map(|number| self.all.get(number)) {
                    let publish = SubscriberEvent::Publish(envelope.clone());
                    minion.queue.emit_sized(publish, envelope.len());
                }
                return;
            }
            SubscriberEvent::Verdict(ticket, is_accepted) => {
                return self.take_verdict(*ticket, *is_accepted);
            }
            SubscriberEvent::Connected(_) | SubscriberEvent::Disconnected(_) => {
                self.link = Some(event.clone());
            }
            SubscriberEvent::Publish(envelope) => size = envelope.len(),
            _ => {}
        }
        self.all.values().for_each(|minion| minion.queue.emit_sized(event.clone(), size));
    }

    fn take_verdict(&mut self, ticket: Ticket, is_accepted: bool) {
        let Some(number) = self.by_ticket.get(&ticket).copied() else {
            // Its minion has left meanwhile.
            if let Some(greeter) = self.greeter().filter(|_| is_accepted) {
                greeter.withdraw(ticket);
            }
            return;
        };
        if is_accepted {
            self.anonymous.remove(&number);
        } else {
            self.anonymous.insert(number);
            self.by_ticket.remove(&ticket);
        }
        self.update_anonymity();
        if let Some(minion) = self.all.get(&number) {
            minion.queue.emit(SubscriberEvent::Verdict(ticket, is_accepted));
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut minions = self.hub.minions.lock();
        let is_proven = !minions.anonymous.remove(&self.number);
        if let Some(ticket) = minions.all.remove(&self.number).and_then(|minion| minion.ticket) {
            minions.by_ticket.remove(&ticket);
            if let Some(greeter) = minions.greeter().filter(|_| is_proven) {
                greeter.withdraw(ticket);
            }
        }
        minions.update_anonymity();
    }
}
