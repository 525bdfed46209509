//! Decrypts one master's publishes, and holds those whose key has yet to be fetched.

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
use crate::minion::session::{Grant, MAX_PUBLISH_KEYS};
use crate::minion::{MinionEvent, Session};

/// How long publishes under a key may still be on their way after a sign-in has replaced it.
const EARLIER_KEY_LIFETIME: Duration = Duration::from_secs(30);
/// More than any burst of jobs during a sign-in. Their bytes are bounded by `max_message_size`.
const MAX_HELD: usize = 4096;
/// Enough for a whole fleet to sign in. A job that ran later than this would surprise its sender.
const MAX_HELD_FOR: Duration = Duration::from_mins(5);

/// This outlives each link, because the sign-in for the next link may bring a held publish's key.
pub(super) struct Decryptor {
    session: Session,
    /// The keys of the latest sign-in.
    grant: Option<Grant>,
    /// The keys before those, newest first, each with the time at which it was replaced.
    earlier: VecDeque<(Accepted, Instant)>,
    held: VecDeque<Arrival>,
    held_bytes: usize,
    /// What was held before the latest sign-in, and has yet to be opened again.
    released: VecDeque<Arrival>,
}

pub(super) struct Arrival {
    packed: Bytes,
    at: Instant,
    /// How many sign-ins had begun when this arrived. If a later one does not bring its key, none
    /// will.
    sign_ins_begun: u64,
}

impl Arrival {
    pub(super) fn new(packed: Bytes, sign_ins_begun: u64) -> Self {
        Self { packed, at: Instant::now(), sign_ins_begun }
    }
}

impl Decryptor {
    pub(super) fn new(session: Session) -> Self {
        let (earlier, held, released) = Default::default();
        Self { session, grant: None, earlier, held, held_bytes: 0, released }
    }

    pub(super) fn needs_sign_in(&self) -> bool {
        !self.held.is_empty()
    }

    /// Takes the keys of any new grants, and releases the held publishes to be tried again.
    pub(super) fn adopt(&mut self, grants: Vec<Grant>) {
        let known = self.grant.as_ref().map_or(0, |grant| grant.number);
        for grant in grants.into_iter().filter(|grant| grant.number > known) {
            if let Some(old) = self.grant.replace(grant.clone())
                && old.accepted.publish_key() != grant.accepted.publish_key()
            {
                self.earlier.push_front((old.accepted, Instant::now()));
            }
        }
        self.earlier.truncate(MAX_PUBLISH_KEYS - 1);
        self.held_bytes = 0;
        self.held.append(&mut self.released);
        self.released = std::mem::take(&mut self.held);
    }

    /// They are taken one at a time, so that the end of a link leaves the rest for the next.
    pub(super) fn next_released(&mut self) -> Option<Arrival> {
        self.released.pop_front()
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
        self.earlier.retain(|(_, replaced)| replaced.elapsed() <= EARLIER_KEY_LIFETIME);
        let grant = self.grant.clone()?;
        let mut opened = self.open_with(&grant.accepted, &arrival.packed, history).await;
        for (keys, _) in &self.earlier {
            if opened.as_ref().is_err_and(publish::Error::needs_sign_in) {
                opened = self.open_with(keys, &arrival.packed, history).await;
            }
        }
        let may_get_key = grant.number <= arrival.sign_ins_begun;
        match opened.map(Publication::from_load) {
            Ok(Ok(publication)) => return Some(publication),
            Ok(Err(invalid)) => self.refuse(invalid),
            Err(error) if may_get_key && self.is_for_other_keys(&error) => self.hold(arrival),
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
        let (keys, packed, size) = (keys.clone(), packed.clone(), packed.len());
        let open = move || {
            publish::open(&packed, keys.publish_key(), keys.master_key(), signatures, &mut tracker)
                .map(|load| (load, tracker))
        };
        let (load, tracker) = self.session.profile().pool().sized(size, open).await?;
        history.advance(self.session.master(), tracker);
        Ok(load)
    }

    fn is_for_other_keys(&self, error: &publish::Error) -> bool {
        let may_have_new_pair = self.session.config().verify_master_pubkey_sign
            && *error == publish::Error::BadSignature;
        error.needs_sign_in() || may_have_new_pair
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
        for _ in self.held.iter().chain(&self.released) {
            self.refuse("the minion stopped before a sign-in gave its key");
        }
    }
}
