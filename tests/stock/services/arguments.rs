//! Words of a command line, read as Salt reads them.

use saltstack_sdk::Arguments;
use saltstack_sdk::commands::PeerRun;
use saltstack_sdk::config::parse_arguments;
use testkit::{Process, Value, Version, json};

const ORACLE: &str = "
import json, sys
from salt.utils.args import parse_input
print(json.dumps({'calls': [parse_input([word], condition=False) for word in json.load(sys.stdin)]}))
";

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", " ", "a", "a b", "1", "-1", "1.5", "1e3", "0644", "0x1f", "1_000", "12:30", "yes", "Off", "None", "null", "~",
    "'1'", "\"a\"", "'it''s'", "[1, a]", "{a: 1}", "a: b", "- a", "[1", "a # b", "1 # b", "#", "|", "---", "!", "*",
    "ž=1", "a=1", "a.b-c=[1]", "a==1", "a=", "1a=1", "a b=1", "a=b=c", "a=None", "a={b: [1]}", "a=x\ny", "echo a; b", "%", "@a",
    "2024-02-29", "/etc/a:b", "a\tb",
];

async fn words_are_read_as_salt_reads_them(version: Version) {
    let texts = Arguments {
        positional: WORDS.iter().map(|&word| word.into()).collect(),
        ..Default::default()
    };
    let quoted = PeerRun::new("f", &texts).words;
    assert_eq!(parse_arguments(quoted.clone(), &[]), texts);
    let words = [texts.positional, quoted].concat();

    let mut python = version.command("python");
    let input = json!(words).to_string();
    let salt = Process::spawn_with_input(python.args(["-c", ORACLE]), input.as_bytes());
    let salt = salt.output().await.success().json();
    for (index, word) in words.iter().enumerate() {
        let ours = parse_arguments([word.clone()], &[]);
        let ours: [Value; 2] = [json!(ours.positional), json!(ours.keywords)];
        assert_eq!(json!(ours), salt["calls"][index], "{word:?}");
    }
}

testkit::versions!(words_are_read_as_salt_reads_them);
