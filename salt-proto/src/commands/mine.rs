//! The mine: values that minions leave on the master for one another.

use serde::{Deserialize, Serialize};

use super::flat::flat_commands;
use super::nil_as_default;
use super::selector::{self, Functions};
use crate::target::TargetError;
use crate::{Map, Packed, Target, Value};

/// Marks a value that is wrapped together with who may read it.
const WRAPPED: &str = "__saltmine_acl__";
const WRAPPED_VALUE: &str = "__data__";

/// Stores values in the sender's own mine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MineUpdate {
    /// The entries by function name, each as [`MineEntry::into_wire`] gives it.
    pub data: Map,
    /// Whether to forget the sender's other entries.
    #[serde(default, deserialize_with = "nil_as_default")]
    pub clear: bool,
}

/// One value in a mine.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MineEntry {
    /// The value.
    pub value: Value,
    /// Salt's `allow_tgt`: who may read it. `None` leaves that to the master's rules.
    pub readers: Option<Target>,
}

/// Reads other minions' values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MineGet {
    tgt: Value,
    #[serde(default)]
    tgt_type: Option<String>,
    fun: Functions,
}

/// Forgets one of the sender's values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MineDelete {
    /// The function's name.
    #[serde(rename = "fun")]
    pub function: String,
}

/// Forgets all of the sender's values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MineFlush {}

impl MineUpdate {
    /// An update of one entry.
    pub fn new(function: &str, entry: MineEntry) -> Self {
        Self { data: Map::new().with(function, entry.into_wire()), clear: false }
    }
}

impl MineEntry {
    /// A value that the master's rules alone protect.
    pub fn new(value: impl Into<Value>) -> Self {
        Self { value: value.into(), readers: None }
    }

    /// Lets only these minions read it.
    #[must_use]
    pub fn readers(self, readers: Target) -> Self {
        Self { readers: Some(readers), ..self }
    }

    /// Reads an entry as it travels.
    pub fn from_wire(entry: Value) -> Result<Self, TargetError> {
        let mut wrapper = match entry {
            Value::Map(wrapper) if wrapper.get(WRAPPED).is_some() => wrapper,
            bare => return Ok(Self::new(bare)),
        };
        let kind = wrapper.get("allow_tgt_type").and_then(Value::as_str);
        let readers =
            wrapper.get("allow_tgt").map(|tgt| selector::target(tgt, kind)).transpose()?;
        Ok(Self { value: wrapper.remove(WRAPPED_VALUE).unwrap_or_default(), readers })
    }

    /// Splits an entry as it travels, without unpacking its value. The second part is there if the
    /// entry may restrict its readers, and is an entry with the same readers and no value.
    pub fn split_wire(entry: &Packed) -> Result<(Packed, Option<Packed>), crate::msgpack::Error> {
        if entry.get(WRAPPED).is_none() {
            return Ok((entry.clone(), None));
        }
        let rules = entry.entries().filter(|(name, _)| name.as_str() != Some(WRAPPED_VALUE));
        let rules: Map = rules.map(|(name, value)| (name.unpack(), value.unpack())).collect();
        Ok((entry.get(WRAPPED_VALUE).unwrap_or_default(), Some(Packed::of(&rules.into())?)))
    }

    /// The entry as it travels.
    pub fn into_wire(self) -> Value {
        if self.readers.is_none() && self.value.get(WRAPPED).is_none() {
            return self.value;
        }
        let mut wrapper = Map::new().with(WRAPPED_VALUE, self.value).with(WRAPPED, 1);
        if let Some(readers) = self.readers {
            wrapper.extend([
                ("allow_tgt", readers.tgt()),
                ("allow_tgt_type", readers.tgt_type().into()),
            ]);
        }
        wrapper.into()
    }
}

impl MineGet {
    /// Asks for one function's value on the minions of a target. The reply is a map by minion.
    pub fn new(target: &Target, function: impl Into<String>) -> Self {
        let tgt_type = Some(target.tgt_type().into());
        Self { tgt: target.tgt(), tgt_type, fun: Functions::Joined(function.into()) }
    }

    /// Whose values.
    pub fn target(&self) -> Result<Target, TargetError> {
        selector::target(&self.tgt, self.tgt_type.as_deref())
    }

    /// The functions' names as they were asked for, which may repeat.
    pub fn functions(&self) -> impl Iterator<Item = &str> + Send {
        self.fun.names()
    }

    /// Whether the reply is a map by function, of maps by minion.
    pub fn is_by_function(&self) -> bool {
        let first = self.functions().next();
        matches!(self.fun, Functions::List(_)) || self.functions().any(|name| Some(name) != first)
    }
}

impl MineDelete {
    /// Forgets this function's value.
    pub fn new(function: impl Into<String>) -> Self {
        Self { function: function.into() }
    }
}

flat_commands! {
    MineUpdate = "_mine" -> bool;
    MineGet = "_mine_get" -> Map, read_only: true;
    MineDelete = "_mine_delete" -> bool;
    MineFlush = "_mine_flush" -> bool;
}
