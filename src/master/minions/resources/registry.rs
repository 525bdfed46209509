//! Which minion manages which resources.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use salt_proto::{Map, MinionId, Value, msgpack};
use serde::{Deserialize, Serialize};

use super::assigned::Assigned;
use crate::Failure;

const FORMAT: u32 = 1;

/// What is known of one minion's resources, as a file or a cluster stores it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    version: u32,
    pub(super) assigned: Assigned,
    pub(crate) resources: Vec<Resource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resource {
    pub(crate) kind: String,
    pub(crate) id: MinionId,
    /// Whether the minion's pillar lists this id. Such a claim wins over one that no pillar backs.
    is_listed: bool,
    /// Packed, which takes a fraction of the memory.
    grains: Value,
}

impl Default for Record {
    fn default() -> Self {
        Self { version: FORMAT, assigned: Assigned::default(), resources: Vec::new() }
    }
}

impl Record {
    pub(crate) fn read(stored: Value) -> Result<Self, Failure> {
        match stored.get("version").and_then(Value::as_u64) {
            Some(version) if version == u64::from(FORMAT) => Ok(stored.decode()?),
            _ => Err(format!("it is not in format {FORMAT}").into()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.assigned.is_empty() && self.resources.is_empty()
    }
}

impl Resource {
    pub(super) fn new(kind: &str, id: MinionId, is_listed: bool, grains: Vec<u8>) -> Self {
        Self { kind: kind.into(), id, is_listed, grains: Value::Bytes(grains) }
    }

    pub(crate) fn grains(&self) -> Map {
        let grains = msgpack::unpack(self.grains.as_bytes().unwrap_or_default());
        grains.ok().and_then(Value::into_map).unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct Registry(RwLock<Index>);

#[derive(Default)]
struct Index {
    by_host: HashMap<MinionId, Arc<Record>>,
    /// For each resource, the minions that claim it, and whether their pillar lists it.
    claims: HashMap<MinionId, HashMap<MinionId, bool>>,
}

impl Registry {
    pub(crate) fn of(&self, host: &MinionId) -> Arc<Record> {
        self.0.read().by_host.get(host).cloned().unwrap_or_default()
    }

    pub(crate) fn all(&self) -> Vec<(MinionId, Arc<Record>)> {
        let index = self.0.read();
        index.by_host.iter().map(|(host, all)| (host.clone(), Arc::clone(all))).collect()
    }

    pub(super) fn hosts_of(&self, resource: &str) -> Vec<MinionId> {
        let index = self.0.read();
        let Some(claims) = index.claims.get(resource) else { return Vec::new() };
        let any_listed = claims.values().any(|is_listed| *is_listed);
        let strongest = claims.iter().filter(|(_, is_listed)| **is_listed == any_listed);
        strongest.map(|(host, _)| host.clone()).collect()
    }

    pub(crate) fn set(&self, host: &MinionId, record: Record) {
        let Index { by_host, claims } = &mut *self.0.write();
        for Resource { id, .. } in &by_host.remove(host).unwrap_or_default().resources {
            if claims.get_mut(id).is_some_and(|by| by.remove(host).is_some() && by.is_empty()) {
                claims.remove(id);
            }
        }
        for Resource { id, is_listed, .. } in &record.resources {
            claims.entry(id.clone()).or_default().insert(host.clone(), *is_listed);
        }
        if !record.is_empty() {
            by_host.insert(host.clone(), Arc::new(record));
        }
    }
}
