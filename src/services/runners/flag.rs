//! An argument that is true or false.

use salt_proto::Value;
use serde::Deserialize;

/// It also takes text, since `salt-api` passes on the fields of a form as they are.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Flag(pub(super) bool);

impl TryFrom<Value> for Flag {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_json(), str::to_lowercase);
        match text.as_str() {
            "true" | "yes" | "on" | "1" => Ok(Self(true)),
            "false" | "no" | "off" | "0" | "null" | "" => Ok(Self(false)),
            _ => Err("expected true or false"),
        }
    }
}
