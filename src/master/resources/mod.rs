//! Salt 3008's resources: devices and services that a minion manages, and returns jobs for.
//!
//! Salt takes a minion's word for which those are. Here its pillar decides, as it does on an honest
//! minion: the pillar names the types that the minion may manage, and often their ids too.

mod files;
mod registry;

use std::collections::HashSet;
use std::sync::Arc;

use salt_proto::commands::RegisterResources;
use salt_proto::{Excerpt, Map, MinionId, Value, msgpack};
use tracing::warn;

pub(super) use self::registry::{Record, Registry, Resource};
use super::roster::Member;
use super::{MasterEvent, Request, Shared};
use crate::Failure;
use crate::config::{ConfigError, MasterConfig};
use crate::tasks::{blocking, sized};

/// The bank under which a cluster keeps each minion's resources.
pub(super) const BANK: &str = "resources";
/// The most resources of one minion, and the most that their types and grains may take in all.
const MAX_RESOURCES: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

/// A minion runs these functions only for itself, whatever the target.
const NOT_FOR_RESOURCES: [&str; 11] = [
    "saltutil.find_job",
    "saltutil.is_running",
    "saltutil.kill_job",
    "saltutil.refresh_grains",
    "saltutil.running",
    "saltutil.signal_job",
    "saltutil.sync_all",
    "saltutil.sync_grains",
    "saltutil.sync_modules",
    "saltutil.term_job",
    "sys.reload_modules",
];

/// Whether a minion would run a job for its resources too.
pub(super) fn can_run(calls: &salt_proto::Calls) -> bool {
    matches!(calls, salt_proto::Calls::One(call) if !NOT_FOR_RESOURCES.contains(&&*call.function))
}

pub(super) struct Resources {
    pub(super) registry: Registry,
    pillar_key: String,
    /// Held from judging a registration until it is stored, so that two cannot take the same id.
    registering: tokio::sync::Mutex<()>,
}

/// The types and ids of resources in one minion's pillar.
#[derive(Clone, Default)]
pub(super) struct Assigned {
    kinds: HashSet<String>,
    ids: HashSet<String>,
}

impl Resources {
    pub(super) fn new(config: &MasterConfig) -> Result<Self, ConfigError> {
        let key = config.options.get::<String>("resource_pillar_key")?;
        Ok(Self {
            registry: Registry::default(),
            pillar_key: key.filter(|key| !key.is_empty()).unwrap_or_else(|| "resources".into()),
            registering: tokio::sync::Mutex::default(),
        })
    }

    pub(super) fn assigned_in(&self, pillar: &Map) -> Option<Box<Assigned>> {
        let mut assigned = Box::<Assigned>::default();
        for (kind, settings) in pillar.get(&self.pillar_key)?.as_map()?.iter() {
            assigned.kinds.extend(kind.as_str().map(str::to_owned));
            let ids = settings.get("resource_ids").unwrap_or(settings).as_list();
            assigned
                .ids
                .extend(ids.into_iter().flatten().filter_map(Value::as_str).map(Into::into));
        }
        Some(assigned)
    }
}

pub(super) async fn register(request: Request<RegisterResources>) -> Result<Value, Failure> {
    let Request { origin, body } = request;
    let (shared, host) = (&origin.master.shared, &origin.member);
    // Every minion of Salt 3008 registers after each pillar refresh, and nearly all manage nothing.
    if !body.resources.is_empty() || !shared.resources.registry.of(&host.id).is_empty() {
        let _guard = shared.resources.registering.lock().await;
        let (judge, member) = (Arc::clone(shared), Arc::clone(host));
        let granted = sized(origin.size, move || judge.grant(&member, body)).await?;
        if *granted != *shared.resources.registry.of(&host.id) {
            shared.store_resources(&host.id, Record::new(granted)).await?;
        }
    }
    shared.events.emit(MasterEvent::ResourcesRegistered(host.id.clone()));
    Ok(true.into())
}

impl Shared {
    /// The minions that manage a resource. None do if the id is a minion's own.
    pub(super) fn hosts_of(&self, resource: &str) -> Vec<MinionId> {
        let mut hosts = self.resources.registry.hosts_of(resource);
        if !hosts.is_empty() && self.keys.accepted(resource).is_some() {
            hosts.clear();
        }
        hosts
    }

    /// Whether a minion may return a job for this resource.
    pub(super) fn manages(&self, host: &Member, resource: &MinionId) -> bool {
        // A minion does not register again when it finds a new master, so its pillar counts too.
        self.hosts_of(resource.as_str()).contains(&host.id)
            || (self.keys.accepted(resource.as_str()).is_none()
                && self.assigned_to(host).ids.contains(resource.as_str()))
    }

    fn assigned_to(&self, host: &Member) -> Box<Assigned> {
        let (data, assigned) = {
            let state = host.state();
            (state.data.clone(), state.assigned.clone())
        };
        assigned.or_else(|| self.resources.assigned_in(&data?.pillar())).unwrap_or_default()
    }

    /// Those of the resources that a minion claims which it may have.
    fn grant(&self, host: &Member, claim: RegisterResources) -> Result<Vec<Resource>, Failure> {
        let assigned = self.assigned_to(host);
        let grains: std::collections::HashMap<_, _> = claim
            .resource_grains
            .iter()
            .filter_map(|(name, of)| Some((name.as_str()?, of)))
            .collect();
        let (mut granted, mut bytes, mut refused) = (Vec::new(), 0, None);
        for (kind, ids) in claim.resources.iter() {
            let kind = kind.as_str().ok_or("a resource's type is not text")?;
            for name in ids.as_list().unwrap_or_default() {
                let id = match self.judge(host, &assigned, kind, name) {
                    Ok(id) => id,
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
                let is_assigned = assigned.ids.contains(id.as_str());
                granted.push(Resource::new(kind, id, is_assigned, grains));
            }
        }
        if let Some((resource, reason)) = refused {
            warn!(%resource, "refused a resource: {reason}");
        }
        Ok(granted)
    }

    fn judge(
        &self,
        host: &Member,
        assigned: &Assigned,
        kind: &str,
        name: &Value,
    ) -> Result<MinionId, &'static str> {
        let id = MinionId::try_from(name).map_err(|_| "its id is not a valid minion id")?;
        let is_taken = || self.hosts_of(id.as_str()).iter().any(|other| *other != host.id);
        if !assigned.kinds.contains(kind) {
            Err("its type is not in the minion's pillar, under the master's `resource_pillar_key`")
        } else if self.keys.accepted(id.as_str()).is_some() {
            Err("a minion has this id")
        } else if !assigned.ids.contains(id.as_str()) && is_taken() {
            Err("another minion manages it")
        } else {
            Ok(id)
        }
    }

    async fn store_resources(&self, host: &MinionId, record: Record) -> Result<(), Failure> {
        if let Some(cluster) = &self.cluster {
            return Box::pin(cluster.update_datum(BANK, host, || Ok(Value::encode(&record)?)))
                .await;
        }
        self.resources.registry.set(host, record.resources()?);
        // The key may have been deleted while the request was being served.
        if self.keys.accepted(host.as_str()).is_none() {
            self.resources.registry.set(host, Arc::default());
        }
        self.save_resources(host.clone()).await;
        Ok(())
    }

    /// Makes a minion's file say what the registry does.
    async fn save_resources(&self, host: MinionId) {
        let Some(cachedir) = self.config.cachedir.clone() else { return };
        let resources = self.resources.registry.of(&host);
        if let Err(error) = blocking(move || files::write(&cachedir, &host, resources)).await {
            warn!(%error, "a minion's resources will not outlive a restart");
        }
    }

    /// Takes a minion's resources away, because its key is gone.
    pub(super) fn forget_resources(self: &Arc<Self>, host: &MinionId) {
        if self.resources.registry.of(host).is_empty() {
            return;
        }
        self.resources.registry.set(host, Arc::default());
        let (shared, host) = (Arc::clone(self), host.clone());
        self.life.services.spawn(async move {
            let _guard = shared.resources.registering.lock().await;
            shared.save_resources(host).await;
        });
    }

    /// Reads what a single master saved before it restarted.
    pub(super) async fn load_resources(self: &Arc<Self>) {
        let Some(cachedir) = self.config.cachedir.clone() else { return };
        let shared = Arc::clone(self);
        blocking(move || {
            let is_accepted = |host: &MinionId| shared.keys.accepted(host.as_str()).is_some();
            for (host, resources) in files::read_all(&cachedir, is_accepted) {
                shared.resources.registry.set(&host, resources);
            }
        })
        .await;
    }
}
