//! A master's `pki_dir`.

use std::path::Path;

use salt_crypto::{MasterIdentity, PrivateKey};

use super::master_files::MasterFiles;
use super::pair::{self, Pair};
use super::signing::Signing;
use crate::config::MasterConfig;
use crate::keys::KeyError;
use crate::runtime::tasks::blocking;

/// Without a `pki_dir` nothing is read or kept. A write that has begun completes even if its future
/// is dropped.
#[derive(Clone, Debug)]
pub(crate) struct MasterPki {
    config: MasterConfig,
}

impl MasterPki {
    pub(crate) fn new(config: &MasterConfig) -> Self {
        Self { config: config.clone() }
    }

    pub(crate) async fn load_or_create(&self) -> Result<MasterIdentity, KeyError> {
        let config = self.config.clone();
        let key = blocking(move || match &config.pki_dir {
            Some(folder) => MasterFiles::find(folder, &config.id).load_or_create(config.keysize),
            None => pair::generate(config.keysize),
        });
        self.adopt(key.await?).await
    }

    /// The master's key pair, if it has made one.
    pub(crate) async fn read(&self) -> Result<Option<PrivateKey>, KeyError> {
        let (Some(folder), id) = (self.config.pki_dir.clone(), self.config.id.clone()) else {
            return Ok(None);
        };
        blocking(move || MasterFiles::find(&folder, &id).main.read()).await
    }

    /// The identity of a key pair that the application keeps by itself.
    pub(crate) async fn adopt(&self, key: PrivateKey) -> Result<MasterIdentity, KeyError> {
        let config = self.config.clone();
        blocking(move || match Signing::if_enabled(&config)? {
            Some(signing) => signing.endorse(key),
            None => Ok(MasterIdentity::new(key)),
        })
        .await
    }

    /// Stores `key`, or a new one, in place of the master's. Calls must not overlap.
    ///
    /// A precomputed signature is made again, which needs the private signing key in `pki_dir`;
    /// without it nothing is changed.
    pub(crate) async fn replace(
        &self,
        key: Option<PrivateKey>,
    ) -> Result<MasterIdentity, KeyError> {
        let config = self.config.clone();
        blocking(move || {
            let signing = Signing::if_enabled(&config)?;
            let signer = signing.as_ref().map(Signing::existing_key).transpose()?;
            let key = key.map_or_else(|| pair::generate(config.keysize), Ok)?;
            if let Some(folder) = &config.pki_dir {
                MasterFiles::find(folder, &config.id).replace(&key)?;
            }
            let Some((signing, signer)) = signing.zip(signer) else {
                return Ok(MasterIdentity::new(key));
            };
            if config.master_use_pubkey_signature {
                signing.write_signature(&signer, key.public_key())?;
            }
            signing.endorse(key)
        })
        .await
    }
}

/// The existing keys that founding or joining a cluster needs.
#[cfg(feature = "nats")]
impl MasterPki {
    /// The pair that the master presented before: its stock cluster's, or else its own.
    pub(crate) async fn known_to_minions(&self) -> Result<Option<PrivateKey>, KeyError> {
        let named = self.config.nats_cluster.as_ref().and_then(|c| c.cluster_pki_dir.clone());
        // Salt's default for `cluster_pki_dir` is `pki_dir`.
        let Some(folder) = named.as_ref().or(self.config.pki_dir.as_ref()) else { return Ok(None) };
        let pair = Pair::new(folder, "cluster");
        let path = pair.private.clone();
        match blocking(move || pair.read()).await? {
            None if named.is_some() => {
                Err(KeyError::missing(&path, "`cluster_pki_dir` must hold the stock cluster's key"))
            }
            None => self.read().await,
            found => Ok(found),
        }
    }

    /// Under `master_sign_pubkey`, the fingerprint of the signing key.
    pub(crate) async fn signer(&self, may_create: bool) -> Result<Option<String>, KeyError> {
        let config = self.config.clone();
        blocking(move || {
            Signing::if_enabled(&config)?.map(|s| s.fingerprint(may_create)).transpose()
        })
        .await
    }
}

/// Blocks.
pub(crate) fn write_master_pair(folder: &Path, key: &PrivateKey) -> Result<(), KeyError> {
    Pair::new(folder, "master").replace(key)
}
