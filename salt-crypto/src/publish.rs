//! Encrypts and decrypts published jobs, with the key that all of a master's minions share.
//!
//! Any minion can make a message under that key. Only the signature shows that the master did.

use bytes::Bytes;
use salt_proto::msgpack::{self, Limits};
use salt_proto::{Envelope, Load, Map};

use crate::{
    CrypticleError, KeyId, MasterIdentity, PublicKey, SealError, SigningAlgorithm, SymmetricKey,
    UnknownAlgorithm, wire,
};

/// The fields of the other things that a master's key signs: sign-in replies and pillar.
const OTHER_SIGNED_FIELDS: [&str; 12] = [
    "aes",
    "enc",
    "key",
    "nonce",
    "pillar",
    "pub_key",
    "pub_sig",
    "publish_port",
    "ret",
    "session",
    "sig",
    "token",
];

/// Whether a minion takes unsigned publishes: Salt's `sign_pub_messages`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SignaturePolicy {
    /// Every publish needs a valid signature.
    #[default]
    Required,
    /// Only a signature that is present is checked, so any minion on the path can forge a job.
    Optional,
}

/// The last serial that a minion took from one master. It starts afresh with each publish key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SerialTracker(Option<(KeyId, u64)>);

/// Why a publish is dropped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The envelope does not unpack.
    #[error("the publish is unreadable: {0}")]
    Envelope(#[from] msgpack::Error),
    /// The envelope is in the clear.
    #[error("the publish is not encrypted")]
    NotSealed,
    /// The envelope names an unknown algorithm.
    #[error(transparent)]
    Algorithm(#[from] UnknownAlgorithm),
    /// A signature is required, and there is none.
    #[error("the publish is not signed: set sign_pub_messages to the same value on both sides")]
    Unsigned,
    /// The publish key sealed it, but the master's key did not sign it.
    #[error("the publish's signature does not match the master's key")]
    BadSignature,
    /// The signature is in order, but another publish key sealed it: the master has rotated.
    #[error("the publish was sealed with another key")]
    WrongKey,
    /// Neither key matches: the master has replaced its key pair, or this is noise.
    #[error("the publish matches neither the master's key nor the publish key")]
    UnknownKeys,
    /// The master signed these bytes, but as a sign-in reply or a pillar.
    #[error("the publish reuses the signature of a sign-in reply or a pillar")]
    BorrowedSignature,
    /// The publish key sealed it, but it is not a packed value.
    #[error(transparent)]
    Unreadable(CrypticleError),
    /// The load is not a map, or its serial is not a count.
    #[error("the publish has no valid `{0}`")]
    Field(&'static str),
    /// It is a replay, or arrived out of order.
    #[error("the publish has serial {serial}, and {last} was already seen")]
    Replayed {
        /// The serial of this publish.
        serial: u64,
        /// The highest serial so far.
        last: u64,
    },
}

impl Error {
    /// Whether signing in again, and then opening the same publish again, can help. Anyone on the
    /// path can cause this, so pace such sign-ins.
    pub fn needs_sign_in(&self) -> bool {
        matches!(self, Self::WrongKey | Self::UnknownKeys)
    }
}

impl SerialTracker {
    /// A tracker that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Continues from a stored [`position`](Self::position).
    pub fn resume(key: KeyId, serial: u64) -> Self {
        Self(Some((key, serial)))
    }

    /// The publish key and the last serial under it. Neither is secret. Store them to
    /// refuse replays after a restart.
    pub fn position(&self) -> Option<(KeyId, u64)> {
        self.0
    }

    fn advance(&mut self, key: KeyId, serial: u64) -> Result<(), Error> {
        let last = self.0.filter(|(known, _)| *known == key).map_or(0, |(_, last)| last);
        if serial <= last {
            return Err(Error::Replayed { serial, last });
        }
        self.0 = Some((key, serial));
        Ok(())
    }
}

/// The packed envelope of a publish, for all subscribers. Signing costs one private RSA operation.
///
/// Serials start at 1 for each publish key, and must reach each minion in rising order. `serial`
/// replaces any in the load.
pub fn seal(
    mut load: Map,
    publish_key: &SymmetricKey,
    serial: Option<u64>,
    signer: Option<(&MasterIdentity, SigningAlgorithm)>,
) -> Result<Bytes, SealError> {
    load.remove("serial");
    load.extend(serial.map(|serial| ("serial", serial)));
    let sealed = Bytes::from(publish_key.seal(&load.into(), None)?);
    let mut envelope = Envelope::new(Load::Sealed(sealed.clone()));
    if let Some((master, algorithm)) = signer {
        envelope.sig = Some(master.key().sign(algorithm, &sealed)?.into());
        envelope.sig_algo = Some(algorithm.to_string());
    }
    Ok(envelope.pack()?)
}

/// Opens a packed publish, and gives its load without `serial`.
///
/// The tracker moves only on success. A publish without a serial, as stock clusters send, passes.
pub fn open(
    packed: &Bytes,
    publish_key: &SymmetricKey,
    master_key: &PublicKey,
    signatures: SignaturePolicy,
    tracker: &mut SerialTracker,
) -> Result<Map, Error> {
    let envelope = Envelope::unpack(packed)?;
    let Load::Sealed(sealed) = &envelope.load else { return Err(Error::NotSealed) };
    if let Some(signature) = &envelope.sig {
        let algorithm = wire::algorithm(envelope.sig_algo.as_deref())?;
        if master_key.verify(algorithm, sealed, signature).is_err() {
            let is_ours = publish_key.authenticate(sealed).is_some();
            return Err(if is_ours { Error::BadSignature } else { Error::UnknownKeys });
        }
        if is_other_signed_message(sealed) {
            return Err(Error::BorrowedSignature);
        }
    } else if signatures == SignaturePolicy::Required {
        return Err(Error::Unsigned);
    }

    let load = publish_key.open(sealed, None).map_err(|error| match error {
        CrypticleError::WrongKey => Error::WrongKey,
        other => Error::Unreadable(other),
    })?;
    let mut load = load.into_map().ok_or(Error::Field("load"))?;
    if let Some(serial) = load.remove("serial") {
        tracker.advance(publish_key.id(), serial.as_u64().ok_or(Error::Field("serial"))?)?;
    }
    Ok(load)
}

/// A stock master signs replies that end in a nonce of the sender's choosing, and a minion that
/// holds the publish key can choose one that makes the whole reply a valid crypticle.
///
/// Bytes that exceed our unpacking limits also count as a reply, or padding would defeat the check.
fn is_other_signed_message(signed: &[u8]) -> bool {
    use msgpack::Error::{Reserved, Trailing, Truncated};

    let [0x80..=0x8f, header @ 0xa0..=0xbf, rest @ ..] = signed else { return false };
    let first_key = rest.get(..usize::from(header & 0x1f));
    OTHER_SIGNED_FIELDS.iter().any(|field| first_key == Some(field.as_bytes()))
        && !matches!(
            msgpack::unpack_within(signed, Limits::CLEAR),
            Err(Reserved | Trailing | Truncated)
        )
}
