//! Many minions in one process.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use salt_proto::{Map, MinionId};
use salt_transport::lock::Mutex;

use crate::Minion;
use crate::config::MinionConfig;
use crate::minion::{MinionBuilder, SharedLinks, StartError};

/// Runs Salt's proxy minions: one minion in this process for each device that cannot run its own.
///
/// Each has its own id, key, grains, pillar and functions, and all [share links](SharedLinks).
/// Clones are handles to the same host. A device runs until it is removed, or until both the host
/// and every handle to its [`Minion`] are dropped.
///
/// ```no_run
/// # use saltstack_sdk::{Map, config::MinionConfig, minion::Context, proxy::DeviceHost};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let host = DeviceHost::new(MinionConfig::load("/etc/salt")?);
/// host.add("switch1".parse()?, |device| {
///     device
///         .grains(Map::new().with("ports", 48))
///         .function("net.vlans", async |_: Context, ()| Ok([10, 20]))
/// })
/// .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct DeviceHost(Arc<Inner>);

struct Inner {
    config: MinionConfig,
    links: SharedLinks,
    devices: Mutex<Devices>,
}

#[derive(Default)]
struct Devices {
    /// `None` while a device starts or stops, so that two never use one id's files.
    by_id: BTreeMap<MinionId, Option<Minion>>,
    has_stopped: bool,
}

/// Why a device was not added. The others are not affected.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AddDeviceError {
    /// A device with this id is running, starting or stopping.
    #[error("there is a device named {0} already")]
    Duplicate(MinionId),
    /// The host was shut down.
    #[error("the device host has stopped")]
    Stopped,
    /// Its minion did not start.
    #[error(transparent)]
    Start(#[from] StartError),
}

impl DeviceHost {
    /// A host without devices. Each will have this configuration under its own id.
    ///
    /// With a `pki_dir`, a device's key is kept in `devices/<id>/` there, and all devices trust the
    /// one pinned master key.
    pub fn new(config: MinionConfig) -> Self {
        Self(Arc::new(Inner { config, links: SharedLinks::new(), devices: Mutex::default() }))
    }

    /// Starts a device, to which `describe` gives its grains and functions. It gets none of this
    /// machine's grains, but the configured ones override its own.
    ///
    /// This does not wait for a master. If the future is dropped, the device is not added.
    pub async fn add(
        &self,
        id: MinionId,
        describe: impl FnOnce(MinionBuilder) -> MinionBuilder,
    ) -> Result<Minion, AddDeviceError> {
        let claim = self.claim(&id)?;
        let minion = describe(self.builder(id)).start().await?;
        claim.settle(&minion)?;
        Ok(minion)
    }

    fn builder(&self, id: MinionId) -> MinionBuilder {
        let Inner { config, links, .. } = &*self.0;
        let key_dir = config.pki_dir.as_ref().map(|pki| pki.join("devices").join(id.as_str()));
        let grains_file =
            config.folder().map(|dir| dir.join("proxy.d").join(id.as_str()).join("grains"));
        let builder = Minion::builder(MinionConfig { id, ..config.clone() });
        let mut builder = builder.share_links(links).grains(Map::new());
        if let Some(file) = grains_file {
            builder = builder.grains_file(file);
        }
        match key_dir {
            Some(key_dir) => builder.key_dir(key_dir),
            None => builder,
        }
    }

    fn claim(&self, id: &MinionId) -> Result<Claim<'_>, AddDeviceError> {
        let mut devices = self.0.devices.lock();
        if devices.has_stopped {
            return Err(AddDeviceError::Stopped);
        }
        if devices.by_id.contains_key(id) {
            return Err(AddDeviceError::Duplicate(id.clone()));
        }
        devices.by_id.insert(id.clone(), None);
        Ok(Claim { devices: &self.0.devices, id: Some(id.clone()) })
    }

    /// Stops a device as [`Minion::shutdown`] does, and tells whether it was running. Its key stays,
    /// here and on the master.
    ///
    /// If the future is dropped, the device stops at once.
    pub async fn remove(&self, id: &MinionId, grace: Duration) -> bool {
        let minion = self.0.devices.lock().by_id.get_mut(id).and_then(Option::take);
        let Some(minion) = minion else { return false };
        let _claim = Claim { devices: &self.0.devices, id: Some(id.clone()) };
        minion.shutdown(grace).await;
        true
    }

    /// The running device with this id.
    pub fn get(&self, id: &MinionId) -> Option<Minion> {
        self.0.devices.lock().by_id.get(id)?.clone()
    }

    /// The running devices, in order of their ids.
    pub fn devices(&self) -> Vec<Minion> {
        self.0.devices.lock().by_id.values().flatten().cloned().collect()
    }

    /// Removes every device at once, and takes no more.
    ///
    /// If the future is dropped, they stop at once.
    pub async fn shutdown(&self, grace: Duration) {
        let stopped = Devices { by_id: BTreeMap::new(), has_stopped: true };
        let running = std::mem::replace(&mut *self.0.devices.lock(), stopped).by_id;
        join_all(running.values().flatten().map(|minion| minion.shutdown(grace))).await;
    }
}

impl fmt::Debug for DeviceHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices = self.0.devices.lock().by_id.len();
        f.debug_struct("DeviceHost").field("devices", &devices).finish_non_exhaustive()
    }
}

/// Reserves an id until this is dropped, or until `settle` stores the running minion under it.
struct Claim<'a> {
    devices: &'a Mutex<Devices>,
    id: Option<MinionId>,
}

impl Claim<'_> {
    fn settle(mut self, minion: &Minion) -> Result<(), AddDeviceError> {
        let (id, mut devices) = (self.id.take(), self.devices.lock());
        let slot = id.and_then(|id| devices.by_id.get_mut(&id));
        *slot.ok_or(AddDeviceError::Stopped)? = Some(minion.clone());
        Ok(())
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            self.devices.lock().by_id.remove(id);
        }
    }
}

#[cfg(test)]
mod tests;
