use std::sync::Arc;
use std::time::Duration;

use salt_proto::frame::zmtp::SocketType;
use tokio::sync::watch;

use crate::acceptor::{Acceptor, log_end};
use crate::link::Link;
use crate::{Capacity, Endpoint, LinkOptions, Listener};

/// Gives each subscriber of the TCP transport a link of its own to another publish port.
///
/// A TCP master addresses publishes by each link's encrypted hello, so a relay without keys cannot
/// share one. Bytes pass unread, at the pace of the slower side, and the two links end together.
#[derive(Debug)]
pub struct PublishTunnel {
    acceptor: Acceptor,
    failure: watch::Receiver<()>,
}

impl PublishTunnel {
    /// Starts taking subscribers. Both `listener` and `upstream` must have the TCP transport.
    pub fn start(
        listener: Listener,
        options: LinkOptions,
        capacity: Capacity,
        upstream: Endpoint,
    ) -> Self {
        let (report, failure) = watch::channel(());
        let shared = Arc::new((upstream, report));
        let serve = move |mut link: Link, peer| {
            let shared = Arc::clone(&shared);
            async move {
                let (upstream, report) = &*shared;
                let relay = async {
                    link.accept().await?;
                    let opened = upstream.open_in_time(link.options()).await;
                    link.splice(opened.inspect_err(|_| _ = report.send(()))?).await
                };
                log_end(peer, relay.await);
            }
        };
        let acceptor = Acceptor::spawn(listener, SocketType::Pub, options.into(), capacity, serve);
        Self { acceptor, failure }
    }

    /// Resolves once a connection to the upstream has failed since the last call. Dropping the
    /// future loses nothing.
    pub async fn upstream_failed(&mut self) {
        let _ = self.failure.changed().await;
    }

    /// Closes the port and every link. If the future is dropped, that goes on in the background.
    pub async fn shutdown(&self) {
        self.acceptor.shutdown(Duration::ZERO).await;
    }
}
