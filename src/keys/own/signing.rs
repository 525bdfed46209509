//! The separate key that vouches for masters' keys, and signatures made with it in advance.

use std::fs;
use std::path::{Path, PathBuf};

use salt_crypto::{KeySignatureError, MasterIdentity, PrivateKey, PublicKey};
use tracing::warn;

use super::master_files::MasterFiles;
use super::pair::{self, Pair};
use crate::config::{MasterConfig, Part};
use crate::keys::KeyError;
use crate::keys::files::{self, MAX_KEY_BYTES, PUBLIC_FILE};
use crate::runtime::tasks::blocking;

/// The signature file's usual name up to Salt 3007.
const SIGNATURE_FILE: &str = "master_pubkey_signature";

/// Reads the signing key named by `master_sign_key_name` from `pki_dir`, or makes it there.
///
/// Minions that set `verify_master_pubkey_sign` need a copy of its `.pub` file. If the future is
/// dropped, the key may still be made.
pub async fn load_or_create_signing_key(config: &MasterConfig) -> Result<PrivateKey, KeyError> {
    config.options.check(Part::MasterKeys)?;
    let config = config.clone();
    blocking(move || Signing::new(&config)?.pair.load_or_create(config.keysize)).await
}

/// Signs the master's public key and saves the signature in `pki_dir`, for
/// `master_use_pubkey_signature`, as `salt-key --gen-signature` does. Returns the file's path.
/// Unless `master_pubkey_signature` names the file, a first signature is saved under the name that
/// Salt 3008 looks for as well: `<id>_pubkey_signature`.
///
/// The master's private key need not be there; if it has no key at all, a pair is made. The public
/// half of `signing_key` is saved too, so that the master can check the signature when it starts.
/// An earlier signature is replaced. If the future is dropped, the files may still be written.
///
/// ```
/// use saltstack_sdk::{config::MasterConfig, keys};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let mut config = MasterConfig::new();
/// config.pki_dir = Some(folder.path().join("pki"));
///
/// let signing_key = keys::load_or_create_signing_key(&config).await?;
/// let signature = keys::sign_master_key(&config, &signing_key).await?;
/// assert!(signature.ends_with("master_pubkey_signature"));
/// # Ok(()) }
/// ```
pub async fn sign_master_key(
    config: &MasterConfig,
    signing_key: &PrivateKey,
) -> Result<PathBuf, KeyError> {
    config.options.check(Part::MasterKeys)?;
    let (config, signer) = (config.clone(), signing_key.clone());
    blocking(move || {
        let signing = Signing::new(&config)?;
        let known = signing.public_key()?;
        if known.as_ref().is_some_and(|known| known != signer.public_key()) {
            let reason = "it belongs to a different signing key; remove that pair to change keys";
            return Err(KeyError::unusable(&signing.pair.public, reason));
        }
        let stored = MasterFiles::find(signing.folder, &config.id);
        let master = match (stored.main.private.exists(), &stored.main.public) {
            (false, public) if let Some(master) = pair::read_public(public)? => master,
            _ => stored.load_or_create(config.keysize)?.public_key().clone(),
        };
        if known.is_none() {
            pair::write_public(&signing.pair.public, signer.public_key())?;
        }
        signing.write_signature(&signer, &master)
    })
    .await
}

/// Everything here blocks.
pub(super) struct Signing<'a> {
    config: &'a MasterConfig,
    folder: &'a Path,
    pair: Pair,
}

impl<'a> Signing<'a> {
    fn new(config: &'a MasterConfig) -> Result<Self, KeyError> {
        let name = &config.master_sign_key_name;
        let Some(folder) = &config.pki_dir else {
            let path = Pair::new(Path::new(""), name).private;
            return Err(KeyError::missing(&path, "signing the master's key needs a pki_dir"));
        };
        Ok(Self { config, folder, pair: Pair::new(folder, name) })
    }

    pub(super) fn if_enabled(config: &'a MasterConfig) -> Result<Option<Self>, KeyError> {
        config.master_sign_pubkey.then(|| Self::new(config)).transpose()
    }

    pub(super) fn existing_key(&self) -> Result<PrivateKey, KeyError> {
        let remedy = "it is needed to sign a new master key";
        self.pair.read()?.ok_or_else(|| KeyError::missing(&self.pair.private, remedy))
    }

    fn public_key(&self) -> Result<Option<PublicKey>, KeyError> {
        match pair::read_public(&self.pair.public)? {
            None => Ok(self.pair.read()?.map(|key| key.public_key().clone())),
            found => Ok(found),
        }
    }

    #[cfg(feature = "nats")]
    pub(super) fn fingerprint(&self, may_create: bool) -> Result<String, KeyError> {
        let key = match self.config.master_use_pubkey_signature {
            true => self.public_key()?,
            false if may_create => {
                Some(self.pair.load_or_create(self.config.keysize)?.public_key().clone())
            }
            false => self.pair.read()?.map(|key| key.public_key().clone()),
        };
        let remedy = "every member of a cluster needs the same signing key";
        let key = key.ok_or_else(|| KeyError::missing(&self.pair.private, remedy))?;
        Ok(key.fingerprint(salt_crypto::FingerprintForm::Body).to_string())
    }

    pub(super) fn endorse(&self, key: PrivateKey) -> Result<MasterIdentity, KeyError> {
        const REMEDY: &str = "make it with `salt-key --gen-signature` or `keys::sign_master_key`";
        if !self.config.master_use_pubkey_signature {
            let signer = self.pair.load_or_create(self.config.keysize)?;
            return MasterIdentity::signed_by(key, &signer).map_err(KeyError::generate);
        }
        let (path, _) = self.signature_files();
        let signature = files::read_text(&path, MAX_KEY_BYTES)?;
        let signature = signature.ok_or_else(|| KeyError::missing(&path, REMEDY))?;
        let (signer, signer_file) = (self.public_key()?, self.pair.public.display());
        if signer.is_none() {
            warn!("cannot check {} without {signer_file}", path.display());
        }
        MasterIdentity::with_signature(key, &signature, signer.as_ref()).map_err(|error| {
            let cause = match error {
                KeySignatureError::Mismatch => {
                    format!("it is not the signature of {signer_file} on the master's key")
                }
                other => other.to_string(),
            };
            KeyError::unusable(
                &path,
                format!("minions would reject it: {cause}; remove it and {REMEDY}"),
            )
        })
    }

    /// The file to read, and any others that some version of Salt would read instead.
    fn signature_files(&self) -> (PathBuf, Vec<PathBuf>) {
        if let Some(name) = &self.config.master_pubkey_signature {
            return (self.folder.join(name), Vec::new());
        }
        // 3008 puts its id in the name. A default id comes from a look-up of the host's name.
        let own = format!("{}_pubkey_signature", self.config.id);
        let default_id = self.config.id.ends_with("_master");
        let names = fs::read_dir(self.folder).into_iter().flatten().flatten();
        let mut names: Vec<_> = names
            .filter_map(|item| item.file_name().into_string().ok())
            .filter(|name| {
                [own.as_str(), SIGNATURE_FILE].contains(&name.as_str())
                    || (default_id && name.ends_with("_master_pubkey_signature"))
            })
            .collect();
        names.sort_by_key(|name| (*name != own, name != SIGNATURE_FILE, name.clone()));
        if names.is_empty() {
            // Both names are written, since any release of Salt may use this folder later.
            names = vec![SIGNATURE_FILE.to_owned(), own];
        }
        let mut paths = names.iter().map(|name| self.folder.join(name));
        (paths.next().unwrap_or_else(|| self.folder.join(SIGNATURE_FILE)), paths.collect())
    }

    pub(super) fn write_signature(
        &self,
        signer: &PrivateKey,
        master: &PublicKey,
    ) -> Result<PathBuf, KeyError> {
        let algorithm = self.config.publish_signing_algorithm;
        let signature = salt_crypto::sign_master_key(signer, master, algorithm);
        let text = signature.map_err(KeyError::generate)? + "\n";
        let (path, others) = self.signature_files();
        for path in others.iter().chain([&path]) {
            pair::write_through(path, &text, PUBLIC_FILE)?;
        }
        Ok(path)
    }
}
