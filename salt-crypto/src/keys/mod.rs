//! RSA keys, as Salt stores and uses them.

mod fingerprint;
mod pem;
mod private;
mod public;
mod x931;

use std::ops::RangeInclusive;

use salt_proto::Excerpt;

pub use fingerprint::{Fingerprint, FingerprintForm, InvalidFingerprint};
pub use private::PrivateKey;
pub use public::PublicKey;

/// The smallest size that `salt-key` makes, and the smallest that is still safe.
const MIN_BITS: u32 = 2048;
/// Twice the largest size in common use. The cost of a stranger's key grows with its square.
const MAX_BITS: u32 = 8192;
/// The sizes of what the allowed keys sign or encrypt.
pub(crate) const BLOCK_LEN: RangeInclusive<usize> = MIN_BITS as usize / 8..=MAX_BITS as usize / 8;

/// Why text is not a usable key. The caller adds where the text came from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidKey {
    /// Nothing but white space.
    #[error("the key is empty")]
    Empty,
    /// No `-----BEGIN` line.
    #[error("the key is not in PEM format: it has no `-----BEGIN` line")]
    NotPem,
    /// No `-----END` line, or lines are missing before it.
    #[error("the key is cut short")]
    Truncated,
    /// Bad base64, bad DER, or numbers that do not belong together.
    #[error("the key is damaged")]
    Damaged,
    /// A private key under a passphrase.
    #[error("the key is protected by a passphrase: remove it with `openssl rsa`")]
    Encrypted,
    /// A key of another algorithm.
    #[error("the key is not an RSA key")]
    NotRsa,
    /// PEM of another kind, such as a certificate or an OpenSSH key.
    #[error("expected an RSA key in PKCS#1, PKCS#8 or SPKI form, found {0}")]
    UnsupportedLabel(Excerpt),
    /// A public key where a private one is needed.
    #[error("expected a private key, found a public one")]
    NotPrivate,
    /// A private key where a public one is needed.
    #[error("expected a public key, found a private one")]
    NotPublic,
    /// An exponent of 1, or an even exponent or modulus.
    #[error("the key protects nothing: its exponent is 1, or its exponent or modulus is even")]
    Degenerate,
    /// A modulus of this many bits is too small.
    #[error("the key has {0} bits: at least {MIN_BITS} are needed")]
    TooSmall(u32),
    /// A modulus of this many bits is too large.
    #[error("the key has {0} bits: at most {MAX_BITS} are allowed")]
    TooLarge(u32),
    /// An exponent that would make each use of the key slow.
    #[error("the key's exponent has more than 32 bits")]
    ExponentTooLarge,
    /// More text than any key needs.
    #[error("the key's text is longer than {} bytes", pem::MAX_LEN)]
    TooLong,
    /// No key of this many bits could be made.
    #[error("cannot generate a key of {0} bits: use 2048, 3072 or 4096")]
    Generation(u32),
}

/// An RSA operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RsaError {
    /// The message is too long for the key.
    #[error("RSA encryption failed")]
    Encrypt,
    /// Another key, another algorithm or damage: which one is withheld on purpose.
    #[error("RSA decryption failed")]
    Decrypt,
    /// The message is too long for the key, or the result failed its self-check.
    #[error("RSA signing failed")]
    Sign,
    /// The signature does not match.
    #[error("the signature does not match")]
    Verify,
}

fn check_size(bits: u32) -> Result<(), InvalidKey> {
    match bits {
        ..MIN_BITS => Err(InvalidKey::TooSmall(bits)),
        MIN_BITS..=MAX_BITS => Ok(()),
        _ => Err(InvalidKey::TooLarge(bits)),
    }
}
