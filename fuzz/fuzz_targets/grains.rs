//! A target gives the same verdict on packed grains and pillar as on unpacked ones, and never
//! selects a minion that it rules out by its id. The input is a target, a line end, and a map.
#![no_main]

use salt_proto::target::{Nodegroups, Subject};
use salt_proto::{Target, Value, msgpack};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let (Some(Ok(target)), Some(data)) = (parts.next().map(str::from_utf8), parts.next()) else {
        return;
    };
    let Ok(matcher) = Target::compound(target).compile(&Nodegroups::default()) else { return };
    matcher.matches_packed("web1", data, data);

    let Ok(Value::Map(map)) = msgpack::unpack(data) else { return };
    let Ok(packed) = msgpack::pack(&map.into()) else { return };
    let map = msgpack::unpack(&packed).unwrap().into_map().unwrap();
    let Some(selected) = matcher.try_matches(&Subject::new("web1").grains(&map).pillar(&map))
    else {
        return;
    };
    assert_eq!(matcher.matches_packed("web1", &packed, &packed), selected);
    assert!(matcher.may_match("web1") || !selected);
});
