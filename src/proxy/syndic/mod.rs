//! A master below another.

mod batch;
mod down;
mod up;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use self::down::Origins;
use self::up::{Forward, Router};
use crate::access::Blacklist;
use crate::config::{ConfigError, MinionConfig};
use crate::master::{self, MasterBuilder};
use crate::minion::{self, MinionBuilder};
use crate::runtime::tasks::{Tasks, after};
use crate::{Master, Minion};

/// Salt's default for `syndic_event_forward_timeout`.
const DEFAULT_BATCH_TIME: Duration = Duration::from_millis(500);

/// Salt's syndic: a master that also takes jobs from a higher master and passes them on to its own
/// minions. The higher master must have `order_masters` on.
///
/// Jobs from above go down under the same jid. Returns and events go up in batches, through the
/// minion's outbox, and a return is acknowledged only once it is safe there. Clones share one
/// syndic, which stops when the last is dropped.
///
/// ```no_run
/// # use saltstack_sdk::config::{MasterConfig, MinionConfig};
/// # use saltstack_sdk::{Master, Minion, proxy::Syndic};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let lower = Master::builder(MasterConfig::load("/etc/salt")?);
/// let upper = Minion::builder(MinionConfig::load_for_syndic("/etc/salt")?);
/// let syndic = Syndic::start(lower, upper).await?;
/// syndic.minion().connected().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Syndic(Arc<Running>);

struct Running {
    master: Master,
    minion: Minion,
    forwarder: Tasks,
}

/// Why a syndic did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SyndicError {
    /// An option of the syndic's own cannot be honoured.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The half that serves the minions below did not start.
    #[error(transparent)]
    Master(#[from] master::StartError),
    /// The half that serves the master above did not start.
    #[error(transparent)]
    Minion(#[from] minion::StartError),
}

impl Syndic {
    /// Starts both halves. The minion runs no functions: it [relays](MinionBuilder::relay).
    ///
    /// This does not wait for the master above. If it fails or the future is dropped, nothing is
    /// left running.
    pub async fn start(lower: MasterBuilder, upper: MinionBuilder) -> Result<Self, SyndicError> {
        let ((give_inputs, inputs), origins) = (oneshot::channel(), Arc::new(Origins::new()));
        let master = lower.service(Forward(give_inputs)).start().await?;
        let blacklist = Arc::new(Blacklist::read(&master.config().options)?);
        let (below, jobs) = (master.clone(), Arc::clone(&origins));
        let relay = async move |from, job| down::relay(&below, &blacklist, &jobs, from, job).await;
        let minion = upper.pool(master.pool()).relay(relay).start().await?;

        let config = minion.sessions().next().map(|session| batch_time(session.config()));
        let batch_time = config.unwrap_or(Ok(DEFAULT_BATCH_TIME))?;
        let forwarder = Tasks::default();
        let router = Router::new(minion.clone(), origins, batch_time, master.pool(), &forwarder);
        if let Ok(inputs) = inputs.await {
            forwarder.spawn(router.run(inputs));
        }
        Ok(Self(Arc::new(Running { master, minion, forwarder })))
    }

    /// The half that serves the minions below. The returns of its own jobs go up too, as in Salt.
    pub fn master(&self) -> &Master {
        &self.0.master
    }

    /// The half that serves the master above. Its events tell of the link, and of what is lost.
    pub fn minion(&self) -> &Minion {
        &self.0.minion
    }

    /// Stops the lower half within half of `grace`, and gives what it took the rest to go up.
    ///
    /// If the future is dropped, the upper half may run on until the syndic is dropped.
    pub async fn shutdown(&self, grace: Duration) {
        let (Running { master, minion, forwarder }, deadline) = (&*self.0, after(grace));
        master.shutdown(grace / 2).await;
        forwarder.stop_by(deadline).await;
        minion.shutdown(deadline.saturating_duration_since(Instant::now())).await;
    }
}

fn batch_time(config: &MinionConfig) -> Result<Duration, ConfigError> {
    const NAME: &str = "syndic_event_forward_timeout";
    let Some(seconds) = config.options.get(NAME)? else { return Ok(DEFAULT_BATCH_TIME) };
    Duration::try_from_secs_f64(seconds).map_err(|_| config.options.invalid(NAME, "seconds"))
}

impl fmt::Debug for Syndic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Running { master, minion, .. } = &*self.0;
        f.debug_struct("Syndic").field("master", master).field("minion", minion).finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.forwarder.stop();
    }
}

#[cfg(test)]
mod tests;
