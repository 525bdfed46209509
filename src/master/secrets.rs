//! The master's secrets, and when they change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use salt_crypto::{EpochSecret, MasterIdentity, PrivateKey, SymmetricKey};
use salt_proto::{Call, Calls, Publication, Target};
use salt_transport::Audience;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::{Job, MasterEvent, PublishError, ReplaceKeyError, Sender, Shared};
use crate::Events;
use crate::config::MasterConfig;
use crate::keys::{DropFile, KeyError, MasterPki};
use crate::runtime::disk::{self, PUBLIC_FOLDER};
use crate::runtime::tasks::{FOREVER, blocking};

/// How long the last epoch's session keys still work: longer than a request takes with all its
/// retries. After it a minion is told to sign in again, and resends.
pub(crate) const EPOCH_OVERLAP: Duration = Duration::from_mins(5);
/// How long after removing a key `salt-key` may take to leave its request for a rotation.
const DROP_FILE_LAG: Duration = Duration::from_mins(1);

/// The secrets at one moment. A single master stores only the key pair.
#[derive(Clone)]
pub(crate) struct Secrets {
    pub(crate) identity: MasterIdentity,
    pub(crate) publish_key: SymmetricKey,
    /// A subscriber may have signed in just before a rotation, and say hello just after.
    pub(crate) earlier_publish_key: Option<SymmetricKey>,
    pub(crate) epoch: EpochSecret,
    pub(crate) earlier_epoch: Option<EpochSecret>,
    pub(crate) epoch_began: Instant,
}

impl Secrets {
    pub(crate) fn epochs(&self) -> impl Iterator<Item = &EpochSecret> {
        [&self.epoch].into_iter().chain(&self.earlier_epoch)
    }

    pub(crate) fn hello_keys(&self) -> impl Iterator<Item = &SymmetricKey> {
        [&self.publish_key].into_iter().chain(&self.earlier_publish_key)
    }
}

pub(crate) struct Vault {
    secrets: RwLock<Arc<Secrets>>,
    /// Someone who should not holds the publish key.
    retired: AtomicBool,
    /// When a removed key last retired it, until a request of `salt-key` is put down to that.
    last_removal: Mutex<Option<Instant>>,
    /// Held while a request of `salt-key` is being dealt with.
    drop_file: tokio::sync::Mutex<()>,
    new_epoch: Notify,
    pki: MasterPki,
}

impl Vault {
    pub(crate) async fn open(
        config: &MasterConfig,
        key: Option<PrivateKey>,
    ) -> Result<Self, KeyError> {
        let pki = MasterPki::new(config);
        let identity = match key {
            Some(key) => pki.adopt(key).await?,
            None => pki.load_or_create().await?,
        };
        let secrets = Secrets {
            identity,
            publish_key: SymmetricKey::generate(),
            earlier_publish_key: None,
            epoch: EpochSecret::generate(),
            earlier_epoch: None,
            epoch_began: Instant::now(),
        };
        Ok(Self::holding(config, secrets))
    }

    pub(crate) fn holding(config: &MasterConfig, secrets: Secrets) -> Self {
        Self {
            secrets: Arc::new(secrets).into(),
            retired: false.into(),
            last_removal: Mutex::default(),
            drop_file: tokio::sync::Mutex::default(),
            new_epoch: Notify::new(),
            pki: MasterPki::new(config),
        }
    }

    pub(crate) fn secrets(&self) -> Arc<Secrets> {
        Arc::clone(&self.secrets.read())
    }

    /// Has the publish key replaced before its next use, so that many removals cost one rotation.
    pub(crate) fn retire_publish_key(&self) {
        self.retired.store(true, Ordering::SeqCst);
        *self.last_removal.lock() = Some(Instant::now());
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Secrets)) {
        change(Arc::make_mut(&mut self.secrets.write()));
    }
}

impl Shared {
    /// The secrets to seal a single master's next publish with.
    pub(crate) fn secrets_for_publish(&self) -> Arc<Secrets> {
        if self.vault.retired.load(Ordering::SeqCst) {
            self.rotate_publish_key(|_| ());
        }
        self.vault.secrets()
    }

    fn rotate_publish_key(&self, along_with: impl FnOnce(&mut Secrets)) {
        self.vault.change(|secrets| {
            self.vault.retired.store(false, Ordering::SeqCst);
            let earlier = std::mem::replace(&mut secrets.publish_key, SymmetricKey::generate());
            secrets.earlier_publish_key = Some(earlier);
            along_with(secrets);
        });
        tracing::info!("rotated the publish key");
        self.events.emit(MasterEvent::PublishKeyRotated);
    }

    pub(crate) async fn rotate_epoch(&self) -> Result<(), PublishError> {
        self.running()?;
        if let Some(cluster) = &self.cluster {
            return cluster.rotate_epoch().await;
        }
        // A publish that is sealed already goes out first, while minions can still get its key.
        let _turn = self.serial.turn().await;
        self.rotate_publish_key(|secrets| {
            secrets.earlier_epoch =
                Some(std::mem::replace(&mut secrets.epoch, EpochSecret::generate()));
            secrets.epoch_began = Instant::now();
        });
        self.vault.new_epoch.notify_one();
        Ok(())
    }

    /// Begins an epoch each `publish_session`, and erases the last one after the overlap.
    pub(crate) async fn rotate_on_time(self: Arc<Self>) {
        let lifetime = self.config.publish_session.unwrap_or(FOREVER).min(FOREVER);
        loop {
            let (epoch_began, overlaps) = {
                let secrets = self.vault.secrets();
                (secrets.epoch_began, secrets.earlier_epoch.is_some())
            };
            tokio::select! {
                biased;
                () = self.vault.new_epoch.notified() => {}
                () = sleep_until(epoch_began + EPOCH_OVERLAP), if overlaps => {
                    self.vault.change(|secrets| secrets.earlier_epoch = None);
                }
                () = sleep_until(epoch_began + lifetime) => {
                    let Ok(()) = self.rotate_epoch().await else { return };
                }
            }
        }
    }

    /// Makes minions fetch each new publish key at once, instead of when the next job comes.
    pub(crate) async fn ping_on_rotate(self: Arc<Self>, mut events: Events<MasterEvent>) {
        while let Some(event) = events.next().await {
            if matches!(event, MasterEvent::PublishKeyRotated) {
                let ping = Job::new(Target::glob("*"), "test.ping");
                match self.send_job(self.jids.next(), ping).await {
                    Ok(_) | Err(PublishError::NoMatch) => {}
                    Err(error) => {
                        tracing::warn!(%error, "cannot send the ping of `ping_on_rotate`")
                    }
                }
            }
        }
    }

    /// Puts a removal that `salt-key` has reported into force, if it has yet to be noticed. The next
    /// job would otherwise go out under a key that the removed minion holds.
    pub(crate) async fn catch_up_with_salt_key(&self) -> Result<(), PublishError> {
        let Some(path) = self.config.cachedir.as_ref().map(|dir| dir.join(DropFile::NAME)) else {
            return Ok(());
        };
        let _guard = self.vault.drop_file.lock().await;
        if blocking(move || path.exists()).await {
            self.keys.reload().await.map_err(|error| PublishError::Unavailable(error.into()))?;
        }
        Ok(())
    }

    /// Follows the requests that stock `salt-key` leaves in the cache folder.
    pub(crate) async fn rotate_on_request(self: Arc<Self>) {
        let Some(cachedir) = self.config.cachedir.clone() else { return };
        let folder = cachedir.clone();
        if let Err(error) = blocking(move || disk::create_folder(&folder, PUBLIC_FOLDER)).await {
            tracing::warn!(%error, "cannot create {}", cachedir.display());
        }
        let mut drop_file = DropFile::watch(&cachedir, &self.config.id).await;
        loop {
            let _guard = drop_file.requested(&self.vault.drop_file).await;
            // The removal behind it rotates too, and a second rotation would cost minions a job.
            let is_current = self.keys.reload().await.is_ok();
            let removal = self.vault.last_removal.lock().take();
            if is_current && removal.is_some_and(|at| at.elapsed() < DROP_FILE_LAG) {
                tracing::debug!("a removed key has caused the rotation that salt-key asks for");
            } else {
                self.vault.retired.store(true, Ordering::SeqCst);
            }
        }
    }

    pub(crate) async fn replace_key_pair(
        &self,
        key: Option<PrivateKey>,
    ) -> Result<(), ReplaceKeyError> {
        if self.cluster.is_some() {
            return Err(ReplaceKeyError::InCluster);
        }
        if !self.config.master_sign_pubkey {
            return Err(ReplaceKeyError::NotSigned);
        }
        let mut turn = self.serial.turn().await;
        let known = self.vault.secrets().identity.clone();
        let identity = self.vault.pki.replace(key).await?;
        self.rotate_publish_key(|secrets| secrets.identity = identity);
        tracing::info!("replaced the master's key pair");

        // A stock minion signs in again when it cannot decrypt a publish, but only if it could
        // verify the signature first. The job is for nobody.
        let secrets =
            Arc::new(Secrets { identity: known, ..Secrets::clone(&self.vault.secrets()) });
        let ping = Call::new("test.ping", Default::default());
        let nudge = Publication::new(self.jids.next(), Target::glob(""), Calls::One(ping));
        let sent =
            self.send(&mut turn, vec![(nudge.to_load(), Audience::Everyone)], secrets, || ()).await;
        sent.map_err(ReplaceKeyError::NotAnnounced)
    }
}
