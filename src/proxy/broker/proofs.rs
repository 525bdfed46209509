//! Passing subscribers' proofs up, and the master's verdicts down.
//!
//! The broker cannot check a proof. It believes the master, and applies each verdict in its place
//! among the publishes, so that a link never stops being anonymous before it has got what was sent
//! to it as an anonymous one.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use salt_proto::MinionId;
use salt_proto::frame::notice::{Proof, Ticket};
use salt_transport::lock::Mutex;
use salt_transport::{Greeter, PendingProof, Publisher, Verifier};

/// Proofs that await the master's verdict. Further ones are refused, and their links stay anonymous.
const MAX_PENDING: usize = 65_536;

/// The proofs that have gone up one link, by their tickets on it.
pub(super) struct ProofRelay {
    upstream: Greeter,
    pending: Mutex<BTreeMap<Ticket, PendingProof>>,
    proven: Arc<Mutex<BTreeMap<Ticket, MinionId>>>,
}

/// Withdraws a proof upstream when it ends below.
struct Relayed {
    ticket: Ticket,
    upstream: Greeter,
    proven: Arc<Mutex<BTreeMap<Ticket, MinionId>>>,
}

impl ProofRelay {
    pub(super) fn new(upstream: Greeter) -> Self {
        Self { upstream, pending: Mutex::default(), proven: Arc::default() }
    }

    pub(super) fn apply_verdict<'a>(
        &self,
        ticket: Ticket,
        is_accepted: bool,
        ports: impl Iterator<Item = &'a Publisher>,
    ) {
        let pending = self.pending.lock().remove(&ticket);
        match pending {
            Some(pending) if is_accepted => {
                self.proven.lock().insert(ticket, pending.minion().clone());
                let (upstream, proven) = (self.upstream.clone(), Arc::clone(&self.proven));
                let relayed = Relayed { ticket, upstream, proven };
                pending.accept(move || relayed);
            }
            None if !is_accepted => {
                let revoked = self.proven.lock().get(&ticket).cloned();
                if let Some(minion) = revoked {
                    ports.for_each(|port| port.disconnect(&minion));
                }
            }
            _ => {}
        }
    }

    /// The minions that an address names, each once.
    pub(super) fn minions(&self, tickets: &[Ticket]) -> Vec<MinionId> {
        let proven = self.proven.lock();
        let mut minions: Vec<_> = tickets.iter().filter_map(|it| proven.get(it)).cloned().collect();
        minions.sort_unstable();
        minions.dedup();
        minions
    }
}

impl Verifier for ProofRelay {
    fn challenge(&self) -> Option<Bytes> {
        salt_crypto::proof::challenge(self.upstream.challenge()?)
    }

    fn verify(&self, proof: Proof, pending: PendingProof) {
        // Locked from before the proof is sent, so that its verdict finds it.
        let mut all = self.pending.lock();
        if all.len() < MAX_PENDING
            && let Some(ticket) = self.upstream.prove(proof)
        {
            all.insert(ticket, pending);
        }
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        self.proven.lock().remove(&self.ticket);
        self.upstream.withdraw(self.ticket);
    }
}
