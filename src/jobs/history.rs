//! Reading a [`JobStore`] of any type.

use std::fmt;
use std::sync::Arc;

use futures_core::Stream;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use salt_proto::{Jid, MinionId};
use serde::{Deserialize, Serialize};

use super::{JobQuery, JobStore, Returned, StoredJob};
use crate::Failure;
use crate::runtime::failure::{BoxError, BoxFuture};
use crate::runtime::tasks::catch_panic;

/// The most jobs on one page, whatever a query asks for.
const MAX_PAGE: usize = 10_000;

/// Reads past jobs and their returns from a [`JobStore`]. Clones are cheap, and dropping any of its
/// futures changes nothing.
///
/// ```no_run
/// # use futures_util::TryStreamExt;
/// # use saltstack_sdk::{Master, master::JobQuery};
/// # async fn report(master: &Master) -> anyhow::Result<()> {
/// let history = master.jobs();
/// for stored in history.list(JobQuery::new().function("state.*").limit(10)).await?.jobs {
///     let mut returns = history.returns(&stored.job.jid);
///     while let Some(returned) = returns.try_next().await? {
///         println!("{}: {} changed", returned.minion, returned.result.states()?.changed().count());
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct JobHistory(Option<Arc<dyn DynJobStore>>);

/// One page of a list of jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobPage {
    /// The newest first.
    pub jobs: Vec<StoredJob>,
    /// If there are more, what to give [`JobQuery::before`] for the next page.
    pub next: Option<Jid>,
}

/// Why past jobs could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HistoryError {
    /// The master was given no [`JobStore`], or is not running.
    #[error("no job store is in use")]
    NoStore,
    /// The store failed.
    #[error("cannot read the job store")]
    Store(#[source] BoxError),
}

impl JobHistory {
    /// Reads this store, without a master.
    pub fn new(store: impl JobStore) -> Self {
        Self(Some(Arc::new(store)))
    }

    /// The job with this id, unless it is unknown or has expired.
    pub async fn job(&self, jid: &Jid) -> Result<Option<StoredJob>, HistoryError> {
        self.store()?.job(jid).await
    }

    /// The minions that have returned this job, sorted.
    pub async fn returned_by(&self, jid: &Jid) -> Result<Vec<MinionId>, HistoryError> {
        let mut minions = self.store()?.returned_by(jid).await?;
        minions.sort_unstable();
        Ok(minions)
    }

    /// One minion's return. Salt's layout keeps only its value, `retcode`, `success` and `out`.
    pub async fn return_of(
        &self,
        jid: &Jid,
        minion: &MinionId,
    ) -> Result<Option<Returned>, HistoryError> {
        self.store()?.return_of(jid, minion).await
    }

    /// The job's returns so far, in order of the minions' ids. They are read one at a time, since a
    /// fleet's returns can take gigabytes.
    pub fn returns(
        &self,
        jid: &Jid,
    ) -> impl Stream<Item = Result<Returned, HistoryError>> + Send + Unpin + use<> {
        let (this, jid) = (self.clone(), jid.clone());
        let all = async move {
            let minions = stream::iter(this.returned_by(&jid).await?).map(Ok);
            Ok(minions.try_filter_map(move |minion| {
                let (this, jid) = (this.clone(), jid.clone());
                async move { this.return_of(&jid, &minion).await }
            }))
        };
        all.try_flatten_stream().boxed()
    }

    /// One page of the jobs that a query matches. It has 1 to 10,000 places.
    pub async fn list(&self, query: JobQuery) -> Result<JobPage, HistoryError> {
        let limit = query.limit.clamp(1, MAX_PAGE);
        // One job more tells whether there is another page.
        let mut jobs = self.store()?.list(&query.limit(limit + 1)).await?;
        let has_more = jobs.len() > limit;
        jobs.truncate(limit);
        let next = jobs.last().filter(|_| has_more).map(|last| last.job.jid.clone());
        Ok(JobPage { jobs, next })
    }

    pub(crate) async fn store_job(&self, job: StoredJob) -> Result<(), Failure> {
        self.store()?.store_job(job).await
    }

    /// A job that a minion ran by itself is known only from its return, and is stored with it.
    pub(crate) async fn store_return(&self, returned: Arc<Returned>) -> Result<(), Failure> {
        if returned.result.is_uncached() {
            return Ok(());
        }
        if returned.unprompted {
            self.store_job(StoredJob::of_return(&returned)).await?;
        }
        self.store()?.store_return(returned).await
    }

    fn store(&self) -> Result<&dyn DynJobStore, HistoryError> {
        self.0.as_deref().ok_or(HistoryError::NoStore)
    }
}

impl fmt::Debug for JobHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobHistory").finish_non_exhaustive()
    }
}

type Read<'a, T> = BoxFuture<'a, Result<T, HistoryError>>;

/// The calls of a [`JobStore`], with its panics turned into errors.
trait DynJobStore: Send + Sync {
    fn store_job(&self, job: StoredJob) -> BoxFuture<'_, Result<(), Failure>>;
    fn store_return(&self, returned: Arc<Returned>) -> BoxFuture<'_, Result<(), Failure>>;
    fn job<'a>(&'a self, jid: &'a Jid) -> Read<'a, Option<StoredJob>>;
    fn returned_by<'a>(&'a self, jid: &'a Jid) -> Read<'a, Vec<MinionId>>;
    fn return_of<'a>(&'a self, jid: &'a Jid, minion: &'a MinionId) -> Read<'a, Option<Returned>>;
    fn list<'a>(&'a self, query: &'a JobQuery) -> Read<'a, Vec<StoredJob>>;
}

impl<S: JobStore> DynJobStore for S {
    fn store_job(&self, job: StoredJob) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(catch_panic(async { JobStore::store_job(self, job).await }))
    }

    fn store_return(&self, returned: Arc<Returned>) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(catch_panic(async { JobStore::store_return(self, returned).await }))
    }

    fn job<'a>(&'a self, jid: &'a Jid) -> Read<'a, Option<StoredJob>> {
        read(async { JobStore::job(self, jid).await })
    }

    fn returned_by<'a>(&'a self, jid: &'a Jid) -> Read<'a, Vec<MinionId>> {
        read(async { JobStore::returned_by(self, jid).await })
    }

    fn return_of<'a>(&'a self, jid: &'a Jid, minion: &'a MinionId) -> Read<'a, Option<Returned>> {
        read(async { JobStore::return_of(self, jid, minion).await })
    }

    fn list<'a>(&'a self, query: &'a JobQuery) -> Read<'a, Vec<StoredJob>> {
        read(async { JobStore::list(self, query).await })
    }
}

fn read<'a, T: 'a>(work: impl Future<Output = Result<T, Failure>> + Send + 'a) -> Read<'a, T> {
    Box::pin(catch_panic(work).map_err(|failure| HistoryError::Store(failure.into_inner())))
}
