//! Group commit: one flush of the disk confirms every file that was waiting for it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use salt_transport::lock::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, sleep_until};

use super::disk::{self, cannot};
use super::pool::Pool;

/// The least time from the end of one flush to the start of the next. On a fast disk, a burst
/// would otherwise be flushed a few files at a time, which costs more than writing them.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// Up to this many files are synced one by one, which does not wait for other programs' writes.
/// For more, Linux flushes the whole file system in one call.
#[cfg(target_os = "linux")]
const MAX_SINGLE_SYNCS: usize = 8;
/// A flush wakes its waiters this many at a time. Thousands at once would fill the runtime's queue,
/// and every other request would wait behind them.
const WOKEN_AT_ONCE: usize = 16;

/// Makes files below one folder durable, in batches.
#[derive(Debug)]
pub(crate) struct SyncGroup {
    root: Arc<Root>,
    pool: Pool,
    /// The batch that the next flush will take.
    open: Mutex<Arc<Batch>>,
    /// Locked during a flush. It holds the time at which the next may start.
    flushing: tokio::sync::Mutex<Instant>,
}

#[derive(Debug)]
struct Root {
    path: PathBuf,
    /// Kept open, since a flush reports only the write errors since its handle was opened.
    #[cfg(target_os = "linux")]
    handle: File,
}

#[derive(Debug)]
struct Batch {
    files: Mutex<Vec<PathBuf>>,
    outcome: OnceCell<io::Result<()>>,
    /// Only the holders of a permit wait for the outcome.
    turns: Semaphore,
}

impl Default for Batch {
    fn default() -> Self {
        let (files, outcome) = Default::default();
        Self { files, outcome, turns: Semaphore::new(WOKEN_AT_ONCE) }
    }
}

impl SyncGroup {
    /// The folder must exist. Blocks.
    pub(crate) fn open(root: &Path, pool: Pool) -> io::Result<Self> {
        let root = Root {
            path: root.to_owned(),
            #[cfg(target_os = "linux")]
            handle: File::open(root).map_err(|error| cannot("open", root, &error))?,
        };
        Ok(Self {
            root: root.into(),
            pool,
            open: Mutex::default(),
            flushing: Instant::now().into(),
        })
    }

    /// Resolves once these files, and the folders that lead to them, would outlive a power cut.
    /// Dropping the future costs the other waiters nothing.
    pub(crate) async fn sync(&self, files: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
        let batch = {
            let open = self.open.lock();
            open.files.lock().extend(files);
            Arc::clone(&open)
        };
        let _turn = batch.turns.acquire().await;
        let outcome = batch.outcome.get_or_init(|| self.flush(&batch)).await.as_ref();
        if batch.turns.available_permits() == 0 {
            // The runtime polls its sockets before it resumes this, and so before the next wakes.
            tokio::task::yield_now().await;
        }
        outcome.copied().map_err(|error| cannot("sync", &self.root.path, error))
    }

    async fn flush(&self, batch: &Arc<Batch>) -> io::Result<()> {
        let mut earliest = self.flushing.lock().await;
        if *earliest > Instant::now() {
            sleep_until(*earliest).await;
        }
        {
            let mut open = self.open.lock();
            // It is closed already if the waiter that began its flush has given up.
            if Arc::ptr_eq(&open, batch) {
                *open = Arc::default();
            }
        }
        let (root, batch) = (Arc::clone(&self.root), Arc::clone(batch));
        let outcome = self.pool.io(move || root.sync(&batch.files.lock())).await;
        *earliest = Instant::now() + MIN_INTERVAL;
        outcome
    }
}

impl Root {
    fn sync(&self, files: &[PathBuf]) -> io::Result<()> {
        #[cfg(test)]
        if super::simulated::is_running() {
            super::simulated::synced(files);
            return Ok(());
        }
        #[cfg(target_os = "linux")]
        if files.len() > MAX_SINGLE_SYNCS {
            return Ok(rustix::fs::syncfs(&self.handle)?);
        }
        // What has been removed since it was written needs no keeping.
        for file in files {
            disk::if_found(
                File::options().write(true).open(file).and_then(|file| file.sync_all()),
            )?;
        }
        let folders = files.iter().flat_map(|file| file.ancestors().skip(1));
        let folders: BTreeSet<_> = folders.filter(|path| path.starts_with(&self.path)).collect();
        folders.into_iter().try_for_each(|path| disk::if_found(disk::sync_folder(path)).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn waiters_share_a_flush_and_its_failure_even_if_the_first_gives_up() {
        let root = tempfile::tempdir().unwrap();
        let (file, folder) = (root.path().join("file"), root.path().join("folder"));
        std::fs::write(&file, "kept").unwrap();
        std::fs::create_dir(&folder).unwrap();
        let group = SyncGroup::open(root.path(), Pool::new()).unwrap();

        let busy = group.flushing.lock().await;
        // A folder cannot be opened for writing, which stands in for a failing disk.
        let mut first = Box::pin(group.sync([folder]));
        let mut others = [(); 3 * WOKEN_AT_ONCE].map(|()| Box::pin(group.sync([])));
        assert!((&mut first).now_or_never().is_none());
        assert!(others.iter_mut().all(|other| other.now_or_never().is_none()));
        drop((first, busy));
        assert!(join_all(others).await.iter().all(Result::is_err));

        group.sync([file, root.path().join("removed/since")]).await.unwrap();
    }
}
