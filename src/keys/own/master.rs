//! A master's `pki_dir`.

use std::fs;
use std::path::Path;

use salt_crypto::{MasterIdentity, PrivateKey};

use super::pair::{self, Pair};
use super::signing::Signing;
use crate::config::MasterConfig;
use crate::keys::KeyError;
use crate::keys::files;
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
            Some(folder) => Places::find(folder, &config.id).load_or_create(config.keysize),
            None => pair::generate(config.keysize),
        });
        self.adopt(key.await?).await
    }

    /// The master's key pair, if it has made one.
    pub(crate) async fn read(&self) -> Result<Option<PrivateKey>, KeyError> {
        let (Some(folder), id) = (self.config.pki_dir.clone(), self.config.id.clone()) else {
            return Ok(None);
        };
        blocking(move || Places::find(&folder, &id).main.read()).await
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
                Places::find(folder, &config.id).replace(&key)?;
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

/// What founding or joining a cluster needs to know of the master's past.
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

/// Where the master's pair is. Everything here blocks.
///
/// Salt 3006 and 3007 read `master.pem`. 3008 moves it to `<id>.pem`, prefers that from then on, and
/// leaves an absolute link, which goes stale when the folder is copied or moved.
pub(super) struct Places {
    main: Pair,
    /// Further files that some version of Salt would read.
    copies: Vec<Pair>,
    /// `master.pem` and `master.pub`, if they are 3008's links to `main`.
    links: Option<Pair>,
}

impl Places {
    pub(super) fn find(folder: &Path, id: &str) -> Self {
        let plain = Pair::new(folder, "master");
        let beside = |name: &str| {
            let pair = Pair::new(folder, name);
            pair.private.symlink_metadata().is_ok_and(|file| file.is_file()).then_some(pair)
        };
        let target = fs::read_link(&plain.private).ok();
        let linked =
            target.and_then(|path| beside(path.file_name()?.to_str()?.strip_suffix(".pem")?));
        let named = beside(id.strip_suffix("_master").unwrap_or(id));
        let (main, links) = match (linked, &named) {
            (Some(linked), _) => (linked, Some(plain)),
            (None, Some(named)) if plain.private.symlink_metadata().is_err() => {
                (named.clone(), None)
            }
            (None, _) => (plain, None),
        };
        let copies = named.into_iter().filter(|named| *named != main).collect();
        Self { main, copies, links }
    }

    pub(super) fn main(&self) -> &Pair {
        &self.main
    }

    pub(super) fn load_or_create(&self, bits: u32) -> Result<PrivateKey, KeyError> {
        let key = self.main.load_or_create(bits)?;
        for copy in &self.copies {
            if copy.read()?.is_some_and(|other| other.public_key() != key.public_key()) {
                let reason = format!(
                    "Salt 3008 uses it, but earlier versions use {}, which holds a different key; \
                     remove the one that the minions do not know",
                    self.main.private.display()
                );
                return Err(KeyError::unusable(&copy.private, reason));
            }
        }
        Ok(key)
    }

    fn replace(&self, key: &PrivateKey) -> Result<(), KeyError> {
        self.main.replace(key)?;
        self.copies.iter().try_for_each(|copy| copy.replace(key))?;
        if let Some(links) = &self.links {
            point(&links.private, &self.main.private)?;
            point(&links.public, &self.main.public)?;
        }
        Ok(())
    }
}

fn point(link: &Path, target: &Path) -> Result<(), KeyError> {
    let target = fs::canonicalize(target).map_err(KeyError::io("find", target))?;
    if fs::canonicalize(link).is_ok_and(|present| present == target) {
        return Ok(());
    }
    files::relink(link, &target).map_err(KeyError::io("link", link))
}
