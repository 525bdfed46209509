//! Limits are exact, and what was read survives packing and serde unchanged.
#![no_main]

use salt_proto::msgpack::{self, Limits, Style};
use salt_proto::{Packed, Value};

/// How deep a value nests, and how many values it holds.
fn measure(value: &Value) -> (usize, usize) {
    let members: Vec<_> = match value {
        Value::List(items) => items.iter().collect(),
        Value::Map(map) => map.iter().flat_map(|(key, value)| [key, value]).collect(),
        _ => return (0, 0),
    };
    let (deepest, count) = members
        .into_iter()
        .map(measure)
        .fold((0, 0), |total, member| (total.0.max(member.0), total.1 + 1 + member.1));
    (deepest + 1, count)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut tight = Limits::DEFAULT;
    (tight.max_depth, tight.max_values) = (4, 24);
    let within_tight = msgpack::unpack_within(input, tight).is_ok();
    let Ok(value) = msgpack::unpack(input) else { return assert!(!within_tight) };
    let (depth, count) = measure(&value);
    let fits_tight = depth <= tight.max_depth && count <= tight.max_values;
    // The entries of a repeated key count towards the limits, although they are dropped.
    let has_repeats =
        Packed::new(input.to_vec().into()).unwrap().unpacked_weight() > value.weight();
    assert!(within_tight == fits_tight || (fits_tight && has_repeats));
    assert!(msgpack::unpack(&input[..input.len() - 1]).is_err());
    assert!(!value.to_string().contains(char::is_control));

    // Compared when packed, because NaN does not equal itself.
    let packed = msgpack::pack(&value).unwrap();
    let same = |other: Value| assert_eq!(msgpack::pack(&other).unwrap(), packed);
    for style in [Style::Raw, Style::Bin] {
        let mut again = Vec::new();
        msgpack::pack_into(&mut again, &value, style).unwrap();
        same(msgpack::unpack(&again).unwrap());
    }
    match Value::encode(&value) {
        Ok(encoded) => same(encoded),
        Err(error) => assert!(error.to_string().contains("as a map's key")),
    }
    same(value.decode().unwrap());
});
