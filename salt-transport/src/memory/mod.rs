//! A network in memory, for tests and simulations.
//!
//! It has no sockets, tasks or randomness and keeps tokio's time, so under a paused clock an hour
//! passes in an instant and a run can be repeated.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> std::io::Result<()> {
//! use salt_proto::Transport;
//! use salt_transport::{Endpoint, LinkOptions, memory::Network};
//!
//! let network = Network::new();
//! let _listener = network.host("master").listen(Transport::Tcp, 4506)?;
//! let endpoint = Endpoint::new(Transport::Tcp, "master", 4506).via(network.host("web1"));
//! assert!(endpoint.probe(&LinkOptions::default()).await.is_ok());
//! # Ok(()) }
//! ```

mod stream;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::lock::Mutex;
use salt_proto::Transport;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

pub(crate) use stream::End;

use crate::net::{Source, Stream};
use crate::{LinkOptions, Listener};
use stream::{HostId, Pair, Path, Wire, Wiring};

/// The first port that `listen` picks by itself.
const FIRST_FREE_PORT: u16 = 49_152;
/// How often a connection is tried again across a partition.
const SYN_INTERVAL: Duration = Duration::from_secs(1);

/// Named hosts and the links between them. Clones are the same network.
#[derive(Clone, Default)]
pub struct Network {
    directory: Arc<Mutex<Directory>>,
    wiring: Arc<Mutex<Wiring>>,
}

#[derive(Default)]
struct Directory {
    hosts: BTreeMap<String, HostId>,
    /// Each port's connections that await acceptance. A port is free once its receiver is dropped.
    ports: BTreeMap<(HostId, u16), mpsc::UnboundedSender<(End, SocketAddr)>>,
}

impl Network {
    /// A network with no delay and no faults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The host of this name, which is made on first use.
    pub fn host(&self, name: &str) -> Host {
        let hosts = &mut self.directory.lock().hosts;
        let next = hosts.len() as HostId + 1;
        Host { network: self.clone(), id: *hosts.entry(name.to_owned()).or_insert(next) }
    }

    /// Makes `name` mean another host from now on, as a changed DNS record does.
    pub fn point(&self, name: &str, at: &str) {
        let id = self.host(at).id;
        self.directory.lock().hosts.insert(name.to_owned(), id);
    }

    /// Sets the time that bytes take between two hosts, each way. Their order is kept.
    pub fn set_delay(&self, a: &str, b: &str, delay: Duration) {
        self.change(a, b, |path| path.delay = delay, |_| {});
    }

    /// Resets the links between two hosts. Bytes on their way are lost.
    pub fn cut(&self, a: &str, b: &str) {
        self.change(a, b, |_| {}, |wire| wire.is_reset = true);
    }

    /// Lets nothing more pass on the present links between two hosts, as when a NAT forgets them.
    /// New links work.
    pub fn silence(&self, a: &str, b: &str) {
        self.change(a, b, |_| {}, |wire| _ = wire.silent_since.get_or_insert_with(Instant::now));
    }

    /// Lets nothing pass between two hosts until [`heal`](Self::heal), and tells neither.
    ///
    /// As with TCP, bytes wait, and an end with keepalive gives up after its bound.
    pub fn partition(&self, a: &str, b: &str) {
        self.change(
            a,
            b,
            |path| _ = path.partitioned_since.get_or_insert_with(Instant::now),
            |_| {},
        );
    }

    /// Ends a partition.
    pub fn heal(&self, a: &str, b: &str) {
        self.change(a, b, |path| path.partitioned_since = None, |_| {});
    }

    /// How many links have an end that is still open.
    pub fn links(&self) -> usize {
        self.wiring.lock().wires.len()
    }

    fn change(&self, a: &str, b: &str, on_path: impl FnOnce(&mut Path), on_wire: fn(&mut Wire)) {
        let pair = pair(self.host(a).id, self.host(b).id);
        let mut state = self.wiring.lock();
        on_path(state.paths.entry(pair).or_default());
        for wire in state.wires.values_mut().filter(|wire| wire.hosts == pair) {
            on_wire(wire);
            wire.wake();
        }
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}

impl PartialEq for Network {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.wiring, &other.wiring)
    }
}

impl Eq for Network {}

fn pair(a: HostId, b: HostId) -> Pair {
    (a.min(b), a.max(b))
}

/// One machine on a [`Network`]. See also [`Endpoint::via`](crate::Endpoint::via).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    network: Network,
    id: HostId,
}

impl Host {
    /// Opens a port; 0 picks a free one.
    pub fn listen(&self, transport: Transport, port: u16) -> io::Result<Listener> {
        let ports = &mut self.network.directory.lock().ports;
        let mut candidates = if port == 0 { FIRST_FREE_PORT..=u16::MAX } else { port..=port };
        let is_free = |port: &u16| ports.get(&(self.id, *port)).is_none_or(|open| open.is_closed());
        let port = candidates.find(is_free).ok_or(io::ErrorKind::AddrInUse)?;
        // Bounded by the connections that this process opens, since no outside peer can reach it.
        let (sender, backlog) = mpsc::unbounded_channel();
        ports.insert((self.id, port), sender);
        Listener::new(transport, Source::Memory(backlog), self.address(port))
    }

    /// A made-up address in 10.0.0.0/8, for logs and peers to show.
    fn address(&self, port: u16) -> SocketAddr {
        (Ipv4Addr::from_bits(10 << 24 | self.id), port).into()
    }

    pub(crate) async fn connect(
        &self,
        host: &str,
        port: u16,
        options: &LinkOptions,
    ) -> io::Result<Stream> {
        let server = self.network.host(host).id;
        let hosts = pair(self.id, server);
        let path = || self.network.wiring.lock().paths.get(&hosts).copied().unwrap_or_default();
        if !path().delay.is_zero() {
            sleep(path().delay.saturating_mul(2)).await;
        }
        while path().partitioned_since.is_some() {
            sleep(SYN_INTERVAL).await;
        }
        let backlog = self.network.directory.lock().ports.get(&(server, port)).cloned();
        let backlog = backlog.filter(|backlog| !backlog.is_closed());
        let backlog = backlog.ok_or(io::ErrorKind::ConnectionRefused)?;
        let [near, far] = End::connect(&self.network.wiring, hosts);
        // If the port has closed meanwhile, this closes the connection.
        let _ = backlog.send((far, self.address(near.wire as u16)));
        Ok(near.into_stream(options))
    }
}
