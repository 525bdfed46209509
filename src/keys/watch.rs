//! Collects the paths that change in some folders.

use std::collections::HashSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use salt_transport::lock::Mutex;
use tokio::sync::Notify;

/// Beyond this many changed files, reading everything again is no slower.
const MAX_TOUCHED: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Touched {
    pub(super) paths: HashSet<PathBuf>,
    /// Some changes are not in `paths`.
    pub(super) lost: bool,
}

/// The changes that a watcher's thread has reported and nobody has taken yet. It survives the
/// replacement of the watcher.
#[derive(Debug, Default)]
pub(super) struct ChangeQueue {
    touched: Mutex<Touched>,
    wake: Notify,
}

impl ChangeQueue {
    /// Reports paths in `folders` that are `wanted`, until the result is dropped. Blocks.
    pub(super) fn watch(
        self: &Arc<Self>,
        folders: &[PathBuf],
        wanted: impl Fn(&Path) -> bool + Send + 'static,
    ) -> notify::Result<RecommendedWatcher> {
        let queue = Arc::clone(self);
        let handler = move |event: notify::Result<Event>| match event {
            Ok(event) if !event.need_rescan() => {
                event.paths.into_iter().filter(|path| wanted(path)).for_each(|p| queue.add(Some(p)))
            }
            _ => queue.add(None),
        };
        // Opening and reading are left out, or each read of ours would ask for another.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(handler, config)?;
        for folder in folders {
            watcher.watch(folder, RecursiveMode::NonRecursive)?;
        }
        Ok(watcher)
    }

    fn add(&self, path: Option<PathBuf>) {
        let mut touched = self.touched.lock();
        match path {
            Some(path) if touched.paths.len() < MAX_TOUCHED => drop(touched.paths.insert(path)),
            _ => touched.lost = true,
        }
        self.wake.notify_one();
    }

    pub(super) async fn wait(&self) {
        self.wake.notified().await;
    }

    pub(super) fn take(&self) -> Touched {
        mem::take(&mut self.touched.lock())
    }
}
