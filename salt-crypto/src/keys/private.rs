use std::fmt;
use std::sync::Arc;

use rsa::pkcs1::{self, RsaPrivateKeyRef, RsaPublicKeyRef};
use rsa::pkcs8::PrivateKeyInfoRef;
use rsa::pkcs8::der::Decode;
use zeroize::Zeroizing;

use super::{InvalidKey, PublicKey, RsaError, check_size, pem, x931};
use crate::backend::{Active, Backend};
use crate::{EncryptionAlgorithm, Secret, SigningAlgorithm, SymmetricKey};

/// An RSA key pair. Clones share it, and it is zeroed when the last one is dropped.
///
/// ```
/// # use salt_crypto::{PrivateKey, SigningAlgorithm};
/// let key = PrivateKey::generate(2048)?;
/// let algorithm = SigningAlgorithm::default();
///
/// let signature = key.sign(algorithm, b"hello")?;
/// assert!(key.public_key().verify(algorithm, b"hello", &signature).is_ok());
/// assert!(key.public_key().verify(algorithm, b"goodbye", &signature).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Each operation takes from a fraction of a millisecond to several, so a busy async caller should
/// run them off its runtime.
#[derive(Clone)]
pub struct PrivateKey(Arc<Inner>);

struct Inner {
    pkcs1: Zeroizing<Vec<u8>>,
    public: PublicKey,
    backend: Active,
}

impl PrivateKey {
    /// Makes a new key, whose size is a multiple of 128 bits. This can take seconds.
    pub fn generate(bits: u32) -> Result<Self, InvalidKey> {
        check_size(bits)?;
        // AWS-LC would round other sizes down.
        let der = bits.is_multiple_of(128).then(|| Active::generate(bits)).flatten();
        Self::from_pkcs1(&der.ok_or(InvalidKey::Generation(bits))?)
    }

    /// Reads PKCS#1 or PKCS#8 PEM, with any line ends, blanks or byte-order mark.
    pub fn from_pem(text: &str) -> Result<Self, InvalidKey> {
        let der = pem::decode(text, pem::Kind::Private)?;
        match PrivateKeyInfoRef::from_der(&der) {
            Ok(info) if info.algorithm.oid != pkcs1::ALGORITHM_OID => Err(InvalidKey::NotRsa),
            Ok(info) => Self::from_pkcs1(info.private_key.as_bytes()),
            Err(_) => Self::from_pkcs1(&der),
        }
    }

    fn from_pkcs1(der: &[u8]) -> Result<Self, InvalidKey> {
        let RsaPrivateKeyRef { modulus, public_exponent, .. } =
            RsaPrivateKeyRef::from_der(der).map_err(|_| InvalidKey::Damaged)?;
        let public = PublicKey::from_parts(&RsaPublicKeyRef { modulus, public_exponent })?;
        let backend = Active::load(der).ok_or(InvalidKey::Damaged)?;
        Ok(Self(Arc::new(Inner { pkcs1: Zeroizing::new(der.to_vec()), public, backend })))
    }

    /// The key as Salt writes `minion.pem` and `master.pem`: PKCS#1, with a final newline.
    pub fn to_pem(&self) -> Secret {
        Secret::new(pem::encode("RSA PRIVATE KEY", &self.0.pkcs1) + "\n")
    }

    /// The public half.
    pub fn public_key(&self) -> &PublicKey {
        &self.0.public
    }

    /// Decrypts a key string that was encrypted with OAEP.
    pub fn decrypt_key(
        &self,
        algorithm: EncryptionAlgorithm,
        wrapped: &[u8],
    ) -> Result<SymmetricKey, RsaError> {
        SymmetricKey::import(&*self.decrypt(algorithm, wrapped)?).map_err(|_| RsaError::Decrypt)
    }

    pub(crate) fn decrypt(
        &self,
        algorithm: EncryptionAlgorithm,
        ciphertext: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, RsaError> {
        self.0.backend.decrypt(algorithm.hash(), ciphertext).ok_or(RsaError::Decrypt)
    }

    /// Signs with PKCS#1 v1.5.
    pub fn sign(&self, algorithm: SigningAlgorithm, message: &[u8]) -> Result<Vec<u8>, RsaError> {
        let hash = algorithm.hash();
        self.0.backend.sign(hash, &hash.digest(message)).ok_or(RsaError::Sign)
    }

    /// Signs a short message, unhashed, in Salt's variant of X9.31.
    pub fn sign_x931(&self, message: &[u8]) -> Result<Vec<u8>, RsaError> {
        let modulus = self.0.public.modulus();
        let block = x931::pad(message, modulus.len()).ok_or(RsaError::Sign)?;
        let signature = self.0.backend.raw_private(&block).ok_or(RsaError::Sign)?;
        Ok(x931::negate(&signature, modulus).min(signature))
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrivateKey").field("public", &self.0.public).finish_non_exhaustive()
    }
}
