use bytes::Bytes;

use super::{PackedReturn, SyndicReturn};
use crate::{Command, PackedMap, Value, msgpack};

/// Reads a request's load. The `return` of a `_return` and the `load` of a `_syndic_return` stay
/// packed. Every other field, and every field of any other command, is unpacked.
pub fn unpack_load(bytes: &Bytes) -> Result<PackedMap, msgpack::Error> {
    // The command's name may come last, so both fields stay packed until it is known.
    let mut load = PackedMap::unpack(bytes, &["return", "load"])?;
    let other = match load.fields().get("cmd").and_then(Value::as_str) {
        Some(PackedReturn::NAME) => "load",
        Some(SyndicReturn::NAME) => "return",
        _ => return Ok(load.into_map().into()),
    };
    if let Some(value) = load.take_packed(other) {
        load.fields_mut().insert(other, value.unpack());
    }
    Ok(load)
}
