use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::site::{Site, minion_config};
use crate::config::MasterConfig;
use crate::master::{MasterBuilder, Outcome};
use crate::minion::MinionBuilder;
use crate::{Failure, Job, Master, Minion, MinionId};

/// More at once would only wait for the same cores, and run into their sign-ins' time-outs.
const STARTED_AT_ONCE: usize = 32;

type SetUp = Arc<dyn Fn(&MinionId, MinionBuilder) -> MinionBuilder + Send + Sync>;

/// A master and any number of minions, which can go offline and come back.
///
/// ```
/// use saltstack_sdk::master::{Outcome, Silence};
/// use saltstack_sdk::testing::Fleet;
/// use saltstack_sdk::{Job, Target};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> anyhow::Result<()> {
/// let mut fleet = Fleet::start(10, |master| master, |_id, minion| minion).await?;
/// fleet.take_offline("minion07").await?;
///
/// let outcomes = fleet.run(Job::new(Target::glob("*"), "test.ping")).await?;
/// assert_eq!(outcomes.values().filter(|outcome| outcome.is_success()).count(), 9);
/// assert!(matches!(outcomes["minion07"], Outcome::NoAnswer { reason: Silence::Unresponsive(_), .. }));
/// # Ok(()) }
/// ```
pub struct Fleet {
    site: Site,
    set_up: SetUp,
    online: BTreeMap<MinionId, Minion>,
}

impl Fleet {
    /// Starts a master and `size` minions, and waits until all are connected. Their ids are `minion`
    /// and a number from 1, with as many digits as `size` has.
    ///
    /// The closures add what they want to each builder. A minion has no grains but `id` unless it is
    /// given some. Dropping the future leaves nothing running.
    pub async fn start(
        size: usize,
        master: impl FnOnce(MasterBuilder) -> MasterBuilder,
        minion: impl Fn(&MinionId, MinionBuilder) -> MinionBuilder + Send + Sync + 'static,
    ) -> Result<Self, Failure> {
        let digits = size.to_string().len();
        let ids = (1..=size).map(|number| format!("minion{number:0digits$}"));
        Self::start_with(MasterConfig::new(), ids, master, minion).await
    }

    /// As [`start`](Self::start), with your settings and ids. The settings are changed as for
    /// [`Pair::start_with`](super::Pair::start_with).
    pub async fn start_with(
        config: MasterConfig,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
        master: impl FnOnce(MasterBuilder) -> MasterBuilder,
        minion: impl Fn(&MinionId, MinionBuilder) -> MinionBuilder + Send + Sync + 'static,
    ) -> Result<Self, Failure> {
        let ids = ids.into_iter().map(MinionId::new).collect::<Result<Vec<_>, _>>()?;
        let site = Site::start(config, master).await?;
        let mut fleet = Self { site, set_up: Arc::new(minion), online: BTreeMap::new() };
        let started = stream::iter(ids).map(|id| fleet.join(id)).buffer_unordered(STARTED_AT_ONCE);
        fleet.online = started.try_collect().await?;
        Ok(fleet)
    }

    /// The master.
    pub fn master(&self) -> &Master {
        &self.site.master
    }

    /// The minion with this id, if it is online.
    pub fn minion(&self, id: &str) -> Option<&Minion> {
        self.online.get(id)
    }

    /// The minions that are online, in order of their ids.
    pub fn minions(&self) -> impl Iterator<Item = &Minion> {
        self.online.values()
    }

    /// Stops a minion at once, as if its machine had lost power. Its key stays accepted. It fails if
    /// no such minion is online.
    pub async fn take_offline(&mut self, id: &str) -> Result<(), Failure> {
        let minion = self.online.remove(id).ok_or_else(|| format!("{id} is not online"))?;
        minion.shutdown(Duration::ZERO).await;
        Ok(())
    }

    /// Starts a minion that is offline, or a new one, and waits until it is connected. It remembers
    /// nothing of an earlier run. It fails if that minion is online already.
    pub async fn bring_online(&mut self, id: &str) -> Result<(), Failure> {
        if self.online.contains_key(id) {
            return Err(format!("{id} is online already").into());
        }
        let joined = self.join(id.parse()?).await?;
        self.online.extend([joined]);
        Ok(())
    }

    /// Sends a job, and gives each minion's outcome. If the future is dropped, the job may still run.
    pub async fn run(&self, job: Job) -> Result<BTreeMap<MinionId, Outcome>, Failure> {
        let outcomes = self.master().publish(job).await?;
        Ok(outcomes.map(|outcome| (outcome.minion().clone(), outcome)).collect().await)
    }

    async fn join(&self, id: MinionId) -> Result<(MinionId, Minion), Failure> {
        let set_up = |builder| (self.set_up)(&id, builder);
        let (minion, _) = self.site.join(minion_config(id.clone())?, set_up).await?;
        Ok((id, minion))
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").field("online", &self.online.keys()).finish_non_exhaustive()
    }
}
