//! Where streams come from: sockets or memory, with or without TLS.

mod listener;
mod socket;
mod stream;

use std::{fmt, io};

use salt_proto::Transport;
use salt_proto::frame::zmtp::SocketType;
use tokio::time::timeout;

pub use listener::Listener;
#[cfg(feature = "memory")]
pub(crate) use listener::Source;
pub(crate) use stream::Stream;

#[cfg(feature = "tls")]
use crate::ClientTls;
use crate::link::Framing;
#[cfg(feature = "memory")]
use crate::memory;
use crate::{Error, LinkOptions};

/// A port to connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    transport: Transport,
    host: String,
    port: u16,
    #[cfg(feature = "tls")]
    tls: Option<ClientTls>,
    #[cfg(feature = "memory")]
    via: Option<memory::Host>,
}

impl Endpoint {
    /// `host` is an address, or a name that is resolved anew for each connection.
    pub fn new(transport: Transport, host: impl Into<String>, port: u16) -> Self {
        Self {
            transport,
            host: host.into(),
            port,
            #[cfg(feature = "tls")]
            tls: None,
            #[cfg(feature = "memory")]
            via: None,
        }
    }

    /// Connects with TLS. The server's certificate must name `host` as it is written.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn with_tls(self, tls: ClientTls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Connects from a host of an in-memory network, to the host of that name.
    #[cfg(feature = "memory")]
    #[must_use]
    pub fn via(self, host: memory::Host) -> Self {
        Self { via: Some(host), ..self }
    }

    /// Checks that the port takes connections, by making one and closing it.
    ///
    /// If the future is dropped, the connection is closed.
    pub async fn probe(&self, options: &LinkOptions) -> Result<(), Error> {
        self.open_in_time(options).await.map(drop)
    }

    pub(crate) fn framing(&self, role: SocketType) -> Framing {
        Framing::of(self.transport, role)
    }

    pub(crate) async fn open_in_time(&self, options: &LinkOptions) -> Result<Stream, Error> {
        let opened = Box::pin(timeout(options.handshake_timeout, self.open(options))).await;
        opened.map_err(|_| Error::TimedOut("the connection"))?
    }

    pub(crate) async fn open(&self, options: &LinkOptions) -> Result<Stream, Error> {
        stream::check_built(self.transport)?;
        let stream = self.open_plain(options).await?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.connect(&self.host, stream).await;
        }
        Ok(stream)
    }

    async fn open_plain(&self, options: &LinkOptions) -> io::Result<Stream> {
        #[cfg(feature = "memory")]
        if let Some(host) = &self.via {
            return host.connect(&self.host, self.port, options).await;
        }
        socket::connect(&self.host, self.port, options).await
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
