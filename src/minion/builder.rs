use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use salt_crypto::PrivateKey;
use salt_proto::{Arguments, Map, Publication};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::core::Core;
use super::history::History;
use super::jobs::{Functions, Relay, Runner, erase};
use super::link::supervise;
use super::outbox::{Outbox, Spool};
use super::profile::{Extras, Profile};
use super::uplink::Uplink;
use super::{Context, Minion, MinionEvent, Session, SharedLinks, StartError, storage};
use crate::config::MinionConfig;
use crate::runtime::events::Bus;
use crate::runtime::hook::hook;
use crate::runtime::tasks::Tasks;
use crate::{Events, Failure, Pool};

/// Sets up a [`Minion`].
///
/// ```
/// # use saltstack_sdk::{Map, Minion, config::MinionConfig, minion::Context};
/// let builder = Minion::builder(MinionConfig::new("lamp1".parse()?, "salt".parse()?))
///     .grains(Map::new().with("room", "hall"))
///     .function("math.add", async |_: Context, (a, b): (i32, i32)| Ok(a.saturating_add(b)));
/// # Ok::<(), saltstack_sdk::Failure>(())
/// ```
#[must_use]
pub struct MinionBuilder {
    config: MinionConfig,
    extras: Extras,
    functions: Functions,
    relay: Option<Relay>,
    events: Arc<Bus<MinionEvent>>,
}

impl Minion {
    /// Starts setting up a minion.
    pub fn builder(config: MinionConfig) -> MinionBuilder {
        let (functions, events) = (Functions::default(), Arc::new(Bus::new(MinionEvent::Missed)));
        MinionBuilder { config, extras: Extras::default(), functions, relay: None, events }
    }
}

impl MinionBuilder {
    /// Offers a function, in place of any of that name, even a built-in one.
    ///
    /// [`Arguments`] says how a job's arguments become `A`. An error or a panic becomes a failed
    /// return. The closure and its captures are cloned for each call.
    pub fn function<A, R, F, Fut>(mut self, name: impl Into<String>, function: F) -> Self
    where
        A: DeserializeOwned + Send + 'static,
        R: Serialize,
        F: FnOnce(Context, A) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.functions.named.insert(name.into(), erase(function));
        self
    }

    /// Takes the calls of all other functions. [`Context::function`] tells which was called.
    pub fn fallback<R, F, Fut>(mut self, function: F) -> Self
    where
        R: Serialize,
        F: FnOnce(Context, Arguments) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.functions.fallback = Some(erase(function));
        self
    }

    /// Makes the minion the side of a syndic that faces the higher master: it runs nothing, and
    /// hands every publication to `relay`, whoever it targets, with the session of the master that
    /// sent it.
    ///
    /// The link's next publication waits until `relay` returns. The start event is a syndic's, and
    /// so is the topic under `zmq_filtering`. Send results up with [`Minion::send`]. A job's
    /// `auth_list` is not checked: [`Syndic`](crate::proxy::Syndic) does that.
    pub fn relay<F, Fut>(mut self, relay: F) -> Self
    where
        F: FnOnce(Session, Publication) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.relay = Some(hook(move |(session, publication)| relay(session, publication)));
        self
    }

    /// Uses this key in place of the one in `pki_dir`.
    pub fn key_pair(mut self, key: PrivateKey) -> Self {
        self.extras.key = Some(key);
        self
    }

    /// Keeps the minion's own key in this folder. Its master's stays in `pki_dir`, so that several
    /// minions can trust the same one.
    pub fn key_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.extras.key_dir = Some(folder.into());
        self
    }

    /// Shares connections with the other minions that are given these links.
    pub fn share_links(mut self, links: &SharedLinks) -> Self {
        self.extras.shared_links = Some(links.clone());
        self
    }

    /// Does the minion's blocking work on this pool, such as that of a master in the same process.
    pub fn pool(mut self, pool: &Pool) -> Self {
        self.extras.pool = Some(pool.clone());
        self
    }

    /// Uses these grains in place of this machine's. The configured ones still override them.
    pub fn grains(mut self, grains: Map) -> Self {
        self.extras.grains = Some(grains);
        self
    }

    /// The minion's events, from the very first.
    pub fn events(&self) -> Events<MinionEvent> {
        self.events.observe()
    }

    /// Checks the settings, reads or makes the key, and starts the minion.
    ///
    /// This does not wait for a master: the minion keeps trying for as long as it runs. Dropping
    /// the future leaves nothing running.
    pub async fn start(self) -> Result<Minion, StartError> {
        let Self { config, extras, functions, relay, events } = self;
        let legacy = config.options.get("enable_legacy_startup_events")?;
        let folder = storage::folder(&config);
        let profile = Profile::load(config, extras, events).await?;
        let history = folder.as_ref().map(|folder| folder.join("history"));
        let history = History::load(history, profile.pool().clone()).await;
        let (spool, stored) = match folder.filter(|_| profile.config.outbox_on_disk) {
            Some(folder) => {
                let opened = Spool::open(folder.join("outbox"), profile.storage.clone()).await?;
                (Some(opened.0), opened.1)
            }
            None => (None, Vec::new()),
        };
        let uplink = |session: Session| {
            Arc::new(Uplink::new(session.clone(), Outbox::new(session, spool.clone())))
        };
        let uplinks: Vec<_> = Session::for_each_master(&profile).into_iter().map(uplink).collect();
        for (master, message) in stored {
            // A master that is no longer configured has most likely been renamed.
            let own = uplinks.iter().find(|uplink| *uplink.session.master() == master);
            if let Some(uplink) = own.or(uplinks.first()) {
                uplink.outbox.push(message, None);
            }
        }
        let core = Arc::new(Core {
            jobs: Runner::new(&profile.config, functions, relay, history, uplinks.clone()).into(),
            profile,
            uplinks,
            fires_legacy_start_event: legacy.unwrap_or(true),
            started: Instant::now(),
            links: Tasks::default(),
            outboxes: Tasks::default(),
            closed: CancellationToken::new(),
        });
        for uplink in core.uplinks.iter().cloned() {
            let session = &uplink.session;
            let span = info_span!("outbox", minion = %session.id(), master = %session.master());
            core.outboxes
                .spawn(Box::pin(async move { uplink.outbox.run().await }.instrument(span)));
        }
        supervise::start(&core);
        Ok(Minion::new(core))
    }
}

impl fmt::Debug for MinionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MinionBuilder")
            .field("config", &self.config)
            .field("functions", &self.functions.named.keys())
            .finish_non_exhaustive()
    }
}
