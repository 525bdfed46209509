//! What every part of one master has in common, and how the master stops.

use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use salt_transport::{Publisher, RequestServer};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::backplane::nats::Membership;
use super::secrets::Vault;
use super::service::Hooks;
use super::{MasterEvent, Ports, PublishError};
use crate::config::MasterConfig;
use crate::jobs::{Followers, JidSource};
use crate::keys::Keys;
use crate::master::minions::registry::Roster;
use crate::master::minions::resources::Resources;
use crate::master::publish::publisher::Serial;
use crate::runtime::events::Bus;
use crate::runtime::tasks::{Tasks, after};

pub(crate) struct Shared {
    pub(crate) config: MasterConfig,
    pub(crate) ports: Vec<Ports>,
    pub(crate) keys: Keys,
    /// The same keys, for the application. Changes through this handle are announced as such.
    pub(crate) managed_keys: Keys,
    pub(crate) vault: Vault,
    pub(crate) roster: Roster,
    pub(crate) resources: Resources,
    /// The option of that name, which tells a syndic with several masters whose job it has.
    pub(crate) master_id: Option<String>,
    pub(crate) events: Bus<MasterEvent>,
    pub(crate) followers: Followers,
    pub(crate) jids: JidSource,
    pub(crate) serial: Serial,
    /// Shortens nonces and jids, with a key, so that nobody can aim for a collision.
    pub(crate) hasher: RandomState,
    pub(crate) cluster: Option<Arc<Membership>>,
    pub(crate) life: Life,
    pub(crate) pool: crate::Pool,
}

#[derive(Default)]
pub(crate) struct Life {
    /// Users' closures may hold a handle to the master, so stopping must let go of them.
    running: RwLock<Option<Arc<Running>>>,
    servers: Mutex<Arc<[RequestServer]>>,
    pub(crate) requests: Tasks,
    pub(crate) services: Tasks,
    pub(crate) closing: CancellationToken,
    pub(crate) closed: CancellationToken,
}

pub(crate) struct Running {
    pub(crate) hooks: Hooks,
    pub(crate) publishers: Vec<Publisher>,
}

impl Shared {
    pub(crate) fn set_running(&self, running: Running) {
        *self.life.running.write() = Some(Arc::new(running));
    }

    pub(crate) fn open(&self, servers: Arc<[RequestServer]>) {
        *self.life.servers.lock() = servers;
        if self.life.closing.is_cancelled() {
            self.abort();
        }
    }

    pub(crate) fn running(&self) -> Result<Arc<Running>, PublishError> {
        self.life.running.read().clone().ok_or(PublishError::MasterStopped)
    }

    pub(crate) async fn shutdown(self: &Arc<Self>, grace: Duration) {
        let _abort = AbortOnDrop(Arc::clone(self));
        let (life, deadline) = (&self.life, after(grace));
        let left = || deadline.saturating_duration_since(Instant::now());
        life.closing.cancel();

        let servers = life.servers.lock().clone();
        join_all(servers.iter().map(|server| server.shutdown(left()))).await;
        life.requests.stop_by(deadline).await;
        if let Ok(running) = self.running() {
            join_all(running.publishers.iter().map(|publisher| publisher.shutdown(left()))).await;
        }
        self.events.close();
        life.services.stop_by(deadline).await;
        let _ = timeout_at(deadline, self.keys.flush()).await;
    }

    fn abort(&self) {
        let life = &self.life;
        life.closing.cancel();
        life.requests.stop();
        life.services.stop();
        let servers = std::mem::take(&mut *life.servers.lock());
        servers.iter().for_each(RequestServer::abort);
        let running = life.running.write().take();
        running.iter().flat_map(|running| &running.publishers).for_each(Publisher::abort);
        self.events.close();
        life.closed.cancel();
    }
}

pub(crate) struct AbortOnDrop(pub(super) Arc<Shared>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
