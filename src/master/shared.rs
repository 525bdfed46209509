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
use super::following::Followers;
use super::jid::JidSource;
use super::publishing::Serial;
use super::resources::Resources;
use super::roster::Roster;
use super::secrets::Vault;
use super::service::Hooks;
use super::{MasterEvent, Ports, PublishError};
use crate::config::MasterConfig;
use crate::keys::Keys;
use crate::runtime::events::Bus;
use crate::runtime::tasks::{Tasks, after};

pub(crate) struct Shared {
    pub(super) config: MasterConfig,
    pub(super) ports: Vec<Ports>,
    pub(super) keys: Keys,
    /// The same keys, for the application. Changes through this handle are announced as such.
    pub(super) managed_keys: Keys,
    pub(super) vault: Vault,
    pub(super) roster: Roster,
    pub(super) resources: Resources,
    /// The option of that name, which tells a syndic with several masters whose job it has.
    pub(super) master_id: Option<String>,
    pub(super) events: Bus<MasterEvent>,
    pub(super) followers: Followers,
    pub(super) jids: JidSource,
    pub(super) serial: Serial,
    /// Shortens nonces and jids, with a key, so that nobody can aim for a collision.
    pub(super) hasher: RandomState,
    pub(super) cluster: Option<Arc<Membership>>,
    pub(super) life: Life,
    pub(super) pool: crate::Pool,
}

#[derive(Default)]
pub(super) struct Life {
    /// Users' closures may hold a handle to the master, so stopping must let go of them.
    running: RwLock<Option<Arc<Running>>>,
    servers: Mutex<Arc<[RequestServer]>>,
    pub(super) requests: Tasks,
    pub(super) services: Tasks,
    pub(super) closing: CancellationToken,
    pub(super) closed: CancellationToken,
}

pub(super) struct Running {
    pub(super) hooks: Hooks,
    pub(super) publishers: Vec<Publisher>,
}

impl Shared {
    pub(super) fn set_running(&self, running: Running) {
        *self.life.running.write() = Some(Arc::new(running));
    }

    pub(super) fn open(&self, servers: Arc<[RequestServer]>) {
        *self.life.servers.lock() = servers;
        if self.life.closing.is_cancelled() {
            self.abort();
        }
    }

    pub(super) fn running(&self) -> Result<Arc<Running>, PublishError> {
        self.life.running.read().clone().ok_or(PublishError::MasterStopped)
    }

    pub(super) async fn shutdown(self: &Arc<Self>, grace: Duration) {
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

pub(super) struct AbortOnDrop(pub(super) Arc<Shared>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
