use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_core::Stream;
use salt_crypto::PrivateKey;
use salt_proto::{Arguments, Map, Publication};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, warn_span};

use super::background::{self, Beacons, Startup};
use super::core::Core;
use super::history::History;
use super::jobs::{Offer, Relay, Runner, erase};
use super::link::supervise;
use super::outbox::{Outbox, Spool};
use super::profile::{Extras, Profile};
use super::uplink::Uplink;
use super::{
    Context, Minion, MinionEvent, Session, SharedLinks, StartError, functions, preflight, storage,
};
use crate::config::{ConfigError, MinionConfig};
use crate::runtime::events::Bus;
use crate::runtime::hook::hook;
use crate::runtime::tasks::Tasks;
use crate::{Events, Failure, Pool};

/// Collects a minion's functions, grains and key, and then starts the [`Minion`].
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
    functions: Offer,
    #[cfg(all(unix, feature = "salt-call"))]
    salt: Option<super::SaltCall>,
    beacons: Beacons,
    relay: Option<Relay>,
    events: Arc<Bus<MinionEvent>>,
}

impl Minion {
    /// Starts setting up a minion.
    pub fn builder(config: MinionConfig) -> MinionBuilder {
        MinionBuilder {
            config,
            extras: Extras::default(),
            functions: Offer::default(),
            #[cfg(all(unix, feature = "salt-call"))]
            salt: None,
            beacons: Beacons::default(),
            relay: None,
            events: Arc::new(Bus::new(MinionEvent::Missed)),
        }
    }
}

impl MinionBuilder {
    /// Offers a function, in place of any of that name, even a built-in or standard one.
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

    /// Gives a function the text that `sys.doc` shows. A function that the fallback takes is then
    /// listed too.
    pub fn describe(mut self, name: impl Into<String>, description: impl Into<String>) -> Self {
        self.functions.descriptions.insert(name.into(), description.into());
        self
    }

    /// Offers the functions that operators expect of every minion, with Salt's arguments and
    /// results. They are the common ones of `test`, `sys`, `grains`, `pillar`, `config`, `match`,
    /// `mine` and `event`, with `cp.get_file` and `saltutil.refresh_grains`. The job
    /// `sys.list_functions` lists them on a running minion.
    ///
    /// They run no commands. But `cp.get_file` writes any file that the process may write, and
    /// `config.get` reads any option.
    pub fn standard_functions(mut self) -> Self {
        self.functions.standard.extend(functions::STANDARD);
        self
    }

    /// Offers `cmd.run`, `cmd.run_all` and `cmd.retcode`. A master can then run any command as
    /// this process's user, as far as `cmd_whitelist_glob` and `cmd_blacklist_glob` allow.
    #[cfg(all(unix, feature = "cmd"))]
    pub fn commands(mut self) -> Self {
        self.functions.standard.push(functions::cmd::FUNCTIONS);
        self
    }

    /// Hands the calls that nothing else takes to the host's own Salt, which also adds its grains.
    ///
    /// A master can then run every one of Salt's functions, and so any command.
    #[cfg(all(unix, feature = "salt-call"))]
    pub fn salt_on_demand(mut self, salt: super::SaltCall) -> Self {
        self.salt = Some(salt);
        self
    }

    /// Offers a beacon: a stream of events for the master, which runs while `beacons` in the
    /// options or the pillar has an entry of this name.
    ///
    /// `start` takes the entry's settings, and is called again when they change. Each event must
    /// be a map or a struct. Its field `tag`, if it has one, ends the event's tag,
    /// `salt/beacon/<id>/<name>/`. An error is logged, and the stream goes on.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use futures_util::stream;
    /// # use saltstack_sdk::{Map, Minion, config::MinionConfig};
    /// #[derive(Clone, Copy, serde::Deserialize)]
    /// struct Heartbeat {
    ///     interval: u64,
    /// }
    ///
    /// # let config = MinionConfig::new("lamp1".parse()?, "salt".parse()?);
    /// let builder = Minion::builder(config).beacon("heartbeat", |settings: Heartbeat| {
    ///     stream::unfold(0_u64, move |beats| async move {
    ///         tokio::time::sleep(Duration::from_secs(settings.interval)).await;
    ///         Some((Ok(Map::new().with("beats", beats)), beats + 1))
    ///     })
    /// });
    /// # Ok::<(), saltstack_sdk::Failure>(())
    /// ```
    pub fn beacon<C, E, S>(
        mut self,
        name: impl Into<String>,
        start: impl Fn(C) -> S + Send + Sync + 'static,
    ) -> Self
    where
        C: DeserializeOwned,
        E: Serialize,
        S: Stream<Item = Result<E, Failure>> + Send + 'static,
    {
        self.beacons.insert(name.into(), start);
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
    /// `auth_list` is not checked: `proxy::Syndic` does that.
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
        self.extras.grains.given = Some(grains);
        self
    }

    /// Adds grains whenever they are collected. The provider is given those that came before it.
    ///
    /// The configured grains stay on top. If the provider fails or takes over two minutes, a
    /// warning is logged and its last answer stands.
    pub fn grain_provider<F, Fut>(mut self, provider: F) -> Self
    where
        F: FnOnce(Arc<Map>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Map, Failure>> + Send + 'static,
    {
        self.extras.grains.providers.push(hook(provider));
        self
    }

    /// Has `grains.setval` and its relatives keep their grains in this file, and not in the
    /// configuration's `grains` file, which other minions may share.
    pub fn grains_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.extras.grains.file = Some(path.into());
        self
    }

    /// The minion's events, from the very first.
    pub fn events(&self) -> Events<MinionEvent> {
        self.events.observe()
    }

    /// Checks the options as [`start`](Self::start) would, and changes nothing. What the minion
    /// would ignore is logged as a warning.
    ///
    /// It gives the functions that the mine, the schedule and `startup_states` in the options
    /// name, and that only Salt on demand could run.
    pub fn check(&self) -> Result<BTreeSet<String>, ConfigError> {
        preflight::check(&self.config, &self.functions, &self.beacons)
    }

    /// Checks the settings, reads or makes the key, and starts the minion.
    ///
    /// This does not wait for a master: the minion keeps trying for as long as it runs. Dropping
    /// the future leaves nothing running.
    pub async fn start(self) -> Result<Minion, StartError> {
        Box::pin(self.launch()).await
    }

    #[cfg_attr(not(all(unix, feature = "salt-call")), expect(unused_mut))]
    async fn launch(mut self) -> Result<Minion, StartError> {
        #[cfg(all(unix, feature = "salt-call"))]
        let salt = match self.salt.take() {
            Some(salt) => {
                Some(salt.install(&self.config, &mut self.extras, &mut self.functions).await?)
            }
            None => None,
        };
        let Self { config, extras, functions, beacons, relay, events, .. } = self;
        let startup = Startup::of(&config.options)?;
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
        let no_master = || profile.config.options.invalid("master", "at least one master");
        let first_uplink = uplinks.first().cloned().ok_or_else(no_master)?;
        let jobs = Runner::new(&profile.config, functions, relay, history, uplinks.clone())?.into();
        for (master, message) in stored {
            // A master that is no longer configured has most likely been renamed.
            let own = uplinks.iter().find(|uplink| *uplink.session.master() == master);
            own.unwrap_or(&first_uplink).outbox.push(message, None);
        }
        let core = Arc::new(Core {
            jobs,
            profile,
            uplinks,
            first_uplink,
            #[cfg(feature = "schedule")]
            jids: Default::default(),
            started: Instant::now(),
            links: Tasks::default(),
            outboxes: Tasks::default(),
            closed: CancellationToken::new(),
        });
        for uplink in core.uplinks.iter().cloned() {
            let session = &uplink.session;
            let span = warn_span!("outbox", minion = %session.id(), master = %session.master());
            core.outboxes
                .spawn(Box::pin(async move { uplink.outbox.run().await }.instrument(span)));
        }
        // From here on, dropping the future stops the tasks.
        let minion = Minion::new(Arc::clone(&core));
        #[cfg(all(unix, feature = "salt-call"))]
        if let Some(salt) = salt {
            super::salt_call::bus::start(&core, salt).await;
        }
        supervise::start(&core);
        if core.jobs.relay.is_none() {
            background::start(&core, beacons, startup);
        }
        Ok(minion)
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
