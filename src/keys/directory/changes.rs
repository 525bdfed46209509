//! Turns file-system events in the key folders into the ids to read again.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, mem};

use notify::RecommendedWatcher;
use salt_proto::MinionId;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::layout::Layout;
use crate::Pool;
use crate::keys::Changed;
use crate::keys::watch::ChangeQueue;

/// Lets one command's steps, such as removing a pending key and writing the accepted one, finish.
const SETTLE: Duration = Duration::from_millis(20);
/// How long a file that is named like a temporary one must last to be taken for a key.
pub(super) const TEMPORARY_LIFE: Duration = Duration::from_secs(1);
/// Network file systems do not report other hosts' changes, but the folders' times show them.
const RECHECK: Duration = Duration::from_secs(15);
/// Without a watcher everything is read this often.
const RECHECK_UNWATCHED: Duration = Duration::from_secs(5);

type Stamps = [Option<SystemTime>; 4];

#[derive(Debug)]
pub(super) struct Changes {
    layout: Layout,
    pool: Pool,
    queue: Arc<ChangeQueue>,
    watcher: Option<RecommendedWatcher>,
    /// The folders' modification times just before they were last read in full.
    stamps: Stamps,
    next_check: Instant,
    /// Ids that look like temporary files, held back until `next_check`.
    held: HashSet<MinionId>,
}

impl Changes {
    pub(super) async fn start(layout: Layout, pool: Pool) -> Self {
        let mut changes = Self {
            layout,
            pool,
            queue: Arc::default(),
            watcher: None,
            stamps: Stamps::default(),
            next_check: Instant::now(),
            held: HashSet::new(),
        };
        changes.rewatch(true).await;
        changes
    }

    pub(super) async fn next(&mut self) -> Changed {
        loop {
            let changed = tokio::select! {
                () = self.queue.wait() => self.on_events().await,
                () = sleep_until(self.next_check) => self.on_timer().await,
            };
            if !matches!(&changed, Changed::Ids(ids) if ids.is_empty()) {
                return changed;
            }
        }
    }

    async fn on_events(&mut self) -> Changed {
        sleep(SETTLE).await;
        let touched = self.queue.take();
        let folders = self.layout.folders();
        let is_folder = |path: &PathBuf| *path == self.layout.root || folders.contains(path);
        if touched.lost || touched.paths.iter().any(is_folder) {
            return self.rewatch(true).await;
        }
        let id = |path: &PathBuf| MinionId::new(path.file_name()?.to_str()?).ok();
        let (temporary, ids): (HashSet<_>, _) =
            touched.paths.iter().filter_map(id).partition(looks_temporary);
        if !temporary.is_empty() {
            self.held.extend(temporary);
            self.next_check = self.next_check.min(Instant::now() + TEMPORARY_LIFE);
        }
        Changed::Ids(ids.into_iter().collect())
    }

    async fn on_timer(&mut self) -> Changed {
        if self.watcher.is_none() {
            return self.rewatch(false).await;
        }
        self.next_check = Instant::now() + RECHECK;
        if !self.held.is_empty() {
            return Changed::Ids(mem::take(&mut self.held).into_iter().collect());
        }
        let layout = self.layout.clone();
        let now = self.pool.io(move || stamps(&layout)).await;
        let moved = mem::replace(&mut self.stamps, now) != now;
        if moved { Changed::All } else { Changed::Ids(Vec::new()) }
    }

    /// Watches the folders that exist now. Earlier changes are unknown, so it reports all ids.
    async fn rewatch(&mut self, warns: bool) -> Changed {
        self.watcher = None;
        self.held.clear();
        self.next_check = Instant::now() + RECHECK_UNWATCHED;
        let (layout, queue) = (self.layout.clone(), Arc::clone(&self.queue));
        let (watcher, stamps) =
            self.pool.io(move || (watch(&layout, &queue), stamps(&layout))).await;
        self.stamps = stamps;
        match watcher {
            Ok(watcher) => self.watcher = Some(watcher),
            Err(error) if warns => warn!(
                "cannot watch {} ({error}); reading it every {RECHECK_UNWATCHED:?} instead",
                self.layout.root.display()
            ),
            Err(_) => {}
        }
        Changed::All
    }
}

fn watch(layout: &Layout, queue: &Arc<ChangeQueue>) -> notify::Result<RecommendedWatcher> {
    let (root, folders) = (layout.root.clone(), layout.folders());
    // Watching the root shows when a key folder appears or is swapped.
    let mut watched = vec![root.clone()];
    watched.extend(folders.iter().filter(|folder| folder.is_dir()).cloned());
    let wanted = move |path: &Path| {
        path.parent() != Some(&root) || folders.iter().any(|folder| folder == path)
    };
    queue.watch(&watched, wanted)
}

fn stamps(layout: &Layout) -> Stamps {
    layout.folders().map(|folder| fs::metadata(folder).and_then(|folder| folder.modified()).ok())
}

/// Salt 3008 prepares each key in the key folder, under a name from Python's `mkstemp`. A minion
/// may have such a name too.
pub(super) fn looks_temporary(id: &MinionId) -> bool {
    let random = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    id.as_str().strip_prefix("tmp").is_some_and(|rest| rest.len() == 8 && rest.bytes().all(random))
}
