use std::sync::Arc;

use bytes::Bytes;
use salt_proto::msgpack::{self, Limits};
use salt_proto::{Envelope, Load, Map, Value};

use super::accepted::Grant;
use super::{Accepted, BAD_ENCRYPTION, BAD_SIGNING, COMMAND, Error, Refusal, Trust};
use crate::identity::publish_key_digest;
use crate::{Credentials, Nonce, PublicKey, SealError, SymmetricKey, wire};

/// A sign-in that awaits its reply.
#[derive(Debug)]
pub struct Attempt {
    credentials: Credentials,
    trust: Trust,
    nonce: Nonce,
    /// Sent under the pinned key, if there is one.
    token: Option<SymmetricKey>,
}

/// What the master decided.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The master accepted the key.
    Accepted(Accepted),
    /// The master did not accept the key.
    #[non_exhaustive]
    Refused {
        /// The reason.
        refusal: Refusal,
        /// Whether the pinned key signed this. It is false only when no key is pinned:
        /// otherwise a bad signature is [`Error::ForgedRefusal`].
        ///
        /// A refusal names the nonce but not the minion, so someone on the path can still obtain a
        /// signed one by signing in with our nonce.
        verified: bool,
    },
}

impl Attempt {
    /// Starts a sign-in, and gives the packed request to send.
    pub fn start(credentials: &Credentials, trust: &Trust) -> Result<(Bytes, Self), SealError> {
        let nonce = Nonce::generate();
        let mut load = Map::new()
            .with("cmd", COMMAND)
            .with("id", credentials.id.as_str())
            .with("nonce", nonce)
            .with("enc_algo", credentials.encryption.as_str())
            .with("sig_algo", credentials.signing.as_str())
            .with("pub", credentials.key.public_key().to_pem());
        if let Some(grains) = &credentials.autosign_grains {
            load.insert("autosign_grains", Map::clone(grains));
        }
        let mut token = None;
        if let Some(pinned) = &trust.pinned {
            let token = token.insert(SymmetricKey::generate()).export();
            let wrapped = pinned.encrypt(credentials.encryption, token.as_bytes())?;
            load.insert("token", Value::Bytes(wrapped));
        }
        let mut envelope = Envelope::new(Load::Clear(load));
        envelope.version = Some(wire::VERSION);
        let attempt = Self { credentials: credentials.clone(), trust: trust.clone(), nonce, token };
        Ok((envelope.pack()?, attempt))
    }

    /// Verifies the packed reply. An acceptance costs up to three private RSA operations.
    pub fn finish(self, reply: &[u8]) -> Result<Outcome, Error> {
        let outer = msgpack::unpack_within(reply, Limits::CLEAR)?;
        let field = |name| outer.get(name).and_then(Value::as_bytes);
        let (Some(signed), Some(signature)) = (field("load"), field("sig")) else {
            return Err(self.unsigned(&outer));
        };
        let load = msgpack::unpack_within(signed, Limits::CLEAR)?;
        let load = load.as_map().ok_or(Error::Field("load"))?;
        if wire::nonce(load) != Some(self.nonce) {
            return Err(Error::WrongNonce);
        }
        let signed_by =
            |key: &PublicKey| key.verify(self.credentials.signing, signed, signature).is_ok();

        if let Some(ret) = load.get("ret") {
            let refusal = Refusal::from_ret(ret).ok_or(Error::Field("ret"))?;
            return match &self.trust.pinned {
                Some(pinned) if !signed_by(pinned) => Err(Error::ForgedRefusal(refusal)),
                pinned => Ok(Outcome::Refused { refusal, verified: pinned.is_some() }),
            };
        }

        let pem = wire::text(load, "pub_key").ok_or(Error::Field("pub_key"))?;
        let master_key = PublicKey::from_pem(pem)?;
        if !signed_by(&master_key) {
            return Err(Error::BadSignature);
        }
        self.trust.check(&master_key, load, self.credentials.signing)?;
        self.accept(master_key, load).map(Outcome::Accepted)
    }

    fn unsigned(&self, reply: &Value) -> Error {
        let ret = reply.get("load").and_then(|load| load.get("ret"));
        match ret.and_then(Value::as_str) {
            Some(BAD_ENCRYPTION) => Error::UnsupportedEncryption(self.credentials.encryption),
            Some(BAD_SIGNING) => Error::UnsupportedSigning(self.credentials.signing),
            _ if reply.get("load").is_some() || reply.get("aes").is_some() => Error::Field("sig"),
            _ => Error::Failed(wire::excerpt(reply.get("error").unwrap_or(reply))),
        }
    }

    fn accept(self, master_key: PublicKey, load: &Map) -> Result<Accepted, Error> {
        // A protocol-2 master takes our version without complaint, and omits the session key.
        let has_session = load.get("session").is_some();
        let (version, minimum) = (if has_session { 3 } else { 2 }, self.trust.minimum_version);
        if version < minimum {
            return Err(Error::OldProtocol { version, minimum });
        }
        let publish_port = load.get("publish_port").and_then(port);
        let publish_port = publish_port.ok_or(Error::Field("publish_port"))?;

        let publish_key = self.unwrap_key(load, "aes")?;
        let signature = wire::bytes(load, "sig").ok_or(Error::Field("sig"))?;
        master_key
            .verify_x931(&publish_key_digest(&publish_key), signature)
            .map_err(|_| Error::BadSignature)?;
        // A master with a new, signed key cannot have read a token meant for the old one.
        if self.trust.pinned.as_ref() == Some(&master_key)
            && self.unwrap_key(load, "token").ok() != self.token
        {
            return Err(Error::TokenMismatch);
        }
        let session_key = has_session.then(|| self.unwrap_key(load, "session")).transpose()?;

        let credentials = self.credentials;
        let grant = Grant { credentials, master_key, publish_key, session_key, publish_port };
        Ok(Accepted(Arc::new(grant)))
    }

    fn unwrap_key(&self, load: &Map, field: &'static str) -> Result<SymmetricKey, Error> {
        let wrapped = wire::bytes(load, field).ok_or(Error::Field(field))?;
        let Credentials { key, encryption, .. } = &self.credentials;
        key.decrypt_key(*encryption, wrapped).map_err(|_| Error::Undecryptable(field))
    }
}

/// A master relays its setting as it was written, quoted or not.
fn port(value: &Value) -> Option<u16> {
    value.as_str().map_or_else(|| value.as_u64()?.try_into().ok(), |text| text.parse().ok())
}
