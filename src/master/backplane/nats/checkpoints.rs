//! Saving how far this member has got.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::jetstream::{Checkpoint, State};
use super::storing::Storing;

/// How often the position in the log is saved. After a restart, the records since the last save are
/// stored a second time.
const SAVE_EVERY: Duration = Duration::from_secs(30);

/// Saves the checkpoint periodically, and at once whenever the state stream changes.
pub(super) async fn keep(
    mut saved: Checkpoint,
    pki_dir: PathBuf,
    state: Arc<State>,
    storing: Arc<Storing>,
) {
    let mut changes = state.changes();
    loop {
        let mut latest = saved.clone();
        latest.state = saved.state.max(state.table().last_genuine);
        latest.revocation = state.table().genuine_revocation.clone();
        latest.log = storing.stored_through();
        if latest != saved {
            match latest.write(&pki_dir).await {
                Ok(()) => saved = latest,
                Err(error) => tracing::warn!("{error}"),
            }
        }
        let _ = tokio::time::timeout(SAVE_EVERY, changes.changed()).await;
    }
}
