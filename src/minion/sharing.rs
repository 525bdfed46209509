//! A minion's connections: its own, or shared with the other minions of its process.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use salt_proto::Transport;
use salt_transport::lock::Mutex;
use salt_transport::{Backoff, Endpoint, Error, RequestClient, RequestError, Subscriber, Topics};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::feed::{Feed, Hub};
use super::storage::Storage;
use crate::config::{MinionConfig, SslConfig};

/// Requests under way to one master. More would only queue there, and time out.
const MAX_SHARED_REQUESTS: usize = 16;
/// How many of them one minion may have, so that its slow requests hold up no other's.
const MAX_REQUESTS_PER_MINION: usize = 4;
/// The capacity that a minion's own links reserve for a sign-in and for a check of the master.
const RESERVED_REQUESTS: usize = 2;

/// Connections that several minions share. Clones are the same set.
///
/// Minions with the same master, transport and `ssl` send their requests over up to 16 links, or
/// one on TCP, and get their jobs from one link. On TCP each keeps a publish link of its own.
/// A link has the size limit and keepalive of the minion that opened it. The minions also share
/// one [`Pool`](crate::Pool), and the flushes of their outboxes to disk.
///
/// ```no_run
/// # use saltstack_sdk::{Minion, config::MinionConfig, minion::SharedLinks};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let (links, mut minions) = (SharedLinks::new(), Vec::new());
/// for id in ["rack1", "rack2"] {
///     let config = MinionConfig::new(id.parse()?, "salt.example.org".parse()?);
///     minions.push(Minion::builder(config).share_links(&links).start().await?);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct SharedLinks {
    clients: Arc<Registry<SharedClient>>,
    hubs: Arc<Registry<Hub>>,
    storage: Storage,
}

impl SharedLinks {
    /// A set with no links yet. Each is closed when its last minion stops.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn storage(&self) -> Storage {
        self.storage.clone()
    }

    pub(super) fn requests(&self, endpoint: Endpoint, config: &MinionConfig) -> Requests {
        let shared = self.clients.find_or_add(
            Port::of(&endpoint, config),
            |_| true,
            || {
                let mut options = config.link_options();
                options.max_request_links = MAX_SHARED_REQUESTS;
                SharedClient {
                    client: RequestClient::new(endpoint, options),
                    permits: Semaphore::new(MAX_SHARED_REQUESTS),
                }
            },
        );
        let (client, permits) = (shared.client.clone(), Semaphore::new(MAX_REQUESTS_PER_MINION));
        Requests { client, permits, shared: Some(shared) }
    }

    pub(super) fn feed(&self, endpoint: Endpoint, config: &MinionConfig) -> Feed {
        let hub = self.hubs.find_or_add(Port::of(&endpoint, config), Hub::is_usable, || {
            let options = config.link_options();
            Hub::start(Subscriber::start(endpoint, options, Topics::all(), Backoff::default()))
        });
        Feed::Shared(hub.join())
    }
}

impl fmt::Debug for SharedLinks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedLinks").finish_non_exhaustive()
    }
}

/// What two minions must agree on to use one link.
#[derive(PartialEq)]
struct Port {
    address: String,
    transport: Transport,
    ssl: Option<SslConfig>,
}

impl Port {
    fn of(endpoint: &Endpoint, config: &MinionConfig) -> Self {
        Self { address: endpoint.to_string(), transport: config.transport, ssl: config.ssl.clone() }
    }
}

struct Registry<T>(Mutex<Vec<(Port, Weak<T>)>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Registry<T> {
    fn find_or_add(
        &self,
        port: Port,
        is_usable: impl Fn(&T) -> bool,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let mut entries = self.0.lock();
        entries.retain(|(_, entry)| entry.upgrade().is_some_and(|entry| is_usable(&entry)));
        let known = entries.iter().find(|(known, _)| *known == port);
        known.and_then(|(_, entry)| entry.upgrade()).unwrap_or_else(|| {
            let entry = Arc::new(make());
            entries.push((port, Arc::downgrade(&entry)));
            entry
        })
    }
}

/// One minion's client of one master's request port.
pub(super) struct Requests {
    client: RequestClient,
    /// Limits this minion's own requests.
    permits: Semaphore,
    /// Set if other minions use the same client.
    shared: Option<Arc<SharedClient>>,
}

struct SharedClient {
    client: RequestClient,
    permits: Semaphore,
}

impl Requests {
    pub(super) fn own(endpoint: Endpoint, config: &MinionConfig) -> Self {
        let mut options = config.link_options();
        options.max_request_links += RESERVED_REQUESTS;
        let client = RequestClient::new(endpoint, options);
        let permits = Semaphore::new(client.concurrency() - RESERVED_REQUESTS);
        Self { client, permits, shared: None }
    }

    /// On shared links `timeout` applies to the wait for a permit, and then afresh. Otherwise a long
    /// queue would send the master only requests that are about to be given up.
    pub(super) async fn request(
        &self,
        envelope: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, RequestError> {
        self.request_within(envelope, timeout, true).await
    }

    /// For sign-ins and checks of the master, which must not wait behind this minion's requests.
    pub(super) async fn request_ahead(
        &self,
        envelope: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, RequestError> {
        self.request_within(envelope, timeout, false).await
    }

    async fn request_within(
        &self,
        envelope: Bytes,
        timeout: Duration,
        needs_own_permit: bool,
    ) -> Result<Bytes, RequestError> {
        let shared = self.shared.as_ref();
        let awaited = match shared {
            Some(_) => "capacity on the shared links",
            None => "capacity on the minion's links",
        };
        let permits = async {
            let own = OptionFuture::from(needs_own_permit.then(|| self.permits.acquire())).await;
            (own, OptionFuture::from(shared.map(|shared| shared.permits.acquire())).await)
        };
        let (since, late) = (Instant::now(), |_| RequestError::unsent(Error::TimedOut(awaited)));
        let _permits = tokio::time::timeout(timeout, permits).await.map_err(late)?;
        let spent = if shared.is_some() { Duration::ZERO } else { since.elapsed() };
        self.client.request(envelope, timeout.saturating_sub(spent)).await
    }

    pub(super) fn retire_links(&self) {
        self.client.retire_links();
    }
}
