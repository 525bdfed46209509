use std::fmt;

use bytes::Bytes;
use salt_proto::{Envelope, Excerpt, InvalidId, Load, Map, MinionId, Value, msgpack};

use super::{BAD_ENCRYPTION, BAD_SIGNING, COMMAND, Refusal};
use crate::cache::Slot;
use crate::keys::BLOCK_LEN;
use crate::request::bad_load;
use crate::{
    EncryptionAlgorithm, EpochSecret, InvalidKey, MasterIdentity, MinionCache, Nonce, OldProtocol,
    PublicKey, SealError, SigningAlgorithm, SymmetricKey, UnknownAlgorithm, wire,
};

/// Whether an envelope asks to sign in.
pub fn is_sign_in(envelope: &Envelope) -> bool {
    matches!(&envelope.load, Load::Clear(load) if wire::text(load, "cmd") == Some(COMMAND))
}

/// A well-formed sign-in. It proves nothing: anyone can send any id with any public key.
pub struct Request {
    id: MinionId,
    key: PublicKey,
    challenge: Challenge,
    encryption: EncryptionAlgorithm,
    token: Option<Box<[u8]>>,
    autosign_grains: Option<Map>,
}

/// What a signed reply needs. Nothing is signed without one.
#[derive(Clone, Copy, Debug)]
struct Challenge {
    nonce: Nonce,
    signing: SigningAlgorithm,
}

/// A sign-in that cannot be considered, with what is needed to answer it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("sign-in as {claimed_id} refused: {flaw}")]
pub struct BadRequest {
    claimed_id: Excerpt,
    flaw: Flaw,
    challenge: Option<Challenge>,
}

/// What is wrong with a sign-in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Flaw {
    /// The envelope is not a clear `_auth`.
    #[error("it is not a sign-in")]
    NotSignIn,
    /// The minion is too old.
    #[error(transparent)]
    OldProtocol(#[from] OldProtocol),
    /// The nonce is missing or has the wrong shape.
    #[error("its nonce is not 32 hexadecimal characters")]
    Nonce,
    /// The `sig_algo` is unknown.
    #[error(transparent)]
    Signing(UnknownAlgorithm),
    /// The `enc_algo` is unknown.
    #[error(transparent)]
    Encryption(UnknownAlgorithm),
    /// The id is invalid.
    #[error(transparent)]
    Id(#[from] InvalidId),
    /// The public key is unusable.
    #[error(transparent)]
    Key(#[from] InvalidKey),
}

impl Request {
    /// Validates a sign-in, without any RSA operation.
    pub fn parse(envelope: Envelope) -> Result<Self, BadRequest> {
        let (is_sign_in, protocol) = (is_sign_in(&envelope), OldProtocol::check(&envelope));
        let mut load = if let Load::Clear(load) = envelope.load { load } else { Map::new() };
        let id = load.remove("id").unwrap_or_default();
        let bad = |flaw, challenge| BadRequest { claimed_id: wire::excerpt(&id), flaw, challenge };
        if !is_sign_in {
            return Err(bad(Flaw::NotSignIn, None));
        }
        protocol.map_err(|error| bad(error.into(), None))?;
        let nonce = wire::nonce(&load).ok_or_else(|| bad(Flaw::Nonce, None))?;
        let signing = wire::algorithm(wire::text(&load, "sig_algo"))
            .map_err(|error| bad(Flaw::Signing(error), None))?;
        let encryption = wire::algorithm(wire::text(&load, "enc_algo"))
            .map_err(|error| bad(Flaw::Encryption(error), None))?;

        let challenge = Challenge { nonce, signing };
        let pem = String::from_utf8_lossy(wire::bytes(&load, "pub").unwrap_or_default());
        let token = wire::bytes(&load, "token").filter(|token| BLOCK_LEN.contains(&token.len()));
        Ok(Self {
            id: MinionId::try_from(&id).map_err(|error| bad(error.into(), Some(challenge)))?,
            key: PublicKey::from_pem(&pem).map_err(|error| bad(error.into(), Some(challenge)))?,
            challenge,
            encryption,
            token: token.map(Into::into),
            autosign_grains: load.remove("autosign_grains").and_then(Value::into_map),
        })
    }

    /// The id that the sender claims.
    pub fn claimed_id(&self) -> &MinionId {
        &self.id
    }

    /// The key that the sender presents.
    pub fn key(&self) -> &PublicKey {
        &self.key
    }

    /// The grains that the sender offers for `autosign_grains_dir`.
    pub fn autosign_grains(&self) -> Option<&Map> {
        self.autosign_grains.as_ref()
    }

    /// The packed reply that lets the minion in. It hands the keys to whoever holds
    /// [`key`](Self::key), so call it only if that is the accepted key of
    /// [`claimed_id`](Self::claimed_id).
    ///
    /// With a warm cache it costs one private RSA operation, and for a token one more and a public one.
    pub fn accept(
        &self,
        master: &MasterIdentity,
        publish_key: &SymmetricKey,
        epoch: &EpochSecret,
        publish_port: u16,
        cache: &MinionCache,
    ) -> Result<Bytes, SealError> {
        let wrap = |slot, key| cache.wrap(slot, &self.key, self.encryption, key).map(Value::Bytes);
        let session_key = epoch.session_key(&self.id, &self.key);
        let mut load = Map::new()
            .with("enc", "pub")
            .with("pub_key", master.pem())
            .with("publish_port", publish_port)
            .with("aes", wrap(Slot::Publish, publish_key)?)
            .with("session", wrap(Slot::Session, &session_key)?)
            .with("sig", Value::Bytes(master.sign_publish_key(publish_key)?));
        if let Some(pub_sig) = master.pub_sig(self.challenge.signing) {
            load.insert("pub_sig", pub_sig);
        }
        if let Some(token) = self.echo_token(master) {
            load.insert("token", Value::Bytes(token));
        }
        self.challenge.answer(master, load)
    }

    /// A token that we cannot read was meant for an earlier key. The minion decides what follows.
    fn echo_token(&self, master: &MasterIdentity) -> Option<Vec<u8>> {
        let token = master.key().decrypt(self.encryption, self.token.as_ref()?).ok()?;
        self.key.encrypt(self.encryption, &token).ok()
    }

    /// The packed reply that keeps the minion out. It costs one private RSA operation.
    pub fn refuse(&self, master: &MasterIdentity, refusal: Refusal) -> Result<Bytes, SealError> {
        self.challenge.refuse(master, refusal)
    }
}

/// Without the grains, which may serve as passwords.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("claimed_id", &self.id)
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}

impl Challenge {
    fn refuse(self, master: &MasterIdentity, refusal: Refusal) -> Result<Bytes, SealError> {
        self.answer(master, Map::new().with("ret", refusal.ret()))
    }

    fn answer(self, master: &MasterIdentity, load: Map) -> Result<Bytes, SealError> {
        let packed = msgpack::pack(&load.with("nonce", self.nonce).into())?;
        let signature = master.key().sign(self.signing, &packed)?;
        let mut envelope = Envelope::new(Load::Packed(packed.into()));
        envelope.sig = Some(signature.into());
        Ok(envelope.pack()?)
    }
}

impl BadRequest {
    /// What is wrong.
    pub fn flaw(&self) -> &Flaw {
        &self.flaw
    }

    /// Whether [`reply`](Self::reply) costs a private RSA operation.
    pub fn reply_is_signed(&self) -> bool {
        self.challenge.is_some()
    }

    /// The packed reply that a stock minion understands: a signed rejection for a bad id or key,
    /// and otherwise a plain error.
    pub fn reply(&self, master: &MasterIdentity) -> Bytes {
        let plain = |ret| {
            let load = Map::new().with("ret", ret);
            wire::pack_small(Map::new().with("enc", "clear").with("load", load))
        };
        match (&self.flaw, self.challenge) {
            (Flaw::Signing(_), _) => plain(BAD_SIGNING),
            (Flaw::Encryption(_), _) => plain(BAD_ENCRYPTION),
            (_, Some(challenge)) => {
                challenge.refuse(master, Refusal::Rejected).unwrap_or_else(|_| bad_load())
            }
            (_, None) => bad_load(),
        }
    }
}
