//! What passes on a new link before its first message.

use std::sync::Arc;

use salt_proto::frame::zmtp::{Control, SocketType};
use tokio::time::timeout;

use super::{Event, Framing, Link};
#[cfg(feature = "ws")]
use crate::websocket;
use crate::{Endpoint, Error, LinkOptions};

impl Link {
    /// Opens a client's link.
    pub(crate) async fn connect(
        endpoint: &Endpoint,
        role: SocketType,
        options: &Arc<LinkOptions>,
    ) -> Result<Self, Error> {
        let open = async {
            let (stream, framing) = (endpoint.open(options).await?, endpoint.framing(role));
            let mut link = Self::new(stream, framing, role, options.clone(), None);
            match framing {
                Framing::Zmtp => link.greet().await?,
                Framing::Tcp => {}
                #[cfg(feature = "ws")]
                Framing::WebSocket(_) => {
                    let (stream, input) = (&mut link.stream, &mut link.input.buffer);
                    link.agreed_on_proofs =
                        websocket::connect(stream, input, endpoint, role == SocketType::Sub)
                            .await?;
                }
            }
            Ok(link)
        };
        let opened = timeout(options.handshake_timeout, open).await;
        opened.map_err(|_| Error::TimedOut("the connection and its handshake"))?
    }

    /// Opens a server's link. The last of its answer goes out when the link is next driven.
    pub(crate) async fn accept(&mut self) -> Result<(), Error> {
        let limit = self.options.handshake_timeout;
        let open = async {
            #[cfg(feature = "tls")]
            if let Some(tls) = self.tls.take() {
                let plain = std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()));
                self.stream = tls.accept(plain).await?;
            }
            match self.framing {
                Framing::Zmtp => self.greet().await,
                Framing::Tcp => Ok(()),
                #[cfg(feature = "ws")]
                Framing::WebSocket(_) => {
                    let (stream, input) = (&mut self.stream, &mut self.input.buffer);
                    let (answer, agreed) =
                        websocket::accept(stream, input, self.role == SocketType::Pub).await?;
                    self.agreed_on_proofs = agreed;
                    self.handle.send([answer]);
                    // HTTP proxies drop a quiet link, whatever TCP keepalive does.
                    self.pings = self.role == SocketType::Pub;
                    self.handle.send(self.pings.then(|| self.framing.ping()));
                    Ok(())
                }
            }
        };
        // Boxed, so that the handshake's state is not part of every idle link.
        Box::pin(timeout(limit, open)).await.map_err(|_| Error::TimedOut("the handshake"))?
    }

    async fn greet(&mut self) -> Result<(), Error> {
        self.command(&Control::Greeting { v3_1: true });
        let Some(Event::Control(Control::Greeting { v3_1 })) = self.next().await? else {
            return Err(Error::Closed);
        };
        self.command(&Control::Ready(self.role));
        match self.next().await? {
            Some(Event::Control(Control::Ready(peer))) if peer == self.role.counterpart() => {
                (self.pings, self.heartbeats) = (v3_1, v3_1);
                Ok(())
            }
            Some(_) => Err(Error::Unexpected("the request and publish ports are mixed up")),
            None => Err(Error::Closed),
        }
    }
}
