use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use salt_proto::commands::unpack_load;
use salt_proto::{Envelope, Excerpt, InvalidId, Load, MinionId, PackedMap, Value, msgpack};

use super::{ReplySealer, signed_bytes};
use crate::{
    CrypticleError, EncryptionAlgorithm, MinionCache, Nonce, OldProtocol, PublicKey,
    SigningAlgorithm, SymmetricKey, UnknownAlgorithm, wire,
};

/// A request whose sender is claimed, and not yet proven.
#[derive(Clone, Debug)]
pub struct Sealed {
    id: MinionId,
    ciphertext: Bytes,
    encryption: EncryptionAlgorithm,
    signing: SigningAlgorithm,
}

/// The optional checks on a request. By default there are none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Checks {
    ttl: Option<(Duration, SystemTime)>,
    verify_signature: bool,
}

/// A request that is proven to come from its minion, though it may be a replay.
#[non_exhaustive]
pub struct Opened {
    /// The sender.
    pub id: MinionId,
    /// The command's name, as the minion wrote it.
    pub cmd: String,
    /// A replayed request has the same one. So does a stock minion's retry, but only of `_pillar`.
    pub nonce: Nonce,
    /// When the minion sent it, in Unix seconds by its own clock.
    pub ts: Option<i64>,
    /// The result of checking the minion's signature.
    pub signature: SignatureState,
    /// The arguments and the checked `id`: the load without `cmd`, `nonce`, `ts`, `tok` and `sig`.
    /// The bulk of a return is still packed, as [`unpack_load`] leaves it.
    pub load: PackedMap,
    /// Seals the reply.
    pub sealer: ReplySealer,
}

/// Without the load, which may hold secrets.
impl fmt::Debug for Opened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opened")
            .field("id", &self.id)
            .field("cmd", &self.cmd)
            .finish_non_exhaustive()
    }
}

/// The state of a request's `minion_sign_messages` signature.
///
/// A bad one is no [`OpenError`]: the master's settings decide what follows, and the refusal that
/// stock minions expect is a sealed `false`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureState {
    /// The request has none.
    Absent,
    /// It has one, and [`Checks::verify_signature`] is off.
    Unchecked,
    /// The minion's key signed the load.
    Valid,
    /// The signature does not match.
    Invalid,
}

/// Why a request or a subscriber's hello is refused. Answer a request with
/// [`bad_load`](super::bad_load).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The envelope is in the clear.
    #[error("the message is not encrypted")]
    NotSealed,
    /// The minion is too old.
    #[error(transparent)]
    OldProtocol(#[from] OldProtocol),
    /// The id is missing or invalid.
    #[error(transparent)]
    Id(#[from] InvalidId),
    /// The envelope names an unknown algorithm.
    #[error(transparent)]
    Algorithm(#[from] UnknownAlgorithm),
    /// The key did not seal it. An earlier key may have.
    #[error("the message was sealed with another key, or damaged")]
    WrongKey,
    /// The key sealed it, but it is not a packed value.
    #[error(transparent)]
    Unreadable(CrypticleError),
    /// The load lacks this field, or has nonsense in it.
    #[error("the message has no valid `{0}`")]
    Field(&'static str),
    /// The load names another minion than the envelope.
    #[error("the sender claims to be another minion, {0}")]
    IdMismatch(Excerpt),
    /// The `tok` was not made with the minion's key.
    #[error("the message's `tok` does not match the minion's key")]
    BadTok,
    /// The request is older than the time to live.
    #[error(
        "the request is dated {skew} s before the master's clock, and request_server_ttl is {ttl} \
         s: it is a replay, or the clocks differ"
    )]
    Expired {
        /// The master's clock minus the request's `ts`, in seconds.
        skew: u64,
        /// The time to live, in seconds.
        ttl: u64,
    },
}

impl From<CrypticleError> for OpenError {
    fn from(error: CrypticleError) -> Self {
        if error == CrypticleError::WrongKey { Self::WrongKey } else { Self::Unreadable(error) }
    }
}

impl Checks {
    /// No optional checks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Salt's `request_server_ttl`. As in Salt, zero turns it off and a future date passes.
    #[must_use]
    pub fn ttl(self, ttl: Duration, now: SystemTime) -> Self {
        Self { ttl: (!ttl.is_zero()).then_some((ttl, now)), ..self }
    }

    /// Whether to verify a signature that is present, for one public RSA operation.
    #[must_use]
    pub fn verify_signature(self, verify_signature: bool) -> Self {
        Self { verify_signature, ..self }
    }

    fn check_age(&self, ts: Option<i64>) -> Result<(), OpenError> {
        let Some((ttl, now)) = self.ttl else { return Ok(()) };
        let ts = ts.and_then(|ts| u64::try_from(ts).ok()).ok_or(OpenError::Field("ts"))?;
        let skew = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().saturating_sub(ts);
        let ttl = ttl.as_secs();
        if skew > ttl { Err(OpenError::Expired { skew, ttl }) } else { Ok(()) }
    }
}

impl Sealed {
    /// Checks the envelope of a protocol-3 request.
    pub fn parse(envelope: Envelope) -> Result<Self, OpenError> {
        OldProtocol::check(&envelope)?;
        let Load::Sealed(ciphertext) = envelope.load else { return Err(OpenError::NotSealed) };
        Ok(Self {
            id: MinionId::new(envelope.id.ok_or(OpenError::Field("id"))?)?,
            ciphertext,
            encryption: wire::algorithm(envelope.enc_algo.as_deref())?,
            signing: wire::algorithm(envelope.sig_algo.as_deref())?,
        })
    }

    /// Whose keys to open it with.
    pub fn claimed_id(&self) -> &MinionId {
        &self.id
    }

    /// Whether this key sealed the request. Only the MAC is checked, so a master can find out
    /// cheaply whether a large request deserves the memory that opening it takes.
    pub fn is_sealed_with(&self, session_key: &SymmetricKey) -> bool {
        session_key.authenticate(&self.ciphertext).is_some()
    }

    /// Opens the request with the session key and the accepted key of the claimed minion.
    ///
    /// After [`OpenError::WrongKey`], another session key can be tried. Only a minion's first
    /// request costs a (public) RSA operation, for its `tok`.
    pub fn open(
        &self,
        session_key: &SymmetricKey,
        minion_key: &PublicKey,
        cache: &MinionCache,
        checks: Checks,
    ) -> Result<Opened, OpenError> {
        let plaintext = session_key.decrypt(&self.ciphertext, None)?;
        let mut load = unpack_load(&plaintext).map_err(CrypticleError::Content)?;
        let fields = load.fields_mut();
        let claimed = fields.get("id").ok_or(OpenError::Field("id"))?;
        if claimed.as_str() != Some(self.id.as_str()) {
            return Err(OpenError::IdMismatch(wire::excerpt(claimed)));
        }
        let tok = fields.remove("tok").unwrap_or_default();
        let tok = tok.as_bytes().ok_or(OpenError::Field("tok"))?;
        cache.verify_tok(minion_key, tok).map_err(|_| OpenError::BadTok)?;
        let nonce = wire::nonce(fields).ok_or(OpenError::Field("nonce"))?;
        let ts = fields.get("ts").and_then(Value::as_i64);
        checks.check_age(ts)?;

        fields.remove("nonce");
        let signature = match fields.remove("sig") {
            None => SignatureState::Absent,
            Some(_) if !checks.verify_signature => SignatureState::Unchecked,
            Some(signature) => self.verify(minion_key, &plaintext, &signature),
        };
        let Some(Value::String(cmd)) = fields.remove("cmd") else {
            return Err(OpenError::Field("cmd"));
        };
        fields.remove("ts");

        let sealer = ReplySealer {
            session_key: session_key.clone(),
            minion_key: minion_key.clone(),
            nonce,
            encryption: self.encryption,
            signing: self.signing,
        };
        Ok(Opened { id: self.id.clone(), cmd, nonce, ts, signature, load, sealer })
    }

    /// The signature covers the fields in the minion's order, each packed again, so this has to
    /// unpack the whole load.
    fn verify(
        &self,
        minion_key: &PublicKey,
        plaintext: &[u8],
        signature: &Value,
    ) -> SignatureState {
        let mut load =
            msgpack::unpack(plaintext).ok().and_then(Value::into_map).unwrap_or_default();
        for unsigned in ["nonce", "tok", "sig"] {
            load.remove(unsigned);
        }
        match (signed_bytes(&load), signature.as_bytes()) {
            (Ok(signed), Some(sig)) if minion_key.verify(self.signing, &signed, sig).is_ok() => {
                SignatureState::Valid
            }
            _ => SignatureState::Invalid,
        }
    }
}
