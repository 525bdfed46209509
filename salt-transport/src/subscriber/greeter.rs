//! What a subscriber says about who it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use salt_proto::frame::notice::{Notice, Proof, Ticket};
use salt_proto::frame::{Route, tcp};

use crate::Error;
use crate::link::{Framing, Handle};

/// Introduces minions on the link that has just come up: with a hello on TCP, and elsewhere with
/// proofs, if the publisher has sent a [challenge](Self::challenge).
///
/// A link starts out anonymous. With a proof that is accepted, it also gets that minion's publishes.
#[derive(Clone, Debug)]
pub struct Greeter {
    link: Handle,
    framing: Framing,
    proofs: Option<Arc<Proofs>>,
}

#[derive(Debug)]
struct Proofs {
    challenge: Bytes,
    /// The link's subscriptions while it is anonymous.
    topics: Vec<Bytes>,
    tickets: AtomicU64,
}

impl Greeter {
    pub(super) fn new(
        link: Handle,
        framing: Framing,
        challenge: Bytes,
        topics: Vec<Bytes>,
    ) -> Self {
        let proofs = Proofs { challenge, topics, tickets: AtomicU64::new(0) };
        Self { link, framing, proofs: (!proofs.challenge.is_empty()).then(|| proofs.into()) }
    }

    /// Sends the packed hello, on transports that have one.
    pub fn greet(&self, hello: Bytes) -> Result<(), Error> {
        if self.framing == Framing::Tcp {
            self.link.send(self.framing.encode(&Route::default(), hello)?);
            // Its answer shows at once whether this master has heartbeats.
            self.link.send([Bytes::from_static(tcp::PING)]);
        }
        Ok(())
    }

    /// What a proof must answer. `None` if the publisher takes none, as stock Salt does not. The
    /// methods below then send nothing.
    pub fn challenge(&self) -> Option<&Bytes> {
        self.proofs.as_ref().map(|proofs| &proofs.challenge)
    }

    /// Sends a proof. A [`Verdict`](super::SubscriberEvent::Verdict) with its ticket follows. The
    /// caller must bound how many await theirs.
    pub fn prove(&self, proof: Proof) -> Option<Ticket> {
        let ticket = Ticket(self.proofs.as_ref()?.tickets.fetch_add(1, Ordering::Relaxed));
        self.link.send(self.framing.encode_notice(&Notice::Prove(ticket, proof)));
        Some(ticket)
    }

    /// Takes back a proof that has been accepted.
    pub fn withdraw(&self, ticket: Ticket) {
        if self.proofs.is_some() {
            self.link.send(self.framing.encode_notice(&Notice::Withdraw(ticket)));
        }
    }

    /// Sets whether the link gets the publishes for anonymous subscribers. Turn that off only while
    /// every minion behind it has a proof that is accepted.
    pub fn set_anonymous(&self, is_anonymous: bool) {
        for topic in self.proofs.iter().flat_map(|proofs| &proofs.topics) {
            let subscription = [&[u8::from(is_anonymous)], &**topic].concat();
            self.link.send(self.framing.encode_plain(subscription.into()));
        }
    }

    /// How many proofs have been sent.
    pub(super) fn tickets(&self) -> u64 {
        self.proofs.as_ref().map_or(0, |proofs| proofs.tickets.load(Ordering::Relaxed))
    }
}
