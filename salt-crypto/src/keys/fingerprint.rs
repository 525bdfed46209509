use std::fmt;
use std::str::FromStr;

use salt_proto::Excerpt;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::{PublicKey, pem};

/// The hash of a public key, printed as Salt does: `3f:a1:…`.
///
/// Parsing takes either case, with or without colons. The length tells which of Salt's `hash_type`s
/// made it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fingerprint(Box<[u8]>);

/// Which text of a key is hashed. Salt's tools disagree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FingerprintForm {
    /// The base64 lines: `key.finger`, stock `master_finger`, and `salt-key` before 3008.
    #[default]
    Body,
    /// The whole PEM, as a master stores a minion's key: `salt-key` from 3008 on.
    Pem,
}

/// Text that is not a fingerprint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid fingerprint {text}: {reason}")]
pub struct InvalidFingerprint {
    text: Excerpt,
    reason: &'static str,
}

const MD5_LEN: usize = 16;

fn hash_of_len(len: usize) -> Option<fn(&str) -> Fingerprint> {
    Some(match len {
        20 => hash::<Sha1>,
        28 => hash::<Sha224>,
        32 => hash::<Sha256>,
        48 => hash::<Sha384>,
        64 => hash::<Sha512>,
        _ => return None,
    })
}

fn hash<D: Digest>(text: &str) -> Fingerprint {
    Fingerprint(D::digest(text).as_slice().into())
}

fn text(key: &PublicKey, form: FingerprintForm) -> String {
    match form {
        FingerprintForm::Pem => key.to_pem(),
        FingerprintForm::Body => {
            let mut body = String::new();
            pem::encode_body(key.der(), &mut body);
            body
        }
    }
}

impl PublicKey {
    /// The SHA-256 fingerprint. To check one that a person typed, use [`Fingerprint::matches`].
    pub fn fingerprint(&self, form: FingerprintForm) -> Fingerprint {
        hash::<Sha256>(&text(self, form))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({})", self.fingerprint(FingerprintForm::Body))
    }
}

impl Fingerprint {
    /// Whether this names the key, in any form that Salt prints.
    pub fn matches(&self, key: &PublicKey) -> bool {
        // 3008 hashes a master's own key file as it is, final newline included.
        let texts = [text(key, FingerprintForm::Body), key.to_pem(), key.to_pem() + "\n"];
        hash_of_len(self.0.len()).is_some_and(|hash| texts.iter().any(|text| hash(text) == *self))
    }
}

impl FromStr for Fingerprint {
    type Err = InvalidFingerprint;

    fn from_str(text: &str) -> Result<Self, InvalidFingerprint> {
        let digits = text.replace(|c: char| c == ':' || c.is_whitespace(), "");
        let reason = match hex::decode(digits) {
            Ok(bytes) if hash_of_len(bytes.len()).is_some() => return Ok(Self(bytes.into())),
            Ok(bytes) if bytes.len() == MD5_LEN => {
                "it is cut short, or MD5: print it again with `hash_type: sha256`"
            }
            Ok(_) => "it has the wrong length: SHA-256 gives 32 pairs of digits",
            Err(_) => "expected pairs of hexadecimal digits, as `salt-key -F` prints",
        };
        Err(InvalidFingerprint { text: Excerpt::of(text), reason })
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|byte| format!("{byte:02x}")).collect();
        f.pad(&pairs.join(":"))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}
