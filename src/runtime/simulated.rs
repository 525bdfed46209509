//! Stand-ins for threads and for the disk's cache, on a thread that runs the simulation.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
    /// The files that a power cut would take.
    static UNSYNCED: RefCell<BTreeSet<PathBuf>> = const { RefCell::new(BTreeSet::new()) };
}

pub(crate) fn is_running() -> bool {
    IS_RUNNING.get()
}

pub(crate) fn set_running(is_running: bool) {
    IS_RUNNING.set(is_running);
    UNSYNCED.take();
}

/// Stands in for the blocking pool, whose threads would finish in an order of their own.
pub(super) async fn block<T>(work: impl FnOnce() -> T) -> T {
    let result = work();
    tokio::time::sleep(Duration::from_millis(fastrand::u64(0..4))).await;
    result
}

pub(crate) fn is_all_synced() -> bool {
    UNSYNCED.with_borrow(BTreeSet::is_empty)
}

pub(super) fn wrote_unsynced(path: &Path) {
    if is_running() {
        UNSYNCED.with_borrow_mut(|unsynced| unsynced.insert(path.to_owned()));
    }
}

pub(super) fn synced(paths: &[PathBuf]) {
    UNSYNCED.with_borrow_mut(|unsynced| paths.iter().for_each(|path| _ = unsynced.remove(path)));
}
