use std::path::{Component, Path};

use proptest::prelude::*;
use salt_proto::{Excerpt, Jid, MinionId, Value};

use crate::support::*;

#[test]
fn ordinary_ids_in_any_script_stay_as_typed() {
    let longest = "x".repeat(255);
    let ids =
        ["Web-1.example.org", "007", "fe80::1", "my pc", "z\u{30c}luť", "服务器", "می\u{200c}رود"];
    for id in ids.into_iter().chain([longest.as_str()]) {
        assert_eq!(MinionId::new(id).unwrap(), id);
    }
}

#[test]
fn an_odd_id_is_refused_escaped_and_with_the_reason() {
    let cases: [(Value, _); 14] = [
        ("".into(), "empty"),
        ("w\0e\0b\0".into(), r#""w\0e\0b\0": it contains NUL"#),
        ("\u{feff}web".into(), r#""\u{feff}web": it contains a byte-order mark"#),
        ("web\n".into(), "control character"),
        ("\u{1b}[2Jweb".into(), "control character"),
        ("../web".into(), "path separator"),
        (r"a\b".into(), "path separator"),
        ("..".into(), "starts with a dot"),
        ("web\u{a0}".into(), "white space"),
        ("w\u{200d}eb".into(), "invisible"),
        ("ž\u{202e}b".into(), "invisible"),
        ("x".repeat(5000).into(), "(5000 bytes)\": it is longer than 255"),
        (Value::Bytes(vec![0xff]), r#""\xff": it is not UTF-8"#),
        (7.into(), "not a string"),
    ];
    for (id, reason) in cases {
        let error = MinionId::try_from(&id).unwrap_err().to_string();
        assert!(error.contains(reason) && error.len() < 300, "{error}");
    }
}

#[test]
fn a_jid_is_short_plain_text() {
    for jid in ["20260101000000000000", "20260101000000000000_4321", "req"] {
        assert_eq!(Jid::new(jid).unwrap(), jid);
    }
    for jid in ["", "..", "a/b", "1*", "1\n", &"1".repeat(65)] {
        assert!(Jid::new(jid).is_err(), "{jid}");
    }
}

#[test]
fn names_are_checked_when_decoded() {
    assert!(mismatch::<MinionId>(value!("../web")).starts_with("invalid minion id"));
    assert!(mismatch::<Jid>(value!("../1")).starts_with("invalid jid"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_accepted_id_is_one_file_name(text in r"[a./\\ \x00\n\u{feff}ž]{0,3}") {
        if MinionId::new(&text).is_ok() {
            prop_assert!(Path::new(&text).components().eq([Component::Normal(text.as_ref())]));
            prop_assert!(!text.contains(['\0', '\n', '\u{feff}']), "accepted");
        }
    }

    #[test]
    fn an_excerpt_is_short_and_on_one_line(raw in prop::collection::vec(any::<u8>(), 0..2000)) {
        let text = Excerpt::of(raw).to_string();
        prop_assert!(text.len() < 1300 && !text.contains(char::is_control));
    }
}
