use proptest::prelude::*;
use proptest::sample::Index;
use salt_proto::msgpack::{self, Error, Limits, Style};
use salt_proto::{Map, Value};

use crate::support::*;

#[test]
fn values_pack_to_the_same_bytes_as_in_salt() {
    let signed = [0, 127, 128, 65536, -1, -33, -32769, i64::MAX, i64::MIN].map(Value::from);
    let sixteen: Map = (0..16).map(|key| (key, ())).collect();
    let maps = Map::new().with("b", Map::new()).with(1, value!([[]])).with("a", sixteen);
    let odd_keys = Map::new().with(&b"\xff"[..], 1).with((), 2).with(1.5, 3).with(true, 4);
    let cases: [(_, Value); 10] = [
        ("scalars", value!([null, true, false, 1.5, ""])),
        ("integers", signed.into_iter().chain([u64::MAX.into()]).collect()),
        ("strings", value!(["x".repeat(31), "x".repeat(32), "x".repeat(256), "žluť"])),
        ("bytes", Value::Bytes(vec![0xff, 0])),
        ("maps", maps.into()),
        ("byte_keys", odd_keys.into()),
        ("unknown_extension", Value::Ext(5, vec![0xff, 0])),
        ("datetime", Value::Ext(78, b"20260102T03:04:05.000006".to_vec())),
        ("constant", Value::Ext(79, pack_as(&value!(["NOT_SET", null]), Style::Bin))),
        ("big_integers", Value::encode(&(1u128 << 64, i128::from(i64::MIN) - 1)).unwrap()),
    ];
    for (name, value) in cases {
        for (style, key) in [(Style::Raw, "raw"), (Style::Bin, "bin")] {
            assert_eq!(pack_as(&value, style), recorded(name, key), "{name} as {key}");
            assert_eq!(msgpack::unpack(&recorded(name, key)).unwrap(), value, "{name} as {key}");
        }
    }
}

#[test]
fn bin_that_is_utf8_is_text_even_as_a_key() {
    let packed = recorded("text_as_bytes", "bin");
    assert_eq!(msgpack::unpack(&packed), Ok(value!({"key": "value"})));
    let bytes = Map::new().with(&b"key"[..], &b"value"[..]);
    assert_eq!(pack_as(&bytes.into(), Style::Bin), packed);
}

#[test]
fn big_integers_come_back_from_their_text() {
    let read = msgpack::unpack(&recorded("big_integers", "raw")).unwrap().decode();
    assert_eq!(read, Ok((1u128 << 64, i128::from(i64::MIN) - 1)));
}

#[test]
fn forms_that_salt_does_not_write_are_read() {
    let forms: [(&[u8], _); 4] = [
        (b"\xd3\0\0\0\0\0\0\0\x01", value!(1)),
        (b"\xca\x3f\xc0\0\0", value!(1.5)),
        (b"\xc6\0\0\0\x01a", value!("a")),
        (b"\xdf\0\0\0\x01\xd9\x01a\xdd\0\0\0\0", value!({"a": []})),
    ];
    for (packed, value) in forms {
        assert_eq!(msgpack::unpack(packed), Ok(value));
    }
    assert_eq!(msgpack::unpack(b"\x91\xc1"), Err(Error::Reserved));
}

#[test]
fn a_length_that_the_message_cannot_hold_is_refused() {
    let mut unlimited = Limits::DEFAULT;
    unlimited.max_values = usize::MAX;
    for marker in [0xc6, 0xc9, 0xdb, 0xdd, 0xdf] {
        let packed = [marker, 0xff, 0xff, 0xff, 0xff, 0];
        assert_eq!(msgpack::unpack_within(&packed, unlimited), Err(Error::Truncated));
    }
}

#[test]
fn nested_headers_cannot_claim_the_same_bytes() {
    // Each list alone would fit. Were room reserved for both, reading would reach the bad byte.
    let packed = [&b"\xdc\x10\0\xdc\x10\0"[..], &[0xc1; 0x1000]].concat();
    assert_eq!(msgpack::unpack(&packed), Err(Error::Truncated));
}

#[test]
fn values_are_counted_before_they_are_read() {
    let mut limits = Limits::DEFAULT;
    limits.max_values = 5;
    assert!(msgpack::unpack_within(b"\x92\x91\0\x81\0\0", limits).is_ok());
    let refused = msgpack::unpack_within(b"\x92\x91\0\x93\xc1\xc1\xc1", limits);
    assert_eq!(refused, Err(Error::TooManyValues(5)));
}

#[test]
fn reading_and_writing_share_one_depth_limit() {
    let limit = Limits::DEFAULT.max_depth;
    assert_eq!(msgpack::unpack(&msgpack::pack(&nested(limit)).unwrap()), Ok(nested(limit)));
    assert_eq!(msgpack::pack(&nested(limit + 1)), Err(Error::TooDeep(limit)));
    for (header, depth) in [(0x91, limit + 1), (0x91, 1_000_000), (0x81, 1_000_000)] {
        let packed = [vec![header; depth], vec![0xc0]].concat();
        assert_eq!(msgpack::unpack(&packed), Err(Error::TooDeep(limit)));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_packed_unpacks(value in values()) {
        for style in [Style::Raw, Style::Bin] {
            prop_assert_eq!(msgpack::unpack(&pack_as(&value, style)), Ok(value.clone()));
        }
    }

    #[test]
    fn a_byte_too_few_or_too_many_is_named(value in values(), at: Index, extra: u8) {
        let mut packed = msgpack::pack(&value).unwrap();
        prop_assert_eq!(msgpack::unpack(&packed[..at.index(packed.len())]), Err(Error::Truncated));
        packed.push(extra);
        prop_assert_eq!(msgpack::unpack(&packed), Err(Error::Trailing));
    }
}
