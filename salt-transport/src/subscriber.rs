use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytes::Bytes;
use salt_proto::MinionId;
use salt_proto::frame::zmtp::{self, Control, SocketType};
use salt_proto::frame::{Route, tcp};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::link::{Event, Framing, Handle, Link};
use crate::{Backoff, Endpoint, Error, LinkOptions};

/// Publishes read ahead of the caller. The rest wait in the kernel and at the master.
const READ_AHEAD: usize = 4;
/// A master sends the copies of a publish one after another; this allows for some interleaving.
const REMEMBERED_PUBLISHES: usize = 64;

/// The minion's end of the publish channel. It reconnects until it is dropped.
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
    /// A packed envelope.
    Publish(Bytes),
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

/// Introduces a minion on the link that has just come up.
#[derive(Clone, Debug)]
pub struct Greeter {
    link: Handle,
    framing: Framing,
}

impl Greeter {
    /// Sends the packed hello, on transports that have one.
    pub fn greet(&self, hello: Bytes) -> Result<(), Error> {
        if self.framing == Framing::Tcp {
            self.link.send(self.framing.encode(&Route::default(), hello)?);
            // Its answer shows at once whether this master has heartbeats.
            self.link.send([Bytes::from_static(tcp::PING)]);
        }
        Ok(())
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
        if framing == Framing::Zmtp {
            self.subscribe(link);
        }
        // The answer to a ping shows that the master has read the subscriptions before it.
        let mut early = None;
        if framing == Framing::Zmtp && link.has_heartbeats() {
            link.command(&Control::Ping(Bytes::new()));
            early = link.next().await?;
        }
        let greeter = Greeter { link: link.handle().clone(), framing };
        self.report_on(link, SubscriberEvent::Connected(greeter)).await?;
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
        loop {
            let event = if early.is_some() { early.take() } else { link.next().await? };
            let event = match event.ok_or(Error::Closed)? {
                Event::Message { payload, .. } if framing != Framing::Zmtp => {
                    SubscriberEvent::Publish(tcp::publish_envelope(payload))
                }
                Event::Message { route, payload, .. } if wanted(&route, &payload) => {
                    SubscriberEvent::Publish(payload)
                }
                Event::Oversized { size, .. } => {
                    SubscriberEvent::Skipped(self.options.too_large(size))
                }
                Event::Message { .. } | Event::Control(_) => continue,
            };
            self.report_on(link, event).await?;
        }
    }

    fn subscribe(&self, link: &Link) {
        let everything = [Bytes::new()];
        let topics = if self.topics.filter_at_master { &self.topics.own[..] } else { &everything };
        topics.iter().for_each(|topic| link.command(&Control::Subscribe(topic.clone())));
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
