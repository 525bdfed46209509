//! The ports that a master listens on.

use std::net::{SocketAddr, TcpListener};

use salt_proto::Transport;
use salt_transport::Listener;

use super::StartError;
use crate::config::MasterConfig;

/// Where a master listens with one transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ports {
    /// The transport.
    pub transport: Transport,
    /// For requests: Salt's `ret_port`, which minions call `master_port`.
    pub requests: SocketAddr,
    /// For publishes.
    pub publishes: SocketAddr,
}

/// Opens a request port and a publish port for each transport. The first uses `bound`, if given.
pub(super) async fn listen(
    config: &MasterConfig,
    bound: Option<[TcpListener; 2]>,
) -> Result<Vec<(Ports, [Listener; 2])>, StartError> {
    let mut bound = bound.into_iter().flatten();
    let mut listeners = Vec::new();
    for binder in config.binders().await? {
        let mut open = |address| {
            let listener = binder.listen(address, bound.next());
            listener.map_err(|source| StartError::Listen { address, source })
        };
        let pair = [open(binder.requests)?, open(binder.publishes)?];
        let [requests, publishes] = pair.each_ref().map(Listener::local_addr);
        listeners.push((Ports { transport: binder.transport, requests, publishes }, pair));
    }
    Ok(listeners)
}
