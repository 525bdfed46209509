use std::net::SocketAddr;
use std::sync::Arc;

use salt_proto::{BusEvent, Jid, KeyAction, Map, MinionId, SignInOutcome, Value};

use super::published::Published;
use crate::jobs::{Presence, Returned};
use crate::keys::KeyState;

/// Something that happened on a [`Master`](super::Master).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MasterEvent {
    /// Someone asked to sign in under this id. That proves nothing about who asked.
    #[non_exhaustive]
    SignIn {
        /// The id claimed.
        minion: MinionId,
        /// The answer given.
        outcome: SignInOutcome,
        /// Where the request came from, which may be a broker or a balancer.
        peer: SocketAddr,
    },
    /// A key was added, removed or moved to another state.
    #[non_exhaustive]
    KeyChanged {
        /// Whose key.
        minion: MinionId,
        /// Its state before, if it was known.
        old: Option<KeyState>,
        /// Its state now, unless it was deleted.
        new: Option<KeyState>,
    },
    /// The key that encrypts publishes was replaced.
    PublishKeyRotated,
    /// A minion fired its start event. A job that is sent now can still be lost, and not every
    /// release fires one after reconnecting: [`Master::arrivals`](super::Master::arrivals) has neither flaw.
    MinionStarted(MinionId),
    /// A minion's [`Presence`] changed from one variant to another.
    #[non_exhaustive]
    PresenceChanged {
        /// Which minion.
        minion: MinionId,
        /// What is now known of it.
        presence: Presence,
    },
    /// The grains or pillar that are remembered of a minion changed.
    MinionDataChanged(MinionId),
    /// A minion fired an event. Events with a tag that the minion may not use are dropped before
    /// this.
    Fired(Arc<FiredEvent>),
    /// A job went out.
    Published(Arc<Published>),
    /// A syndic sent a job on to minions of its own.
    Delegated(Arc<Delegated>),
    /// A minion's return came in. Repeats of it are not reported.
    Returned(Arc<Returned>),
    /// This reader fell behind, and lost this many events.
    Missed(u64),
    /// A minion fetched its pillar, and its grains and pillar were remembered, changed or not.
    MinionDataRefreshed(MinionId),
    /// A minion of Salt 3008 said which resources it manages, if any.
    ResourcesRegistered(MinionId),
    /// Somebody used [`Master::keys`](super::Master::keys) to do what `salt-key` does. The change
    /// itself is a [`KeyChanged`](Self::KeyChanged), as is one that was made in any other way.
    #[non_exhaustive]
    KeyManaged {
        /// Whose key.
        minion: MinionId,
        /// What was done with it.
        action: KeyAction,
    },
    /// The application or a service used [`Master::fire_event`](super::Master::fire_event).
    Announced(Arc<BusEvent>),
    /// A program on this host, such as `salt-run`, wrote an event to Salt's event socket.
    Written(Arc<BusEvent>),
}

/// An event from a minion.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FiredEvent {
    /// Who fired it.
    pub minion: MinionId,
    /// Its tag.
    pub tag: String,
    /// Its data.
    pub data: Value,
    /// Whether it came in a batch. Salt's bus shows a batched event's data as it is, and wraps a
    /// single event's data in a map.
    pub batched: bool,
    /// The fields that a single event has beside its data, such as the `preload` of `event.send`.
    pub fields: Map,
}

impl FiredEvent {
    /// A single event, not part of a batch.
    pub fn new(minion: MinionId, tag: impl Into<String>, data: impl Into<Value>) -> Self {
        Self { minion, tag: tag.into(), data: data.into(), batched: false, fields: Map::new() }
    }

    /// Its data as Salt's bus shows it.
    pub fn to_bus_data(&self) -> Map {
        match &self.data {
            Value::Map(bare) if self.batched => bare.clone(),
            data => self
                .fields
                .clone()
                .with("id", &self.minion)
                .with("cmd", "_minion_event")
                .with("data", data.clone())
                .with("tag", self.tag.as_str()),
        }
    }

    /// About how much memory it takes.
    pub(crate) fn weight(&self) -> usize {
        self.data.weight() + self.fields.weight()
    }
}

/// A job that a syndic sent on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delegated {
    /// The syndic.
    pub syndic: MinionId,
    /// The job.
    pub jid: Jid,
    /// Who it expects to answer.
    pub minions: Vec<MinionId>,
}
