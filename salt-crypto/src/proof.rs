//! A challenge and response by which a minion proves its id on a ZeroMQ or WebSocket publish
//! connection.
//!
//! It is a MAC of the link's own challenge, under a key that is derived from the minion's session
//! key. So no other minion can make it, and whoever records it cannot use it on another link.

use bytes::Bytes;
use hmac::Mac;
use salt_proto::frame::notice::{MAX_CHALLENGE_BYTES, Proof};

use crate::SymmetricKey;
use crate::secret::random_bytes;
use crate::sign_in::Accepted;

/// Members of one cluster must agree on this, across releases.
const KEY_LABEL: &[u8] = b"saltstack-sdk subscriber proof 1";
const CHALLENGE_BYTES: usize = 16;

/// Identifies one run of a master, and is the first 8 bytes of each of its challenges.
///
/// It changes only when the master has lost its keys by restarting, so a minion can tell a restart
/// from the expiry of its own key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run([u8; 8]);

impl Run {
    /// That of every member of a cluster, whose keys outlast restarts.
    pub const CLUSTER: Self = Self([0; 8]);

    /// That of a single master that has just started.
    pub fn random() -> Self {
        Self(random_bytes())
    }

    /// The run that a challenge names.
    pub fn of(challenge: &[u8]) -> Option<Self> {
        challenge.first_chunk().copied().map(Self)
    }

    /// What a master gives to [`challenge`].
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// A fresh challenge for one link. A master gives its [`Run`] as `upstream`, and a relay the challenge of
/// its own link, so that a proof holds for one whole path. `None` below too many relays.
pub fn challenge(upstream: &[u8]) -> Option<Bytes> {
    let own: [u8; CHALLENGE_BYTES] = random_bytes();
    (upstream.len() + own.len() <= MAX_CHALLENGE_BYTES).then(|| [upstream, &own].concat().into())
}

/// A minion's answer to a challenge. `None` under protocol 2, which has no session key.
pub fn make(accepted: &Accepted, challenge: &Bytes) -> Option<Proof> {
    let mac = mac(accepted.session_key()?, challenge).finalize();
    let id = accepted.credentials().id.clone();
    Some(Proof::new(id, challenge.clone(), Bytes::copy_from_slice(mac.as_bytes())))
}

/// Whether the holder of this session key made the proof. The caller must also check that its
/// challenge starts with that of the link on which it came.
#[must_use]
pub fn is_made_with(proof: &Proof, session_key: &SymmetricKey) -> bool {
    mac(session_key, &proof.challenge).verify_slice(&proof.mac).is_ok()
}

fn mac(session_key: &SymmetricKey, challenge: &[u8]) -> hmac::Hmac<sha2::Sha256> {
    let key = SymmetricKey::derive(session_key.export().as_bytes(), &[KEY_LABEL]);
    key.hmac().chain_update(challenge)
}
