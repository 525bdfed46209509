//! Salt 3008's resources: devices and services that a minion manages, and returns jobs for.
//!
//! Salt takes a minion's word for which those are. Here its pillar decides, as it does on an honest
//! minion: the pillar names the types that the minion may manage, and often their ids too.

mod assigned;
mod files;
mod jobs;
mod registry;

use std::collections::HashMap;
use std::sync::Arc;

use salt_proto::commands::RegisterResources;
use salt_proto::{Excerpt, Map, MinionId, Value, msgpack};
use tracing::warn;

use self::assigned::{Assigned, Verdict};
pub(crate) use self::registry::Record;
use self::registry::{Registry, Resource};
use crate::Failure;
use crate::config::{ConfigError, MasterConfig};
use crate::master::{MasterEvent, Request, Shared};
use crate::runtime::tasks::blocking;

/// The bank under which a cluster keeps each minion's record.
pub(crate) const BANK: &str = "resources";
/// The most resources of one minion, and the most that their types and grains may take in all.
const MAX_RESOURCES: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

pub(crate) struct Resources {
    pub(crate) registry: Registry,
    pillar_key: String,
    /// Held while a single master changes a record, so that two minions cannot take the same id.
    changing: tokio::sync::Mutex<()>,
}

impl Resources {
    pub(crate) fn new(config: &MasterConfig) -> Result<Self, ConfigError> {
        let key = config.options.get::<String>("resource_pillar_key")?;
        Ok(Self {
            registry: Registry::default(),
            pillar_key: key.filter(|key| !key.is_empty()).unwrap_or_else(|| "resources".into()),
            changing: tokio::sync::Mutex::default(),
        })
    }
}

pub(crate) async fn register(request: Request<RegisterResources>) -> Result<Value, Failure> {
    let (shared, host) = (&request.origin.master.shared, request.minion());
    // Every minion of Salt 3008 registers after each pillar refresh, and nearly all manage nothing.
    if !request.resources.is_empty() || !shared.resources.registry.of(host).resources.is_empty() {
        let grant = |record: &mut Record| {
            record.resources = shared.grant(host, &request)?;
            Ok(())
        };
        shared.change_record(host, grant).await?;
    }
    shared.events.emit(MasterEvent::ResourcesRegistered(host.clone()));
    Ok(true.into())
}

impl Shared {
    /// The minions that manage a resource. None do if the id is a minion's own.
    pub(crate) fn hosts_of(&self, resource: &str) -> Vec<MinionId> {
        let mut hosts = self.resources.registry.hosts_of(resource);
        if !hosts.is_empty() && self.keys.accepted(resource).is_some() {
            hosts.clear();
        }
        hosts
    }

    /// Whether a minion may return a job for this resource.
    pub(crate) fn manages(&self, host: &MinionId, resource: &MinionId) -> bool {
        // A minion does not register again when it finds a new master, so its pillar counts too.
        self.hosts_of(resource.as_str()).contains(host)
            || (self.keys.accepted(resource.as_str()).is_none()
                && self.assigned_to(host).lists(resource.as_str()))
    }

    /// Notes what a pillar assigns, before its minion gets it and registers with any member.
    pub(crate) async fn assign_resources(&self, host: &MinionId, pillar: &Map) {
        let assigned = Assigned::read(pillar, &self.resources.pillar_key);
        if assigned == self.resources.registry.of(host).assigned {
            return;
        }
        let assign = |record: &mut Record| {
            record.assigned.clone_from(&assigned);
            Ok(())
        };
        if let Err(error) = self.change_record(host, assign).await {
            warn!(%error, "cannot note the resources in its pillar");
        }
    }

    /// The cached pillar stands in for a record, as when this master has taken over from Salt's.
    fn assigned_to(&self, host: &MinionId) -> Assigned {
        let record = self.resources.registry.of(host);
        match self.roster.data(host.as_str()).filter(|_| record.assigned.is_empty()) {
            Some(data) => Assigned::read(&data.pillar(), &self.resources.pillar_key),
            None => record.assigned.clone(),
        }
    }

    /// Those of the resources that a minion claims which it may have.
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
            // Both become one word of a compound target.
            _ if [kind, id.as_str()].iter().any(|part| part.contains(char::is_whitespace)) => {
                Err("its type or id has a space")
            }
            _ if self.keys.accepted(id.as_str()).is_some() => Err("a minion has this id"),
            Verdict::Listed => Ok((id, true)),
            Verdict::NotAssigned => {
                Err("it is not in the minion's pillar, under the master's `resource_pillar_key`")
            }
            Verdict::Discoverable if self.config.order_masters => {
                Err("a minion below a syndic may have this id; list it in `resource_ids`")
            }
            Verdict::Discoverable if is_taken() => Err("another minion manages it"),
            Verdict::Discoverable => Ok((id, false)),
        }
    }

    /// In a cluster, `change` runs with every earlier change of this record in force.
    async fn change_record(
        &self,
        host: &MinionId,
        change: impl Fn(&mut Record) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let registry = &self.resources.registry;
        let changed = || {
            let mut record = Record::clone(&registry.of(host));
            change(&mut record).map(|()| record)
        };
        if let Some(cluster) = &self.cluster {
            let encoded = || Ok(Value::encode(&changed()?)?);
            return Box::pin(cluster.update_datum(BANK, host, encoded)).await;
        }
        let _guard = self.resources.changing.lock().await;
        let record = changed()?;
        if record != *registry.of(host) {
            registry.set(host, record);
            // The key may have been deleted while the request was being served.
            if self.keys.accepted(host.as_str()).is_none() {
                registry.set(host, Record::default());
            }
            self.save_record(host.clone()).await;
        }
        Ok(())
    }

    /// Makes a minion's file say what the registry does.
    async fn save_record(&self, host: MinionId) {
        let Some(cachedir) = self.config.cachedir.clone() else { return };
        let record = self.resources.registry.of(&host);
        if let Err(error) = blocking(move || files::write(&cachedir, &host, &record)).await {
            warn!(%error, "a minion's resources will not outlive a restart");
        }
    }

    /// Takes a minion's resources away, because its key is gone.
    pub(crate) fn forget_resources(self: &Arc<Self>, host: &MinionId) {
        if self.resources.registry.of(host).is_empty() {
            return;
        }
        self.resources.registry.set(host, Record::default());
        let (shared, host) = (Arc::clone(self), host.clone());
        self.life.services.spawn(async move {
            let _guard = shared.resources.changing.lock().await;
            shared.save_record(host).await;
        });
    }

    /// Reads what a single master saved before it restarted.
    pub(crate) async fn load_resources(self: &Arc<Self>) {
        let Some(cachedir) = self.config.cachedir.clone() else { return };
        let shared = Arc::clone(self);
        blocking(move || {
            let is_accepted = |host: &MinionId| shared.keys.accepted(host.as_str()).is_some();
            for (host, record) in files::read_all(&cachedir, is_accepted) {
                shared.resources.registry.set(&host, record);
            }
        })
        .await;
    }
}
