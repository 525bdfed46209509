//! The strategies for merging pillar, and preparing what a minion sends to be merged.

use salt_proto::{Map, Value};

/// How later pillar is laid over earlier: Salt's `pillar_source_merging_strategy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MergeStrategy {
    /// Maps are merged at every level: `smart` or `recurse`.
    #[default]
    Recurse,
    /// A top-level key replaces the earlier one whole: `overwrite`.
    Overwrite,
    /// Only the top file of the minion's `saltenv` is read, and lists are never merged: `none`.
    OneEnvironment,
}

/// A minion's map without the entries that Python cannot hold: those with a list or a map as key.
pub(super) fn as_dictionary(map: Map) -> Map {
    fn is_fit(value: &Value) -> bool {
        match value {
            Value::Map(map) => map.iter().all(|(key, value)| is_hashable(key) && is_fit(value)),
            Value::List(items) => items.iter().all(is_fit),
            _ => true,
        }
    }
    fn within(value: Value) -> Value {
        match value {
            Value::Map(map) => rebuilt(map).into(),
            Value::List(items) => items.into_iter().map(within).collect(),
            other => other,
        }
    }
    fn rebuilt(map: Map) -> Map {
        map.into_iter()
            .filter(|(key, _)| is_hashable(key))
            .map(|(key, it)| (key, within(it)))
            .collect()
    }
    if map.iter().all(|(key, value)| is_hashable(key) && is_fit(value)) {
        map
    } else {
        rebuilt(map)
    }
}

fn is_hashable(key: &Value) -> bool {
    !matches!(key, Value::List(_) | Value::Map(_))
}
