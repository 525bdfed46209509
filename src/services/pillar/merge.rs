//! Laying one map over another. A minion chooses its override, so one merge takes linear time.

use std::collections::{HashMap, HashSet};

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

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Merging {
    pub(super) strategy: MergeStrategy,
    pub(super) lists: bool,
}

impl Merging {
    pub(super) fn merge(self, base: &mut Map, over: Map) {
        let mut entries: Vec<_> = std::mem::take(base).into_iter().collect();
        let mut places: HashMap<_, _> =
            entries.iter().enumerate().map(|(place, (key, _))| (identity(key), place)).collect();
        for (key, value) in over {
            let place = *places.entry(identity(&key)).or_insert(entries.len());
            match entries.get_mut(place) {
                Some((_, earlier)) => self.merge_value(earlier, value),
                None => entries.push((key, value)),
            }
        }
        *base = entries.into_iter().collect();
    }

    fn merge_value(self, earlier: &mut Value, later: Value) {
        let merges_lists = self.lists && self.strategy == MergeStrategy::Recurse;
        match (earlier, later) {
            (Value::Map(base), Value::Map(over)) if self.strategy != MergeStrategy::Overwrite => {
                self.merge(base, over);
            }
            (Value::List(items), Value::List(more)) if merges_lists => {
                let known: HashSet<_> = items.iter().map(identity).collect();
                items.extend(more.into_iter().filter(|item| !known.contains(&identity(item))));
            }
            (earlier, later) => *earlier = later,
        }
    }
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

/// The same text for values that Salt takes as equal. Its maps differ if their order does.
fn identity(value: &Value) -> String {
    match value {
        Value::Bool(flag) => u8::from(*flag).to_string(),
        Value::Float(number) => number.to_string(),
        Value::List(items) => {
            format!("[{}]", items.iter().map(identity).collect::<Vec<_>>().join(","))
        }
        Value::Map(map) => {
            let entry = |(key, value)| format!("{}:{}", identity(key), identity(value));
            format!("{{{}}}", map.iter().map(entry).collect::<Vec<_>>().join(","))
        }
        other => other.to_string(),
    }
}
