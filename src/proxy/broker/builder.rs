use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use salt_proto::Transport;
use salt_transport::{Capacity, RequestServer, ServerLimits};
use tokio::sync::watch;

use super::requests::Forwarder;
use super::uplink::{Candidate, Uplink};
use super::{Broker, Running, SignInAttempt};
use crate::Failure;
use crate::config::{ConfigError, MasterConfig, Upstream};
use crate::master::Ports;
use crate::net::Binder;
use crate::runtime::hook::{Hook, hook};
use crate::runtime::tasks::Tasks;

/// Sets up a [`Broker`].
#[must_use]
pub struct BrokerBuilder {
    config: MasterConfig,
    upstreams: Vec<Upstream>,
    limits: ServerLimits,
    screen: Option<Hook<SignInAttempt, bool>>,
}

/// Why a broker did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BrokerError {
    /// An option cannot be honoured.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A TCP upstream cannot serve minions of this transport.
    #[error(
        "minions cannot use `{0}` below a `tcp` upstream, which addresses publishes by a hello \
         that only TCP minions send; use `tcp` below, or `zeromq` above"
    )]
    Pairing(Transport),
    /// A port could not be opened.
    #[error("cannot listen on {address}: {source}")]
    #[non_exhaustive]
    Listen {
        /// The address and port.
        address: SocketAddr,
        /// What the system answered.
        source: io::Error,
    },
}

impl Broker {
    /// Listens as a master with this configuration would, and relays to its `upstream` option.
    ///
    /// Only the settings of ports and links matter: `interface`, `ipv6`, `ret_port`,
    /// `publish_port`, `transport`, `transport_opts`, `ssl`, `zmq_filtering`, `tcp_keepalive*`
    /// and `max_message_size`.
    pub fn builder(config: MasterConfig) -> BrokerBuilder {
        BrokerBuilder {
            config,
            upstreams: Vec::new(),
            limits: ServerLimits::default(),
            screen: None,
        }
    }
}

impl BrokerBuilder {
    /// Adds an upstream, after those of the `upstream` option. One is used at a time, and when
    /// it is lost the next is tried.
    pub fn upstream(mut self, upstream: Upstream) -> Self {
        self.upstreams.push(upstream);
        self
    }

    /// Sees each sign-in, and lets it pass by giving `true`. A failure refuses it. The function's
    /// captures are cloned for each call.
    ///
    /// This does not shut out a minion that has signed in already, by whatever way.
    pub fn screen_sign_ins<F, Fut>(self, screen: F) -> Self
    where
        F: FnOnce(SignInAttempt) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, Failure>> + Send + 'static,
    {
        Self { screen: Some(hook(screen)), ..self }
    }

    /// Replaces the limits on its minions' links.
    pub fn limits(self, limits: ServerLimits) -> Self {
        Self { limits, ..self }
    }

    /// Opens the ports. It does not wait for an upstream: see [`Broker::connected`].
    ///
    /// If the future is dropped, nothing is left running.
    pub async fn start(self) -> Result<Broker, BrokerError> {
        let Self { config, upstreams, limits, screen } = self;
        let candidates = candidates(&config, upstreams).await?;
        let mut binders = config.binders().await?;
        if candidates.iter().any(|candidate| candidate.upstream.transport == Transport::Tcp)
            && let Some(binder) = binders.iter().find(|binder| binder.transport != Transport::Tcp)
        {
            return Err(BrokerError::Pairing(binder.transport));
        }

        let (mut ports, mut request_ports, mut publish_ports) = (vec![], vec![], vec![]);
        for binder in &mut binders {
            let open = |address| {
                binder
                    .listen(address, None)
                    .map_err(|source| BrokerError::Listen { address, source })
            };
            let (requests, publishes) = (open(binder.requests)?, open(binder.publishes)?);
            // The publish port is opened again for each upstream, and must not move.
            (binder.requests, binder.publishes) = (requests.local_addr(), publishes.local_addr());
            request_ports.push(requests);
            publish_ports.push(publishes);
            let Binder { transport, requests, publishes, .. } = *binder;
            tracing::info!(%transport, %requests, %publishes, "listening");
            ports.push(Ports { transport, requests, publishes });
        }

        let (options, capacity) = (config.link_options(), Capacity::new(limits));
        let (requests, uplink) = (Tasks::default(), Tasks::default());
        let (current, active) = watch::channel(None);
        let forwarder = Arc::new(Forwarder::new(active.clone(), screen, requests.clone()));
        let serve = |listener| {
            let forwarder = Arc::clone(&forwarder);
            let receive = move |incoming| forwarder.receive(incoming);
            RequestServer::start(listener, options.clone(), capacity.clone(), receive)
        };
        let servers = request_ports.into_iter().map(serve).collect();
        uplink.spawn(Uplink { config, binders, capacity, current }.run(candidates, publish_ports));
        Ok(Broker(Arc::new(Running { ports, servers, active, requests, uplink })))
    }
}

async fn candidates(
    config: &MasterConfig,
    added: Vec<Upstream>,
) -> Result<Vec<Candidate>, ConfigError> {
    let mut candidates = Vec::new();
    for upstream in Upstream::all_in(&config.options)?.into_iter().chain(added) {
        let dialer = upstream.dialer().await?;
        #[cfg(any(test, feature = "testing"))]
        let dialer = dialer.via(config.network.clone());
        candidates.push(Candidate::new(upstream, &dialer));
    }
    if candidates.is_empty() {
        return Err(config
            .options
            .invalid("upstream", "a map that names the `master` to relay to"));
    }
    Ok(candidates)
}

impl fmt::Debug for BrokerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerBuilder").field("upstreams", &self.upstreams).finish_non_exhaustive()
    }
}
