use proptest::prelude::*;
use salt_proto::Layout::{Flat, Nested};
use salt_proto::commands::{Ack, JobReturn, PillarRequest};
use salt_proto::{CommandError, Map, Value};
use serde::{Deserialize, Serialize};

use crate::support::*;

/// Its fields have names that Salt gives a meaning.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Lease {
    id: u32,
    serial: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flush;

#[test]
fn a_nested_command_stays_clear_of_salts_fields() {
    let load = Nested.encode_request(&Lease { id: 1, serial: 2 }).unwrap();
    assert_eq!(load, map!("body": {"id": 1, "serial": 2}));
    assert_eq!(Nested.decode_request(load.with("id", "web1")), Ok(Lease { id: 1, serial: 2 }));
}

#[test]
fn a_command_may_have_no_fields() {
    for layout in [Flat, Nested] {
        let load = layout.encode_request(&Flush).unwrap().with("id", "web1");
        assert_eq!(layout.decode_request(load), Ok(Flush));
    }
}

#[test]
fn a_flat_command_must_have_named_fields() {
    assert_eq!(Flat.encode_request(&Lease { id: 1, serial: 2 }), Ok(map!("id": 1, "serial": 2)));
    assert!(Flat.encode_request(&[1, 2]).is_err());
}

#[test]
fn a_stock_masters_empty_reply_is_never_a_success() {
    for reply in [value!({}), value!(""), value!(null), value!(false)] {
        assert_eq!(Nested.decode_reply::<Value>(reply), Err(CommandError::Unknown));
    }
}

#[test]
fn a_failure_and_a_reply_of_the_wrong_type_are_told_apart() {
    let failure = Nested.encode_failure("pool is empty").unwrap();
    assert_eq!(
        Nested.decode_reply::<()>(failure),
        Err(CommandError::Failed("pool is empty".into()))
    );
    let wrong = Nested.decode_reply::<u8>(Nested.encode_success("x".into()));
    assert!(matches!(wrong, Err(CommandError::Mismatch(_))));
    assert_eq!(Flat.encode_failure("pool is empty"), None);
}

#[test]
fn a_stock_refusal_is_no_acknowledgement() {
    let acknowledged = |reply| Flat.decode_reply::<Ack>(reply).is_ok();
    assert_eq!([value!(null), value!(true)].map(acknowledged), [true; 2]);
    assert_eq!([value!(false), value!("")].map(acknowledged), [false; 2]);
}

#[test]
fn a_pillar_request_may_hold_none_for_a_map() {
    let load = map!("grains": {"os": "Debian"}, "pillar_override": null, "ver": "2");
    let request: PillarRequest = Flat.decode_request(load).unwrap();
    assert_eq!((request.grains, request.pillar_override), (map!("os": "Debian"), Map::new()));
}

#[test]
fn a_return_of_several_functions_fails_if_one_does() {
    let outcome = |fields: Map| {
        let returned: JobReturn =
            Flat.decode_request(fields.with("jid", "1").with("return", ())).unwrap();
        (returned.retcode(), returned.is_success())
    };
    assert_eq!(outcome(map!()), (0, true));
    assert_eq!(outcome(map!("retcode": {"a": 0, "b": 2})), (2, false));
    assert_eq!(outcome(map!("retcode": [0, 0], "success": [true, false])), (0, false));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_result_comes_back(result in values()) {
        for layout in [Flat, Nested] {
            let reply = layout.encode_success(result.clone());
            prop_assert_eq!(layout.decode_reply(reply), Ok(result.clone()));
        }
    }

    #[test]
    fn a_return_keeps_its_bytes_extensions_and_further_fields(value in values(), fields in maps()) {
        let mut returned = JobReturn::new("1".parse().unwrap(), value);
        returned.fields = fields;
        prop_assert_eq!(Flat.decode_request(Flat.encode_request(&returned).unwrap()), Ok(returned));
    }
}
