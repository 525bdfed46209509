//! Target matching.

mod generate;
mod stock;

use salt_proto::target::{Glob, Nodegroups, Regex, Subject, TargetError};
use salt_proto::{Map, Target, Value};
use serde_json::json;

const _: fn(salt_proto::target::Matcher) -> Box<dyn Send + Sync> = |matcher| Box::new(matcher);

fn value(json: serde_json::Value) -> Value {
    Value::encode(&json).unwrap()
}

fn groups() -> Nodegroups {
    let definitions = json!({
        "ids": ["web1", 1234],
        "either": "web* or db*",
        "nested": "N@either and not N@ids",
        "ping": "N@pong",
        "pong": "a or N@ping",
    });
    value(definitions).decode().unwrap()
}

/// Whether the target selects a minion with this id and fixed grains and pillar.
fn selects(target: &Target, id: &str) -> bool {
    let grains = json!({
        "os": "Debian",
        "virtual": true,
        "roles": ["web", {"tier": "front"}],
        "url": "https://example.com:8080",
        "ipv4": ["127.0.0.1", "10.1.2.3"],
        "ipv6": ["fe80::1"],
    });
    let pillar = json!({"db": {"password": "Secret"}});
    let [grains, pillar] = [grains, pillar].map(|json| value(json).into_map().unwrap());
    target.compile(&groups()).unwrap().matches(&Subject::new(id).grains(&grains).pillar(&pillar))
}

#[track_caller]
fn check(make: fn(String) -> Target, matching: &[&str], other: &[&str]) {
    for text in matching.iter().chain(other) {
        assert_eq!(selects(&make((*text).into()), "web1"), matching.contains(text), "{text}");
    }
}

#[track_caller]
fn refusal(target: Target) -> String {
    target.compile(&groups()).unwrap_err().to_string()
}

#[test]
fn globs_follow_python_and_not_the_shell() {
    check(
        Target::glob,
        &["*", "w?b1", "web[0-9]", "web[!2]", "web[^1]", "*b*1"],
        &["Web1", "web", "web{1,2}", r"web\1", "web[", "web[9-0]"],
    );
    assert!(Glob::new("?lu[ť]").matches("žluť"));
    assert!(Glob::new("[a").matches("[a"));
}

#[test]
fn regexes_follow_python_and_are_anchored_at_the_start() {
    check(
        Target::pcre,
        &["web", r"web\d$", "(?i)WEB", "(?!db)", "w{,2}eb", "(?x) w e b # comment"],
        &["eb1", "db|eb", "[[:alpha:]]", r"\<web"],
    );
    assert!(Regex::whole("a|ab").unwrap().matches("ab"));
    assert!(!Regex::whole("a").unwrap().matches("a\n"));
    assert!(Regex::prefix("a$").unwrap().matches("a\n"));
    // Wrapped in a group unparsed, this would escape its anchors.
    assert!(Regex::whole("a)|(b").is_err());
}

#[test]
fn a_condition_sees_whether_its_group_took_part() {
    for pattern in ["(b)?(?(1)a|b)", "(b|)??(?(1)a|b)", "(x?)?(?(1)a|b)", "()?(?(1)a|b)"] {
        assert!(Regex::prefix(pattern).unwrap().matches("b"), "{pattern}");
    }
    assert!(Regex::prefix("(?:(a)|a)(?(1)x|y)").unwrap().matches("ay"));
    for pattern in ["()?+(?(1)a|b)", "(){0}(?(1)b|a)"] {
        assert!(!Regex::prefix(pattern).unwrap().matches("b"), "{pattern}");
    }
    assert!(Regex::prefix("(?<!(?(1)a|b))(c)").is_err());
}

#[test]
fn lists_are_exact_and_untrimmed() {
    let joined = |text: String| Target::from_wire(&text.into(), "list", None).unwrap();
    check(joined, &["web1", "db1,web1"], &["db1, web1", "web10", "web*", ""]);
    assert!(selects(&Target::list(["db1", "web1"]), "web1"));
    assert_eq!(joined("a,b".into()).listed().unwrap(), ["a", "b"]);
    assert_eq!(Target::glob("a").listed(), None);
}

#[test]
fn grain_paths_keep_case_and_values_ignore_it() {
    check(
        Target::grain,
        &["os:deb*", "virtual:True", "roles:web", "roles:0:web", "roles:tier:front", "*:debian"],
        &["OS:Debian", "os:deb", "roles:1:web", "missing:*"],
    );
    check(Target::grain, &["url:https://*:8080"], &[]);
    check(Target::grain_pcre, &["os:(?:deb|ubu)", r"url:.*:\D+$"], &["os:ebian"]);
    assert!(selects(&Target::grain("roles|tier|front").with_delimiter("|"), "web1"));
}

#[test]
fn values_are_matched_in_pythons_spelling() {
    let cases = [
        (Value::Nil, "None"),
        (1e16.into(), "1e+16"),
        (Value::Bytes(vec![0xff, b'a']), r"b'\xffa'"),
        (Value::Ext(78, b"20240102T03:04:05.000000".to_vec()), "2024-01-02 03:04:05"),
        (value(json!([["it's", 1]])), r#"["it's", 1]"#),
    ];
    for (value, spelling) in cases {
        let target = Target::pillar(format!("key:{spelling}")).with_exact_pillar();
        let pillar = Map::new().with("key", value);
        assert!(
            target.compile(&groups()).unwrap().matches(&Subject::new("").pillar(&pillar)),
            "{target}"
        );
    }
}

#[test]
fn exact_pillar_gives_no_secret_away_by_pattern() {
    let groups = Nodegroups::default().with("guess", "I@db:password:s*");
    let pillar = Map::new().with("db", Map::new().with("password", "secret"));
    let selects = |target: &Target| {
        target.compile(&groups).unwrap().matches(&Subject::new("").pillar(&pillar))
    };
    for guess in [
        Target::pillar("db:password:s*"),
        Target::pillar_pcre("db:password:s"),
        Target::compound("I@db:password:s* or J@db:password:s"),
        Target::nodegroup("guess"),
    ] {
        assert!(selects(&guess), "{guess}");
        let exact = guess.with_exact_pillar();
        assert!(!selects(&exact) && !selects(&exact.expand(&groups).unwrap()), "{exact}");
    }
    assert!(selects(&Target::compound("J@db:password:secret").with_exact_pillar()));
}

#[test]
fn networks_are_looked_for_in_the_address_grains() {
    check(
        Target::ipcidr,
        &["10.1.2.3", "10.0.0.0/8", "10.0.0.0/255.0.0.0", "0.0.0.0/0", "fe80::/10", "FE80:0::1"],
        &["10.1.2.4", "10.2.0.0/16", "2001:db8::/32"],
    );
}

#[test]
fn compound_operators_have_pythons_precedence() {
    check(
        Target::compound,
        &["web* or db* and db*", "web* not db*", "not ( db* or L@a,b )", "G|@os|debian and E@w"],
        &["( web* or db* ) and db*", "not web* and db*", "(web*)", "X@web1"],
    );
}

#[test]
fn a_hopeless_operand_is_false_and_the_others_still_count() {
    check(Target::compound, &["G@os or web1", "S@nonsense or web1", "P@os:( or web1"], &["G@os"]);
}

#[test]
fn nodegroups_are_written_out_as_a_stock_master_does() {
    let sent = |target: Target| target.expand(&groups()).unwrap();
    assert_eq!(sent(Target::nodegroup("ids")), Target::compound("L@web1,1234"));
    assert_eq!(sent(Target::compound("not N@either")), Target::compound("not web* or db*"));
    assert_eq!(
        sent(Target::nodegroup("nested")),
        Target::compound("( ( web* or db* ) and not L@web1,1234 )")
    );
    assert!(selects(&Target::nodegroup("nested"), "web2"));
    assert!(!selects(&Target::nodegroup("nested"), "web1"));
}

#[test]
fn a_bad_nodegroup_definition_is_named() {
    let error = value(json!({"web": {"a": "b"}})).decode::<Nodegroups>().unwrap_err();
    assert!(error.to_string().contains(r#"nodegroup "web""#), "{error}");
    assert_eq!(Value::Nil.decode::<Nodegroups>().unwrap(), Nodegroups::default());
}

#[test]
fn malformed_targets_name_the_cause() {
    for (target, cause) in [
        (Target::compound(""), "ends where an operand belongs"),
        (Target::compound("a AND b"), "lowercase `and`"),
        (Target::compound("not not a"), "an operator stands"),
        (Target::compound("( a or b)"), "`(` has no `)`"),
        (Target::compound("not N@typo"), r#"unknown nodegroup "typo""#),
        (Target::compound("not E@("), "invalid regular expression"),
        (Target::compound("not R@%cluster"), "range server"),
        (Target::nodegroup("ping"), "includes itself"),
        (Target::grain("os"), "needs a delimiter"),
        (Target::grain("os:a").with_delimiter(""), "delimiter is empty"),
        (Target::grain_pcre("os:[a"), "`[` has no `]`"),
        (Target::ipcidr("10.0.0.5/8"), "host bits"),
    ] {
        let message = refusal(target);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn targets_survive_the_wire() {
    for target in [
        Target::glob("*"),
        Target::list(["a", "b"]),
        Target::grain("a|b").with_delimiter("|"),
        Target::compound("I@a:b").with_exact_pillar(),
    ] {
        let read = Target::from_wire(&target.tgt(), target.tgt_type(), target.delimiter());
        assert_eq!(read, Ok(target));
    }
    assert_eq!(Target::grain("a:b").with_delimiter(":").delimiter(), None);
    assert!(matches!(
        Target::from_wire(&"*".into(), "range", None),
        Err(TargetError::UnknownType(_))
    ));
    assert!(matches!(Target::from_wire(&1.into(), "glob", None), Err(TargetError::WrongShape(_))));
    assert_eq!(Target::glob("a\n").to_string(), r#"glob "a\n""#);
}

#[test]
fn a_matcher_says_what_data_it_needs() {
    let needs = |text: &str| {
        let matcher = Target::compound(text).compile(&groups()).unwrap();
        (matcher.needs_grains(), matcher.needs_pillar())
    };
    assert_eq!(needs("a or E@b or L@c"), (false, false));
    assert_eq!(needs("a or not S@10.0.0.0/8"), (true, false));
    assert_eq!(needs("J@a:b"), (false, true));
}

#[test]
fn a_regex_that_hits_its_limit_selects_nobody_even_under_not() {
    let (explosive, id) = (r"(a|a)*\1b", "a".repeat(60));
    assert_eq!(Regex::prefix(explosive).unwrap().try_matches(&id), None);
    assert!(!selects(&Target::compound(format!("E@{explosive}")), &id));
    assert!(!selects(&Target::compound(format!("not E@{explosive}")), &id));
    assert!(selects(&Target::compound(format!("not E@{explosive}")), "aaa"));
}

#[test]
fn look_aheads_cannot_rescan_a_long_value_for_free() {
    let regex = Regex::prefix("(?:(?=.*z)a)*z").unwrap();
    assert_eq!(regex.try_matches("aaaz"), Some(true));
    assert_eq!(regex.try_matches(&("a".repeat(10_000) + "z")), None);
}

#[test]
fn honest_backtracking_stays_within_the_limit() {
    let regex = Regex::prefix(r"(.*)-.*\1(?<!x)y").unwrap();
    assert_eq!(regex.try_matches(&"a-".repeat(120)), Some(false));
}

#[test]
fn a_search_that_explodes_selects_nobody_even_under_not() {
    let nest = |inner: Map, _| Map::new().with("a", inner);
    let grains = (0..60).fold(Map::new().with("a", "b"), nest);
    let target = Target::compound(format!("not G@{}missing", "*:".repeat(60)));
    assert!(!target.compile(&groups()).unwrap().matches(&Subject::new("").grains(&grains)));
}

#[test]
fn oversized_targets_are_refused() {
    for target in [
        Target::compound("( ".repeat(100_000)),
        Target::pcre("(".repeat(100_000)),
        Target::pcre("((a{1000}){1000}){1000}"),
        Target::pcre("(?:(?=a)a){99999999999999999999999}"),
        Target::compound(vec![r"E@\w{100}"; 100].join(" or ")),
        Target::grain(":".repeat(100_000)),
        Target::glob("?".repeat(1_000_000)),
    ] {
        assert!(refusal(target).contains("too complex"));
    }
    let double =
        |groups: Nodegroups, n| groups.with(format!("g{}", n + 1), &format!("N@g{n} or N@g{n}"));
    let doubling = (0..40).fold(Nodegroups::default().with("g0", "a"), double);
    assert!(matches!(Target::nodegroup("g40").expand(&doubling), Err(TargetError::TooComplex(_))));
}

#[test]
fn a_whole_fleet_can_be_named() {
    let ids: Vec<_> = (0..10_000).map(|n| format!("web{n}.example.com")).collect();
    for target in [
        Target::list(&ids),
        Target::compound(format!("L@{}", ids.join(","))),
        Target::compound(ids.join(" or ")),
        Target::pcre(ids.join("|").replace('.', r"\.")),
    ] {
        let matcher = target.compile(&groups()).unwrap();
        assert!(matcher.matches(&Subject::new("web9999.example.com")));
        assert!(!matcher.matches(&Subject::new("web10000.example.com")));
    }
}

#[test]
fn wide_classes_that_ignore_case_are_charged_for_their_width() {
    use salt_proto::target::Regex;
    for class in [r"[\0-\U0010ffff]", r"[\s\S]"] {
        assert!(Regex::prefix(&format!("(?i){class}")).unwrap().matches("a"));
        assert!(Regex::prefix(&class.repeat(40)).is_ok());
        let costly = Regex::prefix(&format!("(?i){}", class.repeat(40)));
        assert!(matches!(costly, Err(TargetError::TooComplex(_))), "{class}");
    }
}

#[test]
fn packed_data_matches_as_unpacked_data_does() {
    let data = Map::new()
        .with("os", "Debian")
        .with(1, "one")
        .with(true, "yes")
        .with("quoted", Map::new().with("deep", vec!["x"]))
        .with("ipv4", vec!["10.0.0.1"]);
    let packed = salt_proto::msgpack::pack(&data.clone().into()).unwrap();
    for (expression, expected) in [
        ("G@os:deb* and S@10.0.0.0/8 and I@quoted:deep:x", true),
        ("G@1:yes and G@on:yes and G@os:Debian", true),
        ("G@'quoted':deep:x", true),
        ("I@*:Debian", true),
        ("G*@**s", true),
        ("G|@quoted|deep|x", true),
        ("G@deep:x or I@absent:* or S@::1", false),
    ] {
        let matcher = Target::compound(expression).compile(&Nodegroups::default()).unwrap();
        let unpacked = matcher.matches(&Subject::new("web1").grains(&data).pillar(&data));
        let verdicts = [unpacked, matcher.matches_packed("web1", &packed, &packed)];
        assert_eq!(verdicts, [expected; 2], "{expression}");
    }
}
