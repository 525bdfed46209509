//! One master and its minions, which can be stopped and started.

use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use salt_transport::memory::Network;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::journal::Journal;
use crate::config::{MasterConfig, MinionConfig};
use crate::keys::{KeyRecord, KeyState, MemoryKeyStore, PrivateKey};
use crate::master::{MasterEvent, Service, Setup};
use crate::minion::Context;
use crate::{Command, Events, Failure, Jid, Map, Master, Minion, MinionId, Request, Transport};

/// The name by which minions know their master.
pub(super) const MASTER: &str = "salt";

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
    /// Whether minions keep their history and outbox on disk.
    pub(super) has_files: bool,
    pub(super) zmq_filtering: bool,
    pub(super) request_timeout: Duration,
    /// A planted bug.
    pub(super) acknowledges_early: bool,
}

impl Settings {
    pub(super) fn draw(dice: &mut Rng) -> Self {
        Self {
            transport: *dice.choice(TRANSPORTS).unwrap(),
            minions: if dice.u8(..100) == 0 { 40 } else { dice.usize(2..=4) },
            has_files: dice.u8(..8) == 0,
            zmq_filtering: dice.bool(),
            request_timeout: Duration::from_secs(dice.choice([2, 10, 60]).unwrap()),
            acknowledges_early: false,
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

/// A process: up, on its way down, or down.
pub(super) struct Node<T> {
    pub(super) up: Option<T>,
    stopping: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Node<T> {
    fn down() -> Self {
        Self { up: None, stopping: None }
    }

    fn stop<F: Future<Output = ()> + Send + 'static>(&mut self, how: impl FnOnce(T) -> F) {
        if let Some(running) = self.up.take() {
            self.stopping = Some(tokio::spawn(how(running)));
        }
    }

    /// Whether it is down, once it has got there.
    async fn may_start(&mut self) -> bool {
        if let Some(stopping) = self.stopping.take() {
            stopping.await.unwrap();
            // Aborted tasks let go of their ports when they are next scheduled.
            sleep(Duration::from_millis(10)).await;
        }
        self.up.is_none()
    }
}

pub(super) struct World {
    pub(super) settings: Settings,
    pub(super) network: Network,
    pub(super) journal: Journal,
    pub(super) master: Node<Master>,
    pub(super) minions: Vec<(MinionId, Node<Minion>)>,
    /// Callers, and readers of outcomes.
    pub(super) users: JoinSet<()>,
    saved_keys: Vec<KeyRecord>,
    files: Option<tempfile::TempDir>,
}

impl World {
    pub(super) async fn start(settings: Settings) -> Self {
        let minion = |number| (format!("web{number}").parse().unwrap(), Node::down());
        let mut world = Self {
            network: Network::new(),
            journal: Journal::new(),
            master: Node::down(),
            minions: (0..settings.minions).map(minion).collect(),
            users: JoinSet::new(),
            saved_keys: Vec::new(),
            files: settings.has_files.then(testkit::scratch),
            settings,
        };
        world.journal.note(format_args!("{:?}", world.settings));
        world.start_all().await;
        world
    }

    pub(super) async fn start_all(&mut self) {
        self.start_master(None).await;
        for index in 0..self.minions.len() {
            self.start_minion(index).await;
        }
    }

    /// Starts it if it is down, where it was or on a new host.
    pub(super) async fn start_master(&mut self, new_host: Option<&str>) {
        if !self.master.may_start().await {
            return;
        }
        new_host.into_iter().for_each(|host| self.network.point(MASTER, host));
        self.journal.master_started();
        let mut config = MasterConfig::new();
        (config.transport, config.auto_accept) = (self.settings.transport, true);
        config.zmq_filtering = self.settings.zmq_filtering;
        config.network = Some(self.network.host(MASTER));
        let journal = self.journal.clone();
        let builder = Master::builder(config)
            .key_pair(KEYS[0].clone())
            .key_store(MemoryKeyStore::from_iter(self.saved_keys.drain(..)))
            .service(Store(self.journal.clone(), self.settings.acknowledges_early))
            .route(async move |call: Request<Echo>| {
                journal.call_handled(&call);
                sleep(Duration::from_millis(call.millis)).await;
                Ok(call.number)
            });
        let journal = self.journal.clone();
        watch(builder.events(), move |event| match event {
            // The others answer the master's own `saltutil.find_job`.
            MasterEvent::Returned(r) if r.result.function() == Some("work") => {
                journal.reported((r.minion.clone(), r.result.jid.clone()));
            }
            MasterEvent::KeyChanged { minion, new: None, .. } => {
                journal.key_deleted(&minion);
            }
            _ => {}
        });
        self.master.up = Some(builder.start().await.unwrap());
    }

    /// Without `grace` it crashes.
    pub(super) fn stop_master(&mut self, grace: Option<Duration>) {
        if let Some(master) = &self.master.up {
            self.saved_keys = master.keys().list();
        }
        self.master.stop(async move |master| {
            if let Some(grace) = grace {
                master.shutdown(grace).await;
            }
        });
    }

    pub(super) async fn accept_all(&self) {
        let keys = self.master.up.as_ref().unwrap().keys();
        for (id, _) in self.minions.iter().filter(|(id, _)| keys.get(id).is_none()) {
            let key = KEYS[1].public_key().clone();
            keys.put(KeyRecord::new(id.clone(), KeyState::Accepted, key)).await.unwrap();
        }
    }

    pub(super) async fn start_minion(&mut self, index: usize) {
        let (id, node) = &mut self.minions[index];
        if !node.may_start().await {
            return;
        }
        let mut config = MinionConfig::new(id.clone(), MASTER.parse().unwrap());
        config.transport = self.settings.transport;
        config.zmq_filtering = self.settings.zmq_filtering;
        config.request_channel_timeout = self.settings.request_timeout;
        config.network = Some(self.network.host(id.as_str()));
        match &self.files {
            Some(files) => {
                (config.cachedir, config.outbox_on_disk) = (Some(files.path().into()), true)
            }
            None => self.journal.minion_forgot(id),
        }
        let journal = self.journal.clone();
        let work = async move |job: Context, (millis, padding): (u64, usize)| {
            let task = (job.session().id().clone(), job.jid().clone());
            journal.job_began(&task);
            sleep(Duration::from_millis(millis)).await;
            let answer = answer_of(&task.0, &task.1) + &" ".repeat(padding);
            journal.job_finished(task);
            Ok(answer)
        };
        let builder = Minion::builder(config).key_pair(KEYS[1].clone()).grains(Map::new());
        let (journal, id) = (self.journal.clone(), id.clone());
        watch(builder.events(), move |event| journal.minion_event(&id, event));
        node.up = Some(builder.function("work", work).start().await.unwrap());
    }

    /// Without `grace` it crashes.
    pub(super) fn stop_minion(&mut self, index: usize, grace: Option<Duration>) {
        self.minions[index].1.stop(async move |minion| {
            if let Some(grace) = grace {
                minion.shutdown(grace).await;
            }
        });
    }

    /// Stops everything, and checks that nothing is left.
    pub(super) async fn end(self) -> Journal {
        let Self { network, journal, master, minions, mut users, .. } = self;
        let all_ended = async { while users.join_next().await.is_some() {} };
        if timeout(Duration::from_mins(10), all_ended).await.is_err() {
            journal.violate("a call or a job's outcomes never ended");
        }
        journal.close();
        drop((master, minions, users));
        sleep(Duration::from_secs(1)).await;
        let left = (network.links(), tokio::runtime::Handle::current().metrics().num_alive_tasks());
        if left != (0, 0) {
            journal.violate(format_args!("links and tasks are left: {left:?}"));
        }
        journal
    }
}

fn watch<E: Send + 'static>(mut events: Events<E>, see: impl Fn(E) + Send + 'static) {
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            see(event);
        }
    });
}

/// A job cache that outlives the master. It is slow, and now and then fails.
struct Store(Journal, bool);

impl Service for Store {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let (Self(journal, acknowledges_early), master) = (self, setup.master().clone());
        setup.store_returns(async move |returned| {
            if fastrand::u8(..30) == 0 {
                return Err("the disk is full".into());
            }
            let write = sleep(Duration::from_millis(fastrand::u64(..1000))).map(move |()| {
                journal.stored((returned.minion.clone(), returned.result.jid.clone()))
            });
            match acknowledges_early {
                true => drop(tokio::spawn(async move {
                    tokio::select! { biased; () = master.closed() => {}, () = write => {} }
                })),
                false => write.await,
            }
            Ok(())
        });
        Ok(())
    }
}
