//! Deciding which resources a minion may manage.

use std::collections::HashMap;
use std::sync::Arc;

use salt_proto::commands::RegisterResources;
use salt_proto::{Excerpt, Map, MinionId, Value, msgpack};
use tracing::warn;

use super::assigned::{Assigned, Verdict};
use super::registry::{Record, Registry, Resource};
use crate::Failure;
use crate::config::{ConfigError, MasterConfig};
use crate::master::minions;

/// The most resources of one minion, and the most that their types and grains may take in all.
const MAX_RESOURCES: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

/// A minion's record is changed through the backplane, which calls [`apply`](Self::apply).
pub(crate) struct Resources {
    pub(crate) registry: Registry,
    pub(super) minions: Arc<minions::Registry>,
    pub(super) has_syndics: bool,
    pillar_key: String,
}

impl Resources {
    /// The name under which each minion's record is replicated.
    pub(crate) const BANK: &str = "resources";

    pub(crate) fn new(
        config: &MasterConfig,
        minions: Arc<minions::Registry>,
    ) -> Result<Self, ConfigError> {
        let key = config.options.get::<String>("resource_pillar_key")?;
        Ok(Self {
            registry: Registry::default(),
            minions,
            has_syndics: config.order_masters,
            pillar_key: key.filter(|key| !key.is_empty()).unwrap_or_else(|| "resources".into()),
        })
    }

    /// The minions that manage a resource. None do if the id is a minion's own.
    pub(crate) fn hosts_of(&self, resource: &str) -> Vec<MinionId> {
        let mut hosts = self.registry.hosts_of(resource);
        if !hosts.is_empty() && self.minions.keys.accepted(resource).is_some() {
            hosts.clear();
        }
        hosts
    }

    /// Whether a minion may return a job for this resource.
    pub(crate) fn manages(&self, host: &MinionId, resource: &MinionId) -> bool {
        // A minion does not register again when it finds a new master, so its pillar counts too.
        self.hosts_of(resource.as_str()).contains(host)
            || (self.minions.keys.accepted(resource.as_str()).is_none()
                && self.assigned_to(host).lists(resource.as_str()))
    }

    /// Whether a new pillar assigns other resources than the minion's record says.
    pub(crate) fn is_reassigned(&self, host: &MinionId, pillar: &Map) -> bool {
        Assigned::read(pillar, &self.pillar_key) != self.registry.of(host).assigned
    }

    /// The minion's record, with what a new pillar assigns.
    pub(crate) fn with_assignment(&self, host: &MinionId, pillar: &Map) -> Result<Value, Failure> {
        let mut record = Record::clone(&self.registry.of(host));
        record.assigned = Assigned::read(pillar, &self.pillar_key);
        Ok(Value::encode(&record)?)
    }

    /// The minion's record, updated with the claimed resources that it is allowed to manage.
    pub(crate) fn with_claim(
        &self,
        host: &MinionId,
        claim: &RegisterResources,
    ) -> Result<Value, Failure> {
        let mut record = Record::clone(&self.registry.of(host));
        record.resources = self.grant(host, claim)?;
        Ok(Value::encode(&record)?)
    }

    pub(crate) fn apply(&self, host: &MinionId, record: Value) -> Result<(), Failure> {
        self.registry.set(host, Record::read(record)?);
        // The key may have been deleted while the record was on its way.
        if self.minions.keys.accepted(host.as_str()).is_none() {
            self.forget(host);
        }
        Ok(())
    }

    /// Takes a minion's resources away, and says whether it had any.
    pub(crate) fn forget(&self, host: &MinionId) -> bool {
        let had_any = !self.registry.of(host).is_empty();
        self.registry.set(host, Record::default());
        had_any
    }

    /// If there is no record, as after taking over from a stock master, the cached pillar is used.
    fn assigned_to(&self, host: &MinionId) -> Assigned {
        let record = self.registry.of(host);
        match self.minions.data(host.as_str()).filter(|_| record.assigned.is_empty()) {
            Some(data) => Assigned::read(&data.pillar(), &self.pillar_key),
            None => record.assigned.clone(),
        }
    }

    fn grant(&self, host: &MinionId, claim: &RegisterResources) -> Result<Vec<Resource>, Failure> {
        let assigned = self.assigned_to(host);
        let grains = claim.resource_grains.iter();
        let grains: HashMap<_, _> =
            grains.filter_map(|(of, all)| Some((of.as_str()?, all))).collect();
        let (mut granted, mut bytes, mut refused) = (Vec::new(), 0, None);
        for (kind, ids) in claim.resources.iter() {
            let kind = kind.as_str().ok_or("a resource's type is not text")?;
            for name in ids.as_list().unwrap_or_default() {
                let (id, is_listed) = match self.judge(host, &assigned, kind, name) {
                    Ok(allowed) => allowed,
                    Err(reason) => {
                        refused.get_or_insert_with(|| (Excerpt::of(name.to_string()), reason));
                        continue;
                    }
                };
                let grains = grains.get(&*format!("{kind}:{id}")).copied().unwrap_or(&Value::Nil);
                let grains = msgpack::pack(grains)?;
                bytes += kind.len() + grains.len();
                if granted.len() >= MAX_RESOURCES || bytes > MAX_BYTES {
                    let most = format!("{MAX_RESOURCES} resources or {} MiB", MAX_BYTES >> 20);
                    return Err(format!("the minion registers over {most}").into());
                }
                granted.push(Resource::new(kind, id, is_listed, grains));
            }
        }
        if let Some((resource, reason)) = refused {
            warn!(%resource, "refused a resource: {reason}");
        }
        Ok(granted)
    }

    /// Gives the resource's id, and whether the pillar lists it.
    fn judge(
        &self,
        host: &MinionId,
        assigned: &Assigned,
        kind: &str,
        name: &Value,
    ) -> Result<(MinionId, bool), &'static str> {
        let id = MinionId::try_from(name).map_err(|_| "its id is not a valid minion id")?;
        let is_taken = || self.hosts_of(id.as_str()).iter().any(|other| other != host);
        match assigned.verdict(kind, id.as_str()) {
            // The type and the id are joined into one word of a compound target, which a space
            // would split.
            _ if [kind, id.as_str()]
                .iter()
                .any(|part| part.contains(salt_proto::python::is_space)) =>
            {
                Err("its type or id has a space")
            }
            _ if self.minions.keys.accepted(id.as_str()).is_some() => Err("a minion has this id"),
            Verdict::Listed => Ok((id, true)),
            Verdict::NotAssigned => {
                Err("it is not in the minion's pillar, under the master's `resource_pillar_key`")
            }
            Verdict::Discoverable if self.has_syndics => {
                Err("a minion below a syndic may have this id; list it in `resource_ids`")
            }
            Verdict::Discoverable if is_taken() => Err("another minion manages it"),
            Verdict::Discoverable => Ok((id, false)),
        }
    }
}
