//! A client of a running master on this machine, stock or ours: what the `salt` command is.
//!
//! Start at [`Operator`].

mod bus;
mod error;
mod publish;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

pub use bus::OperatorEvent;
pub use error::ConnectError;
use parking_lot::Mutex;
pub use salt_proto::{BusEvent, EventKind, KeyAction};
use salt_transport::RequestClient;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::MasterConfig;
use crate::master::{Followers, JidSource, Outcomes, PublishError};
use crate::runtime::events::Bus;
use crate::{Events, Job};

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

struct Client {
    requests: RequestClient,
    jids: JidSource,
    listening: Arc<Listening>,
    _reader: AbortOnDropHandle<()>,
}

/// What the task that reads the bus shares with the rest.
struct Listening {
    config: MasterConfig,
    events: Bus<OperatorEvent>,
    followers: Followers,
    /// Cancelled when the present connection to the bus ends.
    connection: Mutex<CancellationToken>,
}

impl Operator {
    /// Connects to the event bus of the master that has this configuration. If the master restarts,
    /// it connects again by itself.
    ///
    /// Dropping the future gives up connecting.
    pub async fn connect(config: MasterConfig) -> Result<Self, ConnectError> {
        let host = match config.interface {
            IpAddr::V4(any) if any.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(any) if any.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        let requests = publish::client(&config, host).await?;
        let reader = bus::connect(&config).await?;
        let listening = Arc::new(Listening {
            config,
            events: Bus::new(OperatorEvent::Missed),
            followers: Followers::default(),
            connection: Mutex::default(),
        });
        let _reader = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&listening).read(reader)));
        Ok(Self(Arc::new(Client { requests, jids: JidSource::default(), listening, _reader })))
    }

    /// Sends a job as the running user, and gives its outcomes as they come.
    ///
    /// If the future is dropped, the job may still go out.
    pub async fn publish(&self, job: Job) -> Result<Outcomes, PublishError> {
        Outcomes::of(&self.0, job).await
    }

    /// What happens on the master from now on.
    pub fn events(&self) -> Events<OperatorEvent> {
        self.0.listening.events.observe()
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operator").field(self.0.requests.endpoint()).finish()
    }
}
