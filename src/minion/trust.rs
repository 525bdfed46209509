//! Which keys a minion believes to be its masters'.
//!
//! Without a signing key, every master must present the one pinned key. Under a signing key each
//! may have its own, which its session holds.

use salt_crypto::sign_in::{self, Trust};
use salt_crypto::{FingerprintForm, PublicKey};
use tokio::sync::Mutex;
use tracing::{info, warn};

use super::{SignInError, SignInErrorKind, StartError};
use crate::Failure;
use crate::config::{MasterAddress, MinionConfig};
use crate::keys::MinionPki;

pub(super) struct TrustedKeys {
    pki: MinionPki,
    rules: Trust,
    has_signing_key: bool,
    has_one_master: bool,
    /// Held while the file is written.
    pin: Mutex<Option<PublicKey>>,
}

impl TrustedKeys {
    pub(super) async fn load(config: &MinionConfig, pki: MinionPki) -> Result<Self, StartError> {
        let mut rules = Trust::new()
            .minimum_auth_version(config.minimum_auth_version)
            .always_verify_signature(config.always_verify_signature);
        if let Some(finger) = &config.master_finger {
            rules = rules.master_finger(finger.clone());
        }
        if config.verify_master_pubkey_sign {
            rules = rules.signing_key(pki.signing_key().await?);
        }
        Ok(Self {
            rules,
            has_signing_key: config.verify_master_pubkey_sign,
            has_one_master: config.master.len() == 1,
            pin: Mutex::new(pki.pinned().await?),
            pki,
        })
    }

    /// The rules for a master whose last sign-in, if any, verified the key `own`.
    pub(super) async fn rules(&self, own: Option<&PublicKey>) -> Trust {
        let pinned = match own {
            Some(own) if self.has_signing_key => Some(own.clone()),
            // With several masters, the pinned key may belong to another one.
            None if self.has_signing_key && !self.has_one_master => None,
            _ => self.pin.lock().await.clone(),
        };
        match pinned {
            Some(pinned) => self.rules.clone().pinned(pinned),
            None => self.rules.clone(),
        }
    }

    /// Records the key that passed [`rules`](Self::rules).
    pub(super) async fn adopt(
        &self,
        master: &MasterAddress,
        own: Option<&PublicKey>,
        presented: &PublicKey,
    ) -> Result<(), SignInError> {
        let print = |key: &PublicKey| key.fingerprint(FingerprintForm::Body);
        let mut pin = self.pin.lock().await;
        let announce =
            || info!(%master, fingerprint = %print(presented), "pinned the master's key");
        if self.has_signing_key {
            let is_anothers = |pinned| !self.has_one_master && own != Some(pinned);
            if !pin.as_ref().is_some_and(|pinned| pinned == presented || is_anothers(pinned)) {
                match self.pki.pin(presented).await {
                    Ok(()) => announce(),
                    // This is not fatal, because the signing key verifies the master next time too.
                    Err(error) => warn!("{}", Failure::from(error)),
                }
                *pin = Some(presented.clone());
            }
            return Ok(());
        }
        let pinned = match &*pin {
            Some(pinned) => pinned,
            None => {
                let first = self.pki.pin_first(presented).await;
                let first = first
                    .map_err(|error| SignInError::new(master, SignInErrorKind::Local, error))?;
                if first == *presented {
                    announce();
                }
                &*pin.insert(first)
            }
        };
        if pinned == presented {
            return Ok(());
        }
        // Another master was pinned while this sign-in was under way.
        let changed =
            sign_in::Error::KeyChanged { pinned: print(pinned), presented: print(presented) };
        Err(SignInError::unverified(master, changed))
    }

    /// Reads the pin again, so that deleting or replacing the file needs no restart.
    pub(super) async fn reload(&self) {
        if self.pki.pin_path().is_some() {
            let mut pin = self.pin.lock().await;
            match self.pki.pinned().await {
                Ok(on_disk) => *pin = on_disk,
                Err(error) => warn!("{}", Failure::from(error)),
            }
        }
    }
}
