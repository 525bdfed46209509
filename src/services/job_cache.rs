use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_proto::{Jid, Map, MinionId, Value};

use super::HashType;
use super::packed;
use crate::Failure;
use crate::config::{ConfigError, MasterConfig};
use crate::master::{Published, Returned, Service, Setup};
use crate::runtime::disk::{self, PUBLIC_FOLDER, cannot};
use crate::runtime::tasks::blocking;

/// Returns hold secrets. The group is that of the users in `publisher_acl`.
const FILE_MODE: u32 = 0o640;
/// How late a job may expire. Each round looks at every job's folder.
const EXPIRY_INTERVAL: Duration = Duration::from_mins(10);

const JID_FILE: &str = "jid";
const END_TIME_FILE: &str = "endtime";
const LOAD_FILE: &str = ".load.p";
const MINIONS_FILE: &str = ".minions.p";

/// Keeps jobs and their returns on disk in Salt's layout, where `salt` and `salt-run jobs.*` look.
///
/// A return is in its file before the minion hears that it arrived, so it survives a killed master.
/// As in Salt, files are not synced: a power cut can lose the last few seconds.
///
/// ```no_run
/// # use saltstack_sdk::{Master, config::MasterConfig, services::JobCache};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let config = MasterConfig::load("/etc/salt")?;
/// let service = JobCache::from_config(&config)?.keep(None);
/// let master = Master::builder(config).service(service).start().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct JobCache {
    folder: PathBuf,
    hash_type: HashType,
    keep: Option<Duration>,
    keep_returns: bool,
    keep_end_time: bool,
    /// The batches of a job add to one list of minions.
    describing: Mutex<()>,
}

impl JobCache {
    /// A cache in `<cachedir>/jobs` that keeps jobs for a day.
    pub fn new(cachedir: impl AsRef<Path>) -> Self {
        Self {
            folder: cachedir.as_ref().join("jobs"),
            hash_type: HashType::default(),
            keep: Some(Duration::from_hours(24)),
            keep_returns: true,
            keep_end_time: false,
            describing: Mutex::default(),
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
        cache.keep_returns = options.get("job_cache")?.unwrap_or(true);
        cache.keep_end_time = options.get("job_cache_store_endtime")?.unwrap_or(false);
        cache.hash_type = HashType::configured(options)?;
        Ok(cache)
    }

    /// Keeps jobs for this long, or for ever with `None` or, as in Salt, zero.
    #[must_use]
    pub fn keep(self, keep: Option<Duration>) -> Self {
        Self { keep: keep.filter(|keep| !keep.is_zero()), ..self }
    }

    fn folder_of(&self, jid: &Jid) -> PathBuf {
        let mut hasher = self.hash_type.hasher();
        hasher.update(jid.as_str().as_bytes());
        let hash = hasher.finish();
        let (first, rest) = hash.split_at(2);
        self.folder.join(first).join(rest)
    }

    fn describe<'a>(
        &self,
        jid: &Jid,
        load: Map,
        minions: impl Iterator<Item = &'a MinionId>,
    ) -> io::Result<()> {
        let (folder, _turn) = (self.folder_of(jid), self.describing.lock());
        let mut minions: BTreeSet<_> = minions.cloned().collect();
        let load_file = folder.join(LOAD_FILE);
        if load_file.exists() {
            // A cluster's member can get a return before its job, and has then made up a load.
            let is_made_up = || packed::read(&load_file).is_none_or(|old| old.get("cmd").is_none());
            if load.get("cmd").is_some() && is_made_up() {
                packed::write(&load_file, &load.into(), FILE_MODE)?;
            }
            let earlier = packed::read(&folder.join(MINIONS_FILE)).unwrap_or_default();
            minions.extend(earlier.decode::<Vec<MinionId>>().unwrap_or_default());
        } else {
            let create = || {
                fs::create_dir_all(&folder)
                    .and_then(|()| fs::write(folder.join(JID_FILE), jid.as_str()))
            };
            create().map_err(|error| cannot("create", &folder, &error))?;
            packed::write(&load_file, &load.into(), FILE_MODE)?;
        }
        packed::write(&folder.join(MINIONS_FILE), &minions.iter().collect(), FILE_MODE)
    }

    fn store_job(&self, Published { job, selection }: &Published) -> io::Result<()> {
        self.describe(&job.jid, job.to_load().with("cmd", "publish"), selection.expected())
    }

    fn store_return(&self, Returned { minion, result, .. }: &Returned) -> io::Result<()> {
        if result.is_uncached() {
            return Ok(());
        }
        let is_taken = minion == JID_FILE || (self.keep_end_time && minion == END_TIME_FILE);
        if is_taken || minion.as_str().starts_with('.') {
            tracing::warn!("the job cache has no place for a minion with this id");
            return Ok(());
        }
        let folder = self.folder_of(&result.jid).join(minion.as_str());
        let (path, field) =
            (folder.join("return.p"), |name| Some((name, result.fields.get(name)?.clone())));
        match fs::create_dir(&folder) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                if path.exists() {
                    return Ok(());
                }
            }
            // The minion ran it by itself, or the job has expired.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let mut load: Map =
                    ["fun", "fun_args", "user", "metadata"].into_iter().filter_map(field).collect();
                let arg = result.fields.get("arg").or(result.fields.get("fun_args"));
                load.insert("arg", arg.cloned().unwrap_or(Value::List(Vec::new())));
                let load =
                    load.with("jid", &result.jid).with("tgt", minion).with("tgt_type", "glob");
                self.describe(&result.jid, load, [minion].into_iter())?;
            }
            Err(error) => return Err(cannot("create", &folder, &error)),
        }
        if let Some((_, out)) = field("out") {
            packed::write(&folder.join("out.p"), &out, FILE_MODE)?;
        }
        if self.keep_end_time {
            let now = jiff::Timestamp::now().strftime("%Y, %b %d %H:%M:%S%.6f").to_string();
            let path = self.folder_of(&result.jid).join(END_TIME_FILE);
            disk::replace_unsynced(&path, now.as_bytes(), FILE_MODE)
                .map_err(|error| cannot("write", &path, &error))?;
        }
        let mut content = Map::new().with("return", result.value.clone());
        content.extend(["retcode", "success"].into_iter().filter_map(field));
        packed::write(&path, &content.into(), FILE_MODE)
    }

    fn expire(&self, keep: Duration) {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        for job in entries(&self.folder).flat_map(|group| entries(&group.path())) {
            let created = fs::metadata(job.path().join(JID_FILE)).or_else(|_| job.metadata());
            let age =
                created.and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
            if age.is_some_and(|age| age > keep)
                && let Err(error) = disk::if_found(fs::remove_dir_all(job.path()))
            {
                tracing::warn!("{}", cannot("remove", &job.path(), &error));
            }
        }
    }
}

impl Service for JobCache {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let folder = self.folder.clone();
        let create = move || {
            disk::create_folder(&folder, PUBLIC_FOLDER)
                .map_err(|error| cannot("create", &folder, &error))
        };
        blocking(create).await?;

        let this = Arc::new(self);
        let cache = Arc::clone(&this);
        setup.store_jobs(async move |job| Ok(blocking(move || cache.store_job(&job)).await?));
        if this.keep_returns {
            // A job's returns share a folder, whose lock a thread for each would only fight over.
            let (cache, pool) = (Arc::clone(&this), setup.master().pool().clone());
            setup.store_returns(async move |returned| {
                Ok(pool.io(move || cache.store_return(&returned)).await?)
            });
        }
        if let Some(keep) = this.keep {
            let master = setup.master().clone();
            setup.spawn(async move {
                loop {
                    let cache = Arc::clone(&this);
                    blocking(move || cache.expire(keep)).await;
                    let pause = keep.clamp(Duration::from_secs(1), EXPIRY_INTERVAL);
                    let Err(_) = tokio::time::timeout(pause, master.closing()).await else {
                        return;
                    };
                }
            });
        }
        Ok(())
    }
}
