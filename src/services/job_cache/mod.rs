//! Jobs and their returns on disk, in Salt's layout.

mod layout;
mod read;
mod write;

use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::{Jid, MinionId};
use tokio::sync::OnceCell;

#[cfg(unix)]
pub(super) use self::layout::FILE_MODE;
pub(super) use self::layout::Layout;
#[cfg(all(unix, feature = "python"))]
pub(super) use self::read::job_of_load;
use self::write::Store;
use super::HashType;
use crate::config::{ConfigError, MasterConfig};
use crate::master::{JobQuery, JobStore, Returned, Service, Setup, StoredJob};
use crate::{Failure, Pool};

/// How late a job may expire. Each round looks at every job's folder.
const EXPIRY_INTERVAL: Duration = Duration::from_mins(10);

/// Keeps jobs and their returns on disk in Salt's layout, where `salt` and `salt-run jobs.*` look.
///
/// A return and its job are synced to the disk before the minion hears that the return arrived, so
/// they survive a power cut. Returns that arrive together share one flush.
///
/// Add it as a service, which also removes old jobs. As a plain [`JobStore`] it removes none.
///
/// ```no_run
/// # use saltstack_sdk::{Master, config::MasterConfig, services::JobCache};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let config = MasterConfig::load("/etc/salt")?;
/// let service = JobCache::from_config(&config)?.keep(None);
/// let master = Master::builder(config).service(service).start().await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct JobCache {
    layout: Layout,
    keep: Option<Duration>,
    keep_returns: bool,
    /// Replaced by the master's pool when this starts as a service.
    pool: Pool,
    /// Opened for the first write, so that a reader creates nothing.
    writer: OnceCell<Arc<Store>>,
}

impl JobCache {
    /// A cache in `<cachedir>/jobs` that keeps jobs for a day.
    pub fn new(cachedir: impl AsRef<Path>) -> Self {
        Self {
            layout: Layout::new(cachedir.as_ref()),
            keep: Some(Duration::from_hours(24)),
            keep_returns: true,
            pool: Pool::new(),
            writer: OnceCell::new(),
        }
    }

    /// Reads `cachedir`, `job_cache`, `keep_jobs_seconds` (or `keep_jobs`), `hash_type` and
    /// `job_cache_store_endtime`.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let (options, mut cache) = (&config.options, Self::new(super::cachedir(config)?));
        for (name, unit) in [("keep_jobs", 3600.0), ("keep_jobs_seconds", 1.0)] {
            if let Some(count) = options.get::<f64>(name)? {
                let keep = Duration::try_from_secs_f64(count * unit);
                let keep =
                    keep.map_err(|_| options.invalid(name, "a time that is not negative"))?;
                cache = cache.keep(Some(keep));
            }
        }
        Ok(cache
            .keep_returns(options.get("job_cache")?.unwrap_or(true))
            .keep_end_time(options.get("job_cache_store_endtime")?.unwrap_or(false))
            .hash_type(HashType::configured(options)?))
    }

    /// Keeps jobs for this long, or for ever with `None` or, as in Salt, zero.
    pub fn keep(self, keep: Option<Duration>) -> Self {
        Self { keep: keep.filter(|keep| !keep.is_zero()), ..self }
    }

    /// Sets whether returns are kept, as they are by default, or only jobs.
    pub fn keep_returns(self, keep_returns: bool) -> Self {
        Self { keep_returns, ..self }
    }

    /// Sets whether the time of each job's latest return is kept. It is not by default.
    pub fn keep_end_time(mut self, keep_end_time: bool) -> Self {
        self.layout.keep_end_time = keep_end_time;
        self
    }

    /// Sets the algorithm by which the jobs' folders are named.
    pub fn hash_type(mut self, hash_type: HashType) -> Self {
        self.layout.hash_type = hash_type;
        self
    }

    async fn writer(&self) -> Result<Arc<Store>, Failure> {
        let open = || {
            let pool = self.pool.clone();
            self.io(|layout| Store::open(layout.clone(), pool).map(Arc::new))
        };
        self.writer.get_or_try_init(open).await.cloned()
    }

    async fn io<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Layout) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let layout = self.layout.clone();
        Ok(self.pool.io(move || work(&layout)).await?)
    }
}

impl JobStore for JobCache {
    async fn store_job(&self, job: StoredJob) -> Result<(), Failure> {
        // Salt's layout has a shape of its own for such a job, which is written with its return.
        if job.unprompted {
            return Ok(());
        }
        let writer = self.writer().await?;
        Ok(self.pool.io(move || writer.write_published(&job)).await?)
    }

    async fn store_return(&self, returned: Arc<Returned>) -> Result<(), Failure> {
        if !self.keep_returns {
            return Ok(());
        }
        Ok(self.writer().await?.store_return(returned).await?)
    }

    async fn job(&self, jid: &Jid) -> Result<Option<StoredJob>, Failure> {
        let jid = jid.clone();
        self.io(move |layout| read::job(layout, &jid)).await
    }

    async fn returned_by(&self, jid: &Jid) -> Result<Vec<MinionId>, Failure> {
        let jid = jid.clone();
        self.io(move |layout| read::returned_by(layout, &jid)).await
    }

    async fn return_of(&self, jid: &Jid, minion: &MinionId) -> Result<Option<Returned>, Failure> {
        let (jid, minion) = (jid.clone(), minion.clone());
        self.io(move |layout| read::return_of(layout, &jid, &minion)).await
    }

    async fn list(&self, query: &JobQuery) -> Result<Vec<StoredJob>, Failure> {
        let query = query.clone();
        self.io(move |layout| read::list(layout, &query)).await
    }
}

impl Service for JobCache {
    async fn start(mut self, setup: &mut Setup) -> Result<(), Failure> {
        let master = setup.master().clone();
        self.pool = master.pool().clone();
        self.writer().await?;
        if let Some(keep) = self.keep {
            let (layout, pause) =
                (self.layout.clone(), keep.clamp(Duration::from_secs(1), EXPIRY_INTERVAL));
            setup.spawn(async move {
                loop {
                    let layout = layout.clone();
                    master.pool().io(move || layout.expire(keep)).await;
                    if tokio::time::timeout(pause, master.closing()).await.is_ok() {
                        return;
                    }
                }
            });
        }
        setup.job_store(self);
        Ok(())
    }
}

impl fmt::Debug for JobCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobCache")
            .field("layout", &self.layout)
            .field("keep", &self.keep)
            .finish_non_exhaustive()
    }
}
