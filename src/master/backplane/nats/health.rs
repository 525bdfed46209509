//! Answering a balancer's HTTP checks.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::Membership;
use crate::config::MasterConfig;
use crate::master::{Readiness, StartError};

const MAX_CHECKS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 4 << 10;
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after a failed accept, which usually means that descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn listen(config: &MasterConfig, port: u16) -> Result<TcpListener, StartError> {
    let address = SocketAddr::new(config.bind_address(config.interface), port);
    TcpListener::bind(address).await.map_err(|source| StartError::Listen { address, source })
}

impl Membership {
    pub(super) async fn answer_checks(self: Arc<Self>, listener: TcpListener) {
        let mut checks = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if checks.len() < MAX_CHECKS => match accepted {
                    Ok((link, _)) => checks.push(timeout(CHECK_TIMEOUT, self.answer(link))),
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                },
                Some(_) = checks.next() => {}
            }
        }
    }

    async fn answer(&self, mut link: TcpStream) -> io::Result<()> {
        let mut lines = BufReader::new((&mut link).take(MAX_REQUEST_BYTES)).lines();
        let request = lines.next_line().await?.unwrap_or_default();
        // Closing with headers unread would reset the link.
        while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
        let status = match (request.split(' ').nth(1), self.readiness()) {
            (Some("/ready" | "/serving"), Readiness::Ready)
            | (Some("/serving"), Readiness::Degraded) => "200 OK",
            (Some("/ready" | "/serving"), _) => "503 Service Unavailable",
            _ => "404 Not Found",
        };
        let reply = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        link.write_all(reply.as_bytes()).await
    }
}
