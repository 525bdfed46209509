use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use salt_proto::{Map, MinionId, PackedMap};

use crate::master::Master;
use crate::master::minions::MinionEntry;

/// An authenticated request from a minion, as a master's handler receives it. It dereferences to
/// the command `C`.
///
/// ```
/// # use saltstack_sdk::{Failure, Map, Request, commands::PillarRequest};
/// async fn pillar(request: Request<PillarRequest>) -> Result<Map, Failure> {
///     let is_database = request.minion().as_str().starts_with("db");
///     Ok(Map::new().with("backups", is_database).with("os", request.grains.get("os").cloned()))
/// }
/// ```
pub struct Request<C> {
    pub(super) origin: Origin,
    pub(super) body: C,
}

#[derive(Clone)]
pub(super) struct Origin {
    pub(super) master: Master,
    pub(super) entry: Arc<MinionEntry>,
    pub(super) peer: SocketAddr,
}

impl<C> Request<C> {
    #[cfg(feature = "testing")]
    pub(crate) fn made_up(
        master: &Master,
        minion: &MinionId,
        body: C,
    ) -> Result<Self, crate::Failure> {
        let entry =
            master.core.accepted(minion.as_str()).ok_or("the minion's key is not accepted")?;
        Ok(Self {
            origin: Origin { master: master.clone(), entry, peer: master.local_addr() },
            body,
        })
    }

    /// Who sent it: a minion whose key is accepted.
    pub fn minion(&self) -> &MinionId {
        &self.origin.entry.id
    }

    /// The master that received it. This handle and its clones do not keep the master running.
    pub fn master(&self) -> &Master {
        &self.origin.master
    }

    /// The other end of the connection, which may be a broker or a balancer.
    pub fn peer(&self) -> SocketAddr {
        self.origin.peer
    }

    /// The command itself.
    pub fn into_body(self) -> C {
        self.body
    }
}

impl<C> Deref for Request<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.body
    }
}

/// The body is left out, since it may hold secrets.
impl<C> fmt::Debug for Request<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (minion, peer) = (self.minion(), &self.peer());
        f.debug_struct("Request")
            .field("minion", minion)
            .field("peer", peer)
            .finish_non_exhaustive()
    }
}

/// Any command, before it is given a type.
#[derive(Clone)]
pub struct Raw {
    pub(super) name: String,
    load: PackedMap,
    /// The whole load, if a part of it is packed and somebody has asked for its fields.
    unpacked: OnceLock<Map>,
}

impl Raw {
    pub(super) fn new(name: String, load: impl Into<PackedMap>) -> Self {
        Self { name, load: load.into(), unpacked: OnceLock::new() }
    }

    pub(super) fn into_load(self) -> PackedMap {
        self.load
    }

    /// The fields that are not packed.
    pub(super) fn fields_mut(&mut self) -> &mut Map {
        self.unpacked.take();
        self.load.fields_mut()
    }

    /// The request's `cmd`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The rest of the load, without the fields that authenticate it. The first call unpacks a
    /// return, which otherwise stays packed.
    pub fn fields(&self) -> &Map {
        match self.load.packed_len() {
            0 => self.load.fields(),
            _ => self.unpacked.get_or_init(|| self.load.clone().into_map()),
        }
    }
}

impl PartialEq for Raw {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.fields()) == (other.name(), other.fields())
    }
}

/// The fields are left out, since they may hold keys and passwords.
impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Raw").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A request from one of Salt's command-line tools. Nothing in it has been checked.
#[derive(Debug)]
#[non_exhaustive]
pub struct ClearRequest {
    /// One of [`NAMES`](Self::NAMES), with its fields.
    pub command: Raw,
    /// The master that received it. This handle and its clones do not keep the master running.
    pub master: Master,
    /// The other end of the connection.
    pub peer: SocketAddr,
}

impl ClearRequest {
    /// The only commands besides a sign-in that reach a handler without encryption.
    pub const NAMES: &[&str] = &["publish", "wheel", "runner", "mk_token", "get_token"];
}
