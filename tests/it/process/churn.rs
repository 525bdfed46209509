//! Descriptors, tasks and memory while links and minions come and go.

use std::collections::VecDeque;
use std::net::Ipv4Addr;

use saltstack_sdk::config::TransportOpts;
use saltstack_sdk::master::{Ports, Presence};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::{is_alone, run_alone};
use crate::minion::rig::*;

/// Allowed for the allocator's own drift.
const MEMORY_SLACK_KIB: usize = 2048;

#[derive(Clone, Copy, Debug)]
struct Usage {
    descriptors: usize,
    tasks: usize,
    memory_kib: usize,
}

impl Usage {
    fn now() -> Self {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
        let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().count();
        Self { descriptors, tasks: alive_tasks(), memory_kib: resident.parse().unwrap() }
    }

    fn median(samples: &[Self]) -> Self {
        let of = |part: fn(&Self) -> usize| {
            let mut values: Vec<_> = samples.iter().map(part).collect();
            *values.select_nth_unstable(samples.len() / 2).1
        };
        Self {
            descriptors: of(|u| u.descriptors),
            tasks: of(|u| u.tasks),
            memory_kib: of(|u| u.memory_kib),
        }
    }

    fn is_within(self, earlier: Self) -> bool {
        self.descriptors <= earlier.descriptors && self.tasks <= earlier.tasks
    }

    async fn is_regained(self) {
        eventually("descriptors and tasks to be freed", async || Self::now().is_within(self)).await;
    }
}

#[tokio::test]
async fn a_thousand_failed_or_cancelled_connects_leave_nothing() {
    if !is_alone() {
        let name = "churn::a_thousand_failed_or_cancelled_connects_leave_nothing";
        return run_alone(name, |_| ()).await;
    }
    for transport in TRANSPORTS {
        let master = master(transport).await;
        let (open, mut closed) = (config(&master), config(&master));
        closed.master = vec![loopback(testkit::free_port())];
        let attempts = async |count| {
            for round in 0..count {
                Session::connect_with_key(closed.clone(), key(1)).await.unwrap_err();
                // Stops at a different step each time.
                let builder = Minion::builder(open.clone()).key_pair(key(1)).grains(Map::new());
                let _minion = builder.start().await.unwrap();
                for _ in 0..round % 16 {
                    tokio::task::yield_now().await;
                }
            }
        };
        let idle = Usage::now();
        attempts(100).await;
        idle.is_regained().await;
        let warm = Usage::now();
        attempts(500).await;
        idle.is_regained().await;
        let after = Usage::now();
        assert!(after.memory_kib < warm.memory_kib + MEMORY_SLACK_KIB, "{warm:?} -> {after:?}");
    }
}

/// Every run checks that the churn leaves no descriptor or task behind. `scripts/soak` sets
/// `SOAK_SECONDS`, and such a run is long enough to compare its early and late rounds as well.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn usage_stays_flat_under_churn() {
    if !is_alone() {
        return run_alone("churn::usage_stays_flat_under_churn", |_| ()).await;
    }
    let seconds = std::env::var("SOAK_SECONDS").map_or(0, |text| text.parse().unwrap());
    let mut settings = master_config(Transport::ZeroMq);
    for transport in [Transport::Tcp, Transport::WebSocket] {
        if transport != Transport::WebSocket || cfg!(feature = "ws") {
            settings.transport_opts.push(TransportOpts::new(transport, settings.interface, 0, 0));
        }
    }
    // One master throughout, since a restart would hide what it leaks.
    let master = master_builder(settings).start().await.unwrap();
    let (mut fleet, mut samples) = (Fleet::new(master).await, Vec::new());
    let (idle, began) = (Usage::now(), Instant::now());
    for index in 0..fleet.paths.len() {
        fleet.veterans.push(fleet.join(&format!("veteran{index}"), index).await);
    }
    fleet.settle().await;
    let before_churn = Usage::now();
    while samples.len() < 4 * FLEET || began.elapsed().as_secs() < seconds {
        fleet.churn(samples.len()).await;
        samples.push(Usage::now());
        sleep(SOON).await;
    }
    // The master and the veterans still run, so whatever they have leaked is still there.
    fleet.minions.clear();
    fleet.settle().await;
    let is_back = async || !fleet.cut_request_links() && Usage::now().is_within(before_churn);
    eventually("the usage from before the churn", is_back).await;
    fleet.veterans.clear();
    idle.is_regained().await;

    let tenths: Vec<_> = samples.chunks_exact(samples.len() / 10).map(Usage::median).collect();
    println!("{} rounds in {:.0?}; the median of each tenth:", samples.len(), began.elapsed());
    tenths.iter().for_each(|usage| println!("{usage:?}"));
    if seconds > 0 {
        let (warm, last) = (tenths[2], tenths[9]);
        assert!(last.descriptors <= warm.descriptors * 5 / 4 && last.tasks <= warm.tasks * 5 / 4);
        assert!(last.memory_kib <= warm.memory_kib + MEMORY_SLACK_KIB);
    }
}

const FLEET: usize = 12;

struct Fleet {
    master: Master,
    paths: Vec<(Ports, Path)>,
    /// Replaced one by one.
    minions: VecDeque<Minion>,
    /// One on each transport for the whole time, to show what a minion leaks.
    veterans: Vec<Minion>,
}

impl Fleet {
    async fn new(master: Master) -> Self {
        let mut paths = Vec::new();
        for &ports in master.ports() {
            let requests = Relay::start(ports.requests.port()).await;
            let publishes = Relay::start(ports.publishes.port()).await;
            paths.push((ports, Path { requests, publishes }));
        }
        Self { master, paths, minions: VecDeque::new(), veterans: Vec::new() }
    }

    fn path(&self, round: usize) -> &(Ports, Path) {
        &self.paths[round % self.paths.len()]
    }

    async fn join(&self, id: &str, round: usize) -> Minion {
        let ((ports, path), mut config) = (self.path(round), config(&self.master));
        (config.id, config.transport) = (id.parse().unwrap(), ports.transport);
        config.master = vec![loopback(path.requests.port())];
        config.publish_port = Some(path.publishes.port());
        let builder = Minion::builder(config).key_pair(key(1)).grains(Map::new());
        let echo = async |_: Context, value: Value| Ok(value);
        let minion = builder.function("echo", echo).start().await.unwrap();
        within("a minion to connect", minion.connected()).await.unwrap();
        // TCP does not confirm a subscription, and the relay may be slow to pass it on.
        let is_linked = || self.master.presence(minion.id()) == Presence::Connected;
        eventually("its hello", async || ports.transport != Transport::Tcp || is_linked()).await;
        minion
    }

    /// Waits until each veteran answers, and closes the request links, whose number is up to chance.
    async fn settle(&self) {
        for veteran in &self.veterans {
            let ping = Job::new(Target::list([veteran.id()]), "test.ping").deadline(SOON * 50);
            let answers = async || {
                let outcome = self.master.publish(ping.clone()).await.unwrap().next().await;
                outcome.unwrap().is_success()
            };
            eventually("a veteran's answer", answers).await;
        }
        eventually("the request links to stay closed", async || !self.cut_request_links()).await;
    }

    /// Says whether there were any.
    fn cut_request_links(&self) -> bool {
        let had_links = self.paths.iter().any(|(_, path)| path.requests.links() > 0);
        self.paths.iter().for_each(|(_, path)| path.requests.cut());
        had_links
    }

    async fn churn(&mut self, round: usize) {
        let newcomer = self.join(&format!("web{round}"), round).await;
        let text = "x".repeat(if round.is_multiple_of(16) { 100_000 } else { round % 1000 });
        let echo = Job::new(Target::list([newcomer.id()]), "echo").arg(text.as_str());
        assert!(run(&self.master, echo.timeout(NEVER)).await.value == text.into());
        self.minions.push_back(newcomer);
        if self.minions.len() > FLEET {
            let oldest = self.minions.pop_front().unwrap();
            if round.is_multiple_of(2) {
                oldest.shutdown(SOON).await;
            }
            let id = oldest.id().clone();
            drop(oldest);
            // Or the roster would rightly grow.
            self.master.keys().delete(&id).await.unwrap();
        }
        // Some miss this one, being cut off.
        let mut outcomes = self.master.publish(job("test.ping").deadline(SOON * 5)).await.unwrap();
        while outcomes.next().await.is_some() {}

        let session = self.veterans[round % self.veterans.len()].sessions().next().unwrap();
        let patience = Duration::from_millis(round as u64 % 5);
        let _ = timeout(patience, session.fire_event("soak", &round)).await;
        let (ports, path) = self.path(round);
        for port in [ports.requests.port(), ports.publishes.port()] {
            let mut stranger = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
            stranger.write_all(&b"GET / HTTP/1.0\r\n\r\n"[..round % 19]).await.unwrap();
        }
        match round % 7 {
            0 => path.both(Relay::cut),
            1 => self.master.rotate_session_keys().await.unwrap(),
            _ => {}
        }
        path.both(|relay| drop([Up, Down].map(|way| relay.take_recorded(way))));
    }
}
