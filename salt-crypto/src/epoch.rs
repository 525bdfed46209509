use std::fmt;

use ctutils::CtEq;
use salt_proto::MinionId;
use zeroize::Zeroizing;

use crate::secret::random_key;
use crate::{InvalidSecret, PublicKey, Secret, SymmetricKey};

const LEN: usize = 32;
/// Members of one cluster must agree on this, across releases.
const SESSION_LABEL: &[u8] = b"saltstack-sdk session key 1";

/// The secret from which masters derive every minion's session key. It never leaves the masters.
///
/// Whoever holds it can serve any minion's request without having seen its sign-in, and without
/// storing a key per minion.
#[derive(Clone)]
pub struct EpochSecret(Zeroizing<[u8; LEN]>);

impl EpochSecret {
    /// A fresh random secret.
    pub fn generate() -> Self {
        Self(random_key())
    }

    /// Reads what [`export`](Self::export) wrote.
    pub fn import(text: impl AsRef<[u8]>) -> Result<Self, InvalidSecret> {
        let mut secret = Zeroizing::new([0; LEN]);
        hex::decode_to_slice(text, secret.as_mut_slice())
            .map_err(|_| InvalidSecret("64 hexadecimal digits"))?;
        Ok(Self(secret))
    }

    /// The secret as 64 hexadecimal digits, to share with other masters.
    pub fn export(&self) -> Secret {
        Secret::new(hex::encode(self.0.as_slice()))
    }

    /// The session key of one minion: HKDF-SHA256 over its id and public key.
    ///
    /// An id that is accepted again with another key gets another session key.
    pub fn session_key(&self, id: &MinionId, key: &PublicKey) -> SymmetricKey {
        let (id, key) = (id.as_str().as_bytes(), key.der());
        let length = |input: &[u8]| (input.len() as u64).to_be_bytes();
        let info = [SESSION_LABEL, &length(id), id, &length(key), key];
        SymmetricKey::derive(self.0.as_slice(), &info)
    }
}

impl PartialEq for EpochSecret {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_slice().ct_eq(other.0.as_slice()).into()
    }
}

impl Eq for EpochSecret {}

impl fmt::Debug for EpochSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EpochSecret(..)")
    }
}
