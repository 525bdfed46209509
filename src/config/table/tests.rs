use std::fmt::Write;
use std::path::Path;

use salt_proto::target::Glob;
use testkit::{Process, Version};

use super::*;
use crate::config::{ConfigError, MasterConfig, MinionConfig, Upstream};
use crate::{Master, Minion};

const ROLES: [(&str, &[Row]); 2] = [("master", master::ROWS), ("minion", minion::ROWS)];

fn code<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

fn markdown(role: &str, rows: &[Row]) -> String {
    let condition = |when| match when {
        When::Set => "if set".to_owned(),
        When::False => "if false".to_owned(),
        When::Not(harmless) => format!("unless {}", code(harmless.iter().copied())),
        When::Below(least) => format!("below {least}"),
        When::Enabled => "if enabled".to_owned(),
        When::OtherUser => "for another user".to_owned(),
        When::NoId => "if it would be called".to_owned(),
    };
    let mut table = format!("## A {role}'s options\n\n| Part | Options | Class |\n|---|---|---|\n");
    for row in rows {
        let class = match row.class {
            Class::Loaded => "Implemented, on loading".to_owned(),
            Class::Implemented => "Implemented".to_owned(),
            Class::Forwarded => "Implemented: sent to minions for their states".to_owned(),
            Class::Python => {
                "Implemented by [`SaltModules`](moving.md). No other row then applies".to_owned()
            }
            Class::Warning(when, reason) => format!("Warning {}: {reason}", condition(when)),
            Class::Error(when, reason) => format!("**Error** {}: {reason}", condition(when)),
        };
        writeln!(table, "| {:?} | {} | {class} |", row.part, code(row.names())).unwrap();
    }
    table + "\n### Without bearing"
}

const PAGE: &str = include_str!("../../../docs/options.md");

/// The names and globs that the manual lists as without bearing on a role.
fn without_bearing(role: &str) -> impl Iterator<Item = &'static str> {
    let (_, section) = PAGE.split_once(&format!("### Without bearing on a {role}")).unwrap();
    let rows = section.lines().take_while(|line| !line.starts_with('#'));
    rows.filter_map(|row| row.split('|').nth(2)).flat_map(|cell| cell.split('`').skip(1).step_by(2))
}

#[test]
fn the_documentation_shows_this_table() {
    for (role, rows) in ROLES {
        let table = markdown(role, rows);
        assert!(PAGE.replace('\r', "").contains(&table), "docs/options.md must have:\n{table}");
    }
}

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn every_option_of_salts_has_a_class() {
    let classed = ROLES.map(|(role, rows)| {
        let names = rows.iter().flat_map(Row::names).chain(without_bearing(role));
        names.map(Glob::new).collect::<Vec<_>>()
    });
    for version in Version::CURRENT {
        let script = "from salt.config import *\n\
            for names in DEFAULT_MASTER_OPTS, DEFAULT_MINION_OPTS, VALID_OPTS: print(*names)";
        let python = Process::spawn(version.command("python").args(["-c", script]));
        let stdout = python.output().await.success().stdout;
        let lists: Vec<Vec<_>> = stdout.lines().map(|line| line.split(' ').collect()).collect();
        let [of_master, of_minion, of_either] = lists.try_into().unwrap();
        assert!(of_master.len() > 300 && of_minion.len() > 250 && of_either.len() > 400);
        for (role, names, tables) in [
            ("master", of_master, &classed[..1]),
            ("minion", of_minion, &classed[1..]),
            ("either", of_either, &classed[..]),
        ] {
            let lacks_class = |name: &&str| !tables.iter().flatten().any(|glob| glob.matches(name));
            let unclassed: Vec<_> = names.into_iter().filter(lacks_class).collect();
            assert!(unclassed.is_empty(), "{role} on {}: {unclassed:?}", version.number());
        }
    }
}

/// Loads a folder in every way that a role can.
fn load(role: &str, dir: &Path) -> Result<(), ConfigError> {
    match role {
        "master" => MasterConfig::load(dir).map(drop)?,
        _ => MinionConfig::load(dir).map(drop)?,
    }
    MinionConfig::load_for_syndic(dir).map(drop)
}

async fn start(role: &str, dir: &Path) -> Result<(), crate::Failure> {
    if role == "minion" {
        return Ok(Minion::builder(MinionConfig::load(dir)?).start().await.map(drop)?);
    }
    let config = MasterConfig::load(dir)?;
    Upstream::all_in(&config.options)?;
    Ok(Master::builder(config).standard_services().start().await.map(drop)?)
}

#[tokio::test]
async fn every_implemented_option_is_read() {
    for (role, row) in ROLES.iter().flat_map(|(role, rows)| rows.iter().map(move |r| (*role, r))) {
        // Only a running syndic reads this one.
        for name in row.names().filter(|name| *name != "syndic_event_forward_timeout") {
            if !matches!(row.class, Class::Loaded | Class::Implemented) {
                continue;
            }
            let dir = tempfile::tempdir().unwrap();
            let (root, secret) = (format!("{:?}", dir.path()), "f".repeat(64));
            let cluster = format!("{{name: a, servers: 'nats://127.0.0.1:1', secret: {secret}}}");
            let mut options = std::collections::BTreeMap::from([
                ("root_dir", &*root),
                ("interface", "127.0.0.1"),
                ("ret_port", "0"),
                ("master", "127.0.0.1:1"),
                ("syndic_master", "127.0.0.1:1"),
            ]);
            options.extend((role == "master").then_some(("publish_port", "0")));
            options.extend((name == "cluster_pki_dir").then_some(("nats_cluster", &*cluster)));
            options.insert(name, "[[[no option takes this]]]");
            let text: String = options.iter().map(|(k, v)| format!("{k}: {v}\n")).collect();
            let file = dir.path().join(role);
            std::fs::write(&file, text).unwrap();

            let error = match row.class {
                Class::Loaded => load(role, dir.path()).err().map(|error| error.to_string()),
                _ => start(role, dir.path()).await.err().map(|error| error.to_string()),
            };
            let error = error.unwrap_or_else(|| panic!("the {role} ignores {name}"));
            let start = format!("{}: option `{name}`: ", file.display());
            assert!(error.starts_with(&start) && error.contains("expected "), "{error}");
        }
    }
}
