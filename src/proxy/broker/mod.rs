//! A site relay that holds no keys.

mod builder;
mod proofs;
mod requests;
mod uplink;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use salt_transport::RequestServer;
use tokio::sync::watch;

pub use builder::{BrokerBuilder, BrokerError};
pub use requests::SignInAttempt;

use crate::config::Upstream;
use crate::master::Ports;
use crate::runtime::tasks::{Tasks, after};
use uplink::ActiveUpstream;

/// Relays a site's minions to a master, or to another broker.
///
/// It holds no keys, so it can neither read nor forge what passes. Clones share one broker, which
/// stops when the last is dropped.
///
/// ```no_run
/// # use saltstack_sdk::config::{MasterConfig, Upstream};
/// # use saltstack_sdk::proxy::{Broker, SignInAttempt};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let broker = Broker::builder(MasterConfig::new())
///     .upstream(Upstream::new("salt.example.org".parse()?))
///     .screen_sign_ins(async |attempt: SignInAttempt| {
///         Ok(attempt.minion.as_str().starts_with("lab-"))
///     })
///     .start()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Broker(Arc<Running>);

struct Running {
    ports: Vec<Ports>,
    servers: Vec<RequestServer>,
    active: watch::Receiver<Option<Arc<ActiveUpstream>>>,
    requests: Tasks,
    uplink: Tasks,
}

impl Broker {
    /// Its ports, the main transport's first. Publish ports are closed while it has no upstream.
    pub fn ports(&self) -> &[Ports] {
        &self.0.ports
    }

    /// The upstream in use, if any.
    pub fn upstream(&self) -> Option<Upstream> {
        self.0.active.borrow().as_ref().map(|active| active.upstream.clone())
    }

    /// Waits until it has an upstream. `None` once it has stopped.
    ///
    /// Dropping the future changes nothing.
    pub async fn connected(&self) -> Option<Upstream> {
        let mut active = self.0.active.clone();
        active.wait_for(Option::is_some).await.ok()?.as_ref().map(|active| active.upstream.clone())
    }

    /// Gives requests under way `grace` to be answered, then closes every port and link.
    ///
    /// If the future is dropped, publishes may still be relayed until the broker is dropped.
    pub async fn shutdown(&self, grace: Duration) {
        let Running { servers, requests, uplink, .. } = &*self.0;
        futures_util::future::join_all(servers.iter().map(|server| server.shutdown(grace))).await;
        for tasks in [requests, uplink] {
            tasks.stop_by(after(Duration::ZERO)).await;
        }
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("ports", &self.0.ports).finish_non_exhaustive()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.requests.stop();
        self.uplink.stop();
    }
}

#[cfg(test)]
mod addressing_tests;
#[cfg(test)]
mod tests;
