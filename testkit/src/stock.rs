use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Deref;

use crate::{MasterDir, MinionDir, Process, Tools, Version, eventually, json};

/// A stock `salt-master`.
pub type StockMaster = Stock<MasterDir>;

/// A stock `salt-minion`.
pub type StockMinion = Stock<MinionDir>;

/// A stock daemon and its folder. It has the methods of [`Tools`] too.
#[derive(Debug)]
pub struct Stock<Dir> {
    // First, so that it is killed before its folder is removed.
    process: Process,
    tools: Tools,
    dir: Dir,
}

const LOGGING: &[&str] = &["--log-level=info", "--log-file-level=quiet"];

impl<Dir> Stock<Dir> {
    /// Its folder.
    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    /// Its main process since the last start, which logs to standard error at level `info`.
    pub fn process(&self) -> &Process {
        &self.process
    }
}

impl StockMaster {
    /// Starts a master and waits until it is [`ready`](Self::ready).
    pub async fn start(version: Version, dir: MasterDir) -> Self {
        let master = Self::spawn(version, dir);
        master.ready().await;
        master
    }

    /// Starts a master without waiting.
    pub fn spawn(version: Version, dir: MasterDir) -> Self {
        if version == Version::V3008 && dir.get("transport") != "zeromq" {
            // On TCP and WebSocket, a router process passes requests to the worker pools. If two
            // arrive while it connects, it sends on one connection and reads from another, and
            // from then on answers "Internal routing error". ZeroMQ does not use that router.
            dir.set(json!({"worker_pools_enabled": false}));
        }
        let tools = dir.tools(version);
        Self { process: tools.spawn("salt-master", LOGGING), tools, dir }
    }

    /// Waits until it listens on both ports and its local sockets exist.
    pub async fn ready(&self) {
        let sockets = ["publish_pull.ipc", "master_event_pub.ipc", "master_event_pull.ipc"];
        let sockets = sockets.map(|name| self.dir.sock_dir().join(name));
        let ports = self.ports();
        let listens = |port: &u16| TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).is_ok();
        let ready = || sockets.iter().all(|socket| socket.exists()) && ports.iter().all(listens);
        self.process.wait_until("open ports and sockets", ready).await;
    }

    /// Kills it and waits until its ports are free. For a clean stop, first
    /// [`terminate`](Process::terminate) its process.
    pub async fn stop(&self) {
        self.process.kill().await;
        let free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
        eventually("the master's ports to close", async || self.ports().iter().all(free)).await;
        // Left behind, its sockets would make the next master look ready.
        let _ = std::fs::remove_dir_all(self.dir.sock_dir());
    }

    /// Stops it if it runs, starts it again with the same keys and ports, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.stop().await;
        *self = Self::spawn(self.version(), self.dir.clone());
        self.ready().await;
    }

    fn ports(&self) -> [u16; 2] {
        [self.dir.ret_port(), self.dir.publish_port()]
    }
}

impl StockMinion {
    /// Starts a minion and waits until it is [`ready`](Self::ready).
    pub async fn start(version: Version, dir: MinionDir) -> Self {
        let minion = Self::spawn(version, dir);
        minion.ready().await;
        minion
    }

    /// Starts a minion without waiting, as when its master is down or has yet to accept it.
    pub fn spawn(version: Version, dir: MinionDir) -> Self {
        let tools = dir.tools(version);
        // The keep-alive parent is one more Python process, and would hide a crash.
        let args = [LOGGING, &["--disable-keepalive"]].concat();
        let mut command = tools.command("salt-minion", &args);
        if version == Version::V3007 && dir.get("transport") == "tcp" {
            // Python 3.11 can lose the cancellation of a link that the minion gave up. That link
            // then signs in beside the new one, and the minion never returns a job again.
            command.env("TESTKIT_KEEP_CANCELLATIONS", "1");
        }
        Self { process: Process::spawn(&mut command), tools, dir }
    }

    /// Waits until it has signed in, fetched its pillar and announced its start.
    pub async fn ready(&self) {
        self.process.wait_for_line("Minion is ready to receive requests").await;
    }

    /// Runs an outage that closes its publish port, and waits until that port may open again.
    ///
    /// On TCP, Salt 3007 reconnects while it is still giving up the old link. If that succeeds too
    /// soon, the minion may spin for good, under a stock master too.
    pub async fn sit_out<T>(&self, outage: impl Future<Output = T>) -> T {
        const GAVE_UP: &str = "Trying to tune in to next master";
        let before = self.process.lines_with(GAVE_UP).len();
        let outcome = outage.await;
        if self.version() == Version::V3007 && self.dir.get("transport") == "tcp" {
            self.process.wait_for_lines(GAVE_UP, before + 1).await;
        }
        outcome
    }

    /// Kills it. For a clean stop, first [`terminate`](Process::terminate) its process.
    pub async fn stop(&self) {
        self.process.kill().await;
        // A minion refuses to start while the process named here seems to exist.
        let _ = std::fs::remove_file(self.dir.path().join("pid"));
    }

    /// Stops it if it runs, starts it again with the same keys, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.stop().await;
        *self = Self::spawn(self.version(), self.dir.clone());
        self.ready().await;
    }
}

impl<Dir> Deref for Stock<Dir> {
    type Target = Tools;

    fn deref(&self) -> &Tools {
        &self.tools
    }
}
