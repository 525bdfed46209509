use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use salt_proto::commands::{JobReturn, PackedReturn, SyndicReturn, unpack_load};
use salt_proto::frame::event;
use salt_proto::msgpack::{self, Error, Limits, Style};
use salt_proto::{Command, Map, MinionId, Packed, PackedMap, Value};

use crate::support::*;

const STYLES: [Style; 2] = [Style::Raw, Style::Bin];
const MAX_DEPTH: usize = Limits::DEFAULT.max_depth;

fn packed(bytes: &[u8]) -> Packed {
    Packed::new(Bytes::copy_from_slice(bytes)).unwrap()
}

fn written(value: &Packed, style: Style) -> Vec<u8> {
    let mut out = Vec::new();
    value.pack_into(&mut out, style).unwrap();
    out
}

fn result(value: impl Into<Value>) -> JobReturn {
    JobReturn::new("1".parse().unwrap(), value)
}

fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}

/// Sends a command as a minion does, and reads it as a master does.
fn sent<C: Command>(command: &C) -> C {
    let mut load = command.encode().unwrap();
    load.fields_mut().insert("cmd", C::NAME);
    let mut load = unpack_load(&load.pack(Style::Raw).unwrap().into()).unwrap();
    assert_eq!(load.fields_mut().remove("cmd"), Some(C::NAME.into()));
    C::decode(load).unwrap()
}

#[test]
fn a_string_gets_the_type_that_its_style_needs() {
    let (text_as_bin, bytes_as_str) = (packed(b"\x91\xc4\x01a"), packed(b"\x91\xa1\xff"));
    for style in STYLES {
        assert_eq!(written(&text_as_bin, style), b"\x91\xa1a");
    }
    assert_eq!(written(&bytes_as_str, Style::Raw), b"\x91\xa1\xff");
    assert_eq!(written(&bytes_as_str, Style::Bin), b"\x91\xc4\x01\xff");
    assert_eq!(written(&packed(b"\x91\xc4\x01\xff"), Style::Raw), b"\x91\xa1\xff");
}

#[test]
fn a_look_up_finds_the_last_of_a_repeated_key() {
    let map = packed(b"\x83\xa1a\x01\xa1b\x02\xc4\x01a\x03");
    assert_eq!(map.get("a").unwrap().unpack(), 3.into());
    assert_eq!((map.get("c"), map.items().count(), map.entries().count()), (None, 0, 3));
    for keep in [&["a"][..], &[]] {
        let load = PackedMap::unpack(&map.clone().into_bytes(), keep).unwrap();
        assert_eq!(load.into_map().get("a"), Some(&3.into()));
    }
}

#[test]
fn extensions_and_keys_that_python_cannot_hash_are_noticed() {
    let breaks = |value: Value| Packed::of(&vec![value].into()).unwrap().may_break_salt();
    assert!(breaks(Value::Ext(78, Vec::new())));
    assert!(breaks(Map::new().with("a", 1).with(vec![1], 1).into()));
    assert!(!breaks(value!({"a": [[], {}], "b": {"c": 1}})));
}

#[test]
fn the_depth_limit_counts_the_maps_around_a_packed_value() {
    let in_load = |depth| {
        let value = Packed::of(&nested(depth)).unwrap();
        PackedMap::default().with_packed("return", value).pack(Style::Raw)
    };
    assert!(msgpack::unpack(&in_load(MAX_DEPTH - 1).unwrap()).is_ok());
    assert_eq!(in_load(MAX_DEPTH), Err(Error::TooDeep(MAX_DEPTH)));
    let too_deep = [b"\x81\xa1a", &msgpack::pack(&nested(MAX_DEPTH)).unwrap()[..]].concat();
    assert_eq!(PackedMap::unpack(&too_deep.into(), &["a"]), Err(Error::TooDeep(MAX_DEPTH)));

    let batch = |depth| SyndicReturn::new(&id("site"), [(id("web1"), result(nested(depth)))]);
    assert_eq!(sent(&batch(MAX_DEPTH - 5)), batch(MAX_DEPTH - 5));
    for depth in [MAX_DEPTH - 4, MAX_DEPTH - 1] {
        assert!(!batch(depth).encode().is_ok_and(|load| load.pack(Style::Raw).is_ok()));
    }
}

#[test]
fn a_return_that_cannot_be_packed_becomes_a_failure() {
    let failed = PackedReturn::from(result(nested(MAX_DEPTH)));
    assert_eq!((failed.retcode(), failed.is_success()), (1, false));
    assert!(failed.value.as_str().unwrap().contains("nest more than"));
    assert!(failed.to_bytes().is_ok());
}

#[test]
fn only_the_bulk_of_a_return_stays_packed_and_it_is_not_copied() {
    let read = |cmd: &str| {
        let load = map!("return": "x".repeat(100), "load": [], "cmd": cmd);
        let bytes = Bytes::from(msgpack::pack(&load.clone().into()).unwrap());
        let read = unpack_load(&bytes).unwrap();
        assert_eq!(read.clone().into_map(), load);
        let is_shared = |value: &Packed| bytes.as_ptr_range().contains(&value.as_bytes().as_ptr());
        ["return", "load"].map(|name| read.packed(name).map(is_shared))
    };
    assert_eq!(read("_return"), [Some(true), None]);
    // A small value is copied, so that it does not keep the whole request in memory.
    assert_eq!(read("_syndic_return"), [None, Some(false)]);
    assert_eq!(read("_mine"), [None, None]);
}

#[test]
fn a_packed_field_hides_an_ordinary_one() {
    let mut load = PackedMap::default().with_packed("return", packed(b"\x01"));
    load.fields_mut().insert("return", 2);
    assert_eq!(load.pack(Style::Raw).unwrap(), b"\x81\xa6return\x01");
    assert_eq!(load.into_map(), map!("return": 1));
}

#[test]
fn a_stock_syndics_malformed_return_spoils_no_other() {
    let load = map!("load": [7, {"jid": "1", "fun": "f", "return": {
        "web1": {"return": 1, "retcode": 2, "jid": "2", "id": "db1"},
        "web2": 7,
        "web3": {},
        "../web4": {"return": 1},
    }}]);
    let returns: Vec<_> = SyndicReturn::decode(load.into()).unwrap().into_returns().collect();
    let mut expected = result(1);
    expected.fields = map!("fun": "f", "retcode": 2);
    assert_eq!(returns.len(), 4);
    assert_eq!(returns.into_iter().flatten().collect::<Vec<_>>(), [(id("web1"), expected.into())]);
    assert!(SyndicReturn::decode(map!("load": {}).into()).is_err());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_packed_value_agrees_with_the_unpacked_one(value in values()) {
        for from in STYLES {
            let packed = packed(&pack_as(&value, from));
            prop_assert_eq!(&packed.unpack(), &value);
            prop_assert_eq!(packed.unpacked_weight(), value.weight());
            prop_assert_eq!(packed.as_str(), value.as_str());
            let items: Vec<_> = packed.items().map(|item| item.unpack()).collect();
            prop_assert_eq!(items, value.as_list().unwrap_or_default());
            let entries: Map = packed.entries().map(|(k, v)| (k.unpack(), v.unpack())).collect();
            prop_assert_eq!(entries, value.as_map().cloned().unwrap_or_default());
            for to in STYLES {
                prop_assert_eq!(&msgpack::unpack(&written(&packed, to)).unwrap(), &value);
            }
            prop_assert_eq!(written(&packed, from), pack_as(&value, from));
        }
    }

    #[test]
    fn damaged_bytes_are_refused_exactly_as_unpacking_refuses_them(
        value in values(),
        damage in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = pack_as(&Map::new().with("return", value).into(), Style::Raw);
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let (unpacked, bytes) = (msgpack::unpack(&bytes), Bytes::from(bytes));
        let is_map = unpacked.as_ref().is_ok_and(|value| value.as_map().is_some());
        prop_assert_eq!(PackedMap::unpack(&bytes, &["return"]).is_ok(), is_map);
        prop_assert_eq!(Packed::new(bytes).err(), unpacked.err());
    }

    #[test]
    fn a_packed_return_is_the_same_on_every_path(value in values(), fields in maps()) {
        let mut plain = result(value);
        plain.fields = fields;
        let packed = PackedReturn::from(plain.clone());
        prop_assert_eq!(&*packed, &plain);
        prop_assert_eq!(&sent(&packed), &plain);

        let stored = packed.to_bytes().unwrap();
        prop_assert_eq!(&stored, &msgpack::pack(&Value::encode(&plain).unwrap()).unwrap());
        prop_assert_eq!(&PackedReturn::from_bytes(stored).unwrap(), &plain);

        let body = event::pack_load("tag", &packed.to_load()).unwrap();
        prop_assert_eq!(event::unpack(&body).unwrap().data, packed.to_load().into_map());
        let (tag, data) = event::unpack_load(&body.into()).unwrap();
        prop_assert_eq!((&*tag, &PackedReturn::from_load(data).unwrap()), ("tag", &packed));

        let batch = sent(&SyndicReturn::new(&id("site"), [(id("web1"), packed)]));
        let relayed = Ok((id("web1"), result(plain.value).into()));
        prop_assert_eq!(batch.into_returns().collect::<Vec<_>>(), [relayed]);
    }
}
