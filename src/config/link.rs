//! The settings that concern each connection.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener};

use salt_proto::Transport;
use salt_transport::{Endpoint, IpVersions, Keepalive, LinkOptions, Listener};

use super::error::Cause;
use super::{
    ConfigError, MasterConfig, MinionConfig, Part, SslConfig, TransportOpts, TransportSsl,
};

/// Both roles have these options, under the same names.
macro_rules! shared_options {
    ($config:expr) => {{
        let mut keepalive = Keepalive::default();
        keepalive.idle = $config.tcp_keepalive_idle.unwrap_or(keepalive.idle);
        keepalive.interval = $config.tcp_keepalive_intvl.unwrap_or(keepalive.interval);
        keepalive.probes = $config.tcp_keepalive_cnt.unwrap_or(keepalive.probes);
        let mut options = LinkOptions::default();
        options.keepalive = $config.tcp_keepalive.then_some(keepalive);
        options.max_message_size = $config.max_message_size;
        options
    }};
}

impl MasterConfig {
    pub(crate) fn link_options(&self) -> LinkOptions {
        shared_options!(self)
    }

    /// With `ipv6`, "every address" takes in IPv6.
    pub(crate) fn bind_address(&self, interface: IpAddr) -> IpAddr {
        if self.ipv6 && interface.is_unspecified() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            interface
        }
    }

    /// One for each transport, the main one first. Reads the files that `ssl` names.
    pub(crate) async fn binders(&self) -> Result<Vec<Binder>, ConfigError> {
        // A broker checks no part, but depends on the typed fields.
        self.options.check_set_in_code(Part::Master)?;
        let main =
            TransportOpts::new(self.transport, self.interface, self.ret_port, self.publish_port);
        let all = || [&main].into_iter().chain(&self.transport_opts);
        let only_zeromq = all().all(|opts| opts.transport == Transport::ZeroMq);
        let mut binders = Vec::new();
        for opts in all() {
            let inherits = opts.transport != Transport::ZeroMq || only_zeromq;
            let ssl = match &opts.ssl {
                TransportSsl::Inherit => self.ssl.as_ref().filter(|_| inherits),
                TransportSsl::Off => None,
                TransportSsl::Own(own) => Some(own),
            };
            check_support(opts.transport, ssl)?;
            let interface = self.bind_address(opts.interface);
            binders.push(Binder {
                transport: opts.transport,
                requests: SocketAddr::new(interface, opts.ret_port),
                publishes: SocketAddr::new(interface, opts.publish_port),
                #[cfg(feature = "tls")]
                tls: load(ssl, SslConfig::server).await?,
                #[cfg(any(test, feature = "testing"))]
                network: self.network.clone(),
            });
        }
        Ok(binders)
    }

    /// For a tool on the master's own machine. Reads the files that `ssl` names.
    #[cfg(unix)]
    pub(crate) async fn dialer(&self) -> Result<Dialer, ConfigError> {
        self.options.check(Part::Operator)?;
        let ssl = self.ssl.as_ref().filter(|_| self.transport != Transport::ZeroMq);
        check_support(self.transport, ssl)?;
        Ok(Dialer {
            transport: self.transport,
            #[cfg(feature = "tls")]
            tls: load(ssl, SslConfig::tool).await?,
            #[cfg(any(test, feature = "testing"))]
            network: None,
        })
    }
}

impl MinionConfig {
    pub(crate) fn link_options(&self) -> LinkOptions {
        let mut options = shared_options!(self);
        options.ip_versions = match self.ipv6 {
            None => IpVersions::V4First,
            Some(true) => IpVersions::V6First,
            Some(false) => IpVersions::V4Only,
        };
        options
    }

    /// Reads the files that `ssl` names.
    pub(crate) async fn dialer(&self) -> Result<Dialer, ConfigError> {
        let dialer = Dialer::new(self.transport, self.ssl.as_ref()).await?;
        #[cfg(any(test, feature = "testing"))]
        let dialer = dialer.via(self.network.clone());
        Ok(dialer)
    }
}

/// Opens a server's ports for one transport.
#[derive(Clone, Debug)]
pub(crate) struct Binder {
    pub(crate) transport: Transport,
    pub(crate) requests: SocketAddr,
    pub(crate) publishes: SocketAddr,
    #[cfg(feature = "tls")]
    tls: Option<salt_transport::ServerTls>,
    #[cfg(any(test, feature = "testing"))]
    network: Option<salt_transport::memory::Host>,
}

impl Binder {
    /// Binds `address`, unless it is given a socket that is bound already.
    pub(crate) fn listen(
        &self,
        address: SocketAddr,
        bound: Option<TcpListener>,
    ) -> io::Result<Listener> {
        let listener = match (bound, self) {
            (Some(socket), _) => Listener::from_std(self.transport, socket),
            #[cfg(any(test, feature = "testing"))]
            (_, Self { network: Some(host), .. }) => host.listen(self.transport, address.port()),
            _ => Listener::bind(self.transport, address),
        };
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Ok(listener?.with_tls(tls.clone()));
        }
        listener
    }
}

/// Makes a client's endpoints.
#[derive(Clone, Debug)]
pub(crate) struct Dialer {
    transport: Transport,
    #[cfg(feature = "tls")]
    tls: Option<salt_transport::ClientTls>,
    #[cfg(any(test, feature = "testing"))]
    network: Option<salt_transport::memory::Host>,
}

impl Dialer {
    pub(crate) async fn new(
        transport: Transport,
        ssl: Option<&SslConfig>,
    ) -> Result<Self, ConfigError> {
        check_support(transport, ssl)?;
        Ok(Self {
            transport,
            #[cfg(feature = "tls")]
            tls: load(ssl, SslConfig::client).await?,
            #[cfg(any(test, feature = "testing"))]
            network: None,
        })
    }

    #[cfg(any(test, feature = "testing"))]
    pub(crate) fn via(self, network: Option<salt_transport::memory::Host>) -> Self {
        Self { network, ..self }
    }

    pub(crate) fn endpoint(&self, host: &str, port: u16) -> Endpoint {
        let endpoint = Endpoint::new(self.transport, host, port);
        #[cfg(feature = "tls")]
        let endpoint = self.tls.iter().cloned().fold(endpoint, Endpoint::with_tls);
        #[cfg(any(test, feature = "testing"))]
        let endpoint = self.network.iter().cloned().fold(endpoint, Endpoint::via);
        endpoint
    }
}

fn check_support(transport: Transport, ssl: Option<&SslConfig>) -> Result<(), ConfigError> {
    let (option, reason) = match (transport, ssl) {
        (Transport::WebSocket, _) if !cfg!(feature = "ws") => {
            ("transport", "`ws` needs a build with the Cargo feature `ws`")
        }
        (Transport::ZeroMq, Some(_)) => {
            ("ssl", "ZeroMQ links would not use TLS; set `transport` to `tcp` or `ws`")
        }
        (_, Some(_)) if !cfg!(feature = "tls") => {
            ("ssl", "TLS needs a build with the Cargo feature `tls`")
        }
        _ => return Ok(()),
    };
    Err(ConfigError::in_option(None, option, Cause::Unsupported(reason)))
}

#[cfg(feature = "tls")]
async fn load<T: Send + 'static>(
    ssl: Option<&SslConfig>,
    read: fn(&SslConfig) -> Result<T, ConfigError>,
) -> Result<Option<T>, ConfigError> {
    let Some(ssl) = ssl.cloned() else { return Ok(None) };
    crate::runtime::tasks::blocking(move || read(&ssl)).await.map(Some)
}
