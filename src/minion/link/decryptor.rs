//! Opens one master's publishes, and holds those whose key has yet to be fetched.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use salt_crypto::publish::{self, SignaturePolicy};
use salt_crypto::sign_in::Accepted;
use salt_proto::{Map, Publication};
use tokio::time::Instant;
use tracing::warn;

use crate::minion::history::History;
use crate::minion::session::Grant;
use crate::minion::{MinionEvent, Session};
use crate::runtime::tasks::sized;

/// How long publishes under the last key may still be on their way after a sign-in replaced it.
const PREVIOUS_KEY_LIFETIME: Duration = Duration::from_secs(30);
/// Above any burst of jobs that fits in a sign-in. Their bytes are bounded by `max_message_size`.
const MAX_HELD: usize = 4096;
/// Whoever published a job has given up on it by then.
const MAX_HELD_FOR: Duration = Duration::from_secs(60);

pub(super) struct Decryptor {
    session: Session,
    grant: Grant,
    previous: Option<(Accepted, Instant)>,
    held: VecDeque<Arrival>,
    held_bytes: usize,
}

pub(super) struct Arrival {
    packed: Bytes,
    at: Instant,
    /// A sign-in with a higher number began after this arrived, so it had the key if any did.
    sign_ins_begun: u64,
}

impl Arrival {
    pub(super) fn new(packed: Bytes, sign_ins_begun: u64) -> Self {
        Self { packed, at: Instant::now(), sign_ins_begun }
    }
}

impl Decryptor {
    pub(super) fn new(session: Session, grant: Grant) -> Self {
        Self { session, grant, previous: None, held: VecDeque::new(), held_bytes: 0 }
    }

    pub(super) fn grant(&self) -> &Grant {
        &self.grant
    }

    pub(super) fn needs_sign_in(&self) -> bool {
        !self.held.is_empty()
    }

    /// Takes up the keys of a later sign-in, and gives what was held, to be opened again.
    pub(super) fn adopt(&mut self, grant: Grant) -> VecDeque<Arrival> {
        let old = std::mem::replace(&mut self.grant, grant).accepted;
        if old.publish_key() != self.grant.accepted.publish_key() {
            self.previous = Some((old, Instant::now()));
        }
        self.held_bytes = 0;
        std::mem::take(&mut self.held)
    }

    /// The job in a publish, unless it is refused or held.
    pub(super) async fn open(
        &mut self,
        arrival: Arrival,
        history: &History,
    ) -> Option<Publication> {
        if arrival.at.elapsed() > MAX_HELD_FOR {
            self.refuse("the sign-in for its key took too long");
            return None;
        }
        self.previous.take_if(|(_, since)| since.elapsed() > PREVIOUS_KEY_LIFETIME);
        let mut opened = self.open_with(&self.grant.accepted, &arrival.packed, history).await;
        if let Some((previous, _)) = &self.previous
            && opened.as_ref().is_err_and(publish::Error::needs_sign_in)
        {
            opened = self.open_with(previous, &arrival.packed, history).await;
        }
        match opened.map(Publication::from_load) {
            Ok(Ok(publication)) => return Some(publication),
            Ok(Err(invalid)) => self.refuse(invalid),
            Err(error) if self.could_be_helped(&arrival, &error) => self.hold(arrival),
            Err(error) => self.refuse(error),
        }
        None
    }

    async fn open_with(
        &self,
        keys: &Accepted,
        packed: &Bytes,
        history: &History,
    ) -> Result<Map, publish::Error> {
        let signatures = match self.session.config().sign_pub_messages {
            true => SignaturePolicy::Required,
            false => SignaturePolicy::Optional,
        };
        let mut tracker = history.tracker(self.session.master(), keys.publish_key().id());
        let (keys, packed) = (keys.clone(), packed.clone());
        let (load, tracker) = sized(packed.len(), move || {
            publish::open(&packed, keys.publish_key(), keys.master_key(), signatures, &mut tracker)
                .map(|load| (load, tracker))
        })
        .await?;
        history.advance(self.session.master(), tracker);
        Ok(load)
    }

    fn could_be_helped(&self, arrival: &Arrival, error: &publish::Error) -> bool {
        let may_have_new_pair = self.session.config().verify_master_pubkey_sign
            && *error == publish::Error::BadSignature;
        (error.needs_sign_in() || may_have_new_pair) && self.grant.number <= arrival.sign_ins_begun
    }

    fn hold(&mut self, arrival: Arrival) {
        self.held_bytes += arrival.packed.len();
        self.held.push_back(arrival);
        while (self.held.len() > MAX_HELD
            || self.held_bytes > self.session.config().max_message_size)
            && let Some(oldest) = self.held.pop_front()
        {
            self.held_bytes -= oldest.packed.len();
            self.refuse("too many publishes await a sign-in for their key");
        }
    }

    pub(super) fn refuse(&self, reason: impl Display) {
        warn!("dropped a publish: {reason}");
        crate::minion::metrics::publish_dropped();
        let (master, reason) = (self.session.master().clone(), reason.to_string());
        self.session.profile().events.emit(MinionEvent::PublishRefused { master, reason });
    }
}

impl Drop for Decryptor {
    fn drop(&mut self) {
        for _ in &self.held {
            self.refuse("the link ended before a sign-in gave its key");
        }
    }
}
