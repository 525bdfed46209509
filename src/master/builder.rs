use std::fmt;
use std::net::TcpListener;
use std::sync::Arc;

use salt_crypto::PrivateKey;
use salt_proto::commands::PillarRequest;
use salt_proto::{Command, Value};
use salt_transport::ServerLimits;
use serde::Serialize;

use super::{JobStore, Master, MasterEvent, Next, Published, Raw, Request, Service, Setup};
use crate::config::{ConfigError, Faults, MasterConfig};
use crate::keys::{AcceptHook, AnyKeyStore, Applicant, KeyStore, Verdict};
use crate::master::requests::{Route, Router};
use crate::runtime::events::Bus;
use crate::runtime::failure::BoxFuture;
use crate::runtime::hook::hook;
use crate::{Events, Failure};

type StartService =
    Box<dyn for<'a> FnOnce(&'a mut Setup) -> BoxFuture<'a, Result<(), Failure>> + Send>;

fn set_up(register: impl FnOnce(&mut Setup) -> &mut Setup + Send + 'static) -> StartService {
    Box::new(|setup| {
        register(setup);
        Box::pin(std::future::ready(Ok(())))
    })
}

/// Collects a master's handlers, services and stores, and then starts the [`Master`].
///
/// ```
/// # use saltstack_sdk::{Map, Master, Request, commands::PillarRequest, config::MasterConfig};
/// let builder = Master::builder(MasterConfig::new())
///     .pillar(async |r: Request<PillarRequest>| Ok(Map::new().with("name", r.minion())))
///     .layer(async |request, next| {
///         println!("{} asks for {}", request.minion(), request.name());
///         next.run(request).await
///     });
/// ```
///
/// With nothing added, a master signs minions in, gives them an empty pillar, and takes their
/// returns and events. Any other request fails in a way that is safe for stock minions.
///
/// Handlers are async closures. Their captures are cloned for each call, so share large ones with
/// an `Arc`. They run concurrently, and one that fails or panics fails only its own request.
#[must_use]
pub struct MasterBuilder {
    pub(super) config: MasterConfig,
    pub(super) limits: ServerLimits,
    pub(super) listeners: Option<[TcpListener; 2]>,
    pub(super) key_pair: Option<PrivateKey>,
    pub(super) key_store: Option<AnyKeyStore>,
    pub(super) accept_hook: Option<AcceptHook>,
    pub(super) router: Router,
    pub(super) services: Vec<StartService>,
    pub(super) events: Bus<MasterEvent>,
    pub(super) faults: Faults,
}

impl Master {
    /// Begins to put a master together.
    pub fn builder(config: MasterConfig) -> MasterBuilder {
        MasterBuilder {
            config,
            limits: ServerLimits::default(),
            listeners: None,
            key_pair: None,
            key_store: None,
            accept_hook: None,
            router: Router::default(),
            services: Vec::new(),
            events: Bus::new(MasterEvent::Missed),
            faults: Faults::default(),
        }
    }
}

impl MasterBuilder {
    /// Handles a command, in place of any service's or built-in handler for it.
    ///
    /// A repeated request is answered from a bounded cache, so a handler runs *at least* once. When
    /// a command of your own fails, the minion is told why. When one of Salt's fails, it is told
    /// only that it failed.
    ///
    /// The master always does its own part in a return, an event or a registration of resources.
    /// A handler for one of those runs afterwards, and gets only what the master has accepted.
    pub fn route<C: Command, F, Fut>(mut self, handler: F) -> Self
    where
        F: FnOnce(Request<C>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<C::Reply, Failure>> + Send + 'static,
    {
        self.router.add(Route::typed(handler));
        self
    }

    /// Handles every command that has no route. Its result is the whole reply.
    ///
    /// Fail for what you do not know: to a file request, a stock minion takes any reply for the
    /// content.
    pub fn fallback<F, Fut>(mut self, handler: F) -> Self
    where
        F: FnOnce(Request<Raw>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        self.router.fallback = Some(Arc::new(Route::untyped(handler)));
        self
    }

    /// Wraps every handler, to observe or refuse requests. The first layer added is the outermost.
    pub fn layer<F, Fut>(mut self, layer: F) -> Self
    where
        F: FnOnce(Request<Raw>, Next) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        self.router.layers.push(hook(move |(request, next)| layer(request, next)));
        self
    }

    /// Supplies each minion's pillar: anything that serializes as a map.
    ///
    /// After a failure the minion gets a pillar with `_errors`, which stops its states.
    pub fn pillar<P: Serialize, F, Fut>(mut self, source: F) -> Self
    where
        F: FnOnce(Request<PillarRequest>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<P, Failure>> + Send + 'static,
    {
        self.router.add(Route::pillar(source));
        self
    }

    /// Adds a service. They start in the order added.
    pub fn service(mut self, service: impl Service) -> Self {
        self.services.push(Box::new(|setup| Box::pin(service.start(setup))));
        self
    }

    /// Adds a service that was made from the configuration, or keeps its error for
    /// [`start`](Self::start), which then reports the faults of all services in one message.
    pub fn try_service(mut self, service: Result<impl Service, ConfigError>) -> Self {
        match self.faults.note(service) {
            Some(service) => self.service(service),
            None => self,
        }
    }

    /// Keeps minion keys here, instead of in `pki_dir` or, without one, in memory.
    pub fn key_store(self, store: impl KeyStore) -> Self {
        Self { key_store: Some(AnyKeyStore::new(store)), ..self }
    }

    /// Keeps jobs and their returns here, as well as in any service's store. This is the one that
    /// [`Master::jobs`] reads.
    pub fn job_store(mut self, store: impl JobStore) -> Self {
        self.services.insert(0, set_up(|setup| setup.job_store(store)));
        self
    }

    /// Sees each job before it goes out, as [`Setup::before_publish`] does.
    pub fn before_publish<F, Fut>(mut self, handler: F) -> Self
    where
        F: FnOnce(Arc<Published>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.services.push(set_up(|setup| setup.before_publish(handler)));
        self
    }

    /// Decides on each key that the configuration leaves pending, for example by asking an
    /// inventory. A failure, or no answer within ten seconds, leaves it pending.
    pub fn decide_keys<F, Fut>(self, decide: F) -> Self
    where
        F: FnOnce(Applicant) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Verdict, Failure>> + Send + 'static,
    {
        Self { accept_hook: Some(AcceptHook::new(decide)), ..self }
    }

    /// Uses this key pair, instead of the one in `pki_dir` or, without one, a new one.
    pub fn key_pair(self, key: PrivateKey) -> Self {
        Self { key_pair: Some(key), ..self }
    }

    /// Serves `transport` on sockets that are listening already, instead of on `ret_port` and
    /// `publish_port`.
    pub fn listeners(self, requests: TcpListener, publishes: TcpListener) -> Self {
        Self { listeners: Some([requests, publishes]), ..self }
    }

    /// Changes the limits on connections and buffers.
    pub fn limits(self, limits: ServerLimits) -> Self {
        Self { limits, ..self }
    }

    /// The settings that the master will start with.
    pub fn config(&self) -> &MasterConfig {
        &self.config
    }

    /// The events of the master that this builder will start, from the very first.
    pub fn events(&self) -> Events<MasterEvent> {
        self.events.observe()
    }
}

impl fmt::Debug for MasterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MasterBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
