//! Who is there, judged by identity and never by address.

use std::fmt;
use std::mem::discriminant;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use salt_crypto::hello::Hello;
use salt_crypto::request::OpenError;
use salt_proto::Envelope;
use salt_transport::SubscriberIdentity;

use super::dispatch::Dispatcher;
use super::roster::{Member, State};
use super::{MasterEvent, Shared};
use crate::Failure;

/// A hello holds an id and one RSA block.
const MAX_HELLO_BYTES: usize = 8 << 10;

/// What a master knows of whether a minion is there.
///
/// A sign-in counts for nothing, since anyone can send one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// It has a publish link on which it said who it is. Only Salt's TCP transport has those.
    Connected,
    /// Its last request came, or its link ended, at this time.
    LastSeen(SystemTime),
    /// It has not been heard from since the master started.
    Unknown,
}

impl fmt::Display for Presence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connected => f.write_str("connected"),
            Self::LastSeen(at) => {
                write!(f, "last seen {} s ago", at.elapsed().unwrap_or_default().as_secs())
            }
            Self::Unknown => f.write_str("not seen since the master started"),
        }
    }
}

impl State {
    pub(super) fn presence(&self) -> Presence {
        match self.last_seen {
            _ if self.links > 0 || !self.linked_elsewhere.is_empty() => Presence::Connected,
            Some(at) => Presence::LastSeen(at),
            None => Presence::Unknown,
        }
    }
}

impl Shared {
    /// Records a sign of life, and any `change` of the minion's links.
    pub(super) fn saw(&self, member: &Member, change: impl FnOnce(&mut usize)) -> Presence {
        self.change_presence(member, false, |state| {
            (state.last_seen, state.seen_lately) = (Some(SystemTime::now()), true);
            change(&mut state.links);
        })
    }

    pub(super) fn change_presence(
        &self,
        member: &Member,
        is_relayed: bool,
        change: impl FnOnce(&mut State),
    ) -> Presence {
        let mut state = member.state();
        let before = state.presence();
        change(&mut state);
        let presence = state.presence();
        // Still under the lock, so that the last event is the one that holds.
        if discriminant(&before) != discriminant(&presence) {
            let event = MasterEvent::PresenceChanged { minion: member.id.clone(), presence };
            if is_relayed { self.events.relay(event, 0) } else { self.events.emit(event) }
        }
        presence
    }
}

/// Judges the hello of a subscriber.
pub(super) fn identify(
    dispatcher: &Arc<Dispatcher>,
    hello: &Bytes,
    peer: SocketAddr,
) -> Option<SubscriberIdentity> {
    let shared = &dispatcher.master.shared;
    let member = verify(shared, hello);
    let member =
        member.inspect_err(|error| tracing::warn!(%peer, %error, "refused a subscriber")).ok()?;
    shared.saw(&member, |links| *links += 1);
    Some(SubscriberIdentity::new(
        member.id.clone(),
        Link { dispatcher: Arc::clone(dispatcher), member },
    ))
}

fn verify(shared: &Shared, hello: &Bytes) -> Result<Arc<Member>, Failure> {
    if hello.len() > MAX_HELLO_BYTES {
        return Err(format!("its hello is over {MAX_HELLO_BYTES} bytes").into());
    }
    let (envelope, secrets) = (Envelope::unpack(hello)?, shared.vault.secrets());
    let mut attempts = secrets.hello_keys().map(|key| Hello::open(&envelope, key));
    let hello = attempts.find(|opened| !matches!(opened, Err(OpenError::WrongKey)));
    let hello = hello.unwrap_or(Err(OpenError::WrongKey))?;
    let id = hello.claimed_id();
    let member =
        shared.member(id.as_str()).ok_or_else(|| format!("the key of {id} is not accepted"))?;
    hello.verify(&member.key, &member.cache)?;
    Ok(member)
}

/// Lives as long as an identified link.
struct Link {
    dispatcher: Arc<Dispatcher>,
    member: Arc<Member>,
}

impl Drop for Link {
    fn drop(&mut self) {
        let presence = self.dispatcher.master.shared.saw(&self.member, |links| *links -= 1);
        if presence != Presence::Connected {
            self.dispatcher.gate.vacate(self.member.id.as_str());
        }
    }
}
