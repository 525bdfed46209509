//! How subscribers say who they are: with Salt's hello on TCP, and with a proof elsewhere.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::hello::Hello;
use salt_crypto::proof::{self, Run};
use salt_crypto::request::OpenError;
use salt_proto::Envelope;
use salt_proto::frame::notice::Proof;
use salt_transport::{PendingProof, SubscriberIdentity, Verifier};

use super::SignIns;
use crate::Failure;
use crate::master::Presence;
use crate::master::minions::MinionEntry;

/// A hello holds an id and one RSA block.
const MAX_HELLO_BYTES: usize = 8 << 10;

impl SignIns {
    /// `None` if the hello is refused.
    pub(in crate::master) fn identify(
        self: &Arc<Self>,
        hello: &Bytes,
        peer: SocketAddr,
    ) -> Option<SubscriberIdentity> {
        let entry = self.verify(hello);
        let entry = entry
            .inspect_err(|error| tracing::warn!(%peer, %error, "refused a subscriber"))
            .ok()?;
        self.core.node.minions.mark_seen(&entry, |state| {
            state.daemons.has_proved &= state.links > 0;
            state.links += 1;
        });
        let id = entry.id.clone();
        Some(SubscriberIdentity::new(id, Subscribed { sign_ins: Arc::clone(self), entry }))
    }

    fn verify(&self, hello: &Bytes) -> Result<Arc<MinionEntry>, Failure> {
        if hello.len() > MAX_HELLO_BYTES {
            return Err(format!("its hello is over {MAX_HELLO_BYTES} bytes").into());
        }
        let (envelope, secrets) = (Envelope::unpack(hello)?, self.core.node.vault.secrets());
        let mut attempts = secrets.hello_keys().map(|key| Hello::open(&envelope, key));
        let hello = attempts.find(|opened| !matches!(opened, Err(OpenError::WrongKey)));
        let hello = hello.unwrap_or(Err(OpenError::WrongKey))?;
        let id = hello.claimed_id();
        let entry = self.core.accepted(id.as_str());
        let entry = entry.ok_or_else(|| format!("the key of {id} is not accepted"))?;
        hello.verify(&entry.key, &entry.cache)?;
        Ok(entry)
    }
}

pub(in crate::master) struct ProofVerifier {
    sign_ins: Arc<SignIns>,
    run: Run,
}

impl ProofVerifier {
    pub(in crate::master) fn new(sign_ins: Arc<SignIns>) -> Self {
        let is_member = sign_ins.core.node.context.config.nats_cluster.is_some();
        Self { sign_ins, run: if is_member { Run::CLUSTER } else { Run::random() } }
    }
}

impl Verifier for ProofVerifier {
    fn challenge(&self) -> Option<Bytes> {
        proof::challenge(self.run.as_bytes())
    }

    fn verify(&self, proof: Proof, pending: PendingProof) {
        let (core, sign_ins) = (&self.sign_ins.core, Arc::clone(&self.sign_ins));
        let is_genuine = |entry: &Arc<MinionEntry>| {
            let secrets = core.node.vault.secrets();
            let mut keys = secrets.epochs().map(|epoch| epoch.session_key(&entry.id, &entry.key));
            keys.any(|key| proof::is_made_with(&proof, &key))
        };
        let Some(entry) = core.accepted(proof.id.as_str()).filter(is_genuine) else {
            // This is normal for each minion's first proof after the master restarts.
            let (minion, peer) = (&proof.id, pending.peer());
            return tracing::debug!(%minion, %peer, "refused a subscriber's proof");
        };
        let key = entry.key.clone();
        pending.accept(|| {
            core.node.minions.mark_seen(&entry, |state| {
                state.links += 1;
                state.daemons.take_proof();
            });
            Subscribed { sign_ins, entry }
        });
        // A removal of the key in the meantime would have found no proof to revoke.
        if core.node.keys.accepted(proof.id.as_str()).is_none_or(|(_, now)| now != key) {
            core.node.publisher.disconnect(&proof.id);
        }
    }
}

/// Lives as long as an identified publish link.
struct Subscribed {
    sign_ins: Arc<SignIns>,
    entry: Arc<MinionEntry>,
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        let SignIns { core, gate } = &*self.sign_ins;
        let presence = core.node.minions.mark_seen(&self.entry, |state| state.links -= 1);
        if presence != Presence::Connected {
            gate.release(self.entry.id.as_str());
        }
    }
}
