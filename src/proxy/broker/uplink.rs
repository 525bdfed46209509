//! Choosing an upstream, and passing its publishes down for as long as it lasts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use salt_proto::{MinionId, Transport};
use salt_transport::lock::Mutex;
use salt_transport::{
    Audience, Backoff, Capacity, Endpoint, Error, LinkOptions, Listener, PublishTunnel, Publisher,
    RequestClient, Subscriber, SubscriberEvent, SubscriberIdentity, Topics,
};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::proofs::ProofRelay;
use crate::config::{MasterConfig, Upstream};
use crate::net::{Binder, Dialer};

/// Links to a ZeroMQ or WebSocket upstream, each with one request: 320 requests a second for the
/// site when a round trip takes 100 ms.
const REQUEST_LINKS: usize = 32;
/// Shorter than a minion's, since a whole site waits on it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after every upstream has been tried.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How long minions have to read the publishes that came before the upstream was lost.
const DRAIN_TIME: Duration = Duration::from_secs(1);

pub(super) struct Candidate {
    pub(super) upstream: Upstream,
    requests: Endpoint,
    publishes: Endpoint,
}

impl Candidate {
    pub(super) fn new(upstream: Upstream, dialer: &Dialer) -> Self {
        let Upstream { master, master_port, publish_port, .. } = &upstream;
        Self {
            requests: dialer.endpoint(&master.host, master.port.unwrap_or(*master_port)),
            publishes: dialer.endpoint(&master.host, *publish_port),
            upstream,
        }
    }
}

/// The client and the limits for requests to the current upstream.
pub(super) struct ActiveUpstream {
    pub(super) upstream: Upstream,
    pub(super) client: RequestClient,
    /// One for each request that the client can carry. The others wait here, where they time out.
    pub(super) permits: Semaphore,
    /// Sign-ins may have half of the permits, so that a storm of them slows nothing else.
    pub(super) sign_in_permits: Semaphore,
    /// Notified when the request port cannot be reached.
    pub(super) unreachable: Notify,
    pub(super) last_reply: Mutex<Option<Instant>>,
}

/// Why an upstream could not be used, or was given up.
#[derive(Debug, thiserror::Error)]
enum Loss {
    #[error("no link to its publish port: {0}")]
    Publishes(#[from] Error),
    #[error("its request port cannot be reached")]
    Requests,
    #[error("this broker cannot open its own publish port: {0}")]
    Listen(#[from] std::io::Error),
}

pub(super) struct Uplink {
    pub(super) config: MasterConfig,
    pub(super) binders: Vec<Binder>,
    pub(super) capacity: Capacity,
    pub(super) current: watch::Sender<Option<Arc<ActiveUpstream>>>,
}

impl Uplink {
    /// `open` are the publish ports, which stay open for the first attempt.
    pub(super) async fn run(self, candidates: Vec<Candidate>, mut open: Vec<Listener>) {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        loop {
            for candidate in &candidates {
                let (open, mut since) = (std::mem::take(&mut open), None);
                let loss = match candidate.upstream.transport {
                    Transport::Tcp => self.tunnel(candidate, open, &mut since).await,
                    _ => self.fan_out(candidate, open, &mut since).await,
                };
                let Err(cause) = loss;
                warn!(upstream = %candidate.requests, %cause, "the upstream is down");
                backoff.reset_after(since.map_or(Duration::ZERO, |since| since.elapsed()));
            }
            sleep(backoff.next_delay()).await;
        }
    }

    /// One link brings every publish. It stays anonymous, so that a stock minion that connects
    /// below has missed nothing by the time that the upstream could hear of it.
    async fn fan_out(
        &self,
        candidate: &Candidate,
        open: Vec<Listener>,
        since: &mut Option<Instant>,
    ) -> Result<std::convert::Infallible, Loss> {
        let (endpoint, options) = (candidate.publishes.clone(), self.upstream_options());
        let mut subscriber =
            Subscriber::start(endpoint, options, Topics::all(), Backoff::default());
        let proofs = match subscriber.next().await {
            SubscriberEvent::Connected(greeter) => Arc::new(ProofRelay::new(greeter)),
            SubscriberEvent::Disconnected(error) => return Err(error.into()),
            _ => return Err(Error::Closed.into()),
        };
        let start = |listener| {
            let (options, filtering) = (self.config.link_options(), self.config.zmq_filtering);
            // A hello is encrypted, so all TCP minions look alike, and count as anonymous.
            let anyone =
                |_, _| Some(SubscriberIdentity::new("relayed".parse::<MinionId>().ok()?, ()));
            let (capacity, proofs) = (self.capacity.clone(), Arc::clone(&proofs));
            Publisher::start_with_proofs(listener, options, capacity, filtering, anyone, proofs)
        };
        let publishers: Vec<_> = self.reopen(open)?.into_iter().map(start).collect();
        let relay = async {
            loop {
                match subscriber.next().await {
                    SubscriberEvent::Publish(envelope) => {
                        for publisher in &publishers {
                            republish(publisher, &envelope, Audience::Everyone).await;
                        }
                    }
                    SubscriberEvent::Addressed { envelope, tickets, anonymous, .. } => {
                        let minions = proofs.minions(&tickets);
                        for (publisher, binder) in publishers.iter().zip(&self.binders) {
                            let audience = match (binder.transport, anonymous) {
                                (Transport::Tcp, true) => Audience::Everyone,
                                (Transport::Tcp, false) => continue,
                                (_, true) => Audience::IdentifiedAndAnonymous(&minions),
                                (_, false) => Audience::Identified(&minions),
                            };
                            republish(publisher, &envelope, audience).await;
                        }
                    }
                    SubscriberEvent::Verdict(ticket, is_accepted) => {
                        let ports = publishers.iter().zip(&self.binders);
                        let proving = ports.filter(|(_, it)| it.transport != Transport::Tcp);
                        proofs.apply_verdict(ticket, is_accepted, proving.map(|(port, _)| port));
                    }
                    SubscriberEvent::Skipped(error) => warn!(%error, "a publish is not relayed"),
                    SubscriberEvent::Disconnected(error) => return error,
                    _ => {}
                }
            }
        };
        let loss = self.serve(candidate, since, relay).await;
        join_all(publishers.iter().map(|publisher| publisher.shutdown(DRAIN_TIME))).await;
        Err(loss)
    }

    /// Each minion gets a link of its own.
    async fn tunnel(
        &self,
        candidate: &Candidate,
        open: Vec<Listener>,
        since: &mut Option<Instant>,
    ) -> Result<std::convert::Infallible, Loss> {
        let (endpoint, options) = (&candidate.publishes, self.upstream_options());
        endpoint.probe(&options).await?;
        let start = |listener| {
            PublishTunnel::start(listener, options.clone(), self.capacity.clone(), endpoint.clone())
        };
        let mut tunnels: Vec<_> = self.reopen(open)?.into_iter().map(start).collect();
        let watch = async {
            loop {
                select_all(tunnels.iter_mut().map(|tunnel| Box::pin(tunnel.upstream_failed())))
                    .await;
                // One failed connection must not close the links of all other minions.
                if let Err(error) = endpoint.probe(&options).await {
                    return error;
                }
            }
        };
        let loss = self.serve(candidate, since, watch).await;
        join_all(tunnels.iter().map(PublishTunnel::shutdown)).await;
        Err(loss)
    }

    /// Relays requests until `publishes` ends or the request port cannot be reached.
    async fn serve(
        &self,
        candidate: &Candidate,
        since: &mut Option<Instant>,
        publishes: impl Future<Output = Error>,
    ) -> Loss {
        let client = RequestClient::new(candidate.requests.clone(), self.upstream_options());
        let active = Arc::new(ActiveUpstream {
            upstream: candidate.upstream.clone(),
            permits: Semaphore::new(client.concurrency()),
            sign_in_permits: Semaphore::new(client.concurrency() / 2),
            unreachable: Notify::new(),
            last_reply: Mutex::default(),
            client,
        });
        *since = Some(Instant::now());
        self.current.send_replace(Some(Arc::clone(&active)));
        info!(upstream = %candidate.requests, "relaying");
        let loss = tokio::select! {
            biased;
            () = active.unreachable.notified() => Loss::Requests,
            error = publishes => error.into(),
        };
        self.current.send_replace(None);
        active.permits.close();
        active.sign_in_permits.close();
        loss
    }

    fn reopen(&self, open: Vec<Listener>) -> std::io::Result<Vec<Listener>> {
        if !open.is_empty() {
            return Ok(open);
        }
        self.binders.iter().map(|binder| binder.listen(binder.publishes, None)).collect()
    }

    fn upstream_options(&self) -> LinkOptions {
        let mut options = self.config.link_options();
        if self.config.ipv6 {
            options.ip_versions = salt_transport::IpVersions::V6First;
        }
        options.handshake_timeout = CONNECT_TIMEOUT;
        options.max_request_links = REQUEST_LINKS;
        options
    }
}

impl Drop for Uplink {
    fn drop(&mut self) {
        self.current.send_replace(None);
    }
}

async fn republish(publisher: &Publisher, envelope: &Bytes, audience: Audience<'_>) {
    let minions = audience.minions().map_or(0, <[_]>::len);
    loop {
        match publisher.reserve_for(envelope.clone(), minions).await {
            Ok(reservation) => return reservation.send(audience),
            // Minions that stay connected must miss nothing, so the upstream has to wait.
            Err(Error::Overloaded(_)) => {}
            Err(error) => return warn!(%error, "a publish is not relayed"),
        }
    }
}
