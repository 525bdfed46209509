//! The interface to wherever jobs and their returns are kept.

use std::sync::Arc;
use std::time::SystemTime;

use salt_proto::target::Glob;
use salt_proto::{Arguments, Call, Calls, Jid, MinionId, Publication, Target};
use serde::{Deserialize, Serialize};

use super::{JobQuery, Returned, time_of};
use crate::Failure;
use crate::runtime::timestamp::as_text;

/// Storage for jobs and their returns. Implement it to keep them in your own database, or use
/// [`JobCache`](crate::services::JobCache), which writes Salt's files.
///
/// The master writes each job and return to its store, and [`Master::jobs`](crate::Master::jobs)
/// reads them back:
///
/// ```
/// # use saltstack_sdk::keys::{KeyRecord, KeyState};
/// # use saltstack_sdk::master::{JobQuery, JobStore};
/// # use saltstack_sdk::{Failure, Job, Master, Target, config::MasterConfig, services::JobCache};
/// async fn record_a_job(config: MasterConfig, store: impl JobStore) -> Result<(), Failure> {
///     let master = Master::builder(config).job_store(store).start().await?;
/// #   let key = salt_crypto::PrivateKey::generate(2048)?.public_key().clone();
/// #   master.keys().put(KeyRecord::new("web1".parse()?, KeyState::Accepted, key)).await?;
///     let outcomes = master.publish(Job::new(Target::glob("web*"), "test.ping")).await?;
///
///     let page = master.jobs().list(JobQuery::new().function("test.*")).await?;
///     assert_eq!(&page.jobs[0].job.jid, outcomes.jid());
///     Ok(())
/// }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), saltstack_sdk::Failure> {
/// # let folder = tempfile::tempdir()?;
/// # let mut config = MasterConfig::new();
/// # config.interface = [127, 0, 0, 1].into();
/// # (config.ret_port, config.publish_port) = (0, 0);
/// # record_a_job(config, JobCache::new(folder.path())).await }
/// ```
///
/// The master calls a store as it calls the hooks [`store_jobs`](crate::master::Setup::store_jobs)
/// and [`store_returns`](crate::master::Setup::store_returns): many calls at a time, again after a
/// failure, and on every member of a cluster. Removing old jobs is up to the store. The package's
/// example `sqlite_master` implements this trait on SQLite.
pub trait JobStore: Send + Sync + 'static {
    /// Stores a job before it goes out. A failure stops it.
    ///
    /// A jid comes again with each batch. Keep the job that was stored first, and add the minions,
    /// as [`StoredJob::merge`] does.
    fn store_job(&self, job: StoredJob) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Stores a return durably. The minion keeps it until this succeeds.
    ///
    /// Keep the first copy of a return that comes twice. Its job may be unknown, if it has expired.
    fn store_return(
        &self,
        returned: Arc<Returned>,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The job with this id, with every minion that was stored for it.
    fn job(&self, jid: &Jid) -> impl Future<Output = Result<Option<StoredJob>, Failure>> + Send;

    /// The minions whose returns for this job are stored, in any order.
    fn returned_by(&self, jid: &Jid)
    -> impl Future<Output = Result<Vec<MinionId>, Failure>> + Send;

    /// One minion's return.
    fn return_of(
        &self,
        jid: &Jid,
        minion: &MinionId,
    ) -> impl Future<Output = Result<Option<Returned>, Failure>> + Send;

    /// The first `query.limit` jobs that [match](StoredJob::matches) the query, in descending
    /// order of their jids as text. For Salt's usual jids that is the newest first.
    fn list(
        &self,
        query: &JobQuery,
    ) -> impl Future<Output = Result<Vec<StoredJob>, Failure>> + Send;
}

/// A job as a [`JobStore`] keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoredJob {
    /// The job, with the target that it was asked for with.
    pub job: Publication,
    /// Who was expected to answer. Sorted.
    pub minions: Vec<MinionId>,
    /// When it was first sent.
    #[serde(with = "as_text")]
    pub time: SystemTime,
    /// Whether its one minion ran it by itself, from `salt-call` or a schedule.
    #[serde(default)]
    pub unprompted: bool,
}

impl StoredJob {
    /// A job from the time that its jid names. If that names none, it is from now.
    pub fn new(job: Publication, minions: impl IntoIterator<Item = MinionId>) -> Self {
        let mut minions = Vec::from_iter(minions);
        minions.sort_unstable();
        minions.dedup();
        let time = time_of(&job.jid).unwrap_or_else(SystemTime::now);
        Self { job, minions, time, unprompted: false }
    }

    /// Adds the minions of a later batch of the same job, and keeps everything else.
    pub fn merge(&mut self, later: Self) {
        self.minions.extend(later.minions);
        self.minions.sort_unstable();
        self.minions.dedup();
    }

    /// Whether it meets every condition of a query. This is for stores that cannot search by
    /// themselves.
    pub fn matches(&self, query: &JobQuery) -> bool {
        let calls = self.job.calls.as_slice();
        let is_called = |glob: Glob| calls.iter().any(|call| glob.matches(&call.function));
        query.covers(&self.job.jid, self.time)
            && query.function.as_deref().map(Glob::new).is_none_or(is_called)
            && query.user.as_deref().is_none_or(|user| self.job.user() == Some(user))
            && query.minion.as_ref().is_none_or(|minion| self.minions.contains(minion))
    }

    /// The job of a return that no master asked for, as far as the return describes it.
    pub(crate) fn of_return(Returned { minion, result, .. }: &Returned) -> Self {
        let field = |name| result.fields.get(name).cloned();
        let arg = field("arg").or(field("fun_args")).unwrap_or_default();
        let calls = Calls::from_wire(field("fun").unwrap_or_default(), arg);
        let calls = calls.unwrap_or_else(|_| Calls::One(Call::new("", Arguments::default())));
        let mut job = Publication::new(result.jid.clone(), Target::list([minion]), calls);
        job.fields =
            ["user", "metadata"].into_iter().filter_map(|it| Some((it, field(it)?))).collect();
        Self { unprompted: true, ..Self::new(job, [minion.clone()]) }
    }
}
