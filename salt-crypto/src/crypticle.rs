//! Salt's authenticated encryption: AES-192-CBC, then HMAC-SHA256 over the IV and the ciphertext.

use std::fmt;
use std::str::FromStr;

use aes::{Aes192Dec, Aes192Enc};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use ctutils::CtEq;
use hkdf::Hkdf;
use hmac::{Hmac, KeyInit, Mac};
use salt_proto::msgpack::{self, Limits, Style};
use salt_proto::{Map, PackedMap, Value};
use sha2::{Digest, Sha256};
use zeroize::{Zeroize, Zeroizing};

use crate::encrypt::{BLOCK, MAC_LEN, Plaintext};
use crate::secret::random_key;
use crate::{Nonce, Secret};

const CIPHER_KEY_LEN: usize = 24;
const MAC_KEY_LEN: usize = 32;
const PREFIX: &[u8] = b"pickle::";
/// Holds the prefix, the IV, the MAC and the small fields of a usual message.
pub(crate) const USUAL_LEN: usize = 640;

/// A key for Salt's authenticated encryption (AES-192-CBC with HMAC-SHA256), which Salt calls a
/// crypticle. The publish key, session keys and pillar keys are all of this type.
///
/// ```
/// # use salt_crypto::{Nonce, SymmetricKey};
/// let (key, nonce) = (SymmetricKey::generate(), Nonce::generate());
/// let sealed = key.seal(&"hello".into(), Some(&nonce))?;
/// assert_eq!(key.open(&sealed, Some(&nonce))?, "hello".into());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct SymmetricKey {
    cipher: [u8; CIPHER_KEY_LEN],
    mac: [u8; MAC_KEY_LEN],
}

/// Names a [`SymmetricKey`] without revealing it. Its text form is stable, and fit for storing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyId([u8; 16]);

/// Text that is not an exported secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {0}")]
pub struct InvalidSecret(pub(crate) &'static str);

/// Text that is not a [`KeyId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a key's id is 32 hexadecimal digits")]
#[non_exhaustive]
pub struct InvalidKeyId;

/// Why a crypticle did not open.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CrypticleError {
    /// The MAC does not match.
    #[error("the message was sealed with another key, or damaged")]
    WrongKey,
    /// The MAC matches, but the nonce does not.
    #[error("the reply belongs to another request")]
    WrongNonce,
    /// The MAC matches, but the padding or the prefix is wrong.
    #[error("the decrypted message is not in Salt's format")]
    Malformed,
    /// The MAC matches, but the content does not unpack.
    #[error("the decrypted message is unreadable: {0}")]
    Content(#[from] msgpack::Error),
}

impl SymmetricKey {
    const LEN: usize = CIPHER_KEY_LEN + MAC_KEY_LEN;

    /// A fresh random key.
    pub fn generate() -> Self {
        Self::from_bytes(&random_key())
    }

    fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        let (cipher, mac) = bytes.split_at(CIPHER_KEY_LEN);
        let mut key = Self { cipher: [0; _], mac: [0; _] };
        key.cipher.copy_from_slice(cipher);
        key.mac.copy_from_slice(mac);
        key
    }

    /// HKDF-SHA256.
    pub(crate) fn derive(secret: &[u8], info: &[&[u8]]) -> Self {
        let mut derived = Zeroizing::new([0; Self::LEN]);
        #[expect(clippy::expect_used, reason = "the length is a constant within HKDF's limit")]
        Hkdf::<Sha256>::new(None, secret)
            .expand_multi_info(info, derived.as_mut_slice())
            .expect("HKDF yields up to 8,160 bytes");
        Self::from_bytes(&derived)
    }

    /// Reads Salt's key string: 76 characters of base64.
    pub fn import(key_string: impl AsRef<[u8]>) -> Result<Self, InvalidSecret> {
        let mut bytes = Zeroizing::new([0; Self::LEN]);
        match BASE64.decode_slice(key_string, bytes.as_mut_slice()) {
            Ok(Self::LEN) => Ok(Self::from_bytes(&bytes)),
            _ => Err(InvalidSecret("a key string of 76 base64 characters")),
        }
    }

    /// The key as Salt's key string.
    pub fn export(&self) -> Secret {
        let bytes = Zeroizing::new([self.cipher.as_slice(), &self.mac].concat());
        Secret::new(BASE64.encode(bytes.as_slice()))
    }

    /// A name for this key that is not secret.
    pub fn id(&self) -> KeyId {
        let digest = Sha256::new_with_prefix(b"saltstack-sdk key id 1")
            .chain_update(self.cipher.as_slice())
            .chain_update(self.mac.as_slice())
            .finalize();
        KeyId(digest.first_chunk().copied().unwrap_or_default())
    }

    /// Packs and encrypts a value. A reply takes the nonce of its request.
    pub fn seal(&self, value: &Value, nonce: Option<&Nonce>) -> Result<Vec<u8>, msgpack::Error> {
        let buffer = Vec::with_capacity(USUAL_LEN + bulk_len(value));
        let pack = |out: &mut _| msgpack::pack_into(out, value, Style::Raw);
        self.prepare(buffer, nonce, pack).map(Plaintext::encrypt)
    }

    /// Like [`seal`](Self::seal), for a request's load. Its packed fields are not unpacked.
    pub(crate) fn seal_load(&self, load: &PackedMap) -> Result<Vec<u8>, msgpack::Error> {
        let buffer = Vec::with_capacity(2 * USUAL_LEN + load.packed_len());
        self.prepare(buffer, None, |out| load.pack_into(out, Style::Raw)).map(Plaintext::encrypt)
    }

    /// Lays out a crypticle of what `pack` appends, after whatever `buffer` holds.
    pub(crate) fn prepare(
        &self,
        mut buffer: Vec<u8>,
        nonce: Option<&Nonce>,
        pack: impl FnOnce(&mut Vec<u8>) -> Result<(), msgpack::Error>,
    ) -> Result<Plaintext, msgpack::Error> {
        let (start, iv) = (buffer.len(), crate::secret::random_bytes::<BLOCK>());
        buffer.extend_from_slice(&iv);
        buffer.extend_from_slice(PREFIX);
        buffer.extend_from_slice(nonce.map_or("", Nonce::as_str).as_bytes());
        pack(&mut buffer)?;

        let padding = BLOCK - (buffer.len() - start) % BLOCK;
        buffer.reserve_exact(padding + MAC_LEN);
        buffer.resize(buffer.len() + padding, padding as u8);
        let cipher = Aes192Enc::new((&self.cipher).into());
        Ok(Plaintext { cipher, mac: self.hmac(), buffer, start })
    }

    /// Checks, decrypts and unpacks a value. A reply needs the nonce of its request.
    pub fn open(&self, sealed: &[u8], nonce: Option<&Nonce>) -> Result<Value, CrypticleError> {
        self.open_within(sealed, nonce, Limits::DEFAULT)
    }

    pub(crate) fn open_within(
        &self,
        sealed: &[u8],
        nonce: Option<&Nonce>,
        limits: Limits,
    ) -> Result<Value, CrypticleError> {
        Ok(msgpack::unpack_within(&self.decrypt(sealed, nonce)?, limits)?)
    }

    /// Checks and decrypts a crypticle, and gives the packed value in it.
    pub(crate) fn decrypt(
        &self,
        sealed: &[u8],
        nonce: Option<&Nonce>,
    ) -> Result<Bytes, CrypticleError> {
        let signed = self.authenticate(sealed).ok_or(CrypticleError::WrongKey)?;
        let (iv, body) = signed.split_first_chunk::<BLOCK>().ok_or(CrypticleError::Malformed)?;
        let mut buffer = vec![0; body.len()];
        let plain = cbc::Decryptor::<Aes192Dec>::new((&self.cipher).into(), iv.into())
            .decrypt_padded_b2b::<Pkcs7>(body, &mut buffer)
            .map_err(|_| CrypticleError::Malformed)?;
        let packed_len = plain
            .strip_prefix(PREFIX)
            .ok_or(CrypticleError::Malformed)?
            .strip_prefix(nonce.map_or("", Nonce::as_str).as_bytes())
            .ok_or(CrypticleError::WrongNonce)?
            .len();
        let end = plain.len();
        Ok(Bytes::from(buffer).slice(end - packed_len..end))
    }

    /// What the MAC covers, if it matches.
    pub(crate) fn authenticate<'a>(&self, sealed: &'a [u8]) -> Option<&'a [u8]> {
        let (signed, mac) = sealed.split_last_chunk::<MAC_LEN>()?;
        self.hmac().chain_update(signed).verify_slice(mac).is_ok().then_some(signed)
    }

    pub(crate) fn hmac(&self) -> Hmac<Sha256> {
        // HMAC pads a short key with zeros. Doing so here gives the infallible constructor.
        let mut block = Zeroizing::new([0; 64]);
        block.split_at_mut(MAC_KEY_LEN).0.copy_from_slice(&self.mac);
        Hmac::new((&*block).into())
    }
}

/// The size of a value's top-level strings, so that a file chunk is packed without regrowing.
pub(crate) fn bulk_len(value: &Value) -> usize {
    let len = |value: &Value| value.as_bytes().map_or(0, <[u8]>::len);
    let members = |map: &Map| map.iter().map(|(_, member)| len(member)).sum();
    value.as_map().map_or_else(|| len(value), members)
}

impl PartialEq for SymmetricKey {
    fn eq(&self, other: &Self) -> bool {
        (self.cipher.ct_eq(&other.cipher) & self.mac.ct_eq(&other.mac)).into()
    }
}

impl Eq for SymmetricKey {}

impl Drop for SymmetricKey {
    fn drop(&mut self) {
        self.cipher.zeroize();
        self.mac.zeroize();
    }
}

impl fmt::Debug for SymmetricKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SymmetricKey(..)")
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyId({self})")
    }
}

impl FromStr for KeyId {
    type Err = InvalidKeyId;

    fn from_str(text: &str) -> Result<Self, InvalidKeyId> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| InvalidKeyId)
    }
}
