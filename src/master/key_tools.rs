//! All of a master's keys, for tools that run beside it.

use std::path::Path;

use salt_crypto::{PrivateKey, PublicKey};
use salt_proto::{MinionId, Value};

use super::backplane;
use crate::config::{MasterConfig, Part, is_set};
use crate::keys::{DirectoryKeyStore, KeyError, KeyState, Keys, MasterPki, write_master_pair};
use crate::runtime::tasks::blocking;

/// A master's own key pair and its minions' keys, wherever its configuration keeps them: in
/// `pki_dir`, or in its cluster. The master need not be running.
///
/// ```no_run
/// use saltstack_sdk::{config::MasterConfig, master::MasterKeys};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let keys = MasterKeys::open(&MasterConfig::load("/etc/salt")?).await?;
/// keys.minions().accept(&"web1".parse()?).await?;
/// keys.export("/var/backups/salt-keys").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct MasterKeys {
    minions: Keys,
    key_pair: Option<PrivateKey>,
}

/// What [`MasterKeys::import`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// How many keys it added.
    pub added: usize,
    /// The ids that it skipped, because this master has already accepted or rejected a key for them
    /// and the import differs.
    pub conflicts: Vec<MinionId>,
}

impl MasterKeys {
    /// Reads the keys that `config` names. It makes no key pair and founds no cluster. Dropping the
    /// future may leave empty key folders behind.
    pub async fn open(config: &MasterConfig) -> Result<Self, KeyError> {
        if let Some(cluster) = &config.nats_cluster {
            let (minions, key_pair) = backplane::open_as_tool(config, cluster).await?;
            return Ok(Self::new(minions, Some(key_pair)));
        }
        if config.options.get::<Value>("cluster_id")?.is_some_and(|id| is_set(&id)) {
            let expected =
                "none, since a stock cluster keeps its keys elsewhere: see docs/cluster.md";
            return Err(config.options.invalid("cluster_id", expected).into());
        }
        config.options.check(Part::MasterKeys)?;
        let folder = config.pki_dir.as_ref();
        let folder = folder.ok_or_else(|| config.options.invalid("pki_dir", "a folder"))?;
        let minions = Keys::open(DirectoryKeyStore::open(folder).await?).await?;
        Ok(Self::new(minions, MasterPki::new(config).read().await?))
    }

    /// For a [`KeyStore`](crate::keys::KeyStore) and a key pair that the application keeps by itself.
    pub fn new(minions: Keys, key_pair: Option<PrivateKey>) -> Self {
        Self { minions, key_pair }
    }

    /// The minions' keys.
    pub fn minions(&self) -> &Keys {
        &self.minions
    }

    /// The key by which minions know the master, unless it has yet to make one.
    pub fn public_key(&self) -> Option<&PublicKey> {
        self.key_pair.as_ref().map(PrivateKey::public_key)
    }

    /// Adds the accepted and rejected keys of a folder in Salt's layout.
    ///
    /// It never replaces a key that is already accepted or rejected. If the future is dropped, some
    /// keys may have been added.
    pub async fn import(&self, folder: impl AsRef<Path>) -> Result<Imported, KeyError> {
        let folder = folder.as_ref().to_owned();
        let accepted = folder.join("minions");
        if !blocking(move || accepted.exists()).await {
            return Err(KeyError::missing(&folder.join("minions"), "name a master's pki_dir"));
        }
        let (mut added, mut conflicts) = (0, Vec::new());
        self.minions.reload().await?;
        for record in Keys::open(DirectoryKeyStore::open(folder).await?).await?.list() {
            match self.minions.get(record.id()).filter(|held| held.state().is_decided()) {
                _ if !record.state().is_decided() => {}
                Some(held) => conflicts.extend((held != record).then(|| record.id().clone())),
                None => {
                    self.minions.put(record).await?;
                    added += 1;
                }
            }
        }
        Ok(Imported { added, conflicts })
    }

    /// Writes the key pair and every minion's key into a new or empty folder, which a master, stock
    /// or not, can use as its `pki_dir`. A signing key and its signatures are not among them.
    ///
    /// An accepted key that cannot be read is an error. After one, or if the future is dropped, the
    /// folder may be incomplete.
    pub async fn export(&self, folder: impl AsRef<Path>) -> Result<(), KeyError> {
        let folder = folder.as_ref().to_owned();
        let listed = folder.clone();
        // Keys that are left from an earlier export may have been deleted since.
        if blocking(move || listed.read_dir().is_ok_and(|mut names| names.next().is_some())).await {
            return Err(KeyError::unusable(&folder, "it is not empty"));
        }
        self.minions.reload().await?;
        let copy = Keys::open(DirectoryKeyStore::open(&folder).await?).await?;
        for record in self.minions.list() {
            if let Some(reason) = record.damage()
                && record.state() == KeyState::Accepted
                && record.to_pem().is_empty()
            {
                return Err(KeyError::Damaged { id: record.id().clone(), reason: reason.into() });
            }
            copy.put(record).await?;
        }
        let Some(key) = self.key_pair.clone() else { return Ok(()) };
        blocking(move || write_master_pair(&folder, &key)).await
    }
}
