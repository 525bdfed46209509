//! Encrypts and authenticates records, so that access to NATS is not enough to read or forge one.
//!
//! A sealed record is the format's number, a random salt, and AES-256-GCM under a key derived from
//! that salt. Each key seals once, so there is no limit on messages per secret.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use bytes::Bytes;
use zeroize::Zeroizing;

use super::error::Error;
use crate::config::ClusterConfig;

/// The version of the seal and of every record inside it. A change of format must begin by
/// replacing the identity, which stops older members: they would take its records for forgeries.
pub(super) const FORMAT: u8 = 1;
const SALT_BYTES: usize = 24;

pub(super) struct Sealer(hmac::Key);

impl Sealer {
    /// The sealer for the identity, which is the only record that opens without the founding's id.
    pub(super) fn new(config: &ClusterConfig) -> Self {
        let root = Self(hmac::Key::new(HMAC_SHA256, config.secret.0.as_slice()));
        root.derive("saltstack-sdk cluster", config.name.as_bytes())
    }

    /// The sealer for all other records, which thus do not open in a cluster that is founded again.
    pub(super) fn for_founding(&self, founding: &str) -> Self {
        self.derive("founding", founding.as_bytes())
    }

    /// A keyed hash to use for a name in a subject. The name itself would be readable there, and
    /// could be taken for a wildcard.
    pub(super) fn token(&self, name: &str) -> String {
        let tag = self.mac("token", name.as_bytes());
        hex::encode(tag.as_ref().get(..16).unwrap_or_default())
    }

    pub(super) fn seal(&self, subject: &str, version: u64, plain: &[u8]) -> Result<Bytes, Error> {
        self.seal_with(subject, version, plain.len(), |out| {
            out.extend_from_slice(plain);
            Ok(())
        })
    }

    /// Seals in place the `size` bytes that `write` appends to its argument.
    pub(super) fn seal_with(
        &self,
        subject: &str,
        version: u64,
        size: usize,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<Bytes, Error> {
        let failed = |_| Error::invalid("cannot seal a record");
        let salt = random::<SALT_BYTES>()?;
        let mut sealed = Vec::with_capacity(1 + SALT_BYTES + size + AES_256_GCM.tag_len());
        sealed.push(FORMAT);
        sealed.extend_from_slice(&salt);
        write(&mut sealed)?;
        let body = sealed.get_mut(1 + SALT_BYTES..).unwrap_or_default();
        let key = self.key(&salt).map_err(failed)?;
        let tag = key.seal_in_place_separate_tag(only_nonce(), context(subject, version), body);
        sealed.extend_from_slice(tag.map_err(failed)?.as_ref());
        Ok(sealed.into())
    }

    pub(super) fn open(
        &self,
        subject: &str,
        version: u64,
        sealed: &[u8],
    ) -> Option<Zeroizing<Vec<u8>>> {
        let (salt, body) = sealed.strip_prefix(&[FORMAT])?.split_at_checked(SALT_BYTES)?;
        let (key, mut body) = (self.key(salt).ok()?, Zeroizing::new(body.to_vec()));
        let length =
            key.open_in_place(only_nonce(), context(subject, version), &mut body).ok()?.len();
        body.truncate(length);
        Some(body)
    }

    fn key(&self, salt: &[u8]) -> Result<LessSafeKey, aws_lc_rs::error::Unspecified> {
        UnboundKey::new(&AES_256_GCM, self.mac("record", salt).as_ref()).map(LessSafeKey::new)
    }

    fn derive(&self, label: &str, input: &[u8]) -> Self {
        Self(hmac::Key::new(HMAC_SHA256, self.mac(label, input).as_ref()))
    }

    fn mac(&self, label: &str, input: &[u8]) -> hmac::Tag {
        hmac::sign(&self.0, &[label.as_bytes(), &[0], input].concat())
    }
}

fn only_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn context(subject: &str, version: u64) -> Aad<Vec<u8>> {
    Aad::from([&[FORMAT], &version.to_be_bytes()[..], subject.as_bytes()].concat())
}

pub(super) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Error::invalid("the system has no randomness"))?;
    Ok(bytes)
}

pub(crate) fn random_id() -> Result<u64, Error> {
    random().map(u64::from_ne_bytes)
}
