use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use salt_crypto::request::{Checks, OpenError, Opened, Sealed};
use salt_crypto::sign_in::{self, Accepted, Attempt, Outcome, Request, Trust};
use salt_crypto::*;
use salt_proto::{Envelope, Load, Map, MinionId, Value, msgpack};

pub(crate) const SHA1: SigningAlgorithm = SigningAlgorithm::Pkcs1v15Sha1;

pub(crate) static VECTORS: LazyLock<serde_json::Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("vectors.json")).unwrap());

pub(crate) fn text(vector: &serde_json::Value) -> &str {
    vector.as_str().unwrap()
}

pub(crate) fn unhex(vector: &serde_json::Value) -> Bytes {
    hex::decode(text(vector)).unwrap().into()
}

/// `master`, `master_sign` or `minion`.
pub(crate) fn key(name: &str) -> PrivateKey {
    PrivateKey::from_pem(text(&VECTORS["keys"][name]["private"])).unwrap()
}

pub(crate) fn public(name: &str) -> PublicKey {
    PublicKey::from_pem(text(&VECTORS["keys"][name]["public"])).unwrap()
}

/// A key that no test gives a role.
pub(crate) fn stranger() -> PrivateKey {
    static KEY: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::generate(2048).unwrap());
    KEY.clone()
}

pub(crate) fn web1() -> Credentials {
    Credentials::new(MinionId::new("web1").unwrap(), key("minion")).unwrap()
}

pub(crate) fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}

pub(crate) fn pack(value: impl Into<Value>) -> Bytes {
    msgpack::pack(&value.into()).unwrap().into()
}

pub(crate) fn unpack_map(packed: &[u8]) -> Map {
    msgpack::unpack(packed).unwrap().into_map().unwrap()
}

pub(crate) fn bytes_of<'a>(map: &'a Map, name: &str) -> &'a [u8] {
    map.get(name).unwrap().as_bytes().unwrap()
}

pub(crate) fn envelope(packed: &Bytes) -> Envelope {
    Envelope::unpack(packed).unwrap()
}

pub(crate) fn parse(packed: &Bytes) -> Request {
    Request::parse(envelope(packed)).unwrap()
}

/// The signed map of a sign-in reply.
pub(crate) fn signed_load(reply: &[u8]) -> Map {
    unpack_map(bytes_of(&unpack_map(reply), "load"))
}

/// A sign-in reply with any load.
pub(crate) fn signed_reply(load: Map, signer: &PrivateKey, algorithm: SigningAlgorithm) -> Bytes {
    let load = pack(load);
    let mut envelope = Envelope::new(Load::Packed(load.clone()));
    envelope.sig = Some(signer.sign(algorithm, &load).unwrap().into());
    envelope.pack().unwrap()
}

pub(crate) fn accepted(outcome: Result<Outcome, sign_in::Error>) -> Accepted {
    match outcome {
        Ok(Outcome::Accepted(accepted)) => accepted,
        other => panic!("not accepted: {other:?}"),
    }
}

/// A master that accepts whoever asks.
pub(crate) struct Master {
    pub(crate) identity: MasterIdentity,
    pub(crate) publish_key: SymmetricKey,
    pub(crate) epoch: EpochSecret,
    pub(crate) cache: MinionCache,
}

impl Master {
    pub(crate) fn new() -> Self {
        Self::with(MasterIdentity::new(key("master")))
    }

    pub(crate) fn with(identity: MasterIdentity) -> Self {
        let (publish_key, epoch) = (SymmetricKey::generate(), EpochSecret::generate());
        Self { identity, publish_key, epoch, cache: MinionCache::new() }
    }

    pub(crate) fn accept(&self, request: &Request, port: u16) -> Bytes {
        request.accept(&self.identity, &self.publish_key, &self.epoch, port, &self.cache).unwrap()
    }

    pub(crate) fn attempt(&self, minion: &Credentials, trust: &Trust) -> (Attempt, Bytes) {
        let (packed, attempt) = Attempt::start(minion, trust).unwrap();
        (attempt, self.accept(&parse(&packed), 4505))
    }

    pub(crate) fn judged_by(&self, trust: &Trust) -> Result<Outcome, sign_in::Error> {
        let (attempt, reply) = self.attempt(&web1(), trust);
        attempt.finish(&reply)
    }

    /// Like `judged_by`, but the master signs a reply that was changed.
    pub(crate) fn edited(
        &self,
        trust: &Trust,
        edit: impl FnOnce(&mut Map),
    ) -> Result<Outcome, sign_in::Error> {
        let (attempt, reply) = self.attempt(&web1(), trust);
        let mut load = signed_load(&reply);
        edit(&mut load);
        attempt.finish(&signed_reply(load, self.identity.key(), SHA1))
    }

    pub(crate) fn sign_in(&self, minion: &Credentials) -> Accepted {
        let (attempt, reply) = self.attempt(minion, &Trust::new());
        accepted(attempt.finish(&reply))
    }

    /// Opens a request of the minion with the key `minion`.
    pub(crate) fn open(&self, packed: &Bytes, checks: Checks) -> Result<Opened, OpenError> {
        let (sealed, key) = (Sealed::parse(envelope(packed))?, public("minion"));
        sealed.open(&self.epoch.session_key(sealed.claimed_id(), &key), &key, &self.cache, checks)
    }
}
