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
    fn within(value: Value) -> Value {
        match value {
            Value::Map(map) => as_dictionary(map).into(),
            Value::List(items) => items.into_iter().map(within).collect(),
            other => other,
        }
    }
    let is_hashable = |(key, _): &(Value, Value)| !matches!(key, Value::List(_) | Value::Map(_));
    map.into_iter().filter(is_hashable).map(|(key, value)| (key, within(value))).collect()
}
