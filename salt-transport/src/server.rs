use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use salt_proto::frame::Route;
use salt_proto::frame::zmtp::SocketType;

use crate::acceptor::{Acceptor, log_end};
use crate::capacity::Charge;
use crate::link::{Claim, Event, Framing, Link, holding};
use crate::{Capacity, Error, LinkOptions, Listener};

/// The master's end of the request channel, which accepts connections and passes each request to a
/// handler.
///
/// ```
/// # use std::time::Duration;
/// # use salt_proto::{Envelope, Load, Map, Transport, msgpack};
/// # use salt_transport::*;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let listener = Listener::bind(Transport::ZeroMq, "127.0.0.1:0".parse()?)?;
/// # let port = listener.local_addr().port();
/// let refusal = msgpack::pack(&Map::new().with("error", "too large").into())?;
/// let echo = move |incoming: Incoming| match incoming.envelope {
///     Ok(envelope) => incoming.responder.send(envelope),
///     Err(_) => incoming.responder.send(refusal.clone().into()),
/// };
/// let server = RequestServer::start(listener, LinkOptions::default(), Capacity::default(), echo);
/// # let endpoint = Endpoint::new(Transport::ZeroMq, "127.0.0.1", port);
/// # let client = RequestClient::new(endpoint, LinkOptions::default());
/// # let request = Envelope::new(Load::Clear(Map::new().with("cmd", "ping"))).pack()?;
/// # let reply = client.request(request.clone(), Duration::from_secs(60)).await?;
/// # assert_eq!(reply, request); // This server echoes each request.
///
/// // When it is time to stop:
/// server.shutdown(Duration::from_secs(5)).await;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct RequestServer {
    acceptor: Acceptor,
}

/// One request, and the way to answer it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Incoming {
    /// The packed envelope, or [`Error::TooLarge`] for one that was discarded. That one should
    /// be answered too, or its sender waits out its time-out and then sends it again.
    pub envelope: Result<Bytes, Error>,
    /// Takes the reply.
    pub responder: Responder,
}

/// Answers one request, from any task and at any time. Dropping it sends nothing.
#[derive(Debug)]
pub struct Responder {
    claim: Claim,
    framing: Framing,
    route: Route,
    peer: SocketAddr,
    /// A large request counts against the server's limits until it is answered.
    _charge: Option<Charge>,
}

impl RequestServer {
    /// Starts serving. `handler` runs on the link's own task, so it must hand slow work elsewhere.
    pub fn start(
        listener: Listener,
        options: LinkOptions,
        capacity: Capacity,
        handler: impl Fn(Incoming) + Send + Sync + 'static,
    ) -> Self {
        let (framing, handler) = (listener.framing(SocketType::Router), Arc::new(handler));
        let serve = move |mut link: Link, peer| {
            let handler = Arc::clone(&handler);
            async move { log_end(peer, read_requests(&mut link, framing, peer, &*handler).await) }
        };
        let options = Arc::new(options);
        Self { acceptor: Acceptor::spawn(listener, SocketType::Router, options, capacity, serve) }
    }

    /// Closes the port, and each link once its requests are answered or `grace` has passed.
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

async fn read_requests(
    link: &mut Link,
    framing: Framing,
    peer: SocketAddr,
    handler: &impl Fn(Incoming),
) -> Result<(), Error> {
    link.accept().await?;
    while let Some(event) = link.next().await? {
        let (route, envelope, charge) = match event {
            Event::Message { route, payload, charge } => (route, Ok(payload), charge),
            Event::Oversized { route, size } => (route, Err(link.options().too_large(size)), None),
            Event::Control(_) => continue,
        };
        let claim = link.handle().claim();
        let responder = Responder { claim, framing, route, peer, _charge: charge };
        handler(Incoming { envelope, responder });
    }
    Ok(())
}

impl Responder {
    /// The other end of the link, which may be a broker or a balancer.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Records that this request proved who sent it. From then on the link's large messages do
    /// not compete with those of anonymous links, and it may sit idle.
    pub fn authenticate(&self) {
        self.claim.link().authenticate();
    }

    /// Whether the link can still carry the reply.
    pub fn is_connected(&self) -> bool {
        !self.claim.link().has_ended()
    }

    /// Gives up without a reply. A ZeroMQ or WebSocket link closes once it is idle, so that its
    /// client need not wait. A TCP link stays open, since closing it would hang a stock minion.
    pub fn abandon(self) {
        if self.framing != Framing::Tcp {
            self.claim.link().finish();
        }
    }

    /// Queues the reply, which must be one packed value. Its size is the caller's to limit.
    pub fn send(self, reply: Bytes) {
        self.send_with(reply, |last| last);
    }

    /// Like [`send`](Self::send), and keeps `held` until the reply is written or the link ends.
    ///
    /// Use it to count unread replies against a limit, with a semaphore's permit. `held` is dropped
    /// under the link's lock, so its `Drop` must not block or use the link.
    pub fn send_holding(self, reply: Bytes, held: impl Send + 'static) {
        self.send_with(reply, |bytes| holding(bytes, held));
    }

    fn send_with(self, reply: Bytes, wrap_last: impl FnOnce(Bytes) -> Bytes) {
        match self.framing.encode(&self.route, reply) {
            Ok([whole, rest]) if rest.is_empty() => self.claim.link().send([wrap_last(whole)]),
            Ok([head, body]) => self.claim.link().send([head, wrap_last(body)]),
            Err(error) => tracing::error!(%error, "a reply is not valid MessagePack"),
        }
    }
}
