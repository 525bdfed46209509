use std::fmt;
use std::sync::Arc;

use salt_proto::msgpack::{self, Style};
use salt_proto::{Map, Value};

/// The most that is remembered of one minion's grains. Stock grains take about 10 KiB.
pub(super) const MAX_GRAINS_BYTES: usize = 1 << 20;

/// The grains that a minion last sent, and the pillar that it got. Cheap to clone.
///
/// They are held packed, which takes a fraction of the memory, and unpacked on each call.
#[derive(Clone, PartialEq, Eq)]
pub struct MinionData {
    grains: Arc<[u8]>,
    pillar: Arc<[u8]>,
}

impl MinionData {
    /// Packs grains and pillar. It fails only if they nest too deep.
    pub fn new(grains: &Map, pillar: &Map) -> Result<Self, msgpack::Error> {
        Ok(Self { grains: pack(grains)?, pillar: pack(pillar)? })
    }

    /// The grains: the minion's own words, except for `id`.
    pub fn grains(&self) -> Map {
        unpack(&self.grains)
    }

    /// The pillar.
    pub fn pillar(&self) -> Map {
        unpack(&self.pillar)
    }

    pub(super) fn grains_size(&self) -> usize {
        self.grains.len()
    }

    pub(super) fn keep_pillar_of(&mut self, other: &Self) {
        self.pillar = Arc::clone(&other.pillar);
    }
}

/// As the members of a cluster send it to one another.
#[cfg(feature = "nats")]
impl MinionData {
    pub(super) fn to_packed(&self) -> [Value; 2] {
        [&self.grains, &self.pillar].map(|packed| Value::Bytes(packed.to_vec()))
    }

    pub(super) fn from_packed([grains, pillar]: [Value; 2]) -> Option<Self> {
        Some(Self { grains: grains.as_bytes()?.into(), pillar: pillar.as_bytes()?.into() })
    }
}

fn pack(map: &Map) -> Result<Arc<[u8]>, msgpack::Error> {
    let mut packed = Vec::new();
    msgpack::pack_map_into(&mut packed, map, Style::Bin).map(|()| packed.into())
}

fn unpack(packed: &[u8]) -> Map {
    msgpack::unpack(packed).ok().and_then(Value::into_map).unwrap_or_default()
}

/// Pillar is secret.
impl fmt::Debug for MinionData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MinionData").finish_non_exhaustive()
    }
}
