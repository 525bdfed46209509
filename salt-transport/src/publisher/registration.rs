//! Following what one subscriber says: its subscriptions, its proofs or its hello.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use salt_proto::MinionId;
use salt_proto::frame::notice::Notice;
use salt_proto::frame::zmtp::Control;
use tokio::time::timeout;

use super::audience::SubscriberId;
use super::subscriptions::Subscriptions;
use super::verifier::{Challenged, ProofTaker};
use crate::Error;
use crate::link::{Event, Framing, Link};
use crate::lock::Mutex;

/// Who a TCP subscriber proved to be.
pub struct SubscriberIdentity {
    id: MinionId,
    _presence: Box<dyn Send>,
}

impl SubscriberIdentity {
    /// `presence` is dropped when the subscriber's link ends.
    pub fn new(id: MinionId, presence: impl Send + 'static) -> Self {
        Self { id, _presence: Box::new(presence) }
    }
}

impl fmt::Debug for SubscriberIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SubscriberIdentity").field(&self.id).finish()
    }
}

/// A link's entry in the subscriptions, until this is dropped.
pub(super) struct Registration {
    subscriptions: Arc<Mutex<Subscriptions>>,
    id: SubscriberId,
    framing: Framing,
    peer: SocketAddr,
}

impl Registration {
    pub(super) fn new(
        subscriptions: &Arc<Mutex<Subscriptions>>,
        link: &Link,
        framing: Framing,
        peer: SocketAddr,
    ) -> Self {
        let (mut locked, link) = (subscriptions.lock(), link.handle().clone());
        let id = match framing {
            Framing::Tcp => locked.add_unidentified(link),
            _ => locked.add(link, peer.ip()),
        };
        Self { subscriptions: Arc::clone(subscriptions), id, framing, peer }
    }

    /// Follows a ZeroMQ or WebSocket subscriber.
    pub(super) async fn follow(
        &self,
        link: &mut Link,
        proofs: Option<&Arc<ProofTaker>>,
    ) -> Result<(), Error> {
        link.accept().await?;
        let (mut has_offered, mut challenged) = (link.has_agreed_on_proofs(), None);
        if has_offered {
            challenged = self.challenge(link, proofs);
        }
        // A publish must not be queued before the answer to the handshake, nor missed after it.
        if self.framing.is_websocket() {
            self.subscriptions.lock().subscribe(self.id, Bytes::new());
        }
        while let Some(event) = link.next().await? {
            let command = match (event, &challenged) {
                (_, None) if self.framing.is_websocket() => None,
                (Event::Message { payload, .. }, Some(challenged))
                    if Notice::is_notice(&payload) =>
                {
                    if let Some(notice) = Notice::unpack(&payload)? {
                        Box::pin(challenged.take(notice, link)).await?;
                    }
                    None
                }
                (Event::Control(command), _) => Some(command),
                (Event::Message { payload, .. }, _) => Control::from_message(&payload),
                (Event::Oversized { .. }, _) => {
                    return Err(Error::Unexpected("an oversized subscription"));
                }
            };
            match command {
                Some(Control::Subscribe(topic)) => {
                    self.subscriptions.lock().subscribe_prefix(self.id, topic)?;
                }
                Some(Control::Cancel(topic)) => self.subscriptions.lock().cancel(self.id, topic),
                Some(Control::OfferProofs) if !has_offered => {
                    (has_offered, challenged) = (true, self.challenge(link, proofs));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn challenge(&self, link: &Link, proofs: Option<&Arc<ProofTaker>>) -> Option<Box<Challenged>> {
        let challenged = proofs.and_then(|proofs| proofs.challenge(self.id, self.peer));
        let challenge = challenged.as_ref().map(Challenged::challenge).cloned().unwrap_or_default();
        link.handle().send(self.framing.encode_notice(&Notice::Challenge(challenge)));
        challenged.map(Box::new)
    }

    /// Follows a TCP subscriber.
    pub(super) async fn follow_hello(
        &self,
        link: &mut Link,
        identify: impl FnOnce(Bytes) -> Option<SubscriberIdentity>,
    ) -> Result<(), Error> {
        link.accept().await?;
        let hello = Box::pin(timeout(link.options().handshake_timeout, link.next_message())).await;
        let identity = match hello.map_err(|_| Error::TimedOut("the subscriber's hello"))?? {
            Some(Event::Message { payload, .. }) => identify(payload).ok_or(Error::Closed)?,
            Some(_) => return Err(Error::Unexpected("an oversized hello")),
            None => return Ok(()),
        };
        link.handle().authenticate();
        self.subscriptions.lock().identify(self.id, &identity.id);
        while link.next().await?.is_some() {}
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let presences = self.subscriptions.lock().remove(self.id);
        drop(presences);
    }
}
