//! Small templates, each of which must print what it prints in Salt or be an error.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use salt_proto::{Map, Value};
use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::{MasterConfig, parse_yaml};
use saltstack_sdk::services::{PillarErrorKind, PillarFiles};
use testkit::Version;

use super::generator::Generator;
use super::{GRAINS, ask_salt, plant};

/// What became of a template here.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    SameText,
    BothFail,
    /// Salt prints something, and we say that the template is unsupported.
    Unsupported,
}

/// Panics at any other outcome.
async fn compare(version: Version, options: Map, templates: &[String]) -> Vec<Outcome> {
    let scratch = testkit::scratch();
    let folder = scratch.path();
    let files = Map::new().with("base/top.sls", "base: {'*': [{{ grains.case }}]}");
    let options = options.with("pillar_safe_render_error", false);
    plant(version, folder, &Map::new().with("files", files).with("options", options).into());
    let names: Vec<_> = (0..templates.len()).map(|number| format!("t{number}")).collect();
    for (name, template) in names.iter().zip(templates) {
        let text = format!("text: '{{% filter base64_encode %}}{template}{{% endfilter %}}'");
        fs::write(folder.join(format!("base/{name}.sls")), text).unwrap();
    }
    let mut request = PillarRequest::default();
    request.grains = parse_yaml(GRAINS).unwrap().into_map().unwrap().with("case", "");
    let question = Map::new()
        .with("folder", folder.to_str())
        .with("request", Value::encode(&request).unwrap())
        .with("each", names.clone());
    let stock = ask_salt(version, folder, vec![question]).await;
    assert_eq!(stock.len(), templates.len());

    let files = PillarFiles::from_config(&MasterConfig::load(folder).unwrap()).unwrap();
    let text = |pillar: &Map| {
        let encoded = pillar.get("text")?.as_str()?;
        Some(String::from_utf8(STANDARD.decode(encoded).unwrap()).unwrap())
    };
    let (mut outcomes, mut differences) = (Vec::new(), Vec::new());
    for ((name, template), stock) in names.iter().zip(templates).zip(&stock) {
        request.grains.insert("case", name.as_str());
        let ours = files.try_compile(&"web1".parse().unwrap(), &request).await;
        match (ours.map(|pillar| text(&pillar).unwrap()), text(stock)) {
            (Ok(ours), Some(stock)) if ours == stock => outcomes.push(Outcome::SameText),
            (Err(_), None) => outcomes.push(Outcome::BothFail),
            (Err(errors), Some(_)) if errors[0].kind() == PillarErrorKind::Unsupported => {
                outcomes.push(Outcome::Unsupported);
            }
            (ours, printed) => {
                let ours = ours.map_err(|errors| errors[0].to_string());
                let stock = printed.ok_or_else(|| format!("{:.160}", stock.to_string()));
                differences.push(format!("{template}\n  ours  {ours:?}\n  stock {stock:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    outcomes
}

fn share(outcomes: &[Outcome], wanted: Outcome) -> f64 {
    outcomes.iter().filter(|outcome| **outcome == wanted).count() as f64 / outcomes.len() as f64
}

/// `PILLAR_SEED` chooses other cases, for a longer search.
async fn generated_templates_print_what_salt_prints_or_fail(version: Version) {
    let seed = std::env::var("PILLAR_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut generator = Generator::new(seed * 10_000 + version as u64);
    let options = Map::new().with("allow_undefined", (seed + version as u64) % 3 == 1);
    let outcomes = compare(version, options, &generator.templates()).await;
    let shares = [Outcome::SameText, Outcome::Unsupported].map(|outcome| share(&outcomes, outcome));
    println!("of {} templates, the same and unsupported: {shares:.3?}", outcomes.len());
    // So that refusing everything cannot pass.
    assert!(shares[0] > 0.7 && shares[1] < 0.03, "{shares:?}");
}
testkit::versions!(generated_templates_print_what_salt_prints_or_fail);

async fn written_templates_print_what_salt_prints(version: Version) {
    let table = parse_yaml(include_str!("expressions.yaml")).unwrap();
    let groups = [
        ("same", Outcome::SameText),
        ("wrong", Outcome::BothFail),
        ("unsupported", Outcome::Unsupported),
    ];
    let cases = groups.into_iter().flat_map(|(group, expected)| {
        let lines = table.get(group).unwrap().as_str().unwrap().lines();
        lines.map(move |line| (line.replace('↵', "\n"), expected))
    });
    let (templates, expected): (Vec<_>, Vec<_>) = cases.unzip();
    let options = table.get("options").unwrap().as_map().unwrap().clone();
    let outcomes = compare(version, options, &templates).await;
    let cases = templates.iter().zip(outcomes).zip(expected);
    let surprises: Vec<_> = cases.filter(|((_, outcome), expected)| outcome != expected).collect();
    assert!(surprises.is_empty(), "{surprises:#?}");
}
testkit::versions!(written_templates_print_what_salt_prints);

async fn every_option_of_salt_has_its_value_in_opts_or_is_unsupported(version: Version) {
    let scratch = testkit::scratch();
    plant(version, scratch.path(), &Value::Nil);
    let question = Map::new().with("folder", scratch.path().to_str());
    let answers = ask_salt(version, scratch.path(), vec![question]).await;
    let names: Vec<String> = answers[0].get("options").unwrap().clone().decode().unwrap();
    // `__cli` is the name of the program, and `grains` would show which case this is.
    let names = names.iter().filter(|name| !["__cli", "grains"].contains(&name.as_str()));
    let templates: Vec<_> =
        names.map(|name| format!("{{{{ opts['{name}'] | tojson }}}}")).collect();
    let outcomes = compare(version, Map::new(), &templates).await;
    assert!(!outcomes.contains(&Outcome::BothFail));
    assert!(share(&outcomes, Outcome::SameText) > 0.6, "{outcomes:?}");
}
testkit::versions!(every_option_of_salt_has_its_value_in_opts_or_is_unsupported);
