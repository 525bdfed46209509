//! Validating without unpacking agrees with the full decoder.
#![no_main]

use bytes::Bytes;
use salt_proto::msgpack::{self, Style};
use salt_proto::{Map, Packed, PackedMap, Value};

/// Values are compared when packed, because NaN does not equal itself.
fn assert_same(left: &Value, right: &Value) {
    assert_eq!(msgpack::pack(left).unwrap(), msgpack::pack(right).unwrap());
}

fn breaks_salt(value: &Value) -> bool {
    match value {
        Value::Ext(..) => true,
        Value::List(items) => items.iter().any(breaks_salt),
        Value::Map(map) => map.iter().any(|(key, value)| {
            matches!(key, Value::List(_) | Value::Map(_) | Value::Ext(..)) || breaks_salt(value)
        }),
        _ => false,
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let bytes = Bytes::copy_from_slice(input);
    let (packed, value) = (Packed::new(bytes.clone()), msgpack::unpack(input));
    let load = PackedMap::unpack(&bytes, &["return", "a"]);
    assert_eq!(packed.as_ref().err(), value.as_ref().err());
    assert_eq!(load.is_ok(), matches!(value, Ok(Value::Map(_))));
    let (Ok(packed), Ok(value)) = (packed, value) else { return };

    // The bytes also hold the entries of repeated keys, which unpacking drops.
    let has_repeats = packed.unpacked_weight() > value.weight();
    assert!(packed.unpacked_weight() >= value.weight());
    assert!(
        packed.may_break_salt() == breaks_salt(&value) || (has_repeats && packed.may_break_salt())
    );

    for style in [Style::Raw, Style::Bin] {
        let mut copy = Vec::new();
        packed.pack_into(&mut copy, style).unwrap();
        assert_same(&msgpack::unpack(&copy).unwrap(), &value);
    }
    match &value {
        Value::List(_) => assert_same(&packed.items().map(|item| item.unpack()).collect(), &value),
        Value::Map(map) => {
            let entries = packed.entries().map(|(key, value)| (key.unpack(), value.unpack()));
            assert_same(&entries.collect::<Map>().into(), &value);
            let load = load.unwrap().into_map();
            assert_eq!(load.len(), map.len());
            for (name, expected) in
                map.iter().filter_map(|(key, it)| Some((key.as_str()?, it))).take(8)
            {
                assert_same(&packed.get(name).unwrap().unpack(), expected);
                assert_same(load.get(name).unwrap(), expected);
            }
        }
        other => assert_eq!(packed.as_str(), other.as_str()),
    }
});
