use std::io;
use std::net::SocketAddr;

use salt_proto::Transport;
use salt_proto::frame::zmtp::SocketType;
use tokio::net::TcpListener;

use super::socket;
use super::stream::{Stream, check_built};
use crate::LinkOptions;
#[cfg(feature = "tls")]
use crate::ServerTls;
use crate::link::Framing;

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
    Memory(tokio::sync::mpsc::UnboundedReceiver<(crate::memory::End, SocketAddr)>),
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
    pub(crate) async fn accept(
        &mut self,
        options: &LinkOptions,
    ) -> io::Result<(Stream, SocketAddr)> {
        match &mut self.source {
            Source::Socket(listener) => {
                let (stream, peer) = listener.accept().await?;
                // An IPv4 peer of a dual-stack port would otherwise show as `::ffff:a.b.c.d`.
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                Ok((socket::configure(stream, options), peer))
            }
            #[cfg(feature = "memory")]
            Source::Memory(backlog) => match backlog.recv().await {
                Some((end, peer)) => Ok((end.into_stream(options), peer)),
                // The network was dropped, so nobody can connect any more.
                None => std::future::pending().await,
            },
        }
    }
}
