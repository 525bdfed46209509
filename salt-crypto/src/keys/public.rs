use std::sync::Arc;

use rsa::pkcs1::{self, RsaPublicKeyRef};
use rsa::pkcs8::SubjectPublicKeyInfoRef;
use rsa::pkcs8::der::asn1::BitStringRef;
use rsa::pkcs8::der::{self, Decode, Encode};

use super::{InvalidKey, RsaError, check_size, pem, x931};
use crate::backend::{Active, Backend};
use crate::{EncryptionAlgorithm, SigningAlgorithm};

/// An RSA public key. Keys are equal when their numbers are, however they were saved.
///
/// Clones share one allocation, of about 300 bytes for a 2048-bit key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PublicKey {
    /// Encoded by us, so one key has one form.
    spki: Arc<[u8]>,
}

impl PublicKey {
    /// Reads SPKI or PKCS#1 PEM, with any line ends, blanks or byte-order mark.
    pub fn from_pem(text: &str) -> Result<Self, InvalidKey> {
        let der = pem::decode(text, pem::Kind::Public)?;
        let pkcs1 = match SubjectPublicKeyInfoRef::from_der(&der) {
            Ok(spki) if spki.algorithm.oid != pkcs1::ALGORITHM_OID => {
                return Err(InvalidKey::NotRsa);
            }
            Ok(spki) => spki.subject_public_key.raw_bytes(),
            Err(_) => &der,
        };
        Self::from_parts(&RsaPublicKeyRef::from_der(pkcs1).map_err(|_| InvalidKey::Damaged)?)
    }

    pub(super) fn from_parts(key: &RsaPublicKeyRef<'_>) -> Result<Self, InvalidKey> {
        let (modulus, exponent) = (key.modulus.as_bytes(), key.public_exponent.as_bytes());
        let is_even = |number: &[u8]| number.last().is_none_or(|low| low % 2 == 0);
        if exponent == [1] || is_even(exponent) || is_even(modulus) {
            return Err(InvalidKey::Degenerate);
        }
        if exponent.len() > size_of::<u32>() {
            return Err(InvalidKey::ExponentTooLarge);
        }
        let unused_bits = modulus.first().map_or(0, |high| high.leading_zeros());
        check_size(u32::try_from(modulus.len() * 8).unwrap_or(u32::MAX) - unused_bits)?;
        Ok(Self { spki: encode_spki(key).map_err(|_| InvalidKey::Damaged)?.into() })
    }

    /// The key as Salt sends and stores it: SPKI, with LF line ends and no final one.
    pub fn to_pem(&self) -> String {
        pem::encode("PUBLIC KEY", &self.spki)
    }

    /// Encrypts a short message, such as a key string, with OAEP.
    pub fn encrypt(
        &self,
        algorithm: EncryptionAlgorithm,
        message: &[u8],
    ) -> Result<Vec<u8>, RsaError> {
        Active::encrypt(self.pkcs1(), algorithm.hash(), message).ok_or(RsaError::Encrypt)
    }

    /// Checks a PKCS#1 v1.5 signature.
    pub fn verify(
        &self,
        algorithm: SigningAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), RsaError> {
        let hash = algorithm.hash();
        Active::verify(self.pkcs1(), hash, &hash.digest(message), signature).ok_or(RsaError::Verify)
    }

    /// Checks a signature in Salt's variant of X9.31, which holds a short message unhashed.
    pub fn verify_x931(&self, message: &[u8], signature: &[u8]) -> Result<(), RsaError> {
        let block = Active::raw_public(self.pkcs1(), signature).ok_or(RsaError::Verify)?;
        x931::holds(&block, message, self.modulus()).then_some(()).ok_or(RsaError::Verify)
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.spki
    }

    // These two parse what `from_parts` wrote. Were that to fail, no operation takes an empty key.
    pub(crate) fn pkcs1(&self) -> &[u8] {
        SubjectPublicKeyInfoRef::from_der(&self.spki)
            .map_or(&[], |spki| spki.subject_public_key.raw_bytes())
    }

    pub(crate) fn modulus(&self) -> &[u8] {
        RsaPublicKeyRef::from_der(self.pkcs1()).map_or(&[], |key| key.modulus.as_bytes())
    }
}

fn encode_spki(key: &RsaPublicKeyRef<'_>) -> der::Result<Vec<u8>> {
    let pkcs1 = key.to_der()?;
    let subject_public_key = BitStringRef::from_bytes(&pkcs1)?;
    SubjectPublicKeyInfoRef { algorithm: pkcs1::ALGORITHM_ID, subject_public_key }.to_der()
}
