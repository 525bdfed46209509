//! Taking the proofs that come on one link, and answering each.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use salt_proto::MinionId;
use salt_proto::frame::notice::{Notice, Proof, Ticket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::audience::SubscriberId;
use super::subscriptions::Subscriptions;
use crate::Error;
use crate::link::{Framing, Handle, Link, holding};
use crate::lock::Mutex;

/// The proofs on one port whose verdicts have yet to be written, besides one for each link. Past
/// it, a link is not read until its own last verdict has gone out.
const MAX_UNANSWERED: usize = 4096;

/// Judges the proofs by which ZeroMQ and WebSocket subscribers claim their links.
///
/// Its methods run on the link's own task, so they must not block.
pub trait Verifier: Send + Sync + 'static {
    /// A challenge that no other link gets, or `None` to leave the link anonymous.
    fn challenge(&self) -> Option<Bytes>;

    /// Judges a proof, now or later. Its challenge is known to start with that of its link.
    fn verify(&self, proof: Proof, pending: PendingProof);
}

/// A proof that awaits its verdict. Dropping this refuses it.
pub struct PendingProof {
    subscriptions: Arc<Mutex<Subscriptions>>,
    subscriber: SubscriberId,
    link: Handle,
    framing: Framing,
    peer: SocketAddr,
    ticket: Ticket,
    minion: MinionId,
    /// Taken when the verdict is sent.
    permit: Option<OwnedSemaphorePermit>,
}

impl PendingProof {
    /// The minion that it names.
    pub fn minion(&self) -> &MinionId {
        &self.minion
    }

    /// The other end of the link, which may be a relay.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Gives the link the minion's publishes from now on.
    ///
    /// What `presence` makes is dropped when the proof is withdrawn or revoked, or its link ends. It
    /// is called in the same step in which the proof takes effect, under the publisher's lock, and
    /// not at all if the link has ended or the minion has too many.
    pub fn accept<P: Send + 'static>(mut self, presence: impl FnOnce() -> P) {
        let shared = Arc::clone(&self.subscriptions);
        let mut subscriptions = shared.lock();
        if subscriptions.proven.contains(self.subscriber, self.ticket) {
            self.link.abort(Error::Unexpected("a proof with the ticket of an earlier one"));
        } else if subscriptions.get(self.subscriber).is_some()
            && subscriptions.proven.has_capacity_for(&self.minion)
        {
            let (minion, presence) = (self.minion.clone(), Box::new(presence()));
            subscriptions.proven.insert(self.subscriber, self.ticket, minion, presence);
            // Under the lock, so that no publish names the ticket before its verdict.
            self.answer(true);
        }
    }

    fn answer(&mut self, is_accepted: bool) {
        if let Some(permit) = self.permit.take() {
            let notice = Notice::Verdict(self.ticket, is_accepted);
            let [first, rest] = self.framing.encode_notice(&notice);
            self.link.send([holding(first, permit), rest]);
        }
    }
}

impl Drop for PendingProof {
    fn drop(&mut self) {
        self.answer(false);
    }
}

impl fmt::Debug for PendingProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingProof").field("minion", &self.minion).finish_non_exhaustive()
    }
}

/// What the links of one port share for their proofs.
pub(super) struct ProofTaker {
    verifier: Arc<dyn Verifier>,
    subscriptions: Arc<Mutex<Subscriptions>>,
    framing: Framing,
    unanswered: Arc<Semaphore>,
}

/// One link that has been given a challenge.
pub(super) struct Challenged {
    port: Arc<ProofTaker>,
    subscriber: SubscriberId,
    peer: SocketAddr,
    challenge: Bytes,
    /// The one permit that no other link can use up.
    own_permit: Arc<Semaphore>,
}

impl ProofTaker {
    pub(super) fn new(
        verifier: Arc<dyn Verifier>,
        subscriptions: Arc<Mutex<Subscriptions>>,
        framing: Framing,
    ) -> Self {
        Self { verifier, subscriptions, framing, unanswered: Semaphore::new(MAX_UNANSWERED).into() }
    }

    pub(super) fn challenge(
        self: &Arc<Self>,
        subscriber: SubscriberId,
        peer: SocketAddr,
    ) -> Option<Challenged> {
        let challenge = self.verifier.challenge().filter(|challenge| !challenge.is_empty())?;
        let (port, own_permit) = (Arc::clone(self), Semaphore::new(1).into());
        Some(Challenged { port, subscriber, peer, challenge, own_permit })
    }
}

impl Challenged {
    pub(super) fn challenge(&self) -> &Bytes {
        &self.challenge
    }

    pub(super) async fn take(&self, notice: Notice, link: &mut Link) -> Result<(), Error> {
        let ProofTaker { verifier, subscriptions, framing, .. } = &*self.port;
        match notice {
            Notice::Prove(ticket, proof) => {
                let pending = PendingProof {
                    permit: self.permit(link).await?,
                    subscriptions: Arc::clone(subscriptions),
                    subscriber: self.subscriber,
                    link: link.handle().clone(),
                    framing: *framing,
                    peer: self.peer,
                    ticket,
                    minion: proof.id.clone(),
                };
                if proof.challenge.starts_with(&self.challenge) {
                    verifier.verify(proof, pending);
                }
            }
            Notice::Withdraw(ticket) => {
                let presence = subscriptions.lock().proven.remove(self.subscriber, ticket);
                drop(presence);
            }
            _ => return Err(Error::Unexpected("a notice that only a publisher may send")),
        }
        Ok(())
    }

    /// The semaphores are never closed, so this gives `Some`.
    async fn permit(&self, link: &mut Link) -> Result<Option<OwnedSemaphorePermit>, Error> {
        if let Ok(permit) = Arc::clone(&self.port.unanswered).try_acquire_owned() {
            return Ok(Some(permit));
        }
        tokio::select! {
            biased;
            permit = Arc::clone(&self.own_permit).acquire_owned() => Ok(permit.ok()),
            error = link.pause() => Err(error),
        }
    }
}
