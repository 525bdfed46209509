//! Which minions are there.

use std::collections::HashSet;
use std::mem::discriminant;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use salt_crypto::hello::Hello;
use salt_crypto::request::OpenError;
use salt_proto::{Envelope, MinionId, Transport, Value};
use salt_transport::SubscriberIdentity;

use crate::Failure;
use crate::master::minions::registry::{MinionEntry, State};
use crate::master::requests::dispatch::Dispatcher;
use crate::master::{MasterEvent, Presence, Shared};
use crate::runtime::tasks::blocking;

/// A hello holds an id and one RSA block.
const MAX_HELLO_BYTES: usize = 8 << 10;

impl State {
    pub(crate) fn presence(&self) -> Presence {
        match self.last_seen {
            _ if self.links > 0 || !self.linked_elsewhere.is_empty() => Presence::Connected,
            Some(at) => Presence::LastSeen(at),
            None => Presence::Unknown,
        }
    }
}

impl Shared {
    /// Records a request as a sign of life.
    pub(crate) fn heard_from(&self, member: &MinionEntry, peer: SocketAddr) {
        member.state().address = Some(peer.ip().to_canonical());
        self.saw(member, |_| ());
    }

    /// The minions that have a publish link, or share an address with an anonymous one.
    pub(crate) async fn present(self: &Arc<Self>) -> Vec<MinionId> {
        let mut anonymous = HashSet::new();
        if let Ok(running) = self.running() {
            for (ports, publisher) in self.ports.iter().zip(&running.publishers) {
                if ports.transport != Transport::Tcp {
                    anonymous.extend(publisher.peers().await.iter().map(IpAddr::to_canonical));
                }
            }
        }
        let shared = Arc::clone(self);
        blocking(move || {
            let is_present = |id: &&MinionId| {
                shared.roster.presence(id.as_str()) == Presence::Connected
                    || shared.is_at_one_of(id, &anonymous)
            };
            shared.keys.accepted_ids().iter().filter(is_present).cloned().collect()
        })
        .await
    }

    fn is_at_one_of(&self, id: &MinionId, addresses: &HashSet<IpAddr>) -> bool {
        if self.roster.address(id.as_str()).is_some_and(|address| addresses.contains(&address)) {
            return true;
        }
        // A stock minion reconnects to a restarted master without a request, so grains count too.
        let data = self.roster.data(id.as_str()).filter(|_| !addresses.is_empty());
        let grains = data.map(|data| data.grains()).unwrap_or_default();
        let lists = ["ipv4", "ipv6"].into_iter().filter_map(|name| grains.get(name)?.as_list());
        let mut own = lists.flatten().filter_map(Value::as_str).filter_map(|a| a.parse().ok());
        let on_every_host = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
        own.any(|address| !on_every_host.contains(&address) && addresses.contains(&address))
    }

    /// Records a sign of life, and any `change` of the minion's links.
    fn saw(&self, member: &MinionEntry, change: impl FnOnce(&mut usize)) -> Presence {
        self.change_presence(member, false, |state| {
            (state.last_seen, state.seen_lately) = (Some(SystemTime::now()), true);
            change(&mut state.links);
        })
    }

    pub(crate) fn change_presence(
        &self,
        member: &MinionEntry,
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
pub(crate) fn identify(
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

fn verify(shared: &Shared, hello: &Bytes) -> Result<Arc<MinionEntry>, Failure> {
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
    member: Arc<MinionEntry>,
}

impl Drop for Link {
    fn drop(&mut self) {
        let presence = self.dispatcher.master.shared.saw(&self.member, |links| *links -= 1);
        if presence != Presence::Connected {
            self.dispatcher.gate.vacate(self.member.id.as_str());
        }
    }
}
