//! The resources that a minion's pillar lets it manage.

use std::collections::{BTreeMap, BTreeSet};

use salt_proto::{Map, Value};
use serde::{Deserialize, Serialize};

/// By type, the ids that the pillar lists, or `None` if it leaves the minion to discover them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Assigned(BTreeMap<String, Option<BTreeSet<String>>>);

/// What a pillar says of one resource.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Listed,
    Discoverable,
    NotAssigned,
}

impl Assigned {
    pub(super) fn read(pillar: &Map, key: &str) -> Self {
        let kinds = pillar.get(key).and_then(Value::as_map).into_iter().flat_map(Map::iter);
        let entry = |(kind, settings): (&Value, &Value)| {
            let kind = kind.as_str()?;
            Some((kind.to_owned(), listed_ids(kind, settings)))
        };
        Self(kinds.filter_map(entry).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn verdict(&self, kind: &str, id: &str) -> Verdict {
        match self.0.get(kind) {
            Some(None) => Verdict::Discoverable,
            Some(Some(ids)) if ids.contains(id) => Verdict::Listed,
            _ => Verdict::NotAssigned,
        }
    }

    /// Whether it lists this id under any type.
    pub(super) fn lists(&self, id: &str) -> bool {
        self.0.values().flatten().any(|ids| ids.contains(id))
    }
}

fn listed_ids(kind: &str, settings: &Value) -> Option<BTreeSet<String>> {
    let text = |id: &Value| id.as_str().map(str::to_owned);
    if kind == "ssh" {
        let hosts = settings.get("hosts").and_then(Value::as_map).into_iter().flat_map(Map::iter);
        return Some(hosts.filter_map(|(id, _)| text(id)).collect());
    }
    let ids = settings.get("resource_ids").unwrap_or(settings).as_list()?;
    Some(ids.iter().filter_map(text).collect())
}
