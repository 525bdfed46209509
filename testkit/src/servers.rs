//! What a cluster of masters runs on: NATS and HAProxy.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::version::cache;
use crate::{Process, eventually, eventually_some, free_port, scratch};

/// More than the 9 seconds that a NATS server waits at most before it calls an election.
const ELECTION_TIME: Duration = Duration::from_secs(15);

fn program(name: &str) -> Command {
    let launcher = cache().join(name).join("run");
    assert!(launcher.exists(), "{name} is not installed: run scripts/test");
    Command::new(launcher)
}

fn listens(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// The names of the JetStream leader and of the servers that keep up with it, from monitoring ports.
async fn jetstream_group(monitors: [u16; 3]) -> Vec<String> {
    for port in monitors {
        let report = http_get(port, "/jsz").await.map(|(_, body)| body).unwrap_or_default();
        let report: Value = serde_json::from_str(&report).unwrap_or_default();
        let Some(group) = report.get("meta_cluster") else { continue };
        // Only the leader lists the others.
        if let Some(others) = group["replicas"].as_array() {
            let current = others.iter().filter(|other| other["current"] == true);
            let names = current.map(|other| &other["name"]).chain([&group["leader"]]);
            return names.filter_map(Value::as_str).map(str::to_owned).collect();
        }
    }
    Vec::new()
}

/// One NATS server with JetStream.
#[derive(Debug)]
pub struct Nats {
    // First, so that it is killed before its folder is removed.
    process: Process,
    dir: TempDir,
    port: u16,
}

impl Nats {
    /// Starts a server with these further lines of configuration, and waits until it listens.
    pub async fn start(more: &str) -> Self {
        Self::start_with("", more).await
    }

    /// As [`start`](Self::start), with further lines for the `jetstream` block too.
    pub async fn start_with(jetstream: &str, more: &str) -> Self {
        let (dir, port) = (scratch(), free_port());
        let store = dir.path().join("store");
        let config = format!(
            "listen: \"127.0.0.1:{port}\"\nserver_name: n{port}\n\
             jetstream {{ store_dir: {store:?}, max_file_store: 16GB\n{jetstream}\n}}\n{more}\n"
        );
        fs::write(dir.path().join("nats.conf"), config).expect("writing a scratch file");
        Self { process: Self::run(&dir).await, dir, port }
    }

    /// Starts three servers, and waits until they can keep three replicas of a stream.
    pub async fn cluster() -> [Self; 3] {
        let ports = [(); 3].map(|()| (free_port(), free_port()));
        let routes = ports.map(|(route, _)| format!("nats://127.0.0.1:{route}"));
        let monitors = ports.map(|(_, monitor)| monitor);
        let [a, b, c] = ports.map(|(route, monitor)| {
            format!(
                "http: \"127.0.0.1:{monitor}\"\n\
                 cluster {{ name: test, listen: \"127.0.0.1:{route}\", routes: {routes:?} }}"
            )
        });
        let mut nodes =
            <[Self; 3]>::from(tokio::join!(Self::start(&a), Self::start(&b), Self::start(&c)));
        // Some first elections of nats-server 2.10 leave a server out until it starts again.
        let mut since = Instant::now();
        eventually("NATS to form a group of three", async || {
            let group = jetstream_group(monitors).await;
            if group.len() < nodes.len() && since.elapsed() > ELECTION_TIME {
                for node in nodes.iter_mut().filter(|node| !group.contains(&node.name())) {
                    node.restart().await;
                }
                since = Instant::now();
            }
            group.len() == nodes.len()
        })
        .await;
        nodes
    }

    fn name(&self) -> String {
        format!("n{}", self.port)
    }

    async fn run(dir: &TempDir) -> Process {
        let process =
            Process::spawn(program("nats-server").arg("-c").arg(dir.path().join("nats.conf")));
        process.wait_for_line("Server is ready").await;
        process
    }

    /// Its port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its address for clients.
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// The folder of its streams.
    pub fn store(&self) -> PathBuf {
        self.dir.path().join("store")
    }

    /// Its process since the last start.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Kills it if it runs, and starts it again on the same folder and ports.
    pub async fn restart(&mut self) {
        self.process.kill().await;
        self.process = Self::run(&self.dir).await;
    }

    /// Whether it is the leader of a stream, once the stream has one.
    pub async fn leads(&self, stream: &str) -> bool {
        let ask = async || {
            let mut link =
                tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await.ok()?;
            let request = format!(
                "CONNECT {{\"verbose\":false}}\r\nSUB reply 1\r\nPUB $JS.API.STREAM.INFO.{stream} reply 0\r\n\r\n"
            );
            link.write_all(request.as_bytes()).await.ok()?;
            let mut lines = BufReader::new(link).lines();
            while !lines.next_line().await.ok()??.starts_with("MSG ") {}
            let info: Value = serde_json::from_str(&lines.next_line().await.ok()??).ok()?;
            Some(info.pointer("/cluster/leader")?.as_str()? == self.name())
        };
        // A request that nobody answers is made again.
        let attempt = async || tokio::time::timeout(Duration::from_secs(2), ask()).await.ok()?;
        eventually_some("the stream to have a leader", attempt).await
    }
}

/// A running HAProxy.
#[derive(Debug)]
pub struct Haproxy {
    process: Process,
    _dir: TempDir,
}

impl Haproxy {
    /// Starts it with this configuration, and waits until it listens on these loopback ports.
    pub async fn start(config: &str, ports: &[u16]) -> Self {
        let dir = scratch();
        let file = dir.path().join("haproxy.cfg");
        fs::write(&file, config).expect("writing a scratch file");
        let process = Process::spawn(program("haproxy").arg("-db").arg("-f").arg(file));
        process.wait_until("open ports", || ports.iter().copied().all(listens)).await;
        Self { process, _dir: dir }
    }

    /// Its process, which logs each server that goes up or down.
    pub fn process(&self) -> &Process {
        &self.process
    }
}

/// The status with which a loopback port answers a GET, if it does.
pub async fn http_status(port: u16, path: &str) -> Option<u16> {
    http_get(port, path).await.map(|(status, _)| status)
}

async fn http_get(port: u16, path: &str) -> Option<(u16, String)> {
    let mut link = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok()?;
    link.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    let mut reply = String::new();
    link.read_to_string(&mut reply).await.ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}
