mod audience;
mod delivery;
mod proven;
mod registration;
mod subscriptions;
mod unidentified;
mod verifier;

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use salt_proto::MinionId;
use salt_proto::frame::notice::{Notice, Ticket};
use salt_proto::frame::zmtp::SocketType;
use tokio::time::{Instant, timeout};

pub use self::audience::Audience;
use self::delivery::Delivery;
use self::registration::Registration;
pub use self::registration::SubscriberIdentity;
use self::subscriptions::{Subscriptions, id_topic};
use self::verifier::ProofTaker;
pub use self::verifier::{PendingProof, Verifier};
use crate::acceptor::{Acceptor, log_end};
use crate::capacity::Budget;
use crate::link::{Framing, Handle, Link, holding};
use crate::lock::Mutex;
use crate::meter::{Held, count};
use crate::{Capacity, Error, LinkOptions, Listener};

/// Each publish counts as at least this many bytes, which also bounds how many the backlog holds.
const MIN_CHARGE: usize = 32 << 10;
/// How often a publish that waits for a full backlog looks for subscribers to disconnect.
const EVICTION_PAUSE: Duration = Duration::from_millis(10);
/// Far longer than disconnected subscribers take to free their part of the backlog.
const EVICTION_TIME: Duration = Duration::from_secs(5);
/// How long a TCP subscriber has to send its hello while the backlog is full.
const HELLO_GRACE: Duration = Duration::from_secs(1);

type Identify = dyn Fn(Bytes, SocketAddr) -> Option<SubscriberIdentity> + Send + Sync;

/// The master's end of the publish channel, which sends packed jobs to the connected subscribers.
///
/// ```
/// # use salt_proto::{Envelope, Load, Map, Transport};
/// # use salt_transport::*;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let listener = Listener::bind(Transport::ZeroMq, "127.0.0.1:0".parse()?)?;
/// # let port = listener.local_addr().port();
/// let (options, capacity, zmq_filtering) = (LinkOptions::default(), Capacity::default(), false);
/// // Only TCP subscribers send a hello, so on ZeroMQ there is nobody to identify.
/// let publisher = Publisher::start(listener, options, capacity, zmq_filtering, |_, _| None);
/// # let endpoint = Endpoint::new(Transport::ZeroMq, "127.0.0.1", port);
/// # let mut subscriber =
/// #     Subscriber::start(endpoint, LinkOptions::default(), Topics::all(), Backoff::default());
/// # while !matches!(subscriber.next().await, SubscriberEvent::Connected(_)) {}
///
/// let job = Envelope::new(Load::Clear(Map::new().with("fun", "test.ping"))).pack()?;
/// publisher.reserve(job.clone()).await?.send(Audience::Everyone);
/// assert!(matches!(subscriber.next().await, SubscriberEvent::Publish(got) if got == job));
/// # Ok(()) }
/// ```
///
/// All subscribers share one copy of each publish. A subscriber either gets every publish that
/// is meant for it, in order, or is disconnected. A TCP subscriber gets nothing before its hello,
/// and then all that was meant for it since it connected.
#[derive(Debug)]
pub struct Publisher {
    acceptor: Acceptor,
    framing: Framing,
    zmq_filtering: bool,
    options: Arc<LinkOptions>,
    subscriptions: Arc<Mutex<Subscriptions>>,
    backlog: Budget,
    max_wait: Duration,
}

/// Capacity for one publish in a [`Publisher`]'s backlog.
#[derive(Debug)]
pub struct Reservation<'a> {
    publisher: &'a Publisher,
    frame: Bytes,
}

impl Publisher {
    /// Starts taking subscribers.
    ///
    /// `identify` judges the packed hello of each TCP subscriber; `None` closes its link.
    /// Other subscribers stay anonymous, and with `zmq_filtering` choose publishes by topic.
    pub fn start(
        listener: Listener,
        options: LinkOptions,
        capacity: Capacity,
        zmq_filtering: bool,
        identify: impl Fn(Bytes, SocketAddr) -> Option<SubscriberIdentity> + Send + Sync + 'static,
    ) -> Self {
        Self::start_with(listener, options, capacity, zmq_filtering, Arc::new(identify), None)
    }

    /// As [`start`](Self::start), and lets ZeroMQ and WebSocket subscribers prove their ids.
    pub fn start_with_proofs(
        listener: Listener,
        options: LinkOptions,
        capacity: Capacity,
        zmq_filtering: bool,
        identify: impl Fn(Bytes, SocketAddr) -> Option<SubscriberIdentity> + Send + Sync + 'static,
        verifier: Arc<dyn Verifier>,
    ) -> Self {
        let (identify, verifier) = (Arc::new(identify), Some(verifier));
        Self::start_with(listener, options, capacity, zmq_filtering, identify, verifier)
    }

    fn start_with(
        listener: Listener,
        options: LinkOptions,
        capacity: Capacity,
        zmq_filtering: bool,
        identify: Arc<Identify>,
        verifier: Option<Arc<dyn Verifier>>,
    ) -> Self {
        let (framing, options) = (listener.framing(SocketType::Pub), Arc::new(options));
        let subscriptions = Arc::<Mutex<Subscriptions>>::default();
        let shared = Arc::clone(&subscriptions);
        let proofs = verifier.map(|it| Arc::new(ProofTaker::new(it, Arc::clone(&shared), framing)));
        let serve = move |mut link: Link, peer| {
            let entry = Registration::new(&shared, &link, framing, peer);
            let (identify, proofs) = (Arc::clone(&identify), proofs.clone());
            async move {
                let result = match framing {
                    Framing::Tcp => {
                        entry.follow_hello(&mut link, |hello| identify(hello, peer)).await
                    }
                    _ => entry.follow(&mut link, proofs.as_ref()).await,
                };
                log_end(peer, result);
            }
        };
        let limits = &capacity.0.limits;
        Self {
            backlog: Budget::new(limits.publish_backlog),
            max_wait: limits.publish_patience,
            acceptor: Acceptor::spawn(listener, SocketType::Pub, options.clone(), capacity, serve),
            framing,
            zmq_filtering,
            options,
            subscriptions,
        }
    }

    /// Waits for capacity to publish a packed envelope. Sending is a separate step that cannot fail
    /// or wait, so that a publish can go out on several transports or on none.
    ///
    /// While the backlog is full, the subscribers that have sent no hello are disconnected, and then
    /// those furthest behind. If all are about as far behind, it is the caller who is too fast, and
    /// it gets [`Error::Overloaded`].
    ///
    /// If the future or the reservation is dropped, nothing is sent.
    pub async fn reserve(&self, envelope: Bytes) -> Result<Reservation<'_>, Error> {
        self.reserve_for(envelope, 0).await
    }

    /// As [`reserve`](Self::reserve), with capacity to tell shared links that the publish is for
    /// this many minions.
    pub async fn reserve_for(
        &self,
        envelope: Bytes,
        minions: usize,
    ) -> Result<Reservation<'_>, Error> {
        self.options.check_size(envelope.len())?;
        let frame = self.framing.encode_publish(envelope)?;
        let tickets = if self.framing == Framing::Tcp { 0 } else { minions };
        let size = frame.len().saturating_add(tickets.saturating_mul(size_of::<Ticket>()));
        let mut free = pin!(self.backlog.take(size.max(MIN_CHARGE)));
        let since = Instant::now();
        let share = loop {
            match timeout(EVICTION_PAUSE, &mut free).await {
                Ok(share) => break share,
                Err(_) if self.drop_unidentified() || since.elapsed() < self.max_wait => {}
                // No subscriber is left to disconnect, so unsent reservations must be filling the
                // backlog.
                Err(_) if since.elapsed() > self.max_wait.saturating_add(EVICTION_TIME) => {
                    count("salt_publishes_refused_total", &[]);
                    return Err(Error::Overloaded("the publish does not fit in `publish_backlog`"));
                }
                Err(_) => self.drop_slowest()?,
            }
        };
        if self.framing == Framing::Tcp {
            // A TCP minion gets no sign that it was accepted, and may be waiting for this publish.
            self.acceptor.catch_up().await;
        }
        let gauge = Held::new("salt_publish_backlog_bytes", &[], frame.len());
        // The share goes back to the backlog when the last subscriber has been sent the frame.
        Ok(Reservation { publisher: self, frame: holding(frame, (share, gauge)) })
    }

    /// Disconnects the TCP subscribers whose hello is overdue, and says whether there were any.
    fn drop_unidentified(&self) -> bool {
        let (mut subscriptions, mut dropped) = (self.subscriptions.lock(), false);
        while subscriptions.unidentified.evict_oldest(HELLO_GRACE.min(self.max_wait)) {
            dropped = true;
        }
        dropped
    }

    fn drop_slowest(&self) -> Result<(), Error> {
        let subscriptions = self.subscriptions.lock();
        let links = || subscriptions.all().filter(|link| !link.has_ended());
        let worst = links().map(Handle::queued_bytes).max().unwrap_or(0);
        let is_slow = |link: &Handle| link.queued_bytes() > worst / 2;
        if worst > 0 && links().all(is_slow) {
            count("salt_publishes_refused_total", &[]);
            return Err(Error::Overloaded("the subscribers cannot keep up with the publishes"));
        }
        for link in links().filter(|link| is_slow(link)) {
            link.abort(Error::Overloaded("the subscriber fell too far behind"));
        }
        Ok(())
    }

    /// The address at the other end of each ZeroMQ or WebSocket link that may have anonymous
    /// subscribers behind it. Dropping the future changes nothing.
    pub async fn anonymous_peers(&self) -> Vec<IpAddr> {
        self.acceptor.catch_up().await;
        self.subscriptions.lock().anonymous_peers()
    }

    /// A count that grows whenever a subscriber begins to get publishes.
    pub fn subscriptions_made(&self) -> u64 {
        self.subscriptions.lock().made
    }

    /// Closes the TCP links that were identified as this minion, and revokes its proofs.
    pub fn disconnect(&self, minion: &MinionId) {
        let (mut subscriptions, mut presences) = (self.subscriptions.lock(), Vec::new());
        if self.framing == Framing::Tcp {
            subscriptions.exactly(id_topic(minion)).for_each(|(_, link)| link.abort(Error::Closed));
        }
        for (id, ticket) in subscriptions.proven.of(minion).to_vec() {
            presences.extend(subscriptions.proven.remove(id, ticket));
            if let Some(link) = subscriptions.get(id) {
                link.send(self.framing.encode_notice(&Notice::Verdict(ticket, false)));
            }
        }
        drop(subscriptions);
    }

    /// Closes the port, and each link once it has sent its backlog or `grace` has passed.
    ///
    /// If the future is dropped, the shutdown goes on in the background.
    pub async fn shutdown(&self, grace: Duration) {
        self.acceptor.shutdown(grace).await;
    }

    /// Closes the port and every link without waiting, as dropping it does.
    pub fn abort(&self) {
        self.acceptor.abort();
    }
}

impl Reservation<'_> {
    /// Queues the publish for each subscriber that should get it.
    pub fn send(self, audience: Audience<'_>) {
        let Self { publisher, frame } = self;
        count("salt_publishes_total", &[]);
        let mut subscriptions = publisher.subscriptions.lock();
        subscriptions.unidentified.keep(&frame, audience);
        let Publisher { framing, zmq_filtering, .. } = *publisher;
        Delivery { subscriptions: &subscriptions, framing, zmq_filtering, frame: &frame }
            .send(audience);
    }
}
