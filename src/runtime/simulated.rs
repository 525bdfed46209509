//! Stand-ins for threads and for the disk's cache, on a thread that runs the simulation.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
    /// A planted bug.
    static SKIPS_SYNCS: Cell<bool> = const { Cell::new(false) };
    /// The files that a power cut would take.
    static UNSYNCED: RefCell<BTreeSet<PathBuf>> = const { RefCell::new(BTreeSet::new()) };
}

pub(crate) fn is_running() -> bool {
    IS_RUNNING.get()
}

pub(crate) fn set_running(is_running: bool) {
    IS_RUNNING.set(is_running);
    SKIPS_SYNCS.set(false);
    UNSYNCED.take();
}

pub(crate) fn skip_syncs() {
    SKIPS_SYNCS.set(true);
}

/// Events count as larger than they are, so that a few returns fill a reader's queue.
pub(super) fn event_size(bytes: usize) -> usize {
    if is_running() { bytes * 64 } else { bytes }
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
    if !SKIPS_SYNCS.get() {
        UNSYNCED.with_borrow_mut(|unsynced| unsynced.retain(|path| !paths.contains(path)));
    }
}

/// Each file below `folder` that was not synced vanishes, or is left empty.
pub(crate) fn cut_power(folder: &Path) {
    UNSYNCED.with_borrow_mut(|unsynced| {
        for path in unsynced.extract_if(.., |path| path.starts_with(folder)) {
            if fs::remove_file(&path).is_ok() && fastrand::bool() {
                fs::write(path, "").unwrap();
            }
        }
    });
}
