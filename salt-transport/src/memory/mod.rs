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

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use salt_proto::Transport;
use tokio::time::{Instant, sleep};

use crate::net::{Source, Stream};
use crate::{LinkOptions, Listener};
use stream::{End, Wire};

/// The first port that `listen` picks by itself.
const FIRST_FREE_PORT: u16 = 49_152;
/// How often a connection is tried again across a partition.
const SYN_INTERVAL: Duration = Duration::from_secs(1);

/// Named hosts and the links between them. Clones are the same network.
#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    hosts: BTreeMap<String, HostId>,
    ports: BTreeMap<(HostId, u16), Backlog>,
    paths: BTreeMap<Pair, Path>,
    wires: BTreeMap<u64, Wire>,
    next_wire: u64,
}

type HostId = u32;

/// Two hosts, the lower first.
type Pair = (HostId, HostId);

#[derive(Clone, Copy, Default)]
struct Path {
    delay: Duration,
    partitioned_since: Option<Instant>,
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<(End, SocketAddr)>,
    acceptor: Option<Waker>,
}

impl Network {
    /// A network with no delay and no faults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The host of this name, which is made on first use.
    pub fn host(&self, name: &str) -> Host {
        let hosts = &mut self.0.lock().hosts;
        let next = hosts.len() as HostId + 1;
        Host { network: self.clone(), id: *hosts.entry(name.to_owned()).or_insert(next) }
    }

    /// Makes `name` mean another host from now on, as a changed DNS record does.
    pub fn point(&self, name: &str, at: &str) {
        let id = self.host(at).id;
        self.0.lock().hosts.insert(name.to_owned(), id);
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
        self.0.lock().wires.len()
    }

    fn change(&self, a: &str, b: &str, on_path: impl FnOnce(&mut Path), on_wire: fn(&mut Wire)) {
        let pair = pair(self.host(a).id, self.host(b).id);
        let mut state = self.0.lock();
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
        Arc::ptr_eq(&self.0, &other.0)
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
        let mut state = self.network.0.lock();
        let mut candidates = if port == 0 { FIRST_FREE_PORT..=u16::MAX } else { port..=port };
        let port = candidates.find(|port| !state.ports.contains_key(&(self.id, *port)));
        let port = port.ok_or(io::ErrorKind::AddrInUse)?;
        state.ports.insert((self.id, port), Backlog::default());
        drop(state);
        let source = Source::Memory(Port { host: self.clone(), port });
        Listener::new(transport, source, self.address(port))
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
        let path = || self.network.0.lock().paths.get(&hosts).copied().unwrap_or_default();
        if !path().delay.is_zero() {
            sleep(path().delay.saturating_mul(2)).await;
        }
        while path().partitioned_since.is_some() {
            sleep(SYN_INTERVAL).await;
        }
        let state = &mut *self.network.0.lock();
        let backlog =
            state.ports.get_mut(&(server, port)).ok_or(io::ErrorKind::ConnectionRefused)?;
        state.next_wire += 1;
        state.wires.insert(state.next_wire, Wire::new(hosts));
        let [near, far] = End::both(&self.network, state.next_wire);
        backlog.waiting.push_back((far, self.address(state.next_wire as u16)));
        backlog.acceptor.take().into_iter().for_each(Waker::wake);
        Ok(near.into_stream(options))
    }
}

/// An open port, until this is dropped.
#[derive(Debug)]
pub(crate) struct Port {
    host: Host,
    port: u16,
}

impl Port {
    pub(crate) async fn accept(&self, options: &LinkOptions) -> (Stream, SocketAddr) {
        let (end, peer) = poll_fn(|cx| {
            let mut state = self.host.network.0.lock();
            let backlog = state.ports.entry((self.host.id, self.port)).or_default();
            backlog.acceptor = Some(cx.waker().clone());
            backlog.waiting.pop_front().map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        (end.into_stream(options), peer)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let backlog = self.host.network.0.lock().ports.remove(&(self.host.id, self.port));
        // Its ends take the lock as they close.
        drop(backlog);
    }
}
