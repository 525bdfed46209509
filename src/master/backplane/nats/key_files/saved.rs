//! `pki_dir/not_in_cluster`, for the keys that the copy of the cluster's would otherwise overwrite.
//! Everything here blocks.

use std::collections::BTreeSet;
use std::path::Path;

use salt_proto::MinionId;
use tracing::warn;

use crate::keys::{KeyError, KeyFolders, KeyRecord, KeyState};
use crate::master::backplane::nats::jetstream::{KeyDigest, State};

const FOLDER: &str = "not_in_cluster";

/// Saves the accepted and rejected keys among `records` that the cluster neither has nor revoked.
pub(super) fn save(
    pki_dir: &Path,
    state: &State,
    mut records: Vec<KeyRecord>,
) -> Result<(), KeyError> {
    records.retain(|record| {
        let (table, id) = (state.table(), record.id());
        record.state().is_decided()
            && record.key().is_some()
            && !table.keys_of(id).contains(record)
            && !table.is_known_as_revoked(id, &KeyDigest::of(record))
    });
    if records.is_empty() {
        return Ok(());
    }
    let folder = pki_dir.join(FOLDER);
    let saved = KeyFolders::create(&folder)?;
    records.iter().try_for_each(|record| saved.put(record))?;
    warn!(
        count = records.len(),
        "saved minion keys that are not the cluster's; `saltd keys import {}` would add them",
        folder.display()
    );
    Ok(())
}

/// The ids for which this member had accepted a key that the cluster has not.
pub(super) fn foreign_ids(pki_dir: &Path, state: &State) -> Result<BTreeSet<MinionId>, KeyError> {
    let (folder, mut foreign) = (pki_dir.join(FOLDER), BTreeSet::new());
    if !folder.exists() {
        return Ok(foreign);
    }
    let saved = KeyFolders::create(&folder)?;
    for id in saved.list()?.into_keys() {
        let held = state.table().keys_of(&id);
        let mut records = saved.read(&id)?.into_iter().map(|file| file.record);
        if records.any(|record| record.state() == KeyState::Accepted && !held.contains(&record)) {
            foreign.insert(id);
        }
    }
    Ok(foreign)
}
