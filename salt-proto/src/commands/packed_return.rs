use std::fmt;
use std::ops::Deref;
use std::sync::OnceLock;

use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::job_return::outcome_methods;
use super::{Ack, JobReturn};
use crate::msgpack::{self, Style};
use crate::{Command, Jid, Layout, Map, Packed, PackedMap, Value, ValueError};

/// A [`JobReturn`] whose value stays packed until somebody reads it.
///
/// It dereferences to a `JobReturn`, so `result.value` unpacks the value on first use and keeps it.
/// Nothing else here unpacks it. That `JobReturn` has a copy of `jid` and `fields` as they were
/// then. A clone shares the packed bytes and leaves the unpacked value behind.
///
/// ```
/// # use salt_proto::commands::{JobReturn, PackedReturn};
/// let result = PackedReturn::from(JobReturn::new("1".parse()?, "done"));
/// assert!(result.is_success());
/// assert_eq!(result.packed_value().as_bytes(), b"\xa4done");
/// assert_eq!(result.value.as_str(), Some("done"));
/// # Ok::<(), salt_proto::InvalidId>(())
/// ```
pub struct PackedReturn {
    /// The job. `salt-call` sends `req`, and leaves it to the master to give the job an id.
    pub jid: Jid,
    /// Every field but `jid` and `return`: `fun`, `fun_args`, `retcode`, `success`, `user`, `out`…
    pub fields: Map,
    packed: Packed,
    unpacked: OnceLock<Box<JobReturn>>,
}

outcome_methods!(PackedReturn);

impl PackedReturn {
    /// A return with no further fields.
    pub fn new(jid: Jid, value: Packed) -> Self {
        Self { jid, fields: Map::new(), packed: value, unpacked: OnceLock::new() }
    }

    /// The function's result: Salt's `return`.
    pub fn packed_value(&self) -> &Packed {
        &self.packed
    }

    /// About how many bytes of memory it holds while its value is packed. Reading the value adds
    /// [`Packed::unpacked_weight`].
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.packed.len() + self.fields.weight()
    }

    /// An unpacked copy, which this return does not keep.
    pub fn unpack(&self) -> JobReturn {
        let Self { jid, fields, packed, .. } = self;
        JobReturn { jid: jid.clone(), value: packed.unpack(), fields: fields.clone() }
    }

    /// The return in the fields of a request or of an event.
    pub fn from_load(mut load: PackedMap) -> Result<Self, ValueError> {
        let jid = load.fields_mut().remove("jid").ok_or_else(|| Error::missing_field("jid"))?;
        let value = load.take_packed("return").ok_or_else(|| Error::missing_field("return"))?;
        Ok(Self { fields: load.into_map(), ..Self::new(jid.decode()?, value) })
    }

    /// The fields, with `jid` and a packed `return`.
    pub fn to_load(&self) -> PackedMap {
        let fields = self.fields.clone().with("jid", &self.jid);
        PackedMap::from(fields).with_packed("return", self.packed.clone())
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, or a packed [`JobReturn`].
    pub fn from_bytes(bytes: Bytes) -> Result<Self, ValueError> {
        Self::from_load(PackedMap::unpack(&bytes, &["return"]).map_err(ValueError::new)?)
    }

    /// Packs the map that a [`JobReturn`] serializes to.
    pub fn to_bytes(&self) -> Result<Bytes, msgpack::Error> {
        self.to_load().pack(Style::Raw).map(Bytes::from)
    }
}

/// A value that no peer could read, because it is nested too deep or is too large, is replaced by
/// a message that says so, and the return then reports a failure.
impl From<JobReturn> for PackedReturn {
    fn from(JobReturn { jid, value, fields }: JobReturn) -> Self {
        match Packed::of(&value).and_then(|packed| packed.check_depth(1).map(|()| packed)) {
            Ok(packed) => Self { fields, ..Self::new(jid, packed) },
            Err(error) => {
                let message = format!("the job ran, but its return cannot be packed: {error}");
                let fields = fields.with("retcode", 1).with("success", false);
                JobReturn { jid, value: message.into(), fields }.into()
            }
        }
    }
}

impl From<PackedReturn> for JobReturn {
    fn from(PackedReturn { jid, fields, packed, unpacked }: PackedReturn) -> Self {
        let value = unpacked.into_inner().map_or_else(|| packed.unpack(), |kept| kept.value);
        Self { jid, value, fields }
    }
}

impl Deref for PackedReturn {
    type Target = JobReturn;

    fn deref(&self) -> &JobReturn {
        self.unpacked.get_or_init(|| self.unpack().into())
    }
}

impl Clone for PackedReturn {
    fn clone(&self) -> Self {
        Self { fields: self.fields.clone(), ..Self::new(self.jid.clone(), self.packed.clone()) }
    }
}

impl PartialEq for PackedReturn {
    fn eq(&self, other: &Self) -> bool {
        (&self.jid, &self.fields, &self.packed) == (&other.jid, &other.fields, &other.packed)
    }
}

impl PartialEq<JobReturn> for PackedReturn {
    fn eq(&self, other: &JobReturn) -> bool {
        self.unpack() == *other
    }
}

impl PartialEq<PackedReturn> for JobReturn {
    fn eq(&self, other: &PackedReturn) -> bool {
        other == self
    }
}

impl fmt::Debug for PackedReturn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unpack().fmt(f)
    }
}

impl Command for PackedReturn {
    const NAME: &'static str = JobReturn::NAME;
    type Reply = Ack;
    const LAYOUT: Layout = Layout::Flat;

    fn encode(&self) -> Result<PackedMap, ValueError> {
        Ok(self.to_load())
    }

    fn decode(load: PackedMap) -> Result<Self, ValueError> {
        Self::from_load(load)
    }
}

/// Serde sees a [`JobReturn`], so this unpacks the value.
impl Serialize for PackedReturn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.unpack().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PackedReturn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        JobReturn::deserialize(deserializer).map(Self::from)
    }
}
