//! A client of a running master on this machine, stock or ours: what the `salt` command is.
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
use crate::master::{Outcomes, PublishError};
use crate::{Events, Job};
use publish::Client;

/// Runs jobs on a master and reads its events, through its request port and its local sockets.
/// Clones are cheap, and the last one disconnects when its jobs' outcomes are dropped too.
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
pub struct Operator(Arc<Client>);

impl Operator {
    /// Connects to the event bus of the master that has this configuration. If the master restarts,
    /// it connects again by itself.
    ///
    /// Dropping the future gives up connecting.
    pub async fn connect(config: MasterConfig) -> Result<Self, ConnectError> {
        Ok(Self(Arc::new(Client::connect(config).await?)))
    }

    /// Sends a job as the running user, and gives its outcomes as they come.
    ///
    /// If the future is dropped, the job may still go out.
    pub async fn publish(&self, job: Job) -> Result<Outcomes, PublishError> {
        Outcomes::of(&self.0, job).await
    }

    /// What happens on the master from now on, for a reader that only observes: if it falls far
    /// behind it gets [`OperatorEvent::Missed`], and it delays nothing.
    pub fn events(&self) -> Events<OperatorEvent> {
        self.0.listener.events.observe()
    }

    /// What happens on the master from now on, for a reader that must see every event.
    ///
    /// While this reader is 16 MiB behind, further events wait at the master, and so do the returns
    /// of this operator's own jobs. If it then reads nothing for 30 seconds, it is treated like a
    /// reader of [`events`](Self::events) until it reads again.
    pub fn subscribe(&self) -> Events<OperatorEvent> {
        self.0.listener.events.subscribe()
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operator").field(self.0.requests.endpoint()).finish()
    }
}
