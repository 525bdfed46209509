use salt_proto::Map;

use super::Error;
use crate::identity::decode_signature;
use crate::{Fingerprint, FingerprintForm, PublicKey, SigningAlgorithm, wire};

/// A minion's policy for deciding whether to trust the public key that a master presents.
///
/// | Set | A presented key passes when |
/// |---|---|
/// | Nothing | Always: trust on first use |
/// | A pin | It is the pinned key |
/// | A signing key | It comes with a signature, and that is valid or the key is the pinned one |
///
/// A fingerprint must match as well, whatever else is set.
#[derive(Clone, Debug)]
pub struct Trust {
    pub(super) pinned: Option<PublicKey>,
    finger: Option<Fingerprint>,
    signing_key: Option<PublicKey>,
    always_verify: bool,
    pub(super) minimum_version: u32,
}

impl Default for Trust {
    fn default() -> Self {
        Self::new()
    }
}

impl Trust {
    /// Trust on first use, and protocol 3.
    pub fn new() -> Self {
        Self {
            pinned: None,
            finger: None,
            signing_key: None,
            always_verify: false,
            minimum_version: wire::VERSION,
        }
    }

    /// The key that this master had last time: Salt's `minion_master.pub`.
    #[must_use]
    pub fn pinned(self, key: PublicKey) -> Self {
        Self { pinned: Some(key), ..self }
    }

    /// Salt's `master_finger`.
    #[must_use]
    pub fn master_finger(self, finger: Fingerprint) -> Self {
        Self { finger: Some(finger), ..self }
    }

    /// Salt's `verify_master_pubkey_sign`, with the key in `master_sign.pub`.
    #[must_use]
    pub fn signing_key(self, key: PublicKey) -> Self {
        Self { signing_key: Some(key), ..self }
    }

    /// Salt's `always_verify_signature`: under a signing key, check the pinned key's signature too.
    #[must_use]
    pub fn always_verify_signature(self, always_verify: bool) -> Self {
        Self { always_verify, ..self }
    }

    /// Salt's `minimum_auth_version`. Nothing below 2 is spoken, whatever this says.
    #[must_use]
    pub fn minimum_auth_version(self, minimum_version: u32) -> Self {
        Self { minimum_version, ..self }
    }

    /// Decides whether to trust `key`, which was read from the `pub_key` of `reply`.
    pub(super) fn check(
        &self,
        key: &PublicKey,
        reply: &Map,
        algorithm: SigningAlgorithm,
    ) -> Result<(), Error> {
        let print = |key: &PublicKey| key.fingerprint(FingerprintForm::Body);
        if let Some(finger) = &self.finger
            && !finger.matches(key)
        {
            return Err(Error::FingerMismatch { expected: finger.clone(), presented: print(key) });
        }
        let Some(signing_key) = &self.signing_key else {
            return match &self.pinned {
                Some(pinned) if pinned != key => {
                    Err(Error::KeyChanged { pinned: print(pinned), presented: print(key) })
                }
                _ => Ok(()),
            };
        };
        let Some(pub_sig) = wire::text(reply, "pub_sig") else {
            return Err(Error::KeyNotSigned { presented: print(key) });
        };
        if self.pinned.as_ref() == Some(key) && !self.always_verify {
            return Ok(());
        }
        decode_signature(pub_sig)
            .zip(wire::bytes(reply, "pub_key"))
            .and_then(|(signature, pem)| signing_key.verify(algorithm, pem, &signature).ok())
            .ok_or_else(|| Error::KeySignatureMismatch {
                signing_key: print(signing_key),
                presented: print(key),
            })
    }
}
