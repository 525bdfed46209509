//! Where streams come from: sockets or memory, with or without TLS.

mod socket;

use std::net::SocketAddr;
use std::{fmt, io};

use salt_proto::Transport;
use salt_proto::frame::zmtp::SocketType;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::link::Framing;
#[cfg(feature = "memory")]
use crate::memory;
#[cfg(feature = "tls")]
use crate::{ClientTls, ServerTls};
use crate::{Error, LinkOptions};

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) type Stream = Box<dyn Io>;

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
        check_built(self.transport)?;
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

/// A bound port, and the transport to speak on it.
#[derive(Debug)]
pub struct Listener {
    transport: Transport,
    source: Source,
    address: SocketAddr,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<ServerTls>,
}

#[derive(Debug)]
pub(crate) enum Source {
    Socket(TcpListener),
    #[cfg(feature = "memory")]
    Memory(memory::Port),
}

impl Listener {
    /// Binds a port; 0 picks a free one. An IPv6 address takes IPv4 connections too.
    ///
    /// Must be called within a tokio runtime.
    pub fn bind(transport: Transport, address: SocketAddr) -> io::Result<Self> {
        Self::from_std(transport, socket::listen(address)?)
    }

    /// Takes over a socket that is listening already.
    ///
    /// Must be called within a tokio runtime.
    pub fn from_std(transport: Transport, socket: std::net::TcpListener) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        Self::new(transport, Source::Socket(TcpListener::from_std(socket)?), address)
    }

    pub(crate) fn new(
        transport: Transport,
        source: Source,
        address: SocketAddr,
    ) -> io::Result<Self> {
        check_built(transport)?;
        Ok(Self {
            transport,
            source,
            address,
            #[cfg(feature = "tls")]
            tls: None,
        })
    }

    /// Demands TLS on every connection.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn with_tls(self, tls: ServerTls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn framing(&self, role: SocketType) -> Framing {
        Framing::of(self.transport, role)
    }

    /// Cancel safe.
    pub(crate) async fn accept(&self, options: &LinkOptions) -> io::Result<(Stream, SocketAddr)> {
        match &self.source {
            Source::Socket(listener) => {
                let (stream, peer) = listener.accept().await?;
                // An IPv4 peer of a dual-stack port would otherwise show as `::ffff:a.b.c.d`.
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                Ok((socket::configure(stream, options), peer))
            }
            #[cfg(feature = "memory")]
            Source::Memory(port) => Ok(port.accept(options).await),
        }
    }
}

fn check_built(transport: Transport) -> io::Result<()> {
    if transport == Transport::WebSocket && !cfg!(feature = "ws") {
        let message = "the WebSocket transport needs the Cargo feature `ws`";
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(())
}
