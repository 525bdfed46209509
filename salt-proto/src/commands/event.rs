use serde::{Deserialize, Serialize};

use crate::{Command, Layout, Value};

/// Puts one event, or a batch, on the master's event bus.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FireEvents {
    /// The tag of a single event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// The data of a single event.
    pub data: Value,
    /// A batch, as beacons and syndics send.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<TaggedData>>,
    /// A prefix under which each event of the batch is repeated.
    pub pretag: Option<String>,
}

/// One event of a batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaggedData {
    /// The event's tag, such as `myco/deploy/done`.
    pub tag: String,
    /// The event's data.
    #[serde(default)]
    pub data: Value,
}

impl TaggedData {
    /// An event.
    pub fn new(tag: impl Into<String>, data: impl Into<Value>) -> Self {
        Self { tag: tag.into(), data: data.into() }
    }
}

impl FireEvents {
    /// A single event.
    pub fn one(tag: impl Into<String>, data: impl Into<Value>) -> Self {
        Self { tag: Some(tag.into()), data: data.into(), ..Self::default() }
    }
}

impl Command for FireEvents {
    const NAME: &'static str = "_minion_event";
    type Reply = super::Ack;
    const LAYOUT: Layout = Layout::Flat;
}
