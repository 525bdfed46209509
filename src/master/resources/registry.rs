//! Which minion manages which resources.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use salt_proto::{Map, MinionId, Value, msgpack};
use serde::{Deserialize, Serialize};

use crate::Failure;

const FORMAT: u32 = 1;

/// One minion's resources, as a file or a cluster stores them.
#[derive(Serialize, Deserialize)]
pub(in crate::master) struct Record {
    version: u32,
    resources: Vec<Resource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::master) struct Resource {
    pub(in crate::master) kind: String,
    pub(in crate::master) id: MinionId,
    /// Whether the minion's pillar names this id. Such a claim beats one that a minion only made.
    is_assigned: bool,
    /// Packed, which takes a fraction of the memory.
    grains: Value,
}

impl Record {
    pub(super) fn new(resources: Vec<Resource>) -> Self {
        Self { version: FORMAT, resources }
    }

    pub(in crate::master) fn resources(self) -> Result<Arc<[Resource]>, Failure> {
        match self.version {
            FORMAT => Ok(self.resources.into()),
            other => Err(format!("it has format {other}, which is from a later release").into()),
        }
    }
}

impl Resource {
    pub(super) fn new(kind: &str, id: MinionId, is_assigned: bool, grains: Vec<u8>) -> Self {
        Self { kind: kind.into(), id, is_assigned, grains: Value::Bytes(grains) }
    }

    pub(in crate::master) fn grains(&self) -> Map {
        let grains = msgpack::unpack(self.grains.as_bytes().unwrap_or_default());
        grains.ok().and_then(Value::into_map).unwrap_or_default()
    }
}

#[derive(Default)]
pub(in crate::master) struct Registry(RwLock<Index>);

#[derive(Default)]
struct Index {
    by_host: HashMap<MinionId, Arc<[Resource]>>,
    /// For each resource, the minions that claim it, and whether their pillar assigns it to them.
    claims: HashMap<MinionId, HashMap<MinionId, bool>>,
}

impl Registry {
    pub(super) fn of(&self, host: &MinionId) -> Arc<[Resource]> {
        self.0.read().by_host.get(host).cloned().unwrap_or_default()
    }

    pub(in crate::master) fn all(&self) -> Vec<(MinionId, Arc<[Resource]>)> {
        let index = self.0.read();
        index.by_host.iter().map(|(host, all)| (host.clone(), Arc::clone(all))).collect()
    }

    pub(super) fn hosts_of(&self, resource: &str) -> Vec<MinionId> {
        let index = self.0.read();
        let Some(claims) = index.claims.get(resource) else { return Vec::new() };
        let any_assigned = claims.values().any(|is_assigned| *is_assigned);
        let strongest = claims.iter().filter(|(_, is_assigned)| **is_assigned == any_assigned);
        strongest.map(|(host, _)| host.clone()).collect()
    }

    pub(in crate::master) fn set(&self, host: &MinionId, resources: Arc<[Resource]>) {
        let Index { by_host, claims } = &mut *self.0.write();
        for Resource { id, .. } in by_host.remove(host).as_deref().unwrap_or_default() {
            if claims.get_mut(id).is_some_and(|by| by.remove(host).is_some() && by.is_empty()) {
                claims.remove(id);
            }
        }
        for Resource { id, is_assigned, .. } in resources.iter() {
            claims.entry(id.clone()).or_default().insert(host.clone(), *is_assigned);
        }
        if !resources.is_empty() {
            by_host.insert(host.clone(), resources);
        }
    }
}
