use salt_proto::Transport;
use salt_transport::Endpoint;

use super::SslConfig;
use super::error::{SettingError, check_support};

/// Makes a client's endpoints.
#[derive(Clone, Debug)]
pub(crate) struct Dialer {
    transport: Transport,
    #[cfg(feature = "tls")]
    tls: Option<salt_transport::ClientTls>,
    /// The in-memory host to use instead of sockets.
    #[cfg(any(test, feature = "testing"))]
    network: Option<salt_transport::memory::Host>,
}

impl Dialer {
    /// Reads the files that `ssl` names.
    pub(crate) async fn new(
        transport: Transport,
        ssl: Option<&SslConfig>,
    ) -> Result<Self, SettingError> {
        check_support(transport, ssl)?;
        Ok(Self {
            transport,
            #[cfg(feature = "tls")]
            tls: super::tls::load(ssl, SslConfig::client).await?,
            #[cfg(any(test, feature = "testing"))]
            network: None,
        })
    }

    /// For a tool on the server's own machine, where `ssl` is the server's block.
    #[cfg(unix)]
    pub(crate) async fn beside_server(
        transport: Transport,
        ssl: Option<&SslConfig>,
    ) -> Result<Self, SettingError> {
        check_support(transport, ssl)?;
        Ok(Self {
            transport,
            #[cfg(feature = "tls")]
            tls: super::tls::load(ssl, SslConfig::tool).await?,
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
        let endpoint = match &self.tls {
            Some(tls) => endpoint.with_tls(tls.clone()),
            None => endpoint,
        };
        #[cfg(any(test, feature = "testing"))]
        let endpoint = match &self.network {
            Some(host) => endpoint.via(host.clone()),
            None => endpoint,
        };
        endpoint
    }
}
