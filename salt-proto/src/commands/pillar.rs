use serde::{Deserialize, Serialize};

use super::nil_as_default;
use crate::{Command, Layout, Map, PackedMap, Value, ValueError};

/// Asks for the minion's pillar. A master learns the minion's grains from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PillarRequest {
    /// What the minion says about itself. Only `id` is vouched for by the master.
    #[serde(deserialize_with = "nil_as_default")]
    pub grains: Map,
    /// The environment of the states that will use the pillar.
    pub saltenv: Option<String>,
    /// The one pillar environment wanted, or `None` for all.
    pub pillarenv: Option<String>,
    /// Data that the minion wants merged over its pillar, for this request alone.
    #[serde(deserialize_with = "nil_as_default")]
    pub pillar_override: Map,
    /// The options that the minion lists under `pass_to_ext_pillars`.
    #[serde(deserialize_with = "nil_as_default")]
    pub extra_minion_data: Map,
    /// The external pillar that `pillar.ext` asks to have merged in, for this request alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ext: Option<Value>,
    /// Whether a master with `pillar_cache` is to compile the pillar anew.
    #[serde(deserialize_with = "nil_as_default", skip_serializing_if = "std::ops::Not::not")]
    pub clean_cache: bool,
}

impl PillarRequest {
    /// The key under which a pillar lists what could not be compiled. Stock minions run no state
    /// while their pillar has it.
    pub const ERRORS: &str = "_errors";
}

/// Grains and pillar are large, so they are moved where serde would rebuild them.
impl Command for PillarRequest {
    const NAME: &'static str = "_pillar";
    type Reply = Map;
    const LAYOUT: Layout = Layout::Flat;
    const READ_ONLY: bool = true;

    fn decode(load: PackedMap) -> Result<Self, ValueError> {
        let mut fields = load.into_map();
        let grains = match fields.get_mut("grains") {
            Some(Value::Map(grains)) => std::mem::take(grains),
            _ => return Self::LAYOUT.decode_request(fields),
        };
        Ok(Self { grains, ..Self::LAYOUT.decode_request(fields)? })
    }

    fn encode_reply(pillar: Map) -> Result<Value, ValueError> {
        Ok(pillar.into())
    }
}
