//! A minion's `pki_dir`.

use std::path::PathBuf;

use salt_crypto::{PrivateKey, PublicKey};

use super::pair::{self, Pair};
use crate::config::MinionConfig;
use crate::keys::KeyError;
use crate::keys::files::{self, PRIVATE_FOLDER, PUBLIC_FILE};
use crate::runtime::pool::{Class, Pool};

/// Without a `pki_dir` nothing is read or kept. A write that has begun completes even if its future
/// is dropped.
#[derive(Clone, Debug)]
pub(crate) struct MinionPki {
    folder: Option<PathBuf>,
    keysize: u32,
    signing_name: String,
    pool: Pool,
}

impl MinionPki {
    pub(crate) fn new(config: &MinionConfig, pool: Pool) -> Self {
        Self {
            folder: config.pki_dir.clone(),
            keysize: config.keysize,
            signing_name: config.master_sign_key_name.clone(),
            pool,
        }
    }

    pub(crate) async fn load_or_create(&self) -> Result<PrivateKey, KeyError> {
        let (folder, bits) = (self.folder.clone(), self.keysize);
        // This queues with sign-ins, so that making keys for many devices cannot starve other work.
        self.pool
            .run(Class::SignIn, move || {
                let Some(folder) = folder else { return pair::generate(bits) };
                files::warn_if_loose(&folder, 0o022);
                Pair::new(&folder, "minion").load_or_create(bits)
            })
            .await
    }

    /// Where the master's key is pinned, for messages.
    pub(crate) fn pin_path(&self) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.join("minion_master.pub"))
    }

    /// A damaged pin is an error, never a reason to trust the next master that answers.
    pub(crate) async fn pinned(&self) -> Result<Option<PublicKey>, KeyError> {
        let Some(path) = self.pin_path() else { return Ok(None) };
        self.pool.io(move || pair::read_public(&path)).await
    }

    pub(crate) async fn pin(&self, master: &PublicKey) -> Result<(), KeyError> {
        let Some(path) = self.pin_path() else { return Ok(()) };
        let pem = master.to_pem();
        self.pool
            .io(move || {
                files::create_folder(files::parent(&path), PRIVATE_FOLDER)?;
                pair::write_through(&path, &pem, PUBLIC_FILE)
            })
            .await
    }

    /// Pins the key unless another minion with this folder has pinned one first. Gives the pin.
    pub(crate) async fn pin_first(&self, master: &PublicKey) -> Result<PublicKey, KeyError> {
        let (Some(path), master) = (self.pin_path(), master.clone()) else {
            return Ok(master.clone());
        };
        self.pool
            .io(move || {
                let (folder, pem) = (files::parent(&path), master.to_pem());
                files::create_folder(folder, PRIVATE_FOLDER)?;
                if !files::create(folder, &path, &pem, PUBLIC_FILE)? {
                    match pair::read_public(&path)? {
                        Some(earlier) => return Ok(earlier),
                        // A link that leads nowhere.
                        None => pair::write_through(&path, &pem, PUBLIC_FILE)?,
                    }
                }
                Ok(master)
            })
            .await
    }

    /// The key that masters' keys must be signed with. Its absence is an error.
    pub(crate) async fn signing_key(&self) -> Result<PublicKey, KeyError> {
        const REMEDY: &str = "verify_master_pubkey_sign needs a copy of the master's file of that \
                              name in the minion's pki_dir";
        let path = Pair::new(&self.folder.clone().unwrap_or_default(), &self.signing_name).public;
        if self.folder.is_none() {
            return Err(KeyError::missing(&path, REMEDY));
        }
        self.pool
            .io(move || pair::read_public(&path)?.ok_or_else(|| KeyError::missing(&path, REMEDY)))
            .await
    }
}
