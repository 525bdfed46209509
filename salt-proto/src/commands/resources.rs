use serde::{Deserialize, Serialize};

use super::flat::flat_commands;
use super::{Ack, nil_as_default};
use crate::Map;

/// Names the devices and services that a minion manages. Salt 3008 sends it at each start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RegisterResources {
    /// Their ids, by type.
    #[serde(deserialize_with = "nil_as_default")]
    pub resources: Map,
    /// Their grains.
    #[serde(deserialize_with = "nil_as_default")]
    pub resource_grains: Map,
}

flat_commands! {
    RegisterResources = "_register_resources" -> Ack;
}
