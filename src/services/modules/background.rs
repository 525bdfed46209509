//! What runs without a request: chores that repeat, and daemons such as the reactor.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all, try_join_all};
use salt_proto::{Excerpt, Value};
use salt_transport::Backoff;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::channel::Message;
use super::helpers::{Helpers, Task};
use super::launcher::{Helper, Python};
use super::{log, metrics};
use crate::runtime::tasks::FOREVER;
use crate::{Failure, Master};

/// How long requests wait for the first fetch. A stock minion waits for a minute.
const FIRST_FETCH: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Salt's own master starts an engine again within this time.
const LONGEST_RESTART: Duration = Duration::from_secs(10);
/// The pool of daemons, in metrics.
const DAEMONS: &str = "daemons";

/// What `helper/check.py` has found.
#[derive(Default, Deserialize)]
pub(super) struct Plan {
    chores: Vec<Chore>,
    daemons: Vec<Daemon>,
}

#[derive(Deserialize)]
struct Chore {
    name: String,
    /// The pause between two rounds.
    seconds: f64,
    /// `files` or `pillar`, if that is incomplete until the first round has ended.
    fetches: Option<String>,
}

#[derive(Deserialize)]
struct Daemon {
    index: u32,
    name: String,
    /// Whether it reads the event socket.
    listens: bool,
}

pub(super) struct Background {
    pub(super) master: Master,
    pub(super) python: Arc<Python>,
    pub(super) chores: Arc<Helpers>,
    pub(super) plan: Plan,
    pub(super) keeps_tokens: bool,
    pub(super) timeout: Duration,
    pub(super) fetched: Fetched,
}

/// Each is cancelled once the first fetches of its kind have ended, or have taken too long.
#[derive(Clone, Default)]
pub(super) struct Fetched {
    pub(super) files: CancellationToken,
    pub(super) pillar: CancellationToken,
}

impl Background {
    /// Starts the daemons that listen, so that they miss none of the master's first events. The
    /// future runs everything, until the master has stopped serving.
    pub(super) async fn start(self) -> Result<impl Future<Output = ()> + Send, Failure> {
        if self.master.config().nats_cluster.is_some() && !self.plan.daemons.is_empty() {
            warn!(
                "Salt's reactor, engines, schedule and event returners act for the whole cluster; set them on one member only"
            );
        }
        let first = self.plan.daemons.iter().map(async |daemon| match daemon.listens {
            true => self.launch(daemon).await.map(Some),
            false => Ok(None),
        });
        let first = try_join_all(first).await?;
        Ok(async move {
            let daemons =
                self.plan.daemons.iter().zip(first).map(|(it, first)| self.keep(it, first));
            let chores = async {
                tokio::select! {
                    () = self.do_chores() => {}
                    () = self.master.closing() => {}
                }
                self.fetched.files.cancel();
                self.fetched.pillar.cancel();
            };
            join(join_all(daemons), chores).await;
            served(&self.master).await;
        })
    }

    async fn do_chores(&self) {
        let fetches = self.plan.chores.iter().map(|_| CancellationToken::new()).collect::<Vec<_>>();
        let chores = (0_u32..).zip(&self.plan.chores).zip(&fetches);
        let chores = chores.map(async |((index, Chore { name, seconds, .. }), fetched)| {
            let pause = Duration::try_from_secs_f64(*seconds).unwrap_or_default();
            loop {
                let task = Task::new("run_chore", name).with("index", index);
                if let Err(error) =
                    self.chores.call(task.with("keeps_tokens", self.keeps_tokens)).await
                {
                    warn!(%error, "periodic work failed");
                }
                fetched.cancel();
                sleep(pause.clamp(SHORTEST_PAUSE, FOREVER)).await;
            }
        });
        let first = async |kind: &str, all_fetched: &CancellationToken| {
            let all = self.plan.chores.iter().zip(&fetches);
            let own = all.filter(|(chore, _)| chore.fetches.as_deref() == Some(kind));
            if timeout(FIRST_FETCH, join_all(own.map(|(_, it)| it.cancelled()))).await.is_err() {
                warn!(
                    "the first fetch of {kind} has taken {FIRST_FETCH:?}; serving what is cached"
                );
            }
            all_fetched.cancel();
        };
        let Fetched { files, pillar } = &self.fetched;
        join(join_all(chores), join(first("files", files), first("pillar", pillar))).await;
    }

    async fn launch(&self, daemon: &Daemon) -> Result<Helper, Failure> {
        let launch = async {
            let mut helper = self.python.helper(&daemon.name).await?;
            let task = Task::new("run_daemon", &daemon.name).with("index", daemon.index);
            helper
                .channel
                .send(task.with("seconds", self.timeout.as_secs_f64()).into_message())
                .await?;
            answer(&mut helper).await.map(|()| helper)
        };
        let launched = timeout(self.timeout.max(FIRST_FETCH), launch).await;
        let launched = launched.unwrap_or_else(|_| Err("it did not become ready".into()));
        launched.map_err(|cause| format!("{}: {cause}", Excerpt::of(&daemon.name)).into())
    }

    /// Starts a daemon again whenever it ends.
    async fn keep(&self, daemon: &Daemon, mut running: Option<Helper>) {
        let _counted = metrics::helper_running(DAEMONS);
        let mut backoff = Backoff::new(SHORTEST_PAUSE, LONGEST_RESTART);
        let restart = async {
            loop {
                let began = Instant::now();
                let ended = async {
                    let helper = match &mut running {
                        Some(helper) => helper,
                        None => running.insert(self.launch(daemon).await?),
                    };
                    answer(helper).await
                };
                match (ended.await, Excerpt::of(&daemon.name)) {
                    (Ok(()), name) => info!("{name} has ended, and will be started again"),
                    (Err(error), name) => {
                        warn!(%error, "{name} has failed, and will be started again")
                    }
                }
                metrics::helper_lost(DAEMONS, "ended");
                running = None;
                backoff.reset_after(began.elapsed());
                sleep(backoff.next_delay()).await;
            }
        };
        tokio::select! {
            biased;
            () = self.master.closing() => {}
            () = restart => {}
        }
        // Told that the last event has been fired, it ends once it has dealt with them all.
        if let Some(helper) = running.as_mut().filter(|_| daemon.listens) {
            served(&self.master).await;
            let _ = helper.channel.send(Value::Nil).await;
            let _ = answer(helper).await;
        }
    }
}

/// Resolves when a master that is stopping has no request left, and so its events have ended.
async fn served(master: &Master) {
    let mut events = master.events();
    while events.next().await.is_some() {}
}

/// A daemon answers once when it is ready, and again if it ends.
async fn answer(helper: &mut Helper) -> Result<(), Failure> {
    loop {
        match helper.channel.receive().await.map_err(|_| "its helper ended")? {
            Message::Done(result) => {
                return result.map(drop).map_err(|text| log::escaped(&text).into());
            }
            Message::At(_) | Message::Retire => {}
        }
    }
}
