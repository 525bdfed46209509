//! Proving the minion's id on a ZeroMQ or WebSocket publish link, to a master that asks for that.

use salt_transport::Greeter;
use tokio::sync::watch;

use crate::minion::feed::Feed;
use crate::minion::session::Grant;

/// What the master knows of who is on the link. Numbers are those of grants.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    /// The link takes no proofs, or the minion has none to give.
    Unprovable,
    /// The last proof was made with this grant, and refused. Before the first, it is 0.
    Anonymous(u64),
    Proving(u64),
    Proven,
}

impl Standing {
    /// Whether a verdict is in for some grant after this one, or none is needed.
    pub(super) fn is_settled_after(self, grant: u64) -> bool {
        match self {
            Self::Unprovable | Self::Proven => true,
            Self::Anonymous(refused) => refused > grant,
            Self::Proving(_) => false,
        }
    }
}

/// The master has taken back a proof that it had accepted.
pub(super) struct Revoked;

pub(super) struct Identity(watch::Sender<Standing>);

impl Identity {
    pub(super) fn new(may_prove: bool) -> Self {
        Self(watch::Sender::new(if may_prove {
            Standing::Anonymous(0)
        } else {
            Standing::Unprovable
        }))
    }

    pub(super) fn standing(&self) -> watch::Receiver<Standing> {
        self.0.subscribe()
    }

    /// Known once [`prove`](Self::prove) has been called.
    pub(super) fn gives_proofs(&self) -> bool {
        *self.0.borrow() != Standing::Unprovable
    }

    /// Sends a proof, if the link is anonymous and this grant has not been tried.
    pub(super) fn prove(&self, feed: &Feed, greeter: &Greeter, grant: &Grant) {
        if !matches!(*self.0.borrow(), Standing::Anonymous(tried) if tried < grant.number) {
            return;
        }
        let proof =
            greeter.challenge().and_then(|it| salt_crypto::proof::make(&grant.accepted, it));
        let Some(proof) = proof else {
            self.0.send_replace(Standing::Unprovable);
            return;
        };
        feed.prove(greeter, proof);
        self.0.send_replace(Standing::Proving(grant.number));
    }

    /// After a refusal, the link stays anonymous until the next sign-in.
    pub(super) fn take_verdict(
        &self,
        feed: &Feed,
        greeter: &Greeter,
        is_accepted: bool,
    ) -> Result<(), Revoked> {
        let standing = *self.0.borrow();
        let next = match (standing, is_accepted) {
            (Standing::Proving(_), true) => {
                feed.end_anonymity(greeter);
                Standing::Proven
            }
            (Standing::Proving(grant), false) => Standing::Anonymous(grant),
            (Standing::Proven, false) => return Err(Revoked),
            _ => return Ok(()),
        };
        self.0.send_replace(next);
        Ok(())
    }
}
