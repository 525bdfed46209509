use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::lock::Mutex;
use bytes::Bytes;
use salt_proto::frame::zmtp::SocketType;
use salt_proto::frame::{tcp, zmtp};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::link::{Claim, Event, Framing, Handle, Link};
use crate::{Endpoint, Error, LinkOptions, RequestError};

/// Requests under way on the one TCP link. Further ones wait.
const MAX_MULTIPLEXED: usize = 256;

/// The minion's end of the request channel, which sends packed requests to a master and waits for
/// the replies. Clones share its connections.
///
/// ```
/// # use std::time::Duration;
/// # use salt_proto::{Envelope, Load, Map, Transport, msgpack};
/// # use salt_transport::*;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let listener = Listener::bind(Transport::ZeroMq, "127.0.0.1:0".parse()?)?;
/// # let port = listener.local_addr().port();
/// # let refusal = msgpack::pack(&Map::new().with("error", "too large").into())?;
/// # let echo = move |incoming: Incoming| match incoming.envelope {
/// #     Ok(envelope) => incoming.responder.send(envelope),
/// #     Err(_) => incoming.responder.send(refusal.clone().into()),
/// # };
/// # let _server = RequestServer::start(listener, Default::default(), Capacity::default(), echo);
/// let endpoint = Endpoint::new(Transport::ZeroMq, "127.0.0.1", port);
/// let client = RequestClient::new(endpoint, LinkOptions::default());
///
/// let request = Envelope::new(Load::Clear(Map::new().with("cmd", "ping"))).pack()?;
/// let reply = client.request(request.clone(), Duration::from_secs(60)).await?;
/// assert_eq!(reply, request); // This server echoes each request.
/// # Ok(()) }
/// ```
///
/// It connects when it has a request, and again whenever a link is lost.
///
/// A reply can reach only the attempt that asked for it. On TCP it is matched by id. Stock
/// masters allow no id on ZeroMQ or WebSocket, so there a link carries one request at a time. On
/// all, a link takes no more requests once one of them was given up.
#[derive(Clone, Debug)]
pub struct RequestClient(Arc<Connections>);

#[derive(Debug)]
struct Connections {
    endpoint: Endpoint,
    options: Arc<LinkOptions>,
    framing: Framing,
    permits: Semaphore,
    links: Mutex<Vec<Arc<Connection>>>,
    /// Held while connecting on TCP, so that a burst of requests opens one link.
    connecting: tokio::sync::Mutex<()>,
    next_id: AtomicU64,
}

/// `None` once the link has ended.
type Waiting = Mutex<Option<BTreeMap<u64, oneshot::Sender<Result<Bytes, Error>>>>>;

#[derive(Debug)]
struct Connection {
    handle: Handle,
    waiting: Arc<Waiting>,
    _driver: AbortOnDropHandle<()>,
}

impl RequestClient {
    /// A client that has not connected yet.
    pub fn new(endpoint: Endpoint, options: LinkOptions) -> Self {
        let framing = endpoint.framing(SocketType::Req);
        let permits = concurrency(framing, &options);
        Self(Arc::new(Connections {
            endpoint,
            options: Arc::new(options),
            framing,
            permits: Semaphore::new(permits),
            links: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            next_id: AtomicU64::new(1),
        }))
    }

    /// Where requests go.
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// How many requests can be under way before further ones wait.
    pub fn concurrency(&self) -> usize {
        concurrency(self.0.framing, &self.0.options)
    }

    /// Puts later requests on new links. Those under way are not disturbed.
    ///
    /// Call it after a reply that belongs to another request. On a link that matches replies by
    /// their order, one stray reply would otherwise shift all that follow.
    pub fn retire_links(&self) {
        self.0.links.lock().drain(..).for_each(|link| link.handle.finish());
    }

    /// Sends a packed envelope, once, and waits for the packed reply. `timeout` covers connecting.
    ///
    /// If the future is dropped, the request may still arrive, and its reply is discarded.
    pub async fn request(&self, envelope: Bytes, timeout: Duration) -> Result<Bytes, RequestError> {
        let mut sent = false;
        let result = tokio::time::timeout(timeout, self.0.exchange(envelope, &mut sent)).await;
        let awaited = if sent { "the reply" } else { "a connection" };
        result
            .unwrap_or(Err(Error::TimedOut(awaited)))
            .map_err(|cause| RequestError { cause, sent })
    }
}

fn concurrency(framing: Framing, options: &LinkOptions) -> usize {
    match framing {
        Framing::Tcp => MAX_MULTIPLEXED,
        _ => options.max_request_links.clamp(1, Semaphore::MAX_PERMITS),
    }
}

impl Connections {
    async fn exchange(&self, envelope: Bytes, sent: &mut bool) -> Result<Bytes, Error> {
        self.options.check_size(envelope.len())?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let route = match self.framing {
            Framing::Tcp => tcp::request_route(id),
            _ => zmtp::request_route(),
        };
        let pieces = self.framing.encode(&route, envelope)?;
        let _permit = self.permits.acquire().await;
        let (connection, claim) = match self.claim_open_link() {
            Some(claimed) => claimed,
            None => Box::pin(self.connect()).await?,
        };

        let (answer, reply) = oneshot::channel();
        let mut attempt =
            Attempt { connections: self, connection, id, answered: false, _claim: claim };
        let Connection { handle, waiting, .. } = &*attempt.connection;
        waiting.lock().as_mut().ok_or_else(|| handle.end_reason())?.insert(id, answer);
        handle.send(pieces);
        *sent = true;
        let reply = reply.await.map_err(|_| handle.end_reason())?;
        attempt.answered = true;
        reply
    }

    fn claim_open_link(&self) -> Option<(Arc<Connection>, Claim)> {
        let limit = if self.framing == Framing::Tcp { MAX_MULTIPLEXED } else { 1 };
        let mut links = self.links.lock();
        links.retain(|link| link.handle.is_open());
        links
            .iter()
            .find_map(|link| link.handle.try_claim(limit).map(|claim| (link.clone(), claim)))
    }

    async fn connect(&self) -> Result<(Arc<Connection>, Claim), Error> {
        let _guard = match self.framing {
            Framing::Tcp => Some(self.connecting.lock().await),
            _ => None,
        };
        if let Some(claimed) = self.claim_open_link() {
            return Ok(claimed);
        }
        let link = Link::connect(&self.endpoint, SocketType::Req, &self.options).await?;
        let (handle, claim) = (link.handle().clone(), link.handle().claim());
        let waiting = Arc::new(Mutex::new(Some(BTreeMap::new())));
        let driver = tokio::spawn(drive(link, self.framing, Arc::clone(&waiting)));
        let connection =
            Arc::new(Connection { handle, waiting, _driver: AbortOnDropHandle::new(driver) });
        self.links.lock().push(Arc::clone(&connection));
        Ok((connection, claim))
    }
}

/// On drop, retires its link unless the reply came. The claim is released only afterwards, so no
/// other request can use the link in between.
struct Attempt<'a> {
    connections: &'a Connections,
    connection: Arc<Connection>,
    id: u64,
    answered: bool,
    _claim: Claim,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.answered {
            self.connection.handle.finish();
            self.connection.waiting.lock().as_mut().map(|waiting| waiting.remove(&self.id));
            self.connections.links.lock().retain(|link| !Arc::ptr_eq(link, &self.connection));
        }
    }
}

async fn drive(mut link: Link, framing: Framing, waiting: Arc<Waiting>) {
    if let Err(error) = deliver_replies(&mut link, framing, &waiting).await {
        link.handle().abort(error);
    }
    *waiting.lock() = None;
}

async fn deliver_replies(
    link: &mut Link,
    framing: Framing,
    waiting: &Waiting,
) -> Result<(), Error> {
    while let Some(event) = link.next().await? {
        let (route, reply) = match event {
            Event::Message { route, payload, .. } => (route, Ok(payload)),
            Event::Oversized { route, size } => (route, Err(link.options().too_large(size))),
            Event::Control(_) => continue,
        };
        let mut waiting = waiting.lock();
        let Some(waiting) = waiting.as_mut() else { break };
        let caller = match framing {
            Framing::Tcp => tcp::request_id(&route).and_then(|id| waiting.remove(&id)),
            _ => Some(waiting.pop_first().ok_or(Error::Unexpected("a reply to no request"))?.1),
        };
        if let Some(caller) = caller {
            let _ = caller.send(reply);
        }
    }
    Ok(())
}
