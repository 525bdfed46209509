//! One master or syndic, its minions, and any master above it.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use salt_transport::memory::Network;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::consumers::{Consumers, is_in_job_cache};
use super::journal::Journal;
use super::process::{Process, Stop};
use crate::config::{MasterConfig, MinionConfig};
use crate::keys::{KeyRecord, KeyState, MemoryKeyStore, PrivateKey};
use crate::master::{MasterBuilder, ServerLimits};
use crate::minion::{Context, MinionBuilder, MinionEvent};
use crate::proxy::Syndic;
use crate::runtime::simulated;
use crate::services::{JobCache, Syndics};
use crate::{Command, Events, Jid, Map, Master, Minion, MinionId, Request, Transport};

/// The name by which minions know their master.
pub(super) const MASTER: &str = "salt";
/// The name of the master above it, if it is a syndic.
pub(super) const TOP: &str = "top";
const SYNDIC: &str = "site";
/// One large return fits in it, and two do not.
const BURST_BUDGET: usize = 400_000;
const DRAIN_TIME: Duration = Duration::from_secs(20);

pub(super) const TRANSPORTS: &[Transport] = &[
    Transport::ZeroMq,
    Transport::Tcp,
    #[cfg(feature = "ws")]
    Transport::WebSocket,
];

/// The master's, and the one that all minions share.
static KEYS: LazyLock<[PrivateKey; 2]> =
    LazyLock::new(|| [(); 2].map(|()| PrivateKey::generate(2048).unwrap()));

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) transport: Transport,
    pub(super) minions: usize,
    pub(super) has_syndic: bool,
    /// Whether minions have a `cachedir`, and the master a job cache. A syndic always has one.
    pub(super) has_files: bool,
    pub(super) zmq_filtering: bool,
    pub(super) request_timeout: Duration,
    /// Planted bugs.
    pub(super) acknowledges_early: bool,
    pub(super) skips_syncs: bool,
}

impl Settings {
    pub(super) fn draw(dice: &mut Rng) -> Self {
        Self {
            transport: *dice.choice(TRANSPORTS).unwrap(),
            minions: if dice.u8(..100) == 0 { 40 } else { dice.usize(2..=4) },
            has_syndic: dice.u8(..3) == 0,
            has_files: dice.u8(..4) == 0,
            zmq_filtering: dice.bool(),
            request_timeout: Duration::from_secs(dice.choice([2, 10, 60]).unwrap()),
            acknowledges_early: false,
            skips_syncs: false,
        }
    }
}

/// Answered with its number, after a while.
#[derive(Serialize, Deserialize)]
pub(super) struct Echo {
    pub(super) number: u64,
    pub(super) millis: u64,
    pub(super) padding: String,
}

impl Command for Echo {
    const NAME: &'static str = "echo";
    type Reply = u64;
}

/// What the function `work` returns, before its padding.
pub(super) fn answer_of(minion: &MinionId, jid: &Jid) -> String {
    format!("{minion} {jid}")
}

/// The minions' master, and the syndic if it is part of one.
pub(super) struct Site {
    pub(super) master: Master,
    syndic: Option<Syndic>,
}

pub(super) struct World {
    pub(super) settings: Settings,
    pub(super) network: Network,
    pub(super) journal: Journal,
    pub(super) consumers: Consumers,
    pub(super) top: Process<Master>,
    pub(super) site: Process<Site>,
    pub(super) minions: Vec<(MinionId, Process<Minion>)>,
    /// Callers, and readers of outcomes.
    pub(super) users: JoinSet<()>,
    saved_keys: Vec<KeyRecord>,
    files: tempfile::TempDir,
}

impl World {
    pub(super) async fn start(settings: Settings) -> Self {
        let (journal, files) = (Journal::new(), tempfile::tempdir().unwrap());
        let cachedir = |name: &str, has_one: bool| has_one.then(|| files.path().join(name));
        let minion = |number| {
            let id = format!("web{number}");
            (id.parse().unwrap(), Process::down(cachedir(&id, settings.has_files)))
        };
        if settings.skips_syncs {
            simulated::skip_syncs();
        }
        let mut world = Self {
            network: Network::new(),
            consumers: Consumers::new(journal.clone(), settings.acknowledges_early),
            journal,
            top: Process::down(cachedir(TOP, settings.has_files)),
            site: Process::down(cachedir(MASTER, settings.has_files || settings.has_syndic)),
            minions: (0..settings.minions).map(minion).collect(),
            users: JoinSet::new(),
            saved_keys: Vec::new(),
            files,
            settings,
        };
        world.journal.note(format_args!("{:?}", world.settings));
        world.start_all().await;
        world
    }

    pub(super) fn master(&self) -> Option<&Master> {
        self.site.up.as_ref().map(|site| &site.master)
    }

    /// The master that users give their jobs to, and that stores the returns.
    pub(super) fn highest(&self) -> Option<&Master> {
        if self.settings.has_syndic { self.top.up.as_ref() } else { self.master() }
    }

    fn highest_cachedir(&self) -> Option<&Path> {
        if self.settings.has_syndic { &self.top.cachedir } else { &self.site.cachedir }.as_deref()
    }

    pub(super) async fn start_all(&mut self) {
        self.start_top().await;
        self.start_master(None).await;
        for index in 0..self.minions.len() {
            self.start_minion(index).await;
        }
    }

    fn master_on(&self, host: &str) -> MasterBuilder {
        let mut config = MasterConfig::new();
        (config.transport, config.auto_accept) = (self.settings.transport, true);
        // Salt's syndics do not work with filtering.
        config.zmq_filtering = self.settings.zmq_filtering && host == MASTER;
        (config.order_masters, config.network) = (host == TOP, Some(self.network.host(host)));
        let mut limits = ServerLimits::default();
        limits.burst_budget = BURST_BUDGET;
        let builder = Master::builder(config).key_pair(KEYS[0].clone()).limits(limits);
        if self.settings.has_syndic && host == MASTER {
            return builder;
        }
        self.journal.master_started();
        match self.highest_cachedir() {
            Some(cachedir) => builder.service(JobCache::new(cachedir).keep(None)),
            None => builder,
        }
        .service(self.consumers.clone())
    }

    fn minion_below(&self, master: &str, id: &str, host: &str) -> MinionConfig {
        let mut config = MinionConfig::new(id.parse().unwrap(), master.parse().unwrap());
        config.transport = self.settings.transport;
        config.zmq_filtering = self.settings.zmq_filtering && master == MASTER;
        config.request_channel_timeout = self.settings.request_timeout;
        config.network = Some(self.network.host(host));
        config
    }

    async fn start_top(&mut self) {
        if self.settings.has_syndic && self.top.may_start().await {
            let syndics = Syndics::new().allow(SYNDIC.parse().unwrap(), "web*");
            self.top.up = Some(self.master_on(TOP).service(syndics).start().await.unwrap());
        }
    }

    pub(super) fn stop_top(&mut self, how: Stop) {
        self.top.stop(how, async |master, grace| {
            if let Some(grace) = grace {
                master.shutdown(grace).await;
            }
        });
    }

    /// Starts it if it is down, where it was or on a new host.
    pub(super) async fn start_master(&mut self, new_host: Option<&str>) {
        if !self.site.may_start().await {
            return;
        }
        new_host.into_iter().for_each(|host| self.network.point(MASTER, host));
        let journal = self.journal.clone();
        let lower = self
            .master_on(MASTER)
            .key_store(MemoryKeyStore::from_iter(self.saved_keys.drain(..)))
            .route(async move |call: Request<Echo>| {
                journal.call_handled(&call);
                sleep(Duration::from_millis(call.millis)).await;
                Ok(call.number)
            });
        if !self.settings.has_syndic {
            self.site.up = Some(Site { master: lower.start().await.unwrap(), syndic: None });
            return;
        }
        let mut config = self.minion_below(TOP, SYNDIC, MASTER);
        config.cachedir.clone_from(&self.site.cachedir);
        let syndic = Syndic::start(lower, self.watched(config)).await.unwrap();
        self.site.up = Some(Site { master: syndic.master().clone(), syndic: Some(syndic) });
    }

    pub(super) fn stop_master(&mut self, how: Stop) {
        if let Some(master) = self.master() {
            self.saved_keys = master.keys().list();
        }
        self.site.stop(how, async |Site { master, syndic }, grace| match (grace, syndic) {
            (Some(grace), Some(syndic)) => syndic.shutdown(grace).await,
            (Some(grace), None) => master.shutdown(grace).await,
            (None, _) => {}
        });
    }

    pub(super) async fn accept_all(&self) {
        let keys = self.master().unwrap().keys();
        for (id, _) in self.minions.iter().filter(|(id, _)| keys.get(id).is_none()) {
            keys.put(accepted(id.clone())).await.unwrap();
        }
    }

    fn watched(&self, config: MinionConfig) -> MinionBuilder {
        let (journal, id) = (self.journal.clone(), config.id.clone());
        let builder = Minion::builder(config).key_pair(KEYS[1].clone()).grains(Map::new());
        let mut events: Events<MinionEvent> = builder.events();
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                journal.minion_event(&id, event);
            }
        });
        builder
    }

    pub(super) async fn start_minion(&mut self, index: usize) {
        if !self.minions[index].1.may_start().await {
            return;
        }
        let (id, process) = &self.minions[index];
        let mut config = self.minion_below(MASTER, id.as_str(), id.as_str());
        config.cachedir.clone_from(&process.cachedir);
        if config.cachedir.is_none() {
            self.journal.minion_forgot(id);
        }
        let journal = self.journal.clone();
        let work = async move |job: Context, (millis, padding): (u64, usize)| {
            let task = (job.session().id().clone(), job.jid().clone());
            journal.job_began(&task);
            sleep(Duration::from_millis(millis)).await;
            let answer = answer_of(&task.0, &task.1) + "\n" + &" ".repeat(padding);
            journal.job_finished(task);
            Ok(answer)
        };
        let minion = self.watched(config).function("work", work).start().await.unwrap();
        self.minions[index].1.up = Some(minion);
    }

    pub(super) fn stop_minion(&mut self, index: usize, how: Stop) {
        let journal = self.journal.clone();
        self.minions[index].1.stop(how, async move |minion, grace| {
            let began = Instant::now();
            if let Some(grace) = grace {
                minion.shutdown(grace).await;
            }
            if began.elapsed() >= grace.unwrap_or_default() {
                journal.minion_died(minion.id());
            }
        });
    }

    /// Cuts the power everywhere, and checks that every return is kept and nothing is left running.
    pub(super) async fn end(self) -> Journal {
        let job_cache = self.highest_cachedir().map(Path::to_owned);
        let Self { network, journal, top, site, minions, mut users, files, .. } = self;
        let all_ended = async { while users.join_next().await.is_some() {} };
        if timeout(Duration::from_mins(10), all_ended).await.is_err() {
            journal.violate("a call or a job's outcomes never ended");
        }
        // A return is announced before a slow store has it, and a syndic's outbox may hold more.
        sleep(DRAIN_TIME).await;
        journal.close();
        drop((top, site, minions, users));
        sleep(Duration::from_secs(1)).await;
        simulated::cut_power(files.path());
        for task in journal.acknowledged() {
            if job_cache.as_deref().is_some_and(|cachedir| !is_in_job_cache(cachedir, &task)) {
                journal.violate(format_args!("{task:?} was acknowledged, and is not on disk"));
            }
        }
        let left = (network.links(), tokio::runtime::Handle::current().metrics().num_alive_tasks());
        if left != (0, 0) {
            journal.violate(format_args!("links and tasks are left: {left:?}"));
        }
        journal
    }
}

pub(super) fn accepted(id: MinionId) -> KeyRecord {
    KeyRecord::new(id, KeyState::Accepted, KEYS[1].public_key().clone())
}
