//! From a builder to a running master.

use std::net::TcpListener;
use std::sync::{Arc, Weak};

use salt_crypto::PrivateKey;
use salt_proto::Command;
use salt_proto::commands::PillarRequest;
use salt_transport::{Capacity, Listener, Publisher, RequestServer};

use super::backplane::nats::{self as cluster, Joined};
use super::minions::presence;
use super::secrets::Vault;
use super::shared::{AbortOnDrop, Running};
use super::{Master, MasterBuilder, MasterEvent, Ports, Setup, Shared, StartError};
use crate::Pool;
use crate::config::{MasterConfig, Part};
use crate::keys::{AnyKeyStore, DirectoryKeyStore, Gate, KeyChange, Keys, MemoryKeyStore};
use crate::master::minions::resources::Resources;
use crate::master::requests::dispatch::Dispatcher;
use crate::runtime::tasks::catch_panic;

pub(crate) async fn start(builder: MasterBuilder) -> Result<Master, StartError> {
    let MasterBuilder { config, events, mut faults, .. } = builder;
    faults.note(config.options.check(Part::Master));
    faults.finish().map_err(|error| config.options.with_later_refusals(error, Part::Master))?;
    let pool = Pool::new();
    let (keys, vault, joined) =
        secrets(&config, builder.key_store, builder.key_pair, &pool).await?;
    // Before the services, so that a second master fails without touching the first one's files.
    let listeners = listen(&config, builder.listeners).await?;
    let (resources, master_id) = (Resources::new(&config)?, config.options.get("master_id")?);
    let shared = Arc::new_cyclic(|shared| Shared {
        managed_keys: announcing(&keys, Weak::clone(shared)),
        ports: listeners.iter().map(|(ports, _)| *ports).collect(),
        roster: Default::default(),
        resources,
        master_id,
        followers: Default::default(),
        jids: Default::default(),
        serial: Default::default(),
        hasher: Default::default(),
        life: Default::default(),
        pool,
        cluster: joined.as_ref().map(|joined| Arc::clone(&joined.membership)),
        config,
        keys,
        vault,
        events,
    });
    let owner = Arc::new(AbortOnDrop(Arc::clone(&shared)));
    let weak = Arc::downgrade(&shared);
    shared
        .keys
        .on_change(move |change| weak.upgrade().into_iter().for_each(|s| s.key_changed(change)));

    let mut setup = Setup::new(Master { shared: Arc::clone(&shared), _owner: None });
    for service in builder.services {
        let started = catch_panic(service(&mut setup)).await;
        started.map_err(|failure| StartError::Service(failure.into_inner()))?;
    }
    let Setup { master, router, hooks, tasks } = setup;
    hooks.check().map_err(|failure| StartError::Service(failure.into_inner()))?;
    let router = router.overridden_by(builder.router);
    if !router.routes.contains_key(PillarRequest::NAME) {
        shared.config.options.check(Part::Pillar)?;
    }
    let gate =
        Gate::new(shared.keys.clone(), &shared.config, builder.accept_hook, shared.pool.clone());
    let dispatcher = Dispatcher::new(master, router.with_built_in(), gate);

    let (options, capacity) = (shared.config.link_options(), Capacity::new(builder.limits));
    let (mut publishers, mut request_ports) = (Vec::new(), Vec::new());
    for (ports, [requests, publishes]) in listeners {
        let dispatcher = Arc::clone(&dispatcher);
        let identify = move |hello, peer| presence::identify(&dispatcher, &hello, peer);
        let filtering = shared.config.zmq_filtering;
        publishers.push(Publisher::start(
            publishes,
            options.clone(),
            capacity.clone(),
            filtering,
            identify,
        ));
        request_ports.push((ports, requests));
    }
    let serve = |(ports, listener): (Ports, Listener)| {
        tracing::info!(transport = %ports.transport, requests = %ports.requests, publishes = %ports.publishes, "listening");
        let dispatcher = Arc::clone(&dispatcher);
        let receive = move |incoming| dispatcher.receive(incoming, ports.publishes.port());
        RequestServer::start(listener, options.clone(), capacity.clone(), receive)
    };
    let keeps_minion_data = !hooks.check_minion_data.is_empty();
    // Requests are served only once there is a way to publish.
    shared.set_running(Running { hooks, publishers });
    if let Some(joined) = joined {
        joined.start(&shared).await?;
    } else {
        if !keeps_minion_data {
            shared.roster.forgotten.get_or_init(|| shared.keys.accepted_ids());
        }
        shared.load_resources().await;
        shared.spawn_until_closing(shared.keys.follow());
        shared.spawn_until_closing(Arc::clone(&shared).rotate_on_time());
        shared.spawn_until_closing(Arc::clone(&shared).rotate_on_request());
    }
    if shared.config.options.get("ping_on_rotate")? == Some(true) {
        shared.spawn_until_closing(Arc::clone(&shared).ping_on_rotate(shared.events.observe()));
    }
    shared.open(request_ports.into_iter().map(serve).collect());
    tasks.into_iter().for_each(|task| shared.life.services.spawn(task));
    Ok(Master { shared, _owner: Some(owner) })
}

fn announcing(keys: &Keys, shared: Weak<Shared>) -> Keys {
    keys.observed(move |minion, action| {
        if let Some(shared) = shared.upgrade() {
            shared.events.emit(MasterEvent::KeyManaged { minion: minion.clone(), action });
        }
    })
}

async fn secrets(
    config: &MasterConfig,
    own_store: Option<AnyKeyStore>,
    key_pair: Option<PrivateKey>,
    pool: &Pool,
) -> Result<(Keys, Vault, Option<Joined>), StartError> {
    let Some(cluster) = &config.nats_cluster else {
        if config.pki_dir.is_some()
            && (own_store.is_none() || key_pair.is_none() || config.master_sign_pubkey)
        {
            config.options.check(Part::MasterKeys)?;
        }
        let keys = Keys::open_any(key_store(config, own_store, pool).await?).await?;
        return Ok((keys, Vault::open(config, key_pair).await?, None));
    };
    cluster.check(&config.options)?;
    config.options.check(Part::MasterKeys)?;
    if own_store.is_some() {
        return Err(StartError::Cluster(
            "a cluster keeps its minions' keys itself: give it no key store".into(),
        ));
    }
    let (keys, vault, joined) = Box::pin(cluster::join(config, cluster, key_pair)).await?;
    Ok((keys, vault, Some(joined)))
}

async fn key_store(
    config: &MasterConfig,
    own: Option<AnyKeyStore>,
    pool: &Pool,
) -> Result<AnyKeyStore, StartError> {
    Ok(match (own, &config.pki_dir) {
        (Some(store), _) => store,
        (None, None) => AnyKeyStore::new(MemoryKeyStore::new()),
        (None, Some(folder)) => {
            AnyKeyStore::new(DirectoryKeyStore::open_in(folder, pool.clone()).await?)
        }
    })
}

async fn listen(
    config: &MasterConfig,
    bound: Option<[TcpListener; 2]>,
) -> Result<Vec<(Ports, [Listener; 2])>, StartError> {
    let mut bound = bound.into_iter().flatten();
    let mut listeners = Vec::new();
    for binder in config.binders().await? {
        let mut open = |address| {
            let listener = binder.listen(address, bound.next());
            listener.map_err(|source| StartError::Listen { address, source })
        };
        let pair = [open(binder.requests)?, open(binder.publishes)?];
        let [requests, publishes] = pair.each_ref().map(Listener::local_addr);
        listeners.push((Ports { transport: binder.transport, requests, publishes }, pair));
    }
    Ok(listeners)
}

impl Shared {
    pub(crate) fn spawn_until_closing(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.life.closing.clone().run_until_cancelled_owned(task);
        self.life.services.spawn(async { _ = task.await });
    }

    fn key_changed(self: &Arc<Self>, change: &KeyChange) {
        if change.revoked {
            if self.config.rotate_aes_key {
                self.vault.retire_publish_key();
            }
            self.roster.remove(change.id.as_str());
            self.forget_resources(&change.id);
            for running in self.running().iter() {
                running.publishers.iter().for_each(|publisher| publisher.disconnect(&change.id));
            }
        }
        let KeyChange { id, old, new, .. } = change;
        self.events.emit(MasterEvent::KeyChanged { minion: id.clone(), old: *old, new: *new });
    }
}
