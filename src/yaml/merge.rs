//! Merging one map into another, as Salt does with configuration files and pillar.
//!
//! A minion can choose a map that is merged, so one merge takes linear time.

use std::collections::{HashMap, HashSet};

use salt_proto::{Map, Value};

/// What becomes of two values under the same key. By default the later replaces the earlier.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Merging {
    /// Two maps are merged.
    pub(crate) maps: bool,
    /// A list gains the items of the later one that it lacks.
    pub(crate) lists: bool,
}

impl Merging {
    /// A key keeps its first position.
    pub(crate) fn merge(self, base: &mut Map, over: Map) {
        if over.is_empty() {
            return;
        }
        let mut entries: Vec<_> = std::mem::take(base).into_iter().collect();
        let keys = entries.iter().map(|(key, _)| identity(key));
        let mut positions: HashMap<_, _> = keys.zip(0..).collect();
        for (key, value) in over {
            let position = *positions.entry(identity(&key)).or_insert(entries.len());
            match entries.get_mut(position) {
                Some((_, earlier)) => self.merge_value(earlier, value),
                None => entries.push((key, value)),
            }
        }
        *base = entries.into_iter().collect();
    }

    pub(crate) fn merge_value(self, earlier: &mut Value, later: Value) {
        match (earlier, later) {
            (Value::Map(base), Value::Map(over)) if self.maps => self.merge(base, over),
            (Value::List(items), Value::List(more)) if self.lists => {
                let known: HashSet<_> = items.iter().map(identity).collect();
                items.extend(more.into_iter().filter(|item| !known.contains(&identity(item))));
            }
            (earlier, later) => *earlier = later,
        }
    }
}

/// The same text for values that Salt takes as equal, such as `1`, `1.0` and `true`. Two maps
/// differ if their order does.
pub(super) fn identity(value: &Value) -> String {
    match value {
        Value::Bool(flag) => u8::from(*flag).to_string(),
        // Adding zero turns -0.0 into 0.0.
        Value::Float(number) if number.fract() == 0.0 => format!("{:.0}", number + 0.0),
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
