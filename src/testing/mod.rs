//! A master and a minion in memory, for the tests of your own handlers and functions.

use salt_crypto::PrivateKey;
use salt_proto::commands::JobReturn;
use salt_transport::memory::Network;

use crate::config::{MasterConfig, MinionConfig};
use crate::master::{MasterBuilder, Outcome};
use crate::minion::{MinionBuilder, MinionEvent};
use crate::{Failure, Job, Map, Master, Minion, Session, Target};

const MASTER: &str = "master";
/// Anyone can read these two keys, so they are only ever used on a network in memory.
const MASTER_KEY: &str = include_str!("master.pem");
const MINION_KEY: &str = include_str!("minion.pem");

/// A master, and a minion named `minion` that is connected to it.
///
/// They speak the real protocol, but open no port, touch no file and make no key. They work under
/// tokio's paused clock, and stop when the last handle to each is dropped.
///
/// ```
/// use saltstack_sdk::minion::Context;
/// use saltstack_sdk::testing::Pair;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), saltstack_sdk::Failure> {
/// let pair = Pair::start(
///     |master| master,
///     |minion| minion.function("double", async |_: Context, number: u32| Ok(number * 2)),
/// )
/// .await?;
/// assert_eq!(pair.run(pair.job("double").arg(21)).await?.value.as_u64(), Some(42));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Pair {
    master: Master,
    minion: Minion,
    session: Session,
}

impl Pair {
    /// Starts both, after each closure has added what it wants to its builder. The minion has no
    /// grains but `id` unless it is given some.
    ///
    /// Dropping the future leaves nothing running.
    pub async fn start(
        master: impl FnOnce(MasterBuilder) -> MasterBuilder,
        minion: impl FnOnce(MinionBuilder) -> MinionBuilder,
    ) -> Result<Self, Failure> {
        let config = MinionConfig::new("minion".parse()?, MASTER.parse()?);
        Self::start_with(MasterConfig::new(), config, master, minion).await
    }

    /// As [`start`](Self::start), with your settings. The minion's key is accepted, and it reaches
    /// the master whatever addresses they name. `pki_dir`, `cachedir` and `nats_cluster` are unset
    /// first; a service uses the folders that it was made with.
    ///
    /// Dropping the future leaves nothing running.
    pub async fn start_with(
        mut config: MasterConfig,
        mut minion_config: MinionConfig,
        master: impl FnOnce(MasterBuilder) -> MasterBuilder,
        minion: impl FnOnce(MinionBuilder) -> MinionBuilder,
    ) -> Result<Self, Failure> {
        let network = Network::new();
        (config.pki_dir, config.cachedir, config.nats_cluster) = (None, None, None);
        (minion_config.pki_dir, minion_config.cachedir) = (None, None);
        minion_config.outbox_on_disk = false;
        (config.network, config.auto_accept) = (Some(network.host(MASTER)), true);
        let builder = Master::builder(config).key_pair(PrivateKey::from_pem(MASTER_KEY)?);
        let master = master(builder).start().await?;

        minion_config.master = vec![format!("{MASTER}:{}", master.local_addr().port()).parse()?];
        (minion_config.transport, minion_config.publish_port) = (master.config().transport, None);
        minion_config.network = Some(network.host("minion"));
        let builder = Minion::builder(minion_config).key_pair(PrivateKey::from_pem(MINION_KEY)?);
        let builder = minion(builder.grains(Map::new()));
        let (mut events, minion) = (builder.events(), builder.start().await?);
        loop {
            if let Some(session) = minion.session() {
                return Ok(Self { master, minion, session });
            }
            match events.next().await.ok_or("the minion stopped")? {
                MinionEvent::SignInFailed(error) => return Err(error.into()),
                MinionEvent::ConnectFailed { reason, .. } => return Err(reason.into()),
                _ => {}
            }
        }
    }

    /// The master.
    pub fn master(&self) -> &Master {
        &self.master
    }

    /// The minion.
    pub fn minion(&self) -> &Minion {
        &self.minion
    }

    /// The minion's session, through which to call the master's handlers.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// A job that calls one of the minion's functions.
    pub fn job(&self, function: impl Into<String>) -> Job {
        Job::new(Target::list([self.minion.id()]), function)
    }

    /// Sends a job, and gives its return, even a failed one. If the future is dropped, the job may
    /// still run.
    pub async fn run(&self, job: Job) -> Result<JobReturn, Failure> {
        match self.master.publish(job).await?.next().await.ok_or("the job had no outcome")? {
            Outcome::Returned(returned) => Ok(returned.result.unpack()),
            Outcome::NoAnswer { reason, .. } => Err(reason.into()),
        }
    }
}
