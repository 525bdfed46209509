use std::fmt;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use crate::lock::Mutex;
use bytes::Bytes;
use salt_proto::MinionId;
use salt_proto::frame::Route;
use salt_proto::frame::zmtp::{self, Control, SocketType};
use tokio::time::{Instant, timeout};

use crate::acceptor::{Acceptor, log_end};
use crate::audience::{Audience, SubscriberId};
use crate::capacity::Budget;
use crate::link::{Event, Framing, Handle, Link, holding};
use crate::meter::{Held, count};
use crate::subscriptions::{Subscriptions, id_topic};
use crate::{Capacity, Error, LinkOptions, Listener};

/// Each publish counts as at least this many bytes, which also bounds how many the backlog holds.
const MIN_CHARGE: usize = 32 << 10;
/// How often a publish that waits for a full backlog looks for subscribers to disconnect.
const EVICTION_PAUSE: Duration = Duration::from_millis(10);
/// Far longer than disconnected subscribers take to free their part of the backlog.
const EVICTION_TIME: Duration = Duration::from_secs(5);
/// How long a TCP subscriber has to send its hello while the backlog is full.
const HELLO_GRACE: Duration = Duration::from_secs(1);

/// The master's end of the publish channel.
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

/// Who a TCP subscriber proved to be.
pub struct SubscriberIdentity {
    id: MinionId,
    _presence: Box<dyn Send>,
}

impl SubscriberIdentity {
    /// `presence` is dropped when the subscriber's link ends.
    pub fn new(id: MinionId, presence: impl Send + 'static) -> Self {
        Self { id, _presence: Box::new(presence) }
    }
}

impl fmt::Debug for SubscriberIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SubscriberIdentity").field(&self.id).finish()
    }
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
    /// ZeroMQ subscribers are anonymous, and with `zmq_filtering` choose publishes by topic.
    pub fn start(
        listener: Listener,
        options: LinkOptions,
        capacity: Capacity,
        zmq_filtering: bool,
        identify: impl Fn(Bytes, SocketAddr) -> Option<SubscriberIdentity> + Send + Sync + 'static,
    ) -> Self {
        let (framing, options) = (listener.framing(SocketType::Pub), Arc::new(options));
        let subscriptions = Arc::<Mutex<Subscriptions>>::default();
        let (shared, identify) = (Arc::clone(&subscriptions), Arc::new(identify));
        let serve = move |mut link: Link, peer| {
            let (entry, identify) =
                (Registration::new(&shared, &link, framing), Arc::clone(&identify));
            async move {
                let result = match framing {
                    Framing::Zmtp => entry.follow_topics(&mut link).await,
                    Framing::Tcp => {
                        entry.follow_hello(&mut link, |hello| identify(hello, peer)).await
                    }
                    #[cfg(feature = "ws")]
                    Framing::WebSocket(_) => entry.follow_all(&mut link).await,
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
        self.options.check_size(envelope.len())?;
        let frame = self.framing.encode_publish(envelope)?;
        let mut free = pin!(self.backlog.take(frame.len().max(MIN_CHARGE)));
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

    /// The address at the other end of each link. Dropping the future changes nothing.
    pub async fn peers(&self) -> Vec<std::net::IpAddr> {
        self.acceptor.peers().await
    }

    /// A count that grows whenever a subscriber begins to get publishes.
    pub fn subscriptions_made(&self) -> u64 {
        self.subscriptions.lock().made
    }

    /// Closes the TCP links that were identified as this minion.
    pub fn disconnect(&self, minion: &MinionId) {
        if self.framing == Framing::Tcp {
            let subscriptions = self.subscriptions.lock();
            subscriptions.exactly(id_topic(minion)).for_each(|(_, link)| link.abort(Error::Closed));
        }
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
        let send_zmtp = |route: Route, matched_on: &Bytes| {
            let prefix = zmtp::encode_prefix(&route, frame.len());
            let links = subscriptions.matching(matched_on);
            links.for_each(|link| link.send([prefix.clone(), frame.clone()]));
        };
        let send_topic = |topic: Bytes| send_zmtp(zmtp::topic_route(&topic), &topic);
        match (publisher.framing, audience) {
            (Framing::Zmtp, _) if !publisher.zmq_filtering => send_zmtp(Route::default(), &frame),
            (Framing::Zmtp, Audience::Everyone) => send_topic(zmtp::BROADCAST_TOPIC.into()),
            (Framing::Zmtp, Audience::Minions(ids)) => {
                let topics = ids.iter().map(zmtp::minion_topic);
                topics.chain([zmtp::SYNDIC_TOPIC.into()]).for_each(send_topic);
            }
            (Framing::Tcp, Audience::Everyone) => {
                subscriptions.all().for_each(|link| link.send([frame.clone()]));
            }
            (Framing::Tcp, Audience::Minions(ids)) => {
                for topic in ids.iter().map(id_topic) {
                    subscriptions.exactly(topic).for_each(|(_, link)| link.send([frame.clone()]));
                }
            }
            #[cfg(feature = "ws")]
            (Framing::WebSocket(_), _) => {
                subscriptions.matching(&frame).for_each(|link| link.send([frame.clone()]));
            }
        }
    }
}

/// A link's entry in the subscriptions, until this is dropped.
struct Registration {
    subscriptions: Arc<Mutex<Subscriptions>>,
    id: SubscriberId,
}

impl Registration {
    fn new(subscriptions: &Arc<Mutex<Subscriptions>>, link: &Link, framing: Framing) -> Self {
        let (mut locked, link) = (subscriptions.lock(), link.handle().clone());
        let id =
            if framing == Framing::Tcp { locked.add_unidentified(link) } else { locked.add(link) };
        Self { subscriptions: Arc::clone(subscriptions), id }
    }

    async fn follow_topics(&self, link: &mut Link) -> Result<(), Error> {
        link.accept().await?;
        while let Some(event) = link.next().await? {
            let command = match event {
                Event::Control(command) => Some(command),
                Event::Message { payload, .. } => Control::from_message(&payload),
                Event::Oversized { .. } => {
                    return Err(Error::Unexpected("an oversized subscription"));
                }
            };
            match command {
                Some(Control::Subscribe(topic)) => {
                    self.subscriptions.lock().subscribe_prefix(self.id, topic)?;
                }
                Some(Control::Cancel(topic)) => self.subscriptions.lock().cancel(self.id, topic),
                _ => {}
            }
        }
        Ok(())
    }

    /// A publish must not be queued before the answer to the handshake, nor missed after it.
    #[cfg(feature = "ws")]
    async fn follow_all(&self, link: &mut Link) -> Result<(), Error> {
        link.accept().await?;
        self.subscriptions.lock().subscribe(self.id, Bytes::new());
        while link.next().await?.is_some() {}
        Ok(())
    }

    async fn follow_hello(
        &self,
        link: &mut Link,
        identify: impl FnOnce(Bytes) -> Option<SubscriberIdentity>,
    ) -> Result<(), Error> {
        link.accept().await?;
        let hello = Box::pin(timeout(link.options().handshake_timeout, link.next_message())).await;
        let identity = match hello.map_err(|_| Error::TimedOut("the subscriber's hello"))?? {
            Some(Event::Message { payload, .. }) => identify(payload).ok_or(Error::Closed)?,
            Some(_) => return Err(Error::Unexpected("an oversized hello")),
            None => return Ok(()),
        };
        link.handle().authenticate();
        self.subscriptions.lock().identify(self.id, &identity.id);
        while link.next().await?.is_some() {}
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.subscriptions.lock().remove(self.id);
    }
}
