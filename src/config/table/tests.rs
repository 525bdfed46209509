use std::collections::BTreeSet;
use std::mem::discriminant;
use std::path::Path;

use super::*;
use crate::config::{ConfigError, MasterConfig, MinionConfig, Upstream};
use crate::{Master, Minion};

const ROLES: [(&str, &[Row]); 2] = [("master", master::ROWS), ("minion", minion::ROWS)];

fn code<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

/// The entry of the manual for an option that is refused or warned about.
fn entry(row: &Row, when: When, reason: &str) -> String {
    let condition = match when {
        When::Set => "if set".to_owned(),
        When::False => "if false".to_owned(),
        When::Not(harmless) => format!("unless {}", code(harmless.iter().copied())),
        When::Below(least) => format!("below {least}"),
        When::Enabled => "if enabled".to_owned(),
        When::OtherUser => "for another user".to_owned(),
        When::NoId => "if it would be called".to_owned(),
    };
    let part = match row.part {
        Part::Master | Part::Minion => String::new(),
        part => format!(" (part `{part:?}`)"),
    };
    let outcome = match (row.class, row.names().count()) {
        (Class::Error(..), 1) => "is refused",
        (Class::Error(..), _) => "are refused",
        (_, 1) => "gives a warning",
        _ => "give a warning",
    };
    format!("{} {outcome} {condition}{part}: {reason}.", code(row.names()))
}

/// Each item of the lists below one of a role's headings, on one line.
fn listed(role: &str, heading: &str) -> BTreeSet<String> {
    let page = include_str!("../../../docs/reference/options.md").replace('\r', "");
    let page = page.replace("\n  ", " ");
    let of_role = page.split("\n## ").find(|it| it.starts_with(&format!("A {role}'s"))).unwrap();
    let section = of_role.split("\n### ").find(|it| it.starts_with(heading)).unwrap_or_default();
    section.lines().filter_map(|line| line.strip_prefix("- ")).map(str::to_owned).collect()
}

#[test]
fn the_manual_shows_this_table() {
    for (role, rows) in ROLES {
        let entries = |pick: fn(&Row) -> Option<String>| rows.iter().filter_map(pick).collect();
        let refused = entries(|row| match row.class {
            Class::Error(when, reason) => Some(entry(row, when, reason)),
            _ => None,
        });
        let ignored = entries(|row| match row.class {
            Class::Warning(when, reason) => Some(entry(row, when, reason)),
            _ => None,
        });
        assert_eq!(listed(role, "Refused"), refused);
        assert_eq!(listed(role, "Ignored"), ignored);

        for (heading, class) in [
            ("Implemented while", Class::Loaded),
            ("Implemented when", Class::Implemented),
            ("Sent to minions", Class::Forwarded),
            ("Implemented by", Class::Python),
        ] {
            let items = listed(role, heading);
            let shown: BTreeSet<_> =
                items.iter().flat_map(|it| it.split('`').skip(1).step_by(2)).collect();
            let rows = rows.iter().filter(|row| discriminant(&row.class) == discriminant(&class));
            assert_eq!(shown, rows.flat_map(Row::names).collect(), "{role}: {heading}");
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
