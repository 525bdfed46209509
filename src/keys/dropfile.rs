//! `<cachedir>/.dfn`, by which stock `salt-key` asks a running master for a new publish key.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::RecommendedWatcher;
use tokio::sync::{Mutex, MutexGuard};
use tracing::warn;

use super::KeyError;
use super::files;
use super::watch::ChangeQueue;
use crate::runtime::tasks::blocking;

const NAME: &str = ".dfn";
/// Salt 3006 creates the file in place, and its `salt-key` fails if it is gone before its `chmod`.
const WRITE_GRACE: Duration = Duration::from_millis(100);
/// As often as stock Salt looks. It matters on file systems that report no changes.
const RECHECK: Duration = Duration::from_secs(60);
const RECHECK_UNWATCHED: Duration = Duration::from_secs(2);

pub(crate) struct DropFile {
    path: PathBuf,
    master_id: String,
    queue: Arc<ChangeQueue>,
    watcher: Option<RecommendedWatcher>,
    last_warning: Option<String>,
}

impl DropFile {
    pub(crate) const NAME: &str = NAME;

    /// Watches `cachedir`, which should exist.
    pub(crate) async fn watch(cachedir: &Path, master_id: &str) -> Self {
        let queue = Arc::<ChangeQueue>::default();
        let (sink, folder) = (Arc::clone(&queue), cachedir.to_owned());
        let start = move || {
            let watcher = sink.watch(&[folder], |path| path.ends_with(NAME));
            watcher.inspect_err(|error| warn!("polling for {NAME}, as watching failed: {error}"))
        };
        let watcher = blocking(start).await.ok();
        let master_id = master_id.to_owned();
        Self { path: cachedir.join(NAME), master_id, queue, watcher, last_warning: None }
    }

    /// Resolves once a request was found and removed. Dropping the future can lose a request.
    ///
    /// `lock` is taken before the file is removed, so whoever holds it and finds no file knows that
    /// every request has been dealt with.
    pub(crate) async fn requested<'a>(&mut self, lock: &'a Mutex<()>) -> MutexGuard<'a, ()> {
        loop {
            self.queue.take();
            let guard = lock.lock().await;
            let (path, master_id) = (self.path.clone(), self.master_id.clone());
            match blocking(move || take(&path, &master_id)).await {
                Ok(true) => {
                    self.last_warning = None;
                    return guard;
                }
                Ok(false) => self.last_warning = None,
                Err(error) => self.warn_once(error.report()),
            }
            drop(guard);
            self.changed().await;
        }
    }

    /// Resolves when a request may have come.
    pub(crate) async fn changed(&self) {
        let pause = if self.watcher.is_some() { RECHECK } else { RECHECK_UNWATCHED };
        let _ = tokio::time::timeout(pause, self.queue.wait()).await;
    }

    /// Blocks until a file with this `metadata` may be removed. Only Salt 3006 writes an empty one,
    /// and only that needs the wait.
    pub(crate) fn let_writer_finish(metadata: &Metadata) {
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        if metadata.len() == 0 {
            std::thread::sleep(WRITE_GRACE.saturating_sub(age.unwrap_or_default()));
        }
    }

    fn warn_once(&mut self, warning: String) {
        if self.last_warning.as_ref() != Some(&warning) {
            warn!("ignoring a request to rotate the publish key: {warning}");
            self.last_warning = Some(warning);
        }
    }
}

fn take(path: &Path, master_id: &str) -> Result<bool, KeyError> {
    let Some(metadata) = files::metadata(path)? else { return Ok(false) };
    if files::mode(&metadata).is_some_and(|mode| mode != 0o400) {
        return Err(KeyError::unusable(path, "its mode is not 0400"));
    }
    let Some(text) = files::read_text(path, files::MAX_KEY_BYTES)? else { return Ok(false) };
    let addressee = text.trim();
    if !is_for(master_id, addressee) {
        return Err(KeyError::unusable(path, format!("it is meant for master {addressee:?}")));
    }
    DropFile::let_writer_finish(&metadata);
    fs::remove_file(path).map_err(KeyError::io("remove", path))?;
    Ok(true)
}

/// Salt 3006 names no master in the file. An id left at its default comes from a look-up of the
/// host's name, which may differ from ours; a needless rotation does less harm than a missed one.
fn is_for(master_id: &str, addressee: &str) -> bool {
    let both_default = master_id.ends_with("_master") && addressee.ends_with("_master");
    addressee.is_empty() || addressee == master_id || both_default
}
