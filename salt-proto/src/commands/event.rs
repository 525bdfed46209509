use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::flat::flat_commands;
use crate::{Map, Value};

/// Puts one event, or a batch, on the master's event bus.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct FireEvents {
    /// The tag of a single event.
    pub tag: Option<String>,
    /// The data of a single event.
    pub data: Value,
    /// A batch, as beacons and syndics send.
    pub events: Option<Vec<TaggedData>>,
    /// A prefix under which each event of the batch is repeated.
    pub pretag: Option<String>,
    /// Every other field as it travels, such as the `preload` of `event.send` and the grains of a
    /// start event. Listeners see them beside a single event's `data`.
    pub fields: Map,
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

flat_commands! {
    FireEvents = "_minion_event" -> super::Ack;
}

impl Serialize for FireEvents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let events = self.events.as_ref().map(Value::encode).transpose();
        let events = events.map_err(ser::Error::custom)?;
        let mut load = self.fields.clone().with("pretag", self.pretag.as_deref());
        load.extend(self.tag.as_deref().map(|tag| ("tag", tag)));
        load.extend(events.map(|events| ("events", events)));
        serializer.collect_map(load.iter().chain([(&"data".into(), &self.data)]))
    }
}

impl<'de> Deserialize<'de> for FireEvents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = Map::deserialize(deserializer)?;
        let mut take = |name| fields.remove(name).unwrap_or_default();
        Ok(Self {
            tag: take("tag").decode().map_err(de::Error::custom)?,
            data: take("data"),
            events: take("events").decode().map_err(de::Error::custom)?,
            pretag: take("pretag").decode().map_err(de::Error::custom)?,
            fields,
        })
    }
}
