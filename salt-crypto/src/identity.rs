//! A master's key pair, and the signature by which a separate signing key vouches for it.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use sha2::{Digest, Sha256};

use crate::cache::LastResult;
use crate::keys::BLOCK_LEN;
use crate::{PrivateKey, PublicKey, RsaError, SigningAlgorithm, SymmetricKey};

const ALGORITHMS: [SigningAlgorithm; 2] =
    [SigningAlgorithm::Pkcs1v15Sha1, SigningAlgorithm::Pkcs1v15Sha224];

/// A master's key pair, with the signature of its public key if it has a signing key. Clones are
/// cheap, and share the cached signature of the current publish key.
#[derive(Clone)]
pub struct MasterIdentity {
    key: PrivateKey,
    /// Exactly what `pub_sig` covers.
    pem: Arc<str>,
    /// One for each of `ALGORITHMS`.
    pub_sig: Option<Arc<[String; 2]>>,
    publish_key_signature: Arc<LastResult>,
}

/// A precomputed signature of the master key that minions would refuse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeySignatureError {
    /// Empty, cut short, or not base64.
    #[error("the master key's signature is not an RSA signature in base64")]
    Malformed,
    /// Made for another master key, or by another signing key.
    #[error("the signature does not match the master key and the signing key: sign the key again")]
    Mismatch,
}

/// Signs a master's key, as `salt-key --gen-signature` does. The result is the content of the
/// `master_pubkey_signature` file, and lets the signing key stay off the masters.
pub fn sign_master_key(
    signing_key: &PrivateKey,
    master_key: &PublicKey,
    algorithm: SigningAlgorithm,
) -> Result<String, RsaError> {
    Ok(BASE64.encode(signing_key.sign(algorithm, master_key.to_pem().as_bytes())?))
}

impl MasterIdentity {
    /// A master that minions know by its key alone.
    pub fn new(key: PrivateKey) -> Self {
        let pem = key.public_key().to_pem().into();
        Self { key, pem, pub_sig: None, publish_key_signature: Arc::default() }
    }

    /// Salt's `master_sign_pubkey`. The signatures are made now, and the signing key is not kept.
    pub fn signed_by(key: PrivateKey, signing_key: &PrivateKey) -> Result<Self, RsaError> {
        let [sha1, sha224] =
            ALGORITHMS.map(|algorithm| sign_master_key(signing_key, key.public_key(), algorithm));
        Ok(Self { pub_sig: Some(Arc::new([sha1?, sha224?])), ..Self::new(key) })
    }

    /// Salt's `master_use_pubkey_signature`, with the content of the signature file.
    ///
    /// Given the public half of the signing key, this checks the signature as a minion will. One
    /// that covers the PEM's final newline, as older releases made them, works too: the key is then
    /// sent with that newline. Without the signing key, only the signature's form can be checked.
    pub fn with_signature(
        key: PrivateKey,
        signature: &str,
        signing_key: Option<&PublicKey>,
    ) -> Result<Self, KeySignatureError> {
        let signature = decode_signature(signature).ok_or(KeySignatureError::Malformed)?;
        let mut pem = key.public_key().to_pem();
        if let Some(signing_key) = signing_key {
            let is_signed = |text: &String| {
                let verify = |algorithm| signing_key.verify(algorithm, text.as_bytes(), &signature);
                ALGORITHMS.into_iter().any(|algorithm| verify(algorithm).is_ok())
            };
            let forms = [pem.clone(), pem + "\n"];
            pem = forms.into_iter().find(is_signed).ok_or(KeySignatureError::Mismatch)?;
        }
        let pub_sig = Some(Arc::new(ALGORITHMS.map(|_| BASE64.encode(&signature))));
        Ok(Self { pem: pem.into(), pub_sig, ..Self::new(key) })
    }

    /// The master's key pair.
    pub fn key(&self) -> &PrivateKey {
        &self.key
    }

    pub(crate) fn pem(&self) -> &str {
        &self.pem
    }

    pub(crate) fn pub_sig(&self, algorithm: SigningAlgorithm) -> Option<&str> {
        let mut signatures = ALGORITHMS.iter().zip(self.pub_sig.as_deref()?);
        signatures.find(|(known, _)| **known == algorithm).map(|(_, text)| text.as_str())
    }

    pub(crate) fn sign_publish_key(&self, key: &SymmetricKey) -> Result<Vec<u8>, RsaError> {
        let digest = publish_key_digest(key);
        self.publish_key_signature.get(&[&digest], || self.key.sign_x931(&digest))
    }
}

/// What the inner `sig` of a sign-in reply covers.
pub(crate) fn publish_key_digest(key: &SymmetricKey) -> Vec<u8> {
    hex::encode(Sha256::digest(key.export())).into_bytes()
}

pub(crate) fn decode_signature(text: &str) -> Option<Vec<u8>> {
    let text = text.replace(char::is_whitespace, "");
    BASE64.decode(text).ok().filter(|signature| BLOCK_LEN.contains(&signature.len()))
}

impl fmt::Debug for MasterIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MasterIdentity")
            .field("key", &self.key)
            .field("signed", &self.pub_sig.is_some())
            .finish_non_exhaustive()
    }
}
