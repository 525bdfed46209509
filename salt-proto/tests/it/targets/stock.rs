//! Our matcher beside Salt's own, on generated cases.

use std::collections::BTreeMap;

use salt_proto::target::{Nodegroups, Subject};
use salt_proto::{Map, Target, Value, msgpack};
use testkit::{Process, Version, json};

use super::generate::Generator;

const TARGETS: usize = 5_000;

async fn targets_select_the_same_minions(version: Version) {
    // Each release gets other cases. Set TARGET_SEED to explore further.
    let seed = std::env::var("TARGET_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap());
    let mut generator = Generator::new(seed * 8 + version as u64);
    let definitions = generator.nodegroups();
    let groups: Nodegroups = Value::from(definitions.clone()).decode().unwrap();
    let targets = std::iter::repeat_with(|| generator.target());
    let targets: Vec<_> =
        targets.filter(|target| !is_tuple_or_call(target, &groups)).take(TARGETS).collect();
    let answers = ask_salt(version, definitions, &generator.minions, &targets).await;
    assert_eq!(answers.len(), TARGETS);

    let mut differences = Vec::new();
    let mut selective = BTreeMap::<_, usize>::new();
    for (target, answer) in targets.iter().zip(answers) {
        let sent = target.expand(&groups).unwrap();
        let sent = json!([sent.tgt(), sent.tgt_type()]);
        if sent != json!([answer["tgt"], answer["tgt_type"]]) {
            differences.push(format!("{target} is sent as {sent}, by Salt as {}", answer["tgt"]));
        }

        let verdicts: Vec<Option<bool>> =
            serde_json::from_value(answer["verdicts"].clone()).unwrap();
        let matcher = target.compile(&groups);
        let problem = matcher.as_ref().err();
        if target.tgt_type() == "pcre" && problem.is_some() != verdicts[0].is_none() {
            differences.push(format!("{target}: only one side refuses it; we say {problem:?}"));
        }
        let differs = |(minion, verdict): &(&Map, &Option<bool>)| {
            let matches = matcher.as_ref().is_ok_and(|matcher| matcher.matches(&subject(minion)));
            let packed = |name| msgpack::pack(&minion[name]).unwrap();
            let (id, grains, pillar) =
                (minion["id"].as_str().unwrap(), packed("grains"), packed("pillar"));
            let when_packed =
                matcher.as_ref().is_ok_and(|it| it.matches_packed(id, &grains, &pillar));
            [matches, when_packed] != [verdict.unwrap_or(false); 2]
        };
        if let Some((minion, verdict)) = generator.minions.iter().zip(&verdicts).find(differs) {
            differences
                .push(format!("{target:?} ({problem:?}): Salt says {verdict:?} on {minion}"));
        }
        let divides = verdicts.contains(&Some(true)) && verdicts.contains(&Some(false));
        *selective.entry(target.tgt_type()).or_default() += usize::from(divides);
    }

    let count = differences.len();
    differences.truncate(20);
    assert!(count == 0, "{count} differences:\n{}", differences.join("\n"));
    // Agreeing that nothing matches would prove little.
    assert!(selective.len() == 11 && selective.values().all(|count| *count >= 30), "{selective:?}");
}
testkit::versions!(targets_select_the_same_minions);

async fn ask_salt(
    version: Version,
    nodegroups: Map,
    minions: &[Map],
    targets: &[Target],
) -> Vec<serde_json::Value> {
    let fields = |target: &Target| {
        Map::new()
            .with("tgt", target.tgt())
            .with("tgt_type", target.tgt_type())
            .with("delimiter", target.delimiter())
    };
    let request = Map::new()
        .with("nodegroups", nodegroups)
        .with("minions", minions.to_vec())
        .with("targets", targets.iter().map(fields).collect::<Value>());
    let mut python = version.command("python");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/targets/oracle.py"));
    let oracle = Process::spawn_with_input(&mut python, &msgpack::pack(&request.into()).unwrap());
    serde_json::from_value(oracle.output().await.success().json()).unwrap()
}

fn subject(minion: &Map) -> Subject<'_> {
    let map = |name| minion.get(name).and_then(Value::as_map).unwrap();
    let id = minion.get("id").and_then(Value::as_str).unwrap();
    Subject::new(id).grains(map("grains")).pillar(map("pillar"))
}

/// `( )` and `a ( b )`, which we refuse and Salt leaves to Python's `eval`.
fn is_tuple_or_call(target: &Target, groups: &Nodegroups) -> bool {
    let sent = target.expand(groups).unwrap();
    let text = sent.tgt();
    let words: Vec<_> = text.as_str().unwrap_or_default().split(' ').collect();
    let odd = |pair: &[&str]| {
        pair == ["(", ")"] || pair[1] == "(" && !["and", "or", "not", "("].contains(&pair[0])
    };
    sent.tgt_type() == "compound" && words.windows(2).any(odd)
}
