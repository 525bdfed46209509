//! The hello: the first message on a TCP publish connection, in which a subscriber gives its minion
//! id.
//!
//! It has no nonce and is sealed with the key that all minions share. So it can route publishes,
//! which every minion may read, but must not authorise anything.

use std::fmt;

use bytes::Bytes;
use salt_proto::msgpack::Limits;
use salt_proto::{Envelope, Load, Map, MinionId};

use crate::request::OpenError;
use crate::sign_in::Accepted;
use crate::{MinionCache, PublicKey, SealError, SymmetricKey, wire};

/// The packed envelope of a minion's hello.
pub fn seal(accepted: &Accepted) -> Result<Bytes, SealError> {
    let credentials = accepted.credentials();
    let load = Map::new().with("id", credentials.id.as_str()).with("tok", credentials.tok());
    let sealed = accepted.publish_key().seal(&load.into(), None)?;
    let mut envelope = Envelope::new(Load::Sealed(sealed.into()));
    envelope.version = Some(accepted.protocol());
    Ok(envelope.pack()?)
}

/// A hello from someone who holds the publish key.
pub struct Hello {
    id: MinionId,
    tok: Vec<u8>,
}

impl Hello {
    /// Decrypts a hello. After [`OpenError::WrongKey`], an earlier publish key can be tried.
    pub fn open(envelope: &Envelope, publish_key: &SymmetricKey) -> Result<Self, OpenError> {
        let Load::Sealed(sealed) = &envelope.load else { return Err(OpenError::NotSealed) };
        let load = publish_key.open_within(sealed, None, Limits::CLEAR)?;
        let load = load.as_map().ok_or(OpenError::Field("load"))?;
        Ok(Self {
            id: load.get("id").ok_or(OpenError::Field("id"))?.try_into()?,
            tok: wire::bytes(load, "tok").ok_or(OpenError::Field("tok"))?.to_vec(),
        })
    }

    /// Whose key to verify it with.
    pub fn claimed_id(&self) -> &MinionId {
        &self.id
    }

    /// Checks the `tok` against the accepted key of the claimed minion.
    pub fn verify(
        self,
        minion_key: &PublicKey,
        cache: &MinionCache,
    ) -> Result<MinionId, OpenError> {
        cache.verify_tok(minion_key, &self.tok).map_err(|_| OpenError::BadTok)?;
        Ok(self.id)
    }
}

impl fmt::Debug for Hello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hello").field("id", &self.id).finish_non_exhaustive()
    }
}
