mod greeter;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytes::Bytes;
use salt_proto::MinionId;
use salt_proto::frame::notice::{Notice, Ticket};
use salt_proto::frame::zmtp::{self, Control, SocketType};
use salt_proto::frame::{Route, tcp};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::greeter::Greeter;
use crate::link::{Event, Framing, Link};
use crate::{Backoff, Endpoint, Error, LinkOptions};

/// Publishes read ahead of the caller. The rest wait in the kernel and at the master.
const READ_AHEAD: usize = 4;
/// A master sends the copies of a publish one after another; this allows for some interleaving.
const REMEMBERED_PUBLISHES: usize = 64;

/// The minion's end of the publish channel, which receives a master's packed jobs. It reconnects
/// until it is dropped.
///
/// ```
/// # use salt_proto::{Envelope, Load, Map, Transport};
/// # use salt_transport::*;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let listener = Listener::bind(Transport::ZeroMq, "127.0.0.1:0".parse()?)?;
/// # let port = listener.local_addr().port();
/// # let (options, capacity, zmq_filtering) = (LinkOptions::default(), Capacity::default(), false);
/// # // Only TCP subscribers send a hello, so on ZeroMQ there is nobody to identify.
/// # let publisher = Publisher::start(listener, options, capacity, zmq_filtering, |_, _| None);
/// # let job = Envelope::new(Load::Clear(Map::new().with("fun", "test.ping"))).pack()?;
/// let endpoint = Endpoint::new(Transport::ZeroMq, "127.0.0.1", port);
/// let mut subscriber =
///     Subscriber::start(endpoint, LinkOptions::default(), Topics::all(), Backoff::default());
/// let received = loop {
///     match subscriber.next().await {
///         SubscriberEvent::Publish(envelope) => break envelope,
/// #       SubscriberEvent::Connected(_) => {
/// #           publisher.reserve(job.clone()).await?.send(Audience::Everyone);
/// #       }
///         SubscriberEvent::Disconnected(cause) => eprintln!("reconnecting: {cause}"),
///         _ => {}
///     }
/// };
/// assert_eq!(Envelope::unpack(&received)?, Envelope::unpack(&job)?);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Subscriber {
    events: mpsc::Receiver<SubscriberEvent>,
    _task: AbortOnDropHandle<()>,
}

/// What a [`Subscriber`] reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum SubscriberEvent {
    /// A link is up, and ZeroMQ's subscriptions are in force. A TCP master now expects a hello.
    Connected(Greeter),
    /// A packed envelope, for everyone behind the link.
    Publish(Bytes),
    /// A packed envelope for only some of them. It comes only on a link that has sent a proof.
    #[non_exhaustive]
    Addressed {
        /// The envelope.
        envelope: Bytes,
        /// The proofs of the minions that it is for.
        tickets: Vec<Ticket>,
        /// Whether it is also for those without a proof.
        anonymous: bool,
    },
    /// Whether a proof is in force from here on. One that was accepted may be revoked later.
    Verdict(Ticket, bool),
    /// A publish was discarded, and the link goes on.
    Skipped(Error),
    /// The link ended, or an attempt to connect failed. Publishes are missed until the next one.
    Disconnected(Error),
}

/// Which ZeroMQ publishes to take. Other transports have no topics.
#[derive(Clone, Debug)]
pub struct Topics {
    /// Empty for all.
    own: Vec<Bytes>,
    filter_at_master: bool,
}

impl Topics {
    /// Every publish, whoever it is addressed to. One that comes under several topics is
    /// reported once.
    pub fn all() -> Self {
        Self { own: Vec::new(), filter_at_master: false }
    }

    /// The publishes for one minion. With `zmq_filtering`, only a master that also has it on
    /// sends any.
    pub fn minion(id: &MinionId, zmq_filtering: bool) -> Self {
        let own = vec![zmtp::BROADCAST_TOPIC.into(), zmtp::minion_topic(id)];
        Self { own, filter_at_master: zmq_filtering }
    }

    /// The publishes for a syndic. With `zmq_filtering`, only a master that also has it on sends
    /// any.
    pub fn syndic(zmq_filtering: bool) -> Self {
        let own = vec![zmtp::BROADCAST_TOPIC.into(), zmtp::SYNDIC_TOPIC.into()];
        Self { own, filter_at_master: zmq_filtering }
    }
}

impl Subscriber {
    /// Starts connecting.
    pub fn start(
        endpoint: Endpoint,
        options: LinkOptions,
        topics: Topics,
        backoff: Backoff,
    ) -> Self {
        let (sender, events) = mpsc::channel(READ_AHEAD);
        let task = Task { endpoint, options: Arc::new(options), topics, events: sender };
        Self { events, _task: AbortOnDropHandle::new(tokio::spawn(task.run(backoff))) }
    }

    /// The next event. Dropping the future loses none.
    pub async fn next(&mut self) -> SubscriberEvent {
        self.events.recv().await.unwrap_or(SubscriberEvent::Disconnected(Error::Closed))
    }
}

struct Task {
    endpoint: Endpoint,
    options: Arc<LinkOptions>,
    topics: Topics,
    events: mpsc::Sender<SubscriberEvent>,
}

impl Task {
    async fn run(self, mut backoff: Backoff) {
        while !self.events.is_closed() {
            let connected = Box::pin(Link::connect(&self.endpoint, SocketType::Sub, &self.options));
            let error = match connected.await {
                Ok(mut link) => {
                    let since = Instant::now();
                    let ended = self.receive(&mut link).await;
                    backoff.reset_after(since.elapsed());
                    ended.err().unwrap_or(Error::Closed)
                }
                Err(error) => error,
            };
            let _ = self.events.send(SubscriberEvent::Disconnected(error)).await;
            sleep(backoff.next_delay()).await;
        }
    }

    async fn receive(&self, link: &mut Link) -> Result<(), Error> {
        let framing = self.endpoint.framing(SocketType::Sub);
        let (greeter, mut early) = Box::pin(self.subscribe(link, framing)).await?;
        self.report_on(link, SubscriberEvent::Connected(greeter.clone())).await?;
        let routes: Vec<_> = self.topics.own.iter().map(|topic| zmtp::topic_route(topic)).collect();
        // Each publish has a random IV, so two that are equal are copies.
        let (hasher, mut seen) = (RandomState::new(), VecDeque::new());
        let mut wanted = |route: &Route, payload: &Bytes| match routes.is_empty() {
            _ if *route == Route::default() => true,
            true => {
                let hash = hasher.hash_one(payload);
                let is_new = !seen.contains(&hash);
                if is_new {
                    seen.truncate(REMEMBERED_PUBLISHES - 1);
                    seen.push_front(hash);
                }
                is_new
            }
            false => routes.contains(route),
        };
        // The tickets and the flag of the addresses that have come since the last publish.
        let mut address: Option<(Vec<Ticket>, bool)> = None;
        loop {
            let event = if early.is_some() { early.take() } else { link.next().await? };
            let envelope = match event.ok_or(Error::Closed)? {
                Event::Message { payload, .. }
                    if greeter.challenge().is_some() && Notice::is_notice(&payload) =>
                {
                    match Notice::unpack(&payload)? {
                        Some(Notice::Verdict(ticket, is_accepted)) => {
                            let verdict = SubscriberEvent::Verdict(ticket, is_accepted);
                            self.report_on(link, verdict).await?;
                        }
                        Some(Notice::Address { tickets, anonymous }) => {
                            let (all, _) = address.get_or_insert((Vec::new(), anonymous));
                            all.extend(tickets);
                            if all.len() as u64 > greeter.tickets() {
                                return Err(Error::Unexpected("an address of unknown proofs"));
                            }
                        }
                        _ => {}
                    }
                    continue;
                }
                Event::Message { payload, .. } if framing != Framing::Zmtp => {
                    Ok(tcp::publish_envelope(payload))
                }
                Event::Message { route, payload, .. } if wanted(&route, &payload) => Ok(payload),
                Event::Oversized { size, .. } => Err(self.options.too_large(size)),
                Event::Message { .. } | Event::Control(_) => continue,
            };
            let event = match (envelope, address.take()) {
                (Ok(envelope), None) => SubscriberEvent::Publish(envelope),
                (Ok(envelope), Some((tickets, anonymous))) => {
                    SubscriberEvent::Addressed { envelope, tickets, anonymous }
                }
                (Err(error), _) => SubscriberEvent::Skipped(error),
            };
            self.report_on(link, event).await?;
        }
    }

    /// Returns once the subscriptions are in force, with an event that has come meanwhile.
    async fn subscribe(
        &self,
        link: &mut Link,
        framing: Framing,
    ) -> Result<(Greeter, Option<Event>), Error> {
        let is_filtered = framing == Framing::Zmtp && self.topics.filter_at_master;
        let topics = if is_filtered { self.topics.own.clone() } else { vec![Bytes::new()] };
        let (mut challenge, mut early) = (None, None);
        if framing == Framing::Zmtp {
            // A peer without heartbeats is older than the rule that unknown commands are ignored.
            if link.has_heartbeats() {
                link.command(&Control::OfferProofs);
            }
            topics.iter().for_each(|topic| link.command(&Control::Subscribe(topic.clone())));
        }
        if framing == Framing::Zmtp && link.has_heartbeats() {
            // The answer to a ping shows that the master has read all before it. A challenge, if
            // there is one, comes first.
            link.command(&Control::Ping(Bytes::new()));
            early = link.next().await?;
            challenge = challenge_in(early.as_ref());
            if challenge.is_some() {
                early = link.next().await?;
            }
        } else if link.has_agreed_on_proofs() {
            let first = timeout(self.options.handshake_timeout, link.next_message()).await;
            let first = first.map_err(|_| Error::TimedOut("the challenge"))??;
            challenge =
                Some(challenge_in(first.as_ref()).ok_or(Error::Unexpected("no challenge"))?);
        }
        let handle = link.handle().clone();
        Ok((Greeter::new(handle, framing, challenge.unwrap_or_default(), topics), early))
    }

    /// Keeps the link's heartbeats going while the caller is busy.
    async fn report_on(&self, link: &mut Link, event: SubscriberEvent) -> Result<(), Error> {
        let (permit, outcome) = tokio::select! {
            biased;
            permit = self.events.reserve() => (permit, Ok(())),
            error = link.pause() => (self.events.reserve().await, Err(error)),
        };
        permit.map_err(|_| Error::Closed)?.send(event);
        outcome
    }
}

fn challenge_in(event: Option<&Event>) -> Option<Bytes> {
    let Some(Event::Message { payload, .. }) = event else { return None };
    match Notice::is_notice(payload).then(|| Notice::unpack(payload)) {
        Some(Ok(Some(Notice::Challenge(challenge)))) => Some(challenge),
        _ => None,
    }
}
