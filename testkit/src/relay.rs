use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::free_port;

/// How far a throttled relay reads ahead, as a router's buffer does.
const THROTTLE_BUFFER: Duration = Duration::from_millis(50);

/// The way that bytes cross a [`Relay`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the upstream server.
    Up,
    /// From the upstream server to the client.
    Down,
}

/// A loopback TCP relay that misbehaves on request. Dropping it closes its port and its links.
#[derive(Debug)]
pub struct Relay {
    port: u16,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Debug, Default)]
struct State {
    upstream: u16,
    lanes: Both<Lane>,
    refusing: bool,
    black_hole: bool,
    idle_limit: Option<Duration>,
    accepted: usize,
    links: Vec<Arc<Mutex<Link>>>,
}

#[derive(Debug, Default)]
struct Lane {
    delay: Duration,
    /// Bytes a second, and when all that was read so far will have passed.
    throttle: Option<(u32, Instant)>,
    held: bool,
    cut_after: Option<usize>,
    recorded: Vec<u8>,
}

#[derive(Debug)]
struct Link {
    cut: bool,
    silent: bool,
    last_read: Instant,
    /// Bytes and when each is due. An empty chunk stands for the end of the stream.
    queues: Both<VecDeque<(Instant, Vec<u8>)>>,
}

#[derive(Debug, Default)]
struct Both<T> {
    up: T,
    down: T,
}

impl<T> Both<T> {
    fn get(&mut self, direction: Direction) -> &mut T {
        match direction {
            Direction::Up => &mut self.up,
            Direction::Down => &mut self.down,
        }
    }
}

impl Relay {
    /// Listens on a free port, and relays to this loopback port.
    pub async fn start(upstream: u16) -> Self {
        Self::start_on(free_port(), upstream).await
    }

    /// As [`start`](Self::start), on the port of a relay that has been dropped.
    pub async fn start_on(port: u16, upstream: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.expect("a free port");
        let state = Mutex::new(State { upstream, ..State::default() });
        let shared = Arc::new(Shared { state, changed: watch::Sender::new(()) });
        Self { port, task: tokio::spawn(accept(listener, shared.clone())), shared }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Relays new links to another port.
    pub fn set_upstream(&self, port: u16) {
        self.change(|state| state.upstream = port);
    }

    /// Delays the bytes that arrive from now on.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.change(|state| state.lanes.get(direction).delay = delay);
    }

    /// Passes no more than this many bytes a second, over all links. Senders are held back by TCP.
    pub fn throttle(&self, direction: Direction, rate: u32) {
        self.change(|state| state.lanes.get(direction).throttle = Some((rate, Instant::now())));
    }

    /// Keeps bytes, and closes, back until [`release`](Self::release).
    pub fn hold(&self, direction: Direction) {
        self.change(|state| state.lanes.get(direction).held = true);
    }

    /// Sends what was held.
    pub fn release(&self, direction: Direction) {
        self.change(|state| state.lanes.get(direction).held = false);
    }

    /// Closes the open links at both ends, losing what is held or delayed.
    pub fn cut(&self) {
        self.change(|state| state.links.iter().for_each(|link| lock(link).cut = true));
    }

    /// Passes this many more bytes, then closes the link that carried the last. Acts once.
    pub fn cut_after(&self, direction: Direction, bytes: usize) {
        self.change(|state| state.lanes.get(direction).cut_after = Some(bytes));
    }

    /// Closes the open links, and each new one until [`restore`](Self::restore).
    pub fn refuse(&self) {
        self.change(|state| state.refusing = true);
        self.cut();
    }

    /// Silences the open links for good, as a NAT that forgot them: neither bytes nor closes pass.
    pub fn silence(&self) {
        self.change(|state| state.links.iter().for_each(|link| lock(link).silent = true));
    }

    /// Silences the open links, and each new one until [`restore`](Self::restore).
    pub fn black_hole(&self) {
        self.change(|state| state.black_hole = true);
        self.silence();
    }

    /// Lets new links work again.
    pub fn restore(&self) {
        self.change(|state| (state.refusing, state.black_hole) = (false, false));
    }

    /// Silences any link that carries no bytes for this long.
    pub fn silence_idle(&self, limit: Duration) {
        self.change(|state| state.idle_limit = Some(limit));
    }

    /// Adds bytes to each open link, after those that it has read.
    pub fn inject(&self, direction: Direction, bytes: &[u8]) {
        assert!(!bytes.is_empty(), "there is nothing to inject");
        self.change(|state| {
            for link in &state.links {
                lock(link).queues.get(direction).push_back((Instant::now(), bytes.to_vec()));
            }
        });
    }

    /// All that was read on all links, passed on or not.
    pub fn recorded(&self, direction: Direction) -> Vec<u8> {
        lock(&self.shared.state).lanes.get(direction).recorded.clone()
    }

    /// Gives what is [`recorded`](Self::recorded), and starts afresh.
    pub fn take_recorded(&self, direction: Direction) -> Vec<u8> {
        std::mem::take(&mut lock(&self.shared.state).lanes.get(direction).recorded)
    }

    /// How many links are open. A silent one counts until both its ends have closed.
    pub fn links(&self) -> usize {
        lock(&self.shared.state).links.len()
    }

    /// How many clients have ever connected.
    pub fn accepted(&self) -> usize {
        lock(&self.shared.state).accepted
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.shared.state));
        self.shared.changed.send_replace(());
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under the relay's locks")
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut links = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.expect("accepting a client");
        while links.try_join_next().is_some() {}
        let mut state = lock(&shared.state);
        state.accepted += 1;
        if state.refusing {
            continue;
        }
        let (silent, queues) = (state.black_hole, Both::default());
        let link = Link { cut: false, silent, last_read: Instant::now(), queues };
        let link = Arc::new(Mutex::new(link));
        state.links.push(link.clone());
        let (shared, upstream) = (shared.clone(), state.upstream);
        links.spawn(async move {
            relay(client, upstream, &shared, &link).await;
            lock(&shared.state).links.retain(|other| !Arc::ptr_eq(other, &link));
        });
    }
}

async fn relay(mut client: TcpStream, upstream: u16, shared: &Shared, link: &Mutex<Link>) {
    let _ = client.set_nodelay(true);
    let (from_client, to_client) = client.split();
    let mut changed = shared.changed.subscribe();
    let cut = async {
        while !lock(link).cut {
            let _ = changed.changed().await;
        }
    };
    let work = async {
        if lock(link).silent {
            return read(from_client, Direction::Up, shared, link).await;
        }
        let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await else {
            return;
        };
        let _ = server.set_nodelay(true);
        let (from_server, to_server) = server.split();
        let up = async {
            let reading = read(from_client, Direction::Up, shared, link);
            tokio::join!(reading, write(to_server, Direction::Up, shared, link))
        };
        let down = async {
            let reading = read(from_server, Direction::Down, shared, link);
            tokio::join!(reading, write(to_client, Direction::Down, shared, link))
        };
        tokio::join!(up, down);
    };
    tokio::select! {
        biased;
        () = cut => {}
        () = work => {}
    }
}

async fn read(mut from: ReadHalf<'_>, direction: Direction, shared: &Shared, link: &Mutex<Link>) {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let count = from.read(&mut buffer).await.unwrap_or(0);
        let chunk = buffer.get(..count).expect("no more than the buffer holds");
        let passed = enqueue(chunk, direction, shared, link);
        if count == 0 {
            return;
        }
        if passed > Instant::now() + THROTTLE_BUFFER {
            sleep_until(passed - THROTTLE_BUFFER).await;
        }
    }
}

/// Gives the time at which the chunk has passed any throttle.
fn enqueue(chunk: &[u8], direction: Direction, shared: &Shared, link: &Mutex<Link>) -> Instant {
    let (mut state, mut passed) = (lock(&shared.state), Instant::now());
    let mut link = lock(link);
    link.silent |= state.idle_limit.is_some_and(|limit| passed - link.last_read > limit);
    link.last_read = passed;
    let lane = state.lanes.get(direction);
    if let Some((rate, busy_until)) = &mut lane.throttle {
        passed = passed.max(*busy_until) + Duration::from_secs(chunk.len() as u64) / *rate;
        *busy_until = passed;
    }
    lane.recorded.extend_from_slice(chunk);
    link.queues.get(direction).push_back((passed + lane.delay, chunk.to_vec()));
    shared.changed.send_replace(());
    passed
}

enum Step {
    Wait,
    Sleep(Instant),
    Write { bytes: Vec<u8>, then_cut: bool },
    End { silently: bool },
}

fn next_step(direction: Direction, shared: &Shared, link: &Mutex<Link>) -> Step {
    let mut state = lock(&shared.state);
    let (lane, mut link) = (state.lanes.get(direction), lock(link));
    let silent = link.silent;
    let queue = link.queues.get(direction);
    if silent {
        let ended = queue.drain(..).any(|(_, bytes)| bytes.is_empty());
        return if ended { Step::End { silently: true } } else { Step::Wait };
    }
    let Some((due, bytes)) = queue.front_mut().filter(|_| !lane.held) else { return Step::Wait };
    if *due > Instant::now() {
        return Step::Sleep(*due);
    }
    let mut bytes = std::mem::take(bytes);
    queue.pop_front();
    if bytes.is_empty() {
        return Step::End { silently: false };
    }
    let cut_at = lane.cut_after.take_if(|left| *left <= bytes.len());
    bytes.truncate(cut_at.unwrap_or(bytes.len()));
    lane.cut_after = lane.cut_after.map(|left| left - bytes.len());
    Step::Write { bytes, then_cut: cut_at.is_some() }
}

async fn write(mut to: WriteHalf<'_>, direction: Direction, shared: &Shared, link: &Mutex<Link>) {
    let mut changed = shared.changed.subscribe();
    loop {
        match next_step(direction, shared, link) {
            Step::Wait => drop(changed.changed().await),
            Step::Sleep(due) => sleep_until(due).await,
            Step::Write { bytes, then_cut } => {
                if to.write_all(&bytes).await.is_err() || then_cut {
                    lock(link).cut = true;
                    shared.changed.send_replace(());
                    return;
                }
            }
            Step::End { silently: true } => return,
            Step::End { silently: false } => return drop(to.shutdown().await),
        }
    }
}
