//! The configuration, event bus, pool and tasks that all parts of a master share.

use std::hash::RandomState;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::hooks::Hooks;
use super::{MasterEvent, Ports, PublishError};
use crate::Pool;
use crate::config::MasterConfig;
use crate::runtime::events::Bus;
use crate::runtime::spares::Spares;
use crate::runtime::tasks::Tasks;

pub(super) struct Context {
    pub(super) config: MasterConfig,
    pub(super) ports: Vec<Ports>,
    pub(super) events: Bus<MasterEvent>,
    pub(super) pool: Pool,
    pub(super) spares: Arc<Spares>,
    /// Hashes nonces and jids to 64 bits. Its key is random, so a peer cannot cause a collision on
    /// purpose.
    pub(super) hasher: RandomState,
    /// At a shutdown, these tasks are waited for first.
    pub(super) requests: Tasks,
    pub(super) services: Tasks,
    pub(super) closing: CancellationToken,
    pub(super) closed: CancellationToken,
    /// Set only while the master runs. A hook may hold a handle to the master, and that reference
    /// cycle would otherwise leak.
    hooks: RwLock<Option<Arc<Hooks>>>,
}

impl Context {
    pub(super) fn new(
        config: MasterConfig,
        ports: Vec<Ports>,
        events: Bus<MasterEvent>,
        pool: Pool,
    ) -> Self {
        let (spares, hasher, requests, services, closing, closed, hooks) = Default::default();
        Self {
            config,
            ports,
            events,
            pool,
            spares,
            hasher,
            requests,
            services,
            closing,
            closed,
            hooks,
        }
    }

    pub(super) fn hooks(&self) -> Result<Arc<Hooks>, PublishError> {
        self.hooks.read().clone().ok_or(PublishError::MasterStopped)
    }

    pub(super) fn set_hooks(&self, hooks: Option<Hooks>) {
        // The old hooks are dropped after the lock is released, since that runs users' code.
        let _old = std::mem::replace(&mut *self.hooks.write(), hooks.map(Arc::new));
    }

    /// Runs a task until the master begins to stop.
    pub(super) fn spawn_until_closing(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.closing.clone().run_until_cancelled_owned(task);
        self.services.spawn(async { _ = task.await });
    }

    /// Runs a task that requests depend on, until the last of them has ended.
    #[cfg(feature = "nats")]
    pub(super) fn spawn_for_requests(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.requests.stop_token().run_until_cancelled_owned(task);
        self.services.spawn(async { _ = task.await });
    }
}
