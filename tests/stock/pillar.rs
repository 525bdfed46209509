//! Our pillar beside that of Salt's own compiler, on a table of trees.

#[cfg(feature = "jinja")]
mod expressions;
#[cfg(feature = "jinja")]
mod generator;

use std::fs;
use std::path::Path;

use salt_proto::{Map, Value, msgpack};
use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::{MasterConfig, parse_yaml};
use saltstack_sdk::services::PillarFiles;
use testkit::{Process, Version};

const TABLES: &[&str] = &[
    include_str!("pillar/trees.yaml"),
    #[cfg(feature = "jinja")]
    include_str!("pillar/templates.yaml"),
];

const GRAINS: &str = r##"
id: web1
os: Debian
os_family: Debian
num_cpus: 4
ipv4: [10.1.2.3, 127.0.0.1]
ipv6: ['::1', 'fe80::1']
mac: 02:42:ac:11:00:02
cpu_model: Intel(R) Xeon(R) CPU @ 2.20GHz, "fast"
kernelversion: '#1 SMP Debian 6.1.0-1 (2024-01-01)'
motd: "it's two\nlines: ž"
tags: a,b
nested: {rack: {row: 7, side: left}, disks: [sda, sdb], spare: null}
"##;

async fn trees_compile_as_in_salt(version: Version) {
    let scratch = testkit::scratch();
    let trees = TABLES.iter().flat_map(|table| parse_yaml(table).unwrap().into_map().unwrap());
    let (mut questions, mut ours) = (Vec::new(), Vec::new());
    for (number, (name, tree)) in trees.enumerate() {
        let folder = scratch.path().join(number.to_string());
        plant(version, &folder, &tree);
        let request = tree.get("request").and_then(Value::as_map).cloned().unwrap_or_default();
        let request = Value::from(request.with("grains", parse_yaml(GRAINS).unwrap()));
        let request: PillarRequest = request.decode().unwrap();
        let files = PillarFiles::from_config(&MasterConfig::load(&folder).unwrap()).unwrap();
        let pillar = files.compile(&"web1".parse().unwrap(), &request).await;
        ours.push((name, tree.get("fails").is_some(), pillar));
        let request = Value::encode(&request).unwrap();
        questions.push(Map::new().with("folder", folder.to_str()).with("request", request));
    }

    let stock = ask_salt(version, scratch.path(), questions).await;
    assert_eq!(stock.len(), ours.len());

    let mut differences = Vec::new();
    for ((name, fails, ours), stock) in ours.iter().zip(&stock) {
        let errors = [ours, stock].map(|pillar| pillar.get("_errors"));
        if errors.iter().any(|errors| errors.is_some() != *fails) || (!fails && stock.is_empty()) {
            differences.push(format!("{name}: errors {errors:?}"));
        } else if !fails && ours != stock {
            let unlike = |a: &Map, b: &Map| -> Map {
                let is_shared = |entry: &(_, _)| b.iter().any(|other| other == *entry);
                a.iter()
                    .filter(|entry| !is_shared(entry))
                    .map(|(k, v)| (k.clone(), v.clone()))
                    .collect()
            };
            differences.push(format!(
                "{name}:\n  ours  {}\n  stock {}",
                unlike(ours, stock),
                unlike(stock, ours)
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
testkit::versions!(trees_compile_as_in_salt);

/// Runs `oracle.py`.
async fn ask_salt(version: Version, scratch: &Path, questions: Vec<Map>) -> Vec<Map> {
    let answers = scratch.join("answers");
    let mut python = version.command("python");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stock/pillar/oracle.py")).arg(&answers);
    // Salt reads top files in the order of a set. This seed puts `base` first, as we always do.
    python.env("PYTHONHASHSEED", "1");
    let input = msgpack::pack(&questions.into()).unwrap();
    Process::spawn_with_input(&mut python, &input).output().await.success();
    msgpack::unpack(&fs::read(answers).unwrap()).unwrap().decode().unwrap()
}

/// Writes a tree's files, and its options as a master's configuration.
fn plant(version: Version, folder: &Path, tree: &Value) {
    let part = |name| tree.get(name).and_then(Value::as_map).cloned().unwrap_or_default();
    let mut options = Map::new()
        .with("id", "master")
        .with("salt_release", version.to_string())
        .with("root_dir", "$DIR")
        .with("pillar_roots", Map::new().with("base", vec!["$DIR/base"]))
        .with("file_roots", Map::new().with("base", vec!["$DIR/states"]));
    options.extend(part("options"));
    let mut files = Map::new()
        .with("master", options.to_string().replace("$DIR", folder.to_str().unwrap()))
        .with("base/top.sls", "base: {'*': [main]}");
    files.extend(part("files"));
    for (path, text) in files {
        let path = folder.join(path.as_str().unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.as_str().unwrap()).unwrap();
    }
}
