use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use proptest::prelude::*;
use salt_proto::{Map, StateReport, StateResult, Value};
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Host {
    address: Ipv4Addr,
    load: f32,
    ports: (u16, Option<u16>),
    states: Vec<State>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum State {
    Up,
    Down(String),
    Moving(u8, u8),
    Busy { jobs: u64 },
}

#[test]
fn a_users_type_looks_to_python_as_its_json_would() {
    let states = vec![
        State::Up,
        State::Down("ž".into()),
        State::Moving(1, 2),
        State::Busy { jobs: u64::MAX },
    ];
    let host = Host { address: Ipv4Addr::LOCALHOST, load: 0.1, ports: (80, None), states };
    let json: Value = serde_json::from_str(&serde_json::to_string(&host).unwrap()).unwrap();
    assert_eq!(Value::encode(&host).unwrap(), json);
    assert_eq!(json.decode(), Ok(host));
}

#[test]
fn integer_keys_stay_integers_and_name_no_field() {
    let ports = BTreeMap::from([(0, "a".to_owned())]);
    let value = Value::encode(&ports).unwrap();
    assert_eq!(value, Map::new().with(0, "a").into());
    assert_eq!(value.clone().decode(), Ok(ports));
    assert_eq!(mismatch::<Host>(value), "missing field `address`");
}

#[test]
fn a_key_that_python_cannot_hash_cannot_be_encoded() {
    let error = Value::encode(&BTreeMap::from([((1, 2), 3)])).unwrap_err();
    assert!(error.to_string().contains("as a map's key"), "{error}");
}

#[test]
fn text_takes_numbers_and_datetimes_but_nothing_else() {
    assert_eq!(value!([1234, 1.5]).decode(), Ok(["1234".to_owned(), "1.5".into()]));
    assert_eq!(Value::Ext(78, b"2026".to_vec()).decode(), Ok("2026".to_owned()));
    for other in [value!(null), value!(true), value!([]), Value::Bytes(vec![0xff])] {
        assert!(mismatch::<String>(other).starts_with("expected a string"));
    }
}

#[test]
fn a_number_that_does_not_fit_is_refused() {
    assert_eq!(mismatch::<u8>(value!(256)), "expected u8, found integer `256`");
    assert!(value!(-1).decode::<u64>().is_err() && value!(1.5).decode::<i64>().is_err());
    assert_eq!(value!(2).decode(), Ok(2.0));
}

#[test]
fn an_error_names_the_path_and_never_the_text() {
    type Nested = BTreeMap<String, BTreeMap<String, u8>>;
    let error = mismatch::<Nested>(value!({"db": {"pass\n": "hunter2"}}));
    assert_eq!(error, r"db.pass\n: expected u8, found text");
    assert_eq!(mismatch::<Map>(value!("hunter2")), "expected a map, found text");
}

#[test]
fn maps_are_equal_in_any_order() {
    let of = |entries: &[(&str, i32)]| entries.iter().copied().collect::<Map>();
    assert_eq!(of(&[("a", 1), ("b", 2)]), of(&[("b", 2), ("a", 1)]));
    assert_ne!(of(&[("a", 1), ("b", 2)]), of(&[("b", 1), ("a", 2)]));
    assert_ne!(of(&[("a", 1)]), of(&[("a", 1), ("b", 2)]));
    assert_ne!(of(&[("a", 1), ("a", 1)]), of(&[("a", 1), ("b", 2)]));
    assert_ne!(of(&[("a", 1), ("a", 2)]), of(&[("a", 2), ("a", 1)]));
}

#[test]
fn maps_nested_as_keys_are_compared_once() {
    let deep = (0..100).fold(Map::new(), |inner, _| Map::new().with(inner, ()));
    assert!(deep == deep.clone());
}

#[test]
fn a_repeated_key_keeps_its_first_position_and_its_last_value() {
    let repeated: [(Value, i32); 9] = [
        ("id".into(), 1),
        (1.into(), 2),
        (f64::NAN.into(), 3),
        ("id".into(), 4),
        (true.into(), 5),
        (1.0.into(), 6),
        ((-f64::NAN).into(), 7),
        (1.5.into(), 8),
        ("id".into(), 9),
    ];
    // Small maps and large ones find repeats in different ways. The largest would never finish if
    // that took quadratic time.
    for others in [0, 20, 300_000] {
        let entries =
            repeated.clone().into_iter().chain((2..2 + others).map(|key| (key.into(), 0)));
        let map = Map::from_iter(entries);
        assert_eq!(map.len(), 4 + others as usize);
        let first: Vec<_> = map.iter().take(4).map(|(key, value)| (key, value.as_i64())).collect();
        assert_eq!(
            format!("{first:?}"),
            r#"[(String("id"), Some(9)), (Int(1), Some(6)), (Float(NaN), Some(7)), (Float(1.5), Some(8))]"#
        );
    }
    let mut map = map!("id": "a", "x": "y");
    map.extend([("z", "b"), ("id", "c")]);
    assert_eq!(Value::from(map).to_string(), r#"{"id": "c", "x": "y", "z": "b"}"#);
    let unpacked = salt_proto::msgpack::unpack(b"\x83\xa1a\x01\xa1b\x02\xc4\x01a\x03").unwrap();
    assert_eq!(unpacked.to_string(), r#"{"a": 3, "b": 2}"#);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_value_passes_through_serde_unchanged(value in values()) {
        prop_assert_eq!(&Value::encode(&value).unwrap(), &value);
        let map = Map::new().with("inner", value.clone());
        prop_assert_eq!(Value::from(map.clone()).decode(), Ok(map));
        prop_assert_eq!(value.clone().decode(), Ok(value));
    }

    #[test]
    fn a_value_gives_the_same_json_by_every_route(value in values()) {
        let json = serde_json::Value::from(value.clone());
        prop_assert_eq!(&serde_json::to_value(&value).unwrap(), &json);
        prop_assert_eq!(&value.clone().decode::<serde_json::Value>().unwrap(), &json);
        // Read back, since a float may come back changed in its last digit.
        let read = |text: String| serde_json::from_str::<serde_json::Value>(&text).unwrap();
        prop_assert_eq!(read(value.to_json()), read(json.to_string()));
        prop_assert_eq!(read(serde_json::to_string(&value).unwrap()), read(json.to_string()));
        prop_assert_eq!(serde_json::Value::from(Value::from(json.clone())), json);
    }

    #[test]
    fn every_f32_comes_back(number: f32) {
        prop_assert_eq!(Value::encode(&number).unwrap().decode(), Ok(number));
    }

    #[test]
    fn a_printed_value_has_no_control_characters(value in values(), text in "(?s).*") {
        prop_assert!(!Value::List(vec![value, text.into()]).to_string().contains(char::is_control));
    }
}

#[test]
fn what_json_lacks_is_approximated() {
    let odd =
        Value::from(vec![Value::Bytes(vec![b'a', 0xff]), f64::NAN.into(), "\"\u{1b}\n".into()]);
    let map: Map = [(Value::from(1), odd)].into_iter().collect();
    assert_eq!(Value::from(map).to_json(), r#"{"1":["a�",null,"\"\u001b\n"]}"#);
}

#[test]
fn json_escapes_what_a_terminal_would_act_on() {
    assert_eq!(Value::from("a\u{7f}\u{9b}ž\u{85}").to_json(), r#""a\u007f\u009bž\u0085""#);
}

#[test]
fn indexing_and_paths_find_what_is_there_and_never_panic() {
    let disks = serde_json::json!({"disks": [{"name": "sda"}, {"size": 7}], "ports": [80, 443]});
    let mut map = Value::from(disks).into_map().unwrap();
    map.insert("by_port", Map::new().with(80, "http"));
    let value = Value::from(map.clone());

    assert_eq!(value["disks"][1]["size"], 7.into());
    assert!(value["disks"][9]["size"].is_nil() && map["none"][0].is_nil());
    for (path, found) in [
        ("ports:0", Some(80.into())),
        ("ports:-1", Some(443.into())),
        ("disks:1:size", Some(7.into())),
        ("disks:size", Some(7.into())),
        ("by_port:80", Some("http".into())),
        ("ports:2", None),
        ("ports:0:deeper", None),
        ("", None),
    ] {
        assert_eq!(
            (value.lookup(path), map.lookup(path)),
            (found.as_ref(), found.as_ref()),
            "{path}"
        );
    }
}

#[test]
fn a_state_report_sorts_states_by_what_they_did() {
    let state = |number: u64, result: Option<bool>, changes: serde_json::Value| serde_json::json!({"__run_num__": number, "result": result, "changes": changes, "comment": ["a", "b"]});
    let changes = serde_json::json!({"diff": "New file"});
    let returned = serde_json::json!({
        "cmd_|-a_|-exit 1_|-run": state(3, Some(false), changes.clone()),
        "file_|-b_|-/etc/b_|-managed": state(0, Some(true), changes),
        "pkg_|-c_|-vim_|-installed": state(1, None, serde_json::json!({})),
        "test_|-d_|-d_|-nop": state(2, Some(true), serde_json::json!({})),
    });
    let report = StateReport::from_value(&returned.into()).unwrap();
    let ids = |states: Vec<&StateResult>| states.iter().map(|it| &*it.id).collect::<String>();
    assert_eq!(ids(report.states().iter().collect()), "bcda");
    assert_eq!(
        [
            ids(report.changed().collect()),
            ids(report.failed().collect()),
            ids(report.unchanged().collect())
        ],
        ["bc", "a", "d"]
    );
    assert_eq!(
        (&*report.states()[0].function, &*report.states()[0].comment),
        ("file.managed", "a\nb")
    );
    assert!(!report.is_success());

    let errors = StateReport::from_value(&vec!["No matching sls found"].into()).unwrap();
    assert!(errors.errors() == ["No matching sls found"] && !errors.is_success());
    assert!(StateReport::from_value(&Map::new().into()).unwrap().is_success());
    assert!(StateReport::from_value(&true.into()).is_err());
    assert!(StateReport::from_value(&Map::new().with("os", "Debian").into()).is_err());
}
