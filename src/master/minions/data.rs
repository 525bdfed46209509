use std::fmt;
use std::sync::Arc;

use salt_proto::msgpack::{self, Style};
use salt_proto::target::Matcher;
use salt_proto::{Map, MinionId, Value};

/// The most that is remembered of one minion's grains. Stock grains take about 10 KiB.
pub(super) const MAX_GRAINS_BYTES: usize = 1 << 20;

/// The grains that a minion last sent, and the pillar that it got. Cheap to clone.
///
/// They are held packed, which takes a fraction of the memory, and unpacked on each call.
#[derive(Clone, PartialEq, Eq)]
pub struct MinionData {
    // An empty slice means "unknown". A packed map has at least one byte, even with no entries.
    grains: Arc<[u8]>,
    pillar: Arc<[u8]>,
}

impl MinionData {
    /// Packs grains and pillar. It fails only if they nest too deep.
    pub fn new(grains: &Map, pillar: &Map) -> Result<Self, msgpack::Error> {
        Ok(Self { grains: pack(grains)?, pillar: pack(pillar)? })
    }

    /// The grains as the minion reported them. Only `id` is verified.
    pub fn grains(&self) -> Map {
        unpack(&self.grains)
    }

    /// The pillar.
    pub fn pillar(&self) -> Map {
        unpack(&self.pillar)
    }

    /// Whether the grains are known. If not, [`grains`](Self::grains) is empty.
    pub fn has_grains(&self) -> bool {
        !self.grains.is_empty()
    }

    /// Whether the pillar is known. If not, [`pillar`](Self::pillar) is empty.
    pub fn has_pillar(&self) -> bool {
        !self.pillar.is_empty()
    }

    /// The same data, with the grains unknown.
    #[must_use]
    pub fn without_grains(self) -> Self {
        Self { grains: Arc::default(), ..self }
    }

    /// The same data, with the pillar unknown.
    #[must_use]
    pub fn without_pillar(self) -> Self {
        Self { pillar: Arc::default(), ..self }
    }

    /// Whether it has all that a target looks at.
    pub fn suffices_for(&self, matcher: &Matcher) -> bool {
        (self.has_grains() || !matcher.needs_grains())
            && (self.has_pillar() || !matcher.needs_pillar())
    }

    /// Whether a target selects the minion with this data. It unpacks only what the target reads.
    pub fn is_matched_by(&self, matcher: &Matcher, id: &MinionId) -> bool {
        matcher.matches_packed(id.as_str(), &self.grains, &self.pillar)
    }

    /// Whether one is a clone of the other. Equal data from two separate requests does not count.
    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.grains, &other.grains) && Arc::ptr_eq(&self.pillar, &other.pillar)
    }

    pub(crate) fn with_pillar(self, pillar: &Map) -> Result<Self, msgpack::Error> {
        Ok(Self { pillar: pack(pillar)?, ..self })
    }

    pub(crate) fn grains_size(&self) -> usize {
        self.grains.len()
    }

    pub(crate) fn keep_pillar_of(&mut self, other: &Self) {
        self.pillar = Arc::clone(&other.pillar);
    }
}

/// The form in which the members of a cluster exchange this data.
#[cfg(feature = "nats")]
impl MinionData {
    pub(crate) fn to_packed(&self) -> [Value; 2] {
        [&self.grains, &self.pillar].map(|packed| Value::Bytes(packed.to_vec()))
    }

    pub(crate) fn from_packed([grains, pillar]: [Value; 2]) -> Option<Self> {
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

/// The contents are left out, since pillar holds secrets.
impl fmt::Debug for MinionData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MinionData").finish_non_exhaustive()
    }
}
