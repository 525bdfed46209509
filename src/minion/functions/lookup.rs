//! What the modules `grains`, `pillar` and `match` have in common.

use salt_proto::target::Glob;
use salt_proto::{Map, Value};

use super::signature::{Answer, Optional, invalid};
use crate::Failure;
use crate::config::one_or_more;
use crate::yaml::Merging;

pub(super) fn find(data: &Map, path: &Value, delimiter: &str) -> Option<Value> {
    data.lookup_with(&path.to_python_text(), delimiter).cloned()
}

/// Each path with its value, or else with `default`.
pub(super) fn items(data: &Map, paths: Vec<Value>, default: &Value, delimiter: &str) -> Map {
    let entry = |path: Value| {
        let found = find(data, &path, delimiter).unwrap_or_else(|| default.clone());
        (path, found)
    };
    paths.into_iter().map(entry).collect()
}

pub(super) fn map(value: Value, parameter: &str) -> Result<Map, Failure> {
    value.into_map().ok_or_else(|| invalid(format!("`{parameter}` must be a map")))
}

pub(super) fn entry(choices: &Map, key: &Value) -> Value {
    choices.iter().find(|(name, _)| *name == key).map(|(_, it)| it.clone()).unwrap_or_default()
}

/// The first choice whose key, as a glob, matches what was `found`.
pub(super) fn filter_by(
    choices: Value,
    found: Option<Value>,
    [merge, default, base]: [Option<Value>; 3],
) -> Answer {
    let choices = map(choices, "lookup_dict")?;
    let globs: Vec<_> =
        choices.iter().map(|(key, it)| (Glob::new(&key.to_python_text()), it)).collect();
    let first_fit = |candidate: &Value| {
        let text = candidate.to_python_text();
        globs.iter().find(|(glob, _)| glob.matches(&text)).map(|(_, it)| (*it).clone()).given()
    };
    let chosen = found.iter().flat_map(one_or_more).find_map(first_fit);
    let chosen = chosen.unwrap_or_else(|| entry(&choices, &default.unwrap_or("default".into())));
    let chosen = match (base.given().map(|base| entry(&choices, &base)), chosen) {
        (Some(base), Value::Nil) => base,
        (Some(base @ Value::Map(_)), chosen) => merged(base, chosen, false)?,
        (_, chosen) => chosen,
    };
    with_merged(chosen, merge, false)
}

pub(super) fn with_merged(chosen: Value, merge: Option<Value>, lists: bool) -> Answer {
    match merge.filter(crate::config::is_set) {
        Some(merge) if chosen.is_nil() => Ok(map(merge, "merge")?.into()),
        Some(merge) => merged(chosen, merge, lists),
        None => Ok(chosen),
    }
}

fn merged(base: Value, over: Value, lists: bool) -> Answer {
    let (Value::Map(mut base), Value::Map(over)) = (base, over) else {
        return Err("only maps can be merged".into());
    };
    Merging { maps: true, lists }.merge(&mut base, over);
    Ok(base.into())
}
