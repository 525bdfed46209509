//! The settings that concern each connection.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use salt_proto::Transport;
use salt_transport::{IpVersions, Keepalive, LinkOptions};

use super::error::Cause;
use super::{ConfigError, MasterConfig, MinionConfig, Part, TransportOpts, TransportSsl, Upstream};
use crate::net::{Binder, Dialer, SettingError};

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

    /// With `ipv6`, listening on every address includes the IPv6 ones.
    pub(crate) fn bind_address(&self, interface: IpAddr) -> IpAddr {
        if self.ipv6 && interface.is_unspecified() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            interface
        }
    }

    /// One for each transport, the main one first. Reads the files that `ssl` names.
    pub(crate) async fn binders(&self) -> Result<Vec<Binder>, ConfigError> {
        // A broker never calls `Options::check`, but it too reads only the typed fields.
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
            let interface = self.bind_address(opts.interface);
            let ports =
                [opts.ret_port, opts.publish_port].map(|port| SocketAddr::new(interface, port));
            let binder = Binder::new(opts.transport, ports, ssl).await.map_err(explain)?;
            #[cfg(any(test, feature = "testing"))]
            let binder = binder.via(self.network.clone());
            binders.push(binder);
        }
        Ok(binders)
    }

    /// For a tool on the master's own machine. Reads the files that `ssl` names.
    #[cfg(unix)]
    pub(crate) async fn dialer(&self) -> Result<Dialer, ConfigError> {
        self.options.check(Part::Operator)?;
        let ssl = self.ssl.as_ref().filter(|_| self.transport != Transport::ZeroMq);
        Dialer::beside_server(self.transport, ssl).await.map_err(explain)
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
        let dialer = Dialer::new(self.transport, self.ssl.as_ref()).await.map_err(explain)?;
        #[cfg(any(test, feature = "testing"))]
        let dialer = dialer.via(self.network.clone());
        Ok(dialer)
    }
}

impl Upstream {
    /// Reads the files that `ssl` names.
    pub(crate) async fn dialer(&self) -> Result<Dialer, ConfigError> {
        Dialer::new(self.transport, self.ssl.as_ref()).await.map_err(explain)
    }
}

fn explain(error: SettingError) -> ConfigError {
    match error {
        SettingError::Unsupported { option, reason } => {
            ConfigError::in_option(None, option, Cause::Unsupported(reason))
        }
        #[cfg(feature = "tls")]
        SettingError::Invalid { file, option, cause } => {
            ConfigError::in_option(file.as_deref(), &option, Cause::Invalid(cause))
        }
    }
}
