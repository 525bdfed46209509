//! The reply to `_pillar`: signed by the master, and encrypted for one minion's RSA key.

use bytes::Bytes;
use salt_proto::msgpack::{self, Limits};
use salt_proto::{Excerpt, Map, Value};

use crate::cache::Slot;
use crate::request::{Pending, ReplyError, ReplySealer};
use crate::{CrypticleError, MasterIdentity, MinionCache, SealError, SymmetricKey, wire};

const KEY_LABEL: &[u8] = b"saltstack-sdk pillar key 1";

/// Why a reply is not this minion's pillar.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The master refused or failed the request.
    #[error(transparent)]
    Reply(#[from] ReplyError),
    /// The reply is some other value, which is how a stock master says that it failed.
    #[error("the master answered {0} in place of a pillar: see its log")]
    NotPillar(Excerpt),
    /// The reply lacks this field, or has nonsense in it.
    #[error("the pillar reply has no valid `{0}`")]
    Field(&'static str),
    /// The key in the reply was not wrapped for us.
    #[error("the pillar reply is not encrypted for this minion's key")]
    Undecryptable,
    /// The key in the reply does not open it.
    #[error(transparent)]
    Crypticle(#[from] CrypticleError),
    /// The master that we signed in to did not sign it.
    #[error("the pillar's signature does not match the master's key")]
    BadSignature,
    /// It was signed for another minion, and encrypted again for us.
    #[error("the pillar was signed for another key")]
    KeyMismatch,
    /// It is a replay, or meant for another request.
    #[error("the pillar belongs to another request")]
    WrongNonce,
}

impl Error {
    /// Whether signing in again, and then asking again, can help. A bad signature may come from a
    /// master that has replaced its key pair.
    pub fn needs_sign_in(&self) -> bool {
        match self {
            Self::Reply(error) => error.needs_sign_in(),
            other => *other == Self::BadSignature,
        }
    }
}

/// The packed reply to a `_pillar` request. It costs one private RSA operation.
pub fn seal(
    sealer: &ReplySealer,
    pillar: Map,
    master: &MasterIdentity,
    cache: &MinionCache,
) -> Result<Bytes, SealError> {
    // Derived, so that its wrapped form can be cached and it ends with the session key.
    let key = SymmetricKey::derive(sealer.session_key.export().as_bytes(), &[KEY_LABEL]);
    let wrapped = cache.wrap(Slot::Pillar, &sealer.minion_key, sealer.encryption, &key)?;
    let keyed = Map::new().with("key", Value::Bytes(wrapped));

    let data = keyed.clone().with("pillar", pillar).with("nonce", sealer.nonce);
    let data = msgpack::pack(&data.into())?;
    let signature = master.key().sign(sealer.signing, &data)?;
    let signed = Map::new().with("data", Value::Bytes(data)).with("sig", Value::Bytes(signature));
    let sealed = key.seal(&signed.into(), None)?;
    Ok(msgpack::pack(&keyed.with("pillar", Value::Bytes(sealed)).into())?.into())
}

/// Opens the packed reply to a `_pillar` request. It costs one private RSA operation.
///
/// The signature is checked against the master key that the request's own sign-in verified.
pub fn open(pending: &Pending, reply: &[u8]) -> Result<Map, Error> {
    let outer = msgpack::unpack_within(reply, Limits::CLEAR).unwrap_or_default();
    let Ok(wrapped) = field(&outer, "key") else {
        return Err(Error::NotPillar(wire::excerpt(&pending.open(reply)?)));
    };
    let credentials = pending.accepted.credentials();
    let key = credentials.key.decrypt_key(credentials.encryption, wrapped);
    let key = key.map_err(|_| Error::Undecryptable)?;

    // Anyone can wrap a key for us, so nothing is trusted until the signature is checked.
    let signed = key.open_within(field(&outer, "pillar")?, None, Limits::CLEAR)?;
    let (data, signature) = (field(&signed, "data")?, field(&signed, "sig")?);
    let master_key = pending.accepted.master_key();
    master_key.verify(credentials.signing, data, signature).map_err(|_| Error::BadSignature)?;

    let data = msgpack::unpack(data).map_err(CrypticleError::Content)?;
    let mut data = data.into_map().ok_or(Error::Field("data"))?;
    if wire::bytes(&data, "key") != Some(wrapped) {
        return Err(Error::KeyMismatch);
    }
    if wire::nonce(&data) != Some(pending.nonce) {
        return Err(Error::WrongNonce);
    }
    match data.remove("pillar").ok_or(Error::Field("pillar"))? {
        Value::Map(pillar) => Ok(pillar),
        other => Err(Error::NotPillar(wire::excerpt(&other))),
    }
}

fn field<'a>(map: &'a Value, name: &'static str) -> Result<&'a [u8], Error> {
    map.get(name).and_then(Value::as_bytes).ok_or(Error::Field(name))
}
