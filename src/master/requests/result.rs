//! What a handler gives, before it is sealed.

use salt_crypto::SealError;
use salt_crypto::request::{PreparedReply, ReplySealer};
use salt_proto::{PackedMap, Value};

pub(crate) enum Reply {
    Value(Value),
    Packed(PackedMap),
}

impl Reply {
    pub(super) fn into_value(self) -> Value {
        match self {
            Self::Value(value) => value,
            Self::Packed(map) => map.into_map().into(),
        }
    }

    /// About how many bytes it packs to.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Value(value) => value.weight(),
            Self::Packed(map) => map.fields().weight() + map.packed_len(),
        }
    }

    pub(super) fn prepare(
        &self,
        sealer: &ReplySealer,
        buffer: Vec<u8>,
    ) -> Result<PreparedReply, SealError> {
        match self {
            Self::Value(value) => sealer.prepare(value, buffer),
            Self::Packed(map) => sealer.prepare_packed(map, buffer),
        }
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<PackedMap> for Reply {
    fn from(map: PackedMap) -> Self {
        Self::Packed(map)
    }
}
