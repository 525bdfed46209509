use std::io;
use std::net::{SocketAddr, TcpListener};

use salt_proto::Transport;
use salt_transport::Listener;

use super::SslConfig;
use super::error::{SettingError, check_support};

/// Opens a server's ports for one transport.
#[derive(Clone, Debug)]
pub(crate) struct Binder {
    pub(crate) transport: Transport,
    pub(crate) requests: SocketAddr,
    pub(crate) publishes: SocketAddr,
    #[cfg(feature = "tls")]
    tls: Option<salt_transport::ServerTls>,
    /// The in-memory host to use instead of sockets.
    #[cfg(any(test, feature = "testing"))]
    network: Option<salt_transport::memory::Host>,
}

impl Binder {
    /// Reads the files that `ssl` names.
    pub(crate) async fn new(
        transport: Transport,
        [requests, publishes]: [SocketAddr; 2],
        ssl: Option<&SslConfig>,
    ) -> Result<Self, SettingError> {
        check_support(transport, ssl)?;
        Ok(Self {
            transport,
            requests,
            publishes,
            #[cfg(feature = "tls")]
            tls: super::tls::load(ssl, SslConfig::server).await?,
            #[cfg(any(test, feature = "testing"))]
            network: None,
        })
    }

    #[cfg(any(test, feature = "testing"))]
    pub(crate) fn via(self, network: Option<salt_transport::memory::Host>) -> Self {
        Self { network, ..self }
    }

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
