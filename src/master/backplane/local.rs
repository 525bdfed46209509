//! The backplane of a master that stands alone, which applies everything at once.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use salt_crypto::PrivateKey;
use salt_proto::{Call, Calls, Jid, MinionId, Publication, Target};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::interface::{Backplane, NextValue, Readiness};
use super::local_held::LocalHeld;
use crate::config::{MasterConfig, Part};
use crate::keys::{AnyKeyStore, DirectoryKeyStore, DropFile, Keys, MasterPki, MemoryKeyStore};
use crate::master::held::Held;
use crate::master::intake::Pending;
use crate::master::node::Node;
use crate::master::publish::PublishGuard;
use crate::master::secrets::{Rotation, Secrets};
use crate::master::{PublishError, Published, ReplaceKeyError, StartError};
use crate::runtime::disk::{self, PUBLIC_FOLDER};
use crate::runtime::failure::BoxFuture;
use crate::runtime::tasks::blocking;
use crate::{Failure, Pool};

/// How long after removing a key `salt-key` may take to leave its request for a rotation.
const DROP_FILE_LAG: Duration = Duration::from_mins(1);

pub(super) struct Local {
    node: Arc<Node>,
    held: Arc<LocalHeld>,
    /// Set while a revoked minion holds the publish key. The key is replaced before its next use,
    /// so that many removals cost one rotation.
    is_compromised: AtomicBool,
    /// When a key was last revoked, until a request of `salt-key` is attributed to that.
    last_revocation: salt_transport::lock::Mutex<Option<Instant>>,
    /// Held while a request of `salt-key` is being dealt with.
    drop_file: Mutex<()>,
    /// Held while a minion's resources change, so that two minions cannot take the same id.
    changing_data: Arc<Mutex<()>>,
}

pub(super) async fn open(
    config: &MasterConfig,
    key_store: Option<AnyKeyStore>,
    key_pair: Option<PrivateKey>,
    pool: &Pool,
) -> Result<(Keys, Secrets), StartError> {
    let reads_pki_dir = key_store.is_none() || key_pair.is_none() || config.master_sign_pubkey;
    if config.pki_dir.is_some() && reads_pki_dir {
        config.options.check(Part::MasterKeys)?;
    }
    let key_store = match (key_store, &config.pki_dir) {
        (Some(store), _) => store,
        (None, None) => AnyKeyStore::new(MemoryKeyStore::new()),
        (None, Some(folder)) => {
            AnyKeyStore::new(DirectoryKeyStore::open_in(folder, pool.clone()).await?)
        }
    };
    let (keys, pki) = (Keys::open_any(key_store).await?, MasterPki::new(config));
    let identity = match key_pair {
        Some(key) => pki.adopt(key).await?,
        None => pki.load_or_create().await?,
    };
    Ok((keys, Secrets::generate(identity)))
}

impl Local {
    pub(super) fn new(node: Arc<Node>) -> Self {
        let (is_compromised, last_revocation, drop_file, changing_data) = Default::default();
        let held = Arc::new(LocalHeld::new(Arc::clone(&node)));
        Self { node, held, is_compromised, last_revocation, drop_file, changing_data }
    }

    fn install(&self, guard: &mut PublishGuard<'_>, secrets: Secrets) {
        if secrets.publish_key != self.node.vault.secrets().publish_key {
            self.is_compromised.store(false, Ordering::SeqCst);
        }
        guard.install(secrets);
    }

    /// Follows the requests for a rotation that stock `salt-key` leaves in the cache folder.
    async fn follow_drop_file(self: Arc<Self>) {
        let config = &self.node.context.config;
        let Some(cachedir) = config.cachedir.clone() else { return };
        let folder = cachedir.clone();
        if let Err(error) = blocking(move || disk::create_folder(&folder, PUBLIC_FOLDER)).await {
            warn!(%error, "cannot create {}", cachedir.display());
        }
        let mut drop_file = DropFile::watch(&cachedir, &config.id).await;
        loop {
            let _guard = drop_file.requested(&self.drop_file).await;
            // The removal that caused the request rotates the key too, and one rotation is enough.
            let is_current = self.node.keys.reload().await.is_ok();
            let revocation = self.last_revocation.lock().take();
            if is_current && revocation.is_some_and(|at| at.elapsed() < DROP_FILE_LAG) {
                debug!("a removed key has caused the rotation that salt-key asks for");
            } else {
                self.is_compromised.store(true, Ordering::SeqCst);
            }
        }
    }
}

async fn save_resources(node: &Node, host: MinionId) {
    let Some(cachedir) = node.context.config.cachedir.clone() else { return };
    let resources = Arc::clone(&node.resources);
    if let Err(error) = node.context.pool.io(move || resources.save(&cachedir, &host)).await {
        warn!(%error, "a minion's resources will not outlive a restart");
    }
}

impl Backplane for Local {
    fn start(self: Arc<Self>) -> BoxFuture<'static, Result<(), StartError>> {
        Box::pin(async move {
            let Node { context, minions, resources, keys, .. } = &*self.node;
            if context.hooks().is_ok_and(|hooks| hooks.check_minion_data.is_empty()) {
                minions.mark_all_forgotten();
            }
            if let Some(cachedir) = context.config.cachedir.clone() {
                let resources = Arc::clone(resources);
                blocking(move || resources.load(&cachedir)).await;
            }
            self.held.load().await;
            context.spawn_until_closing(keys.follow());
            context.spawn_until_closing(Arc::clone(&self).follow_drop_file());
            Ok(())
        })
    }

    fn readiness(&self) -> Readiness {
        Readiness::Ready
    }

    /// `salt-key` may have reported a removal that the watcher of the key folders has yet to notice.
    fn catch_up(&self) -> BoxFuture<'_, Result<(), PublishError>> {
        Box::pin(async {
            let Node { context, keys, .. } = &*self.node;
            let Some(cachedir) = &context.config.cachedir else { return Ok(()) };
            let (path, _guard) = (cachedir.join(DropFile::NAME), self.drop_file.lock().await);
            if blocking(move || path.exists()).await {
                keys.reload().await.map_err(|error| PublishError::Unavailable(error.into()))?;
            }
            Ok(())
        })
    }

    fn submit_job<'a>(
        &'a self,
        job: &'a Arc<Published>,
    ) -> BoxFuture<'a, Result<(), PublishError>> {
        Box::pin(async {
            let mut guard = self.node.publisher.lock().await;
            if self.is_compromised.load(Ordering::SeqCst) {
                self.install(&mut guard, self.node.vault.secrets().after(Rotation::PublishKey));
            }
            guard.resend(|_| true).await;
            guard.publish(job, None, false).await
        })
    }

    fn hold<'a>(
        &'a self,
        held: &'a Arc<Held>,
        minions: &'a [MinionId],
        _: u64,
    ) -> BoxFuture<'a, Result<(), PublishError>> {
        Box::pin(self.held.hold(held, minions))
    }

    fn release<'a>(
        &'a self,
        jid: &'a Jid,
        minions: &'a [MinionId],
        _: u64,
    ) -> BoxFuture<'a, Result<Vec<MinionId>, PublishError>> {
        Box::pin(self.held.release(jid, minions))
    }

    fn catch_up_on_held(&self) -> BoxFuture<'_, Result<(), PublishError>> {
        Box::pin(ready(Ok(())))
    }

    fn submit_return<'a>(&'a self, _: &'a Pending) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(ready(Ok(())))
    }

    fn rotate<'a>(
        &'a self,
        rotation: Rotation,
        seen: &'a Secrets,
    ) -> BoxFuture<'a, Result<(), PublishError>> {
        Box::pin(async move {
            let mut guard = self.node.publisher.lock().await;
            if let Some(secrets) = self.node.vault.secrets().rotated(rotation, seen) {
                self.install(&mut guard, secrets);
                guard.resend(|_| true).await;
            }
            Ok(())
        })
    }

    fn replace_key_pair(
        &self,
        key: Option<PrivateKey>,
    ) -> BoxFuture<'_, Result<(), ReplaceKeyError>> {
        Box::pin(async {
            let Node { context, publisher, vault, jids, .. } = &*self.node;
            if !context.config.master_sign_pubkey {
                return Err(ReplaceKeyError::NotSigned);
            }
            let mut guard = publisher.lock().await;
            let identity = MasterPki::new(&context.config).replace(key).await?;
            let under_old_pair = vault.secrets().after(Rotation::PublishKey);
            self.install(&mut guard, Secrets { identity, ..under_old_pair.clone() });
            info!("replaced the master's key pair");

            // A stock minion signs in again when it cannot decrypt a publish, but only if it could
            // verify the signature first. So a job for nobody goes out, signed with the old pair.
            let ping = Calls::One(Call::new("test.ping", Default::default()));
            let load = Publication::new(jids.next(), Target::glob(""), ping).to_load();
            let sent = guard.broadcast(load, Arc::new(under_old_pair)).await;
            guard.resend(|_| true).await;
            sent.map_err(ReplaceKeyError::NotAnnounced)
        })
    }

    fn replicate<'a>(
        &'a self,
        bank: &'a str,
        minion: &'a MinionId,
        next: NextValue<'a>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async {
            let _guard = self.changing_data.lock().await;
            let resources = || self.node.resources.registry.of(minion);
            let before = resources();
            self.node.apply_datum(bank, minion, next()?).await?;
            if resources() != before {
                save_resources(&self.node, minion.clone()).await;
            }
            Ok(())
        })
    }

    fn keeps_service_data(&self) -> bool {
        false
    }

    fn key_revoked(&self, minion: &MinionId) {
        if self.node.context.config.rotate_aes_key {
            self.is_compromised.store(true, Ordering::SeqCst);
            *self.last_revocation.lock() = Some(Instant::now());
        }
        let (held, id) = (Arc::clone(&self.held), minion.clone());
        self.node.context.services.spawn(async move { held.forget(&id).await });
        if self.node.resources.forget(minion) {
            let (node, lock) = (Arc::clone(&self.node), Arc::clone(&self.changing_data));
            let minion = minion.clone();
            self.node.context.services.spawn(async move {
                let _guard = lock.lock().await;
                save_resources(&node, minion).await;
            });
        }
    }
}
