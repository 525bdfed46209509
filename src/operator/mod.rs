//! A client that runs jobs and reads events on this machine's master, as the `salt` command does.
//!
//! The master can be a stock `salt-master` or one built with this library.
//!
//! Start at [`Operator`].

mod bus;
mod error;
mod publish;

use std::fmt;
use std::sync::Arc;

pub use bus::OperatorEvent;
pub use error::ConnectError;
pub use salt_proto::{BusEvent, EventKind, KeyAction};

use crate::config::MasterConfig;
use crate::master::{JobHistory, JobStore, Outcomes, PublishError};
use crate::services::{JobCache, MinionCache};
use crate::{Events, Failure, Job, Map, MinionId};
use publish::Client;

/// A client that runs jobs and reads events on this machine's master, as the `salt` command does.
///
/// It uses the master's request port and its local event sockets. Clones are cheap. It disconnects
/// once every clone and every [`Outcomes`] from it is dropped, and its batched jobs have ended.
///
/// ```no_run
/// use saltstack_sdk::config::MasterConfig;
/// use saltstack_sdk::operator::Operator;
/// use saltstack_sdk::{Job, Target};
///
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let operator = Operator::connect(MasterConfig::load("/etc/salt")?).await?;
/// let mut outcomes = operator.publish(Job::new(Target::glob("*"), "test.ping")).await?;
/// while let Some(outcome) = outcomes.next().await {
///     println!("{outcome:?}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Operator {
    client: Arc<Client>,
    history: JobHistory,
}

impl Operator {
    /// Connects to the event bus of the master that has this configuration. If the master restarts,
    /// it connects again by itself.
    ///
    /// Dropping the future gives up connecting.
    pub async fn connect(config: MasterConfig) -> Result<Self, ConnectError> {
        let history = match config.cachedir {
            Some(_) => JobHistory::new(JobCache::from_config(&config)?),
            None => JobHistory::default(),
        };
        Ok(Self { client: Arc::new(Client::connect(config).await?), history })
    }

    /// Reads past jobs from this store, for a master that does not keep them in Salt's job cache.
    #[must_use]
    pub fn job_store(self, store: impl JobStore) -> Self {
        Self { history: JobHistory::new(store), ..self }
    }

    /// Sends a job as the running user, and gives its outcomes as they come.
    ///
    /// This process sends the batches of a batched job, so they end with it. If the future is
    /// dropped, the job may still go out.
    pub async fn publish(&self, job: Job) -> Result<Outcomes, PublishError> {
        Outcomes::of(&self.client, job).await
    }

    /// Past jobs and their returns, from the job cache in the master's `cachedir`.
    pub fn jobs(&self) -> JobHistory {
        self.history.clone()
    }

    /// The grains that the master has cached for a minion, if any. Dropping the future changes nothing.
    pub async fn grains(&self, minion: &MinionId) -> Result<Option<Map>, Failure> {
        self.read_cache(minion, MinionCache::grains).await
    }

    /// What a minion has in the mine, by function, whoever may read it there. Dropping the future
    /// changes nothing.
    pub async fn mine(&self, minion: &MinionId) -> Result<Map, Failure> {
        self.read_cache(minion, MinionCache::mine).await
    }

    async fn read_cache<T: Send + 'static>(
        &self,
        minion: &MinionId,
        read: fn(&MinionCache, &MinionId) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (listener, minion) = (Arc::clone(&self.client.listener), minion.clone());
        let work = move || {
            let cache = MinionCache::of(&listener.config)?;
            read(
                &cache.ok_or_else(|| listener.config.options.invalid("cachedir", "a folder"))?,
                &minion,
            )
        };
        self.client.listener.pool.io(work).await
    }

    /// What happens on the master from now on, for a reader that only observes: if it falls far
    /// behind it gets [`OperatorEvent::Missed`], and it delays nothing.
    pub fn events(&self) -> Events<OperatorEvent> {
        self.client.listener.events.observe()
    }

    /// What happens on the master from now on, for a reader that must see every event.
    ///
    /// While this reader is 16 MiB behind, further events wait at the master, and so do the returns
    /// of this operator's own jobs. If it then reads nothing for 30 seconds, it is treated like a
    /// reader of [`events`](Self::events) until it reads again.
    pub fn subscribe(&self) -> Events<OperatorEvent> {
        self.client.listener.events.subscribe()
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operator").field(self.client.requests.endpoint()).finish()
    }
}
