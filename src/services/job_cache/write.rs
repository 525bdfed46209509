//! Writing jobs and returns durably.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use hashlink::LruCache;
use salt_proto::commands::PackedReturn;
use salt_proto::msgpack::Style;
use salt_proto::{Jid, Map, MinionId, PackedMap, Value};
use salt_transport::lock::Mutex;
use tokio::sync::watch;

use super::layout::{END_TIME_FILE, FILE_MODE, JID_FILE, LOAD_FILE, Layout, MINIONS_FILE};
use super::layout::{OUT_FILE, RETURN_FILE, read_whole};
use crate::jobs::format_time;
use crate::master::{Returned, StoredJob};
use crate::runtime::disk::{self, PUBLIC_FOLDER, cannot};
use crate::runtime::pool::{Class, Pool};
use crate::runtime::sync_group::SyncGroup;
use crate::services::packed;

/// The jobs whose files are known to be whole. A return for any other job checks them first.
const MAX_KNOWN_JOBS: usize = 1024;
/// A write that takes longer has waited for the disk or the network.
const MAX_QUICK_WRITE: Duration = Duration::from_millis(1);
/// After this many such writes in a row, more threads pay.
const SLOW_STREAK: usize = 16;

/// The cache of a running master.
pub(super) struct Store {
    cache: Layout,
    pool: Pool,
    syncs: SyncGroup,
    /// Whether each known job's files have been synced. The job's first returns do that, so that
    /// publishing does not wait for the disk.
    known_jobs: Mutex<LruCache<Jid, bool>>,
    /// Held while a job's files are written, since its batches add to one list of minions.
    writing_job: Mutex<()>,
    /// The folders of the returns that are being written or synced.
    locked: watch::Sender<HashSet<PathBuf>>,
    /// How many writes have been slow since the last quick one.
    slow_writes: AtomicUsize,
}

/// Keeps other copies of a return waiting until this one has been synced or has failed.
struct ReturnLock {
    store: Arc<Store>,
    folder: PathBuf,
}

impl ReturnLock {
    fn remove_files(self) {
        for name in [RETURN_FILE, OUT_FILE] {
            packed::remove(&self.folder.join(name));
        }
    }
}

impl Drop for ReturnLock {
    fn drop(&mut self) {
        self.store.locked.send_modify(|locked| _ = locked.remove(&self.folder));
    }
}

impl Store {
    /// Blocks.
    pub(super) fn open(cache: Layout, pool: Pool) -> io::Result<Self> {
        disk::create_folder(&cache.folder, PUBLIC_FOLDER)
            .map_err(|error| cannot("create", &cache.folder, &error))?;
        Ok(Self {
            syncs: SyncGroup::open(&cache.folder, pool.clone())?,
            cache,
            pool,
            known_jobs: LruCache::new(MAX_KNOWN_JOBS).into(),
            writing_job: Mutex::default(),
            locked: watch::Sender::default(),
            slow_writes: AtomicUsize::new(0),
        })
    }

    pub(super) async fn store_return(self: Arc<Self>, returned: Arc<Returned>) -> io::Result<()> {
        let (minion, jid) = (&returned.minion, returned.result.jid.clone());
        let is_taken = minion == JID_FILE || (self.cache.keep_end_time && minion == END_TIME_FILE);
        if is_taken || minion.as_str().starts_with('.') {
            tracing::warn!("the job cache cannot store a return from a minion with this id");
            return Ok(());
        }
        let job_folder = self.cache.folder_of(&jid);
        let lock = self.lock(job_folder.join(minion.as_str())).await;
        let mut files = vec![lock.folder.join(RETURN_FILE)];
        if returned.result.fields.get("out").is_some() {
            files.push(lock.folder.join(OUT_FILE));
        }
        // The lock goes with the work, which continues even if this future is dropped.
        let write = move || {
            let Returned { minion, result, .. } = &*returned;
            let began = Instant::now();
            let is_new = lock.store.write_return(&lock.folder, minion, result)?;
            lock.store.note_write(began.elapsed());
            io::Result::Ok((lock, is_new))
        };
        let is_slow = self.slow_writes.load(Ordering::Relaxed) >= SLOW_STREAK;
        let class = if is_slow { Class::Io } else { Class::Returns };
        let (lock, is_new) = self.pool.run(class, write).await?;

        let syncs_job = self.known_jobs.lock().get(&jid) != Some(&true);
        if syncs_job {
            files.extend([JID_FILE, LOAD_FILE, MINIONS_FILE].map(|name| job_folder.join(name)));
        }
        // An earlier copy is synced too, since the master that wrote it may have died before that.
        let outcome = self.syncs.sync(files).await;
        match outcome {
            Ok(()) if syncs_job => _ = self.known_jobs.lock().insert(jid, true),
            // The system may still show content that it has given up writing to the disk.
            Err(_) if is_new => {
                self.pool.io(move || lock.remove_files()).await;
            }
            _ => {}
        }
        outcome
    }

    fn note_write(&self, took: Duration) {
        if took > MAX_QUICK_WRITE {
            self.slow_writes.fetch_add(1, Ordering::Relaxed);
        } else {
            self.slow_writes.store(0, Ordering::Relaxed);
        }
    }

    async fn lock(self: &Arc<Self>, folder: PathBuf) -> ReturnLock {
        let mut changes = self.locked.subscribe();
        while !self.locked.send_if_modified(|locked| locked.insert(folder.clone())) {
            let _ = changes.changed().await;
        }
        ReturnLock { store: Arc::clone(self), folder }
    }

    /// Returns false if a readable copy was there already, which stays, as it does in Salt.
    fn write_return(
        &self,
        folder: &Path,
        minion: &MinionId,
        result: &PackedReturn,
    ) -> io::Result<bool> {
        let field = |name| Some((name, result.fields.get(name)?.clone()));
        let mut created = fs::create_dir(folder).map_err(|error| cannot("create", folder, &error));
        let failure = created.as_ref().err().map(io::Error::kind);
        // The minion ran the job by itself, or the job has expired.
        let has_no_job = failure == Some(ErrorKind::NotFound);
        let may_be_duplicate = failure == Some(ErrorKind::AlreadyExists);
        if has_no_job {
            created = fs::create_dir_all(folder).map_err(|error| cannot("create", folder, &error));
        }
        if !may_be_duplicate {
            created?;
        }
        if has_no_job || !self.known_jobs.lock().contains_key(&result.jid) {
            let mut load: Map =
                ["fun", "fun_args", "user", "metadata"].into_iter().filter_map(field).collect();
            let arg = result.fields.get("arg").or(result.fields.get("fun_args"));
            load.insert("arg", arg.cloned().unwrap_or(Value::List(Vec::new())));
            let load = load.with("jid", &result.jid).with("tgt", minion).with("tgt_type", "glob");
            self.write_job(&result.jid, load, [minion].into_iter())?;
        }

        let (path, out_path) = (folder.join(RETURN_FILE), folder.join(OUT_FILE));
        let is_duplicate = may_be_duplicate && read_whole(&path)?.is_some();
        if let Some((_, out)) = field("out")
            && !(is_duplicate && read_whole(&out_path)?.is_some())
        {
            packed::write(&out_path, &out, FILE_MODE)?;
        }
        if is_duplicate {
            return Ok(false);
        }
        if self.cache.keep_end_time {
            let now = format_time(SystemTime::now());
            packed::write_bytes(&folder.with_file_name(END_TIME_FILE), now.as_bytes(), FILE_MODE)?;
        }
        let outcome: Map = ["retcode", "success"].into_iter().filter_map(field).collect();
        let content = PackedMap::from(outcome).with_packed("return", result.packed_value().clone());
        let content = content.pack(Style::Bin).map_err(io::Error::other)?;
        packed::write_bytes(&path, &content, FILE_MODE).map(|_| true)
    }

    /// Blocks.
    pub(super) fn write_published(
        &self,
        StoredJob { job, minions, .. }: &StoredJob,
    ) -> io::Result<()> {
        self.write_job(&job.jid, job.to_load().with("cmd", "publish"), minions.iter())
    }

    /// Writes those of a job's files that are missing or damaged. A load without `cmd` is a stand-in
    /// that was made from a return: it replaces nothing, and gives way when the real job arrives.
    fn write_job<'a>(
        &self,
        jid: &Jid,
        load: Map,
        minions: impl Iterator<Item = &'a MinionId>,
    ) -> io::Result<()> {
        let (folder, _guard) = (self.cache.folder_of(jid), self.writing_job.lock());
        let [jid_path, load_path, minions_path] =
            [JID_FILE, LOAD_FILE, MINIONS_FILE].map(|name| folder.join(name));
        let is_real = load.get("cmd").is_some();
        let mut is_synced = self.known_jobs.lock().get(jid) == Some(&true);
        let mut write = |path: &Path, content: &[u8], replaces: bool| {
            if replaces {
                // The old content may have been synced, and a power cut must not leave neither.
                return disk::replace(path, content, FILE_MODE)
                    .map_err(|error| cannot("write", path, &error));
            }
            is_synced = false;
            self.known_jobs.lock().remove(jid);
            packed::write_bytes(path, content, FILE_MODE).map(drop)
        };

        if fs::read(&jid_path).ok().as_deref() != Some(jid.as_str().as_bytes()) {
            fs::create_dir_all(&folder).map_err(|error| cannot("create", &folder, &error))?;
            write(&jid_path, jid.as_str().as_bytes(), false)?;
        }
        let old_load = read_whole(&load_path)?;
        if old_load.as_ref().is_none_or(|old| is_real && old.get("cmd").is_none()) {
            write(&load_path, &packed::pack(&load.into())?, old_load.is_some())?;
        }
        let old_minions = read_whole(&minions_path)?;
        if is_real || old_minions.is_none() {
            let earlier = old_minions.as_ref().and_then(|old| old.unpack().decode().ok());
            let mut all: BTreeSet<MinionId> = earlier.unwrap_or_default();
            let known = old_minions.is_some().then_some(all.len());
            all.extend(minions.cloned());
            if known != Some(all.len()) {
                write(&minions_path, &packed::pack(&all.iter().collect())?, known.is_some())?;
            }
        }
        self.known_jobs.lock().insert(jid.clone(), is_synced);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use salt_proto::commands::JobReturn;

    use super::*;
    use crate::runtime::simulated;

    fn open() -> (tempfile::TempDir, Arc<Store>, Jid) {
        let cachedir = tempfile::tempdir().unwrap();
        let store = Store::open(Layout::new(cachedir.path()), Pool::new()).unwrap();
        (cachedir, store.into(), "1".parse().unwrap())
    }

    async fn store_from(store: &Arc<Store>, minion: &str, value: &str) -> io::Result<()> {
        let mut result = JobReturn::new("1".parse().unwrap(), value);
        result.fields.insert("out", "txt");
        let returned = Returned::new(minion.parse().unwrap(), result);
        Arc::clone(store).store_return(returned.into()).await
    }

    fn stored(store: &Store, jid: &Jid, minion: &str) -> Option<Value> {
        let path = store.cache.folder_of(jid).join(minion).join(RETURN_FILE);
        packed::read(&path)?.get("return").cloned()
    }

    #[tokio::test(start_paused = true)]
    async fn a_return_and_its_job_are_synced_before_any_copy_is_acknowledged() {
        simulated::set_running(true);
        let (_cachedir, store, jid) = open();
        store.write_job(&jid, Map::new().with("cmd", "publish"), [].iter()).unwrap();
        store_from(&store, "web1", "first").await.unwrap();
        assert!(simulated::is_all_synced());

        let mut first = Box::pin(store_from(&store, "web2", "first"));
        assert!((&mut first).now_or_never().is_none() && !simulated::is_all_synced());
        let mut second = Box::pin(store_from(&store, "web2", "second"));
        assert!(tokio::time::timeout(Duration::from_hours(1), &mut second).await.is_err());
        drop(first);
        second.await.unwrap();
        assert!(simulated::is_all_synced());
        assert_eq!(stored(&store, &jid, "web2"), Some("first".into()));
        simulated::set_running(false);
    }

    #[tokio::test]
    async fn a_return_that_could_not_be_synced_does_not_make_its_retry_a_duplicate() {
        let (_cachedir, store, jid) = open();
        store.write_job(&jid, Map::new().with("cmd", "publish"), [].iter()).unwrap();
        // A folder cannot be opened for writing, which stands in for a failing disk.
        let obstacle = store.cache.folder_of(&jid).join(JID_FILE);
        fs::remove_file(&obstacle).and_then(|()| fs::create_dir(&obstacle)).unwrap();
        store_from(&store, "web1", "first").await.unwrap_err();

        fs::remove_dir(&obstacle).unwrap();
        store_from(&store, "web1", "second").await.unwrap();
        assert_eq!(stored(&store, &jid, "web1"), Some("second".into()));
    }
}
