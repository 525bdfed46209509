use salt_proto::commands::JobReturn;

use super::site::{Site, minion_config};
use crate::config::{MasterConfig, MinionConfig};
use crate::master::{MasterBuilder, Outcome};
use crate::minion::{Context, MinionBuilder};
use crate::{Failure, Job, Master, Minion, Publication, Request, Session, Target};

/// A master, and a minion named `minion` that is connected to it.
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
        let config = minion_config("minion".parse()?)?;
        Self::start_with(MasterConfig::new(), config, master, minion).await
    }

    /// As [`start`](Self::start), with your settings. The minion's key is accepted, and it reaches
    /// the master whatever addresses they name. `pki_dir`, `cachedir` and `nats_cluster` are unset
    /// first; a service uses the folders that it was made with.
    ///
    /// Dropping the future leaves nothing running.
    pub async fn start_with(
        config: MasterConfig,
        minion_config: MinionConfig,
        master: impl FnOnce(MasterBuilder) -> MasterBuilder,
        minion: impl FnOnce(MinionBuilder) -> MinionBuilder,
    ) -> Result<Self, Failure> {
        let site = Site::start(config, master).await?;
        let (minion, session) = site.join(minion_config, minion).await?;
        Ok(Self { master: site.master, minion, session })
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

    /// A request as from the minion, with which to call one handler alone and see its own error.
    /// Nothing is sent, and no layer runs.
    ///
    /// ```
    /// # use saltstack_sdk::{Request, commands::FileEnvs, testing::Pair};
    /// async fn environments(request: Request<FileEnvs>) -> anyhow::Result<Vec<String>> {
    ///     Ok(vec![format!("only-for-{}", request.minion())])
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let pair = Pair::start(|master| master, |minion| minion).await?;
    /// assert_eq!(environments(pair.request(FileEnvs::default())?).await?, ["only-for-minion"]);
    /// # Ok(()) }
    /// ```
    pub fn request<C>(&self, command: C) -> Result<Request<C>, Failure> {
        Request::made_up(&self.master, self.minion.id(), command)
    }

    /// The context of a job on the minion, with which to call one function alone and see its own
    /// result. It has the minion's grains, pillar and session.
    ///
    /// ```
    /// # use saltstack_sdk::{minion::Context, testing::Pair};
    /// async fn halve(job: Context, number: u32) -> anyhow::Result<u32> {
    ///     job.set_retcode((number % 2).into());
    ///     Ok(number / 2)
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let pair = Pair::start(|master| master, |minion| minion).await?;
    /// let job = pair.context("math.halve")?;
    /// assert_eq!((halve(job.clone(), 7).await?, job.retcode()), (3, 1));
    /// # Ok(()) }
    /// ```
    pub fn context(&self, function: &str) -> Result<Context, Failure> {
        let Job { target, calls, .. } = self.job(function);
        self.minion.context_of(Publication::new(self.master.new_jid(), target, calls))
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
