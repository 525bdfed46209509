//! What a cluster of masters runs on: NATS and HAProxy.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::version::cache;
use crate::{Process, eventually, eventually_some, free_port, scratch};

fn program(name: &str) -> Command {
    let launcher = cache().join(name).join("run");
    assert!(launcher.exists(), "{name} is not installed: run scripts/test");
    Command::new(launcher)
}

fn listens(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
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
        let (dir, port) = (scratch(), free_port());
        let store = dir.path().join("store");
        let config = format!(
            "listen: \"127.0.0.1:{port}\"\nserver_name: n{port}\n\
             jetstream {{ store_dir: {store:?}, max_file_store: 16GB }}\n{more}\n"
        );
        fs::write(dir.path().join("nats.conf"), config).expect("writing a scratch file");
        Self { process: Self::run(&dir).await, dir, port }
    }

    /// Starts three servers, and waits until they have chosen a leader.
    pub async fn cluster() -> [Self; 3] {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
        let [a, b, c] = ports.map(|port| {
            format!("cluster {{ name: test, listen: \"127.0.0.1:{port}\", routes: {routes:?} }}")
        });
        let nodes =
            <[Self; 3]>::from(tokio::join!(Self::start(&a), Self::start(&b), Self::start(&c)));
        let leads = |node: &Self| {
            !node.process.lines_with("new JetStream cluster metadata leader").is_empty()
        };
        eventually("NATS to choose a leader", async || nodes.iter().any(leads)).await;
        nodes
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
            Some(info.pointer("/cluster/leader")?.as_str()? == format!("n{}", self.port))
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
    let mut link = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok()?;
    link.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    let mut reply = String::new();
    link.read_to_string(&mut reply).await.ok()?;
    reply.split(' ').nth(1)?.parse().ok()
}
