//! YAML as Salt reads it.

use saltstack_sdk::config::parse_yaml;

use super::yaml;

#[test]
fn scalars_follow_salt() {
    assert_eq!(yaml("[yes, Off, y, n, ~, '1']"), r#"[true, false, "y", "n", null, "1"]"#);
    assert_eq!(
        yaml("[0644, 12:30, 1_000, 0x1f, -010, 1.5e+3]"),
        "[644, 750, 1000, 31, -8, 1500.0]"
    );
    assert_eq!(yaml("[1e3, 0o17, 08, 2024-02-29]"), r#"["1e3", "0o17", "08", "2024-02-29"]"#);
}

#[test]
fn a_block_gains_no_line_end_that_the_file_lacks() {
    assert_eq!(yaml("- |\n  ž\n- |\n  ž"), r#"["ž\n", "ž"]"#);
}

#[test]
fn a_bracket_or_a_quote_may_go_on_in_a_line_of_any_indentation() {
    assert_eq!(yaml("a: [\n1,\n2\n]\nb: {\nc: 1}"), r#"{"a": [1, 2], "b": {"c": 1}}"#);
    assert_eq!(yaml("a:\n  - [x,\n  y]"), r#"{"a": [["x", "y"]]}"#);
    assert_eq!(yaml("a:\n  b: 'one\ntwo'"), r#"{"a": {"b": "one two"}}"#);
}

#[test]
fn a_comment_may_follow_a_quote_or_a_bracket_at_once() {
    assert_eq!(yaml("- 'x'# note\n- [1]# note"), r#"["x", [1]]"#);
}

#[test]
fn an_open_quote_or_bracket_is_reported_where_it_starts() {
    for text in ["a: 1\nb: 'open\nc: 3\nd: 4", "a: 1\nb: [1,\n 2\nc: 3\n"] {
        assert!(yaml(text).contains("starts on line 2"), "{}", yaml(text));
    }
}

#[test]
fn what_only_salt_can_load_is_told_from_what_is_wrong() {
    let is_unsupported = |text| parse_yaml(text).unwrap_err().is_unsupported();
    let huge = format!("0x{}", "f".repeat(40));
    for text in ["!!set {a}", "!!omap [a: 1]", "!!pairs [a: 1]", "&a [*a]", "[!!str, a]", &huge] {
        assert!(is_unsupported(text), "{text}");
    }
    for text in ["!local a", "*a", "[a", "0x_", "a: 1\na: 2", &"[".repeat(100)] {
        assert!(!is_unsupported(text), "{text}");
    }
}

#[test]
fn no_text_makes_the_yaml_parser_panic() {
    let pieces: Vec<_> =
        "! ! !! !< , , > | |+ >- [ ] { } \" ' \\ : ? - # & * % a a: 1 --- ... %TAG"
            .split(' ')
            .chain([
                " ",
                " ",
                "\n",
                "\n ",
                "\r",
                "\t",
                "\u{85}",
                "\u{2028}",
                "\u{feff}",
                "\u{10ffff}",
            ])
            .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut loaded = 0;
    for _ in 0..50_000 {
        let text: String =
            (0..random.usize(1..9)).map(|_| *random.choice(&pieces).unwrap()).collect();
        loaded += usize::from(parse_yaml(&text).is_ok());
    }
    assert!(loaded > 5_000, "{loaded}");
}

#[test]
fn merge_keys_yield_to_a_maps_own_keys() {
    assert_eq!(
        yaml("[&a {x: 1, y: 1}, {y: 2, <<: *a}]"),
        r#"[{"x": 1, "y": 1}, {"x": 1, "y": 2}]"#
    );
}

#[test]
fn depth_and_alias_expansion_are_bounded() {
    let chain = |item: &dyn Fn(usize) -> String| {
        (0..100)
            .fold("- &a0 x\n".to_owned(), |text, n| format!("{text}- &a{} [{}]\n", n + 1, item(n)))
    };
    assert!(yaml(&chain(&|n| format!("*a{n}, ").repeat(9))).contains("aliases expand to more"));
    assert!(yaml(&chain(&|n| format!("*a{n}"))).contains("more than 64 levels"));
    assert!(yaml(&"- ".repeat(100_000)).contains("more than 64 levels"));
    assert!(parse_yaml(&"[".repeat(100_000)).is_err());
    assert!(yaml("&a [*a]").contains("inside its own anchor"));
}

#[test]
fn text_that_only_looks_like_a_whole_tag_hides_no_other_tag_from_the_check() {
    for text in ["[a !<,!x,>]", r#"["x !<",!!str,>]"#, "{a: b !<,!,>}"] {
        assert!(parse_yaml(text).is_err(), "{text}");
    }
    assert_eq!(parse_yaml("[!<tag:yaml.org,2002:str> 1]").unwrap(), vec!["1"].into());
}
