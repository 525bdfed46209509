use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use salt_proto::{Arguments, Call, Calls, Map, Publication, Target, Value, msgpack};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::support::*;

#[derive(Debug, PartialEq, Deserialize)]
struct Sync {
    from: String,
    to: String,
    #[serde(default)]
    force: bool,
    depth: Option<u8>,
}

fn bind<T: DeserializeOwned>(positional: Value, keywords: Map) -> Result<T, String> {
    let arguments = Arguments { positional: positional.decode().unwrap(), keywords };
    arguments.decode().map_err(|error| error.to_string())
}

fn job(changes: Map) -> Result<Publication, String> {
    let mut load = map!("jid": "1", "fun": "test.ping", "arg": [], "tgt": "*");
    load.extend(changes);
    Publication::from_load(load).map_err(|error| error.to_string())
}

#[test]
fn what_the_stock_command_line_sends_binds_to_a_struct() {
    let sent = msgpack::unpack(&recorded("arguments", "raw")).unwrap();
    let arguments: Arguments = sent.clone().decode().unwrap();
    assert_eq!(arguments.to_wire(), sent);
    let bound = Sync { from: "1234".into(), to: "/etc".into(), force: true, depth: Some(2) };
    assert_eq!(arguments.decode(), Ok(bound));
}

#[test]
fn arguments_that_python_would_refuse_are_refused() {
    let cases = [
        (value!(["a"]), map!(), "missing field `to`"),
        (value!(["a", "b", true, 1, 2]), map!(), "5 given, 4 accepted"),
        (value!(["a", "b"]), map!("froce": true), r#"unknown keyword argument "froce""#),
        (value!(["a", "b"]), map!("to": "c"), "duplicate field `to`"),
        (value!(["a", "b", "c"]), map!(), "force: expected a boolean"),
    ];
    for (positional, keywords, reason) in cases {
        let error = bind::<Sync>(positional, keywords).unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn each_kind_of_type_takes_its_own_arguments() {
    let (none, one, two) = (|| value!([]), || value!([1]), || value!([1, 2]));
    assert_eq!(bind(none(), map!("__pub_jid": "1")), Ok(()));
    assert_eq!(bind(one(), map!()), Ok("1".to_owned()));
    assert_eq!(bind(one(), map!()), Ok(value!(1)));
    assert_eq!(bind(two(), map!()), Ok((1, 2)));
    assert_eq!(bind(two(), map!()), Ok(vec![1, 2]));
    assert_eq!([none(), one()].map(|given| bind(given, map!())), [Ok(None), Ok(Some(1))]);
    assert_eq!(bind(none(), map!("a": 1)), Ok(BTreeMap::from([("a".to_owned(), 1)])));
    assert_eq!(bind(none(), map!("a": 1)), Ok(map!("a": 1)));
    let both = Arguments { positional: vec![1.into()], keywords: map!("a": 1) };
    assert_eq!(bind(one(), map!("a": 1)), Ok(both));

    assert!(bind::<()>(one(), map!()).is_err() && bind::<()>(none(), map!("a": 1)).is_err());
    assert!(bind::<u8>(none(), map!()).is_err() && bind::<u8>(two(), map!()).is_err());
    assert!(bind::<Vec<u8>>(one(), map!("a": 1)).is_err() && bind::<Map>(one(), map!()).is_err());
}

#[test]
fn text_that_looks_like_a_keyword_stays_text() {
    assert_eq!(bind::<Sync>(value!(["a", "force=True"]), map!()).unwrap().to, "force=True");
}

#[test]
fn only_a_marked_map_holds_keywords() {
    let arg = value!([{"a": 1}, {"b": 2, "__kwarg__": true}, {"__kwarg__": "yes"}]);
    let arguments: Arguments = arg.decode().unwrap();
    assert_eq!(arguments.positional, [value!({"a": 1}), value!({"__kwarg__": "yes"})]);
    assert_eq!(arguments.keywords, map!("b": 2));
}

#[test]
fn a_job_is_a_glob_unless_it_says_otherwise() {
    let plain = job(map!("user": "root", "jid": 20)).unwrap();
    assert_eq!((&plain.target, plain.jid.as_str()), (&Target::glob("*"), "20"));
    assert_eq!((plain.user(), plain.to_load().get("ret")), (Some("root"), Some(&"".into())));
    let grain = job(map!("tgt": "a|b", "tgt_type": "grain", "delimiter": "|")).unwrap();
    assert_eq!(grain.target, Target::grain("a|b").with_delimiter("|"));
}

#[test]
fn several_functions_each_get_their_own_arguments() {
    let calls = job(map!("fun": ["a.b", "c.d"], "arg": [[1]])).unwrap().calls;
    assert_eq!((calls.fun(), calls.arg()), (value!(["a.b", "c.d"]), value!([[1], []])));
}

#[test]
fn a_load_that_is_no_job_names_its_flaw() {
    let cases = [
        (map!("jid": "../1"), "invalid jid"),
        (map!("jid": null), "`jid`"),
        (map!("fun": ["a.b", 1]), "`fun`"),
        (map!("arg": "x"), "`arg`"),
        (map!("tgt_type": 1), "`tgt_type`"),
        (map!("tgt_type": "new"), "unknown target type"),
    ];
    for (changes, flaw) in cases {
        let error = job(changes).unwrap_err();
        assert!(error.contains(flaw), "{error}");
    }
}

fn calls() -> impl Strategy<Value = Calls> {
    let call = || {
        (any::<String>(), vec(values(), 0..3), maps()).prop_map(
            |(function, positional, keywords)| {
                Call::new(function, Arguments { positional, keywords })
            },
        )
    };
    prop_oneof![call().prop_map(Calls::One), vec(call(), 0..3).prop_map(Calls::Several)]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_publication_survives_the_wire(calls in calls(), fields in maps(), ids: Vec<String>) {
        let mut job = Publication::new("1".parse().unwrap(), Target::list(ids), calls);
        job.fields = fields.with("ret", "");
        let packed = msgpack::pack(&job.to_load().into()).unwrap();
        let load = msgpack::unpack(&packed).unwrap().into_map().unwrap();
        prop_assert_eq!(Publication::from_load(load).unwrap(), job);
    }
}
