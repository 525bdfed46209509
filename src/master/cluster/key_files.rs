//! A copy of the cluster's minion keys in `pki_dir`.
//!
//! Salt's tools look there: `salt-key --list`, and from 3008 `salt` before it asks about a slow job.
//! The copy is never read back. What `salt-key` changes in it is reported and undone.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use salt_proto::MinionId;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::{error, warn};

use super::Seat;
use crate::keys::{Changed, DirectoryKeyStore, KeyError, KeyRecord, KeyState, KeyStore, Keys};
use crate::master::MasterEvent;
use crate::tasks::blocking;
use crate::{Events, Failure};

/// Inside `pki_dir`, for the keys that the copy would otherwise overwrite.
const SAVED: &str = "not_in_cluster";
const RETRY_PAUSE: Duration = Duration::from_secs(5);

fn of(keys: &Keys, id: &MinionId) -> Vec<KeyRecord> {
    keys.get(id).into_iter().chain(keys.get_denied(id)).collect()
}

/// On first joining, saves the decisions of this member's that the cluster lacks.
pub(super) async fn save_own_keys(pki_dir: &Path, keys: &Keys) -> Result<(), KeyError> {
    let mut own = Keys::open(DirectoryKeyStore::open(pki_dir).await?).await?.list();
    own.retain(|record| !of(keys, record.id()).contains(record));
    save(pki_dir, own).await
}

/// The ids for which this member had accepted a key that the cluster has not.
pub(super) async fn foreign_ids(
    pki_dir: &Path,
    keys: &Keys,
) -> Result<BTreeSet<MinionId>, KeyError> {
    let folder = pki_dir.join(SAVED);
    let Some(folder) = blocking(move || folder.exists().then_some(folder)).await else {
        return Ok(BTreeSet::new());
    };
    let mut saved = Keys::open(DirectoryKeyStore::open(folder).await?).await?.list();
    saved.retain(|it| it.state() == KeyState::Accepted && !of(keys, it.id()).contains(it));
    Ok(saved.iter().map(|record| record.id().clone()).collect())
}

async fn save(pki_dir: &Path, mut records: Vec<KeyRecord>) -> Result<(), KeyError> {
    records.retain(|record| record.state().is_decided());
    if records.is_empty() {
        return Ok(());
    }
    let (folder, count) = (pki_dir.join(SAVED), records.len());
    let saved = Keys::open(DirectoryKeyStore::open(&folder).await?).await?;
    for record in records {
        saved.put(record).await?;
    }
    warn!(
        count,
        "saved minion keys that are not the cluster's; `keys import {}` would add them",
        folder.display()
    );
    Ok(())
}

struct Copy<'a> {
    pki_dir: &'a Path,
    files: &'a DirectoryKeyStore,
    keys: &'a Keys,
    /// What the files held when this member last looked.
    known: HashMap<MinionId, Vec<KeyRecord>>,
}

impl Seat {
    pub(super) async fn mirror_key_files(self, mut events: Events<MasterEvent>) {
        let Some(pki_dir) = &self.shared.config.pki_dir else { return };
        while let Err(error) = self.mirror(pki_dir, &mut events).await {
            warn!(%error, "Salt's tools on this member may see outdated minion keys");
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn mirror(
        &self,
        pki_dir: &Path,
        events: &mut Events<MasterEvent>,
    ) -> Result<(), Failure> {
        let files = DirectoryKeyStore::open(pki_dir).await?;
        let mut copy =
            Copy { pki_dir, files: &files, keys: &self.shared.keys, known: HashMap::new() };
        for record in files.list().await? {
            copy.known.entry(record.id().clone()).or_default().push(record);
        }
        // Dropping `changed` part-way could lose a change, so it runs by itself.
        let (sender, mut outside) = mpsc::channel(1);
        let watch = async {
            loop {
                sender.send(files.changed().await?).await?;
            }
        };
        let write = async {
            let mut changed = Changed::All;
            loop {
                copy.update(changed).await?;
                changed = tokio::select! {
                    Some(changed) = outside.recv() => changed,
                    changed = next_change(events) => match changed {
                        Some(changed) => changed,
                        None => return Ok(()),
                    },
                };
            }
        };
        tokio::select! { failed = watch => failed, ended = write => ended }
    }
}

async fn next_change(events: &mut Events<MasterEvent>) -> Option<Changed> {
    loop {
        match events.next().await? {
            MasterEvent::KeyChanged { minion, .. } => return Some(Changed::Ids(vec![minion])),
            MasterEvent::Missed(_) => return Some(Changed::All),
            _ => {}
        }
    }
}

impl Copy<'_> {
    async fn update(&mut self, changed: Changed) -> Result<(), Failure> {
        let ids: BTreeSet<_> = match changed {
            Changed::Ids(ids) => ids.into_iter().collect(),
            Changed::All => {
                let records = self.files.list().await?.into_iter().chain(self.keys.list());
                records.map(|record| record.id().clone()).collect()
            }
        };
        for id in ids {
            let (found, wanted) = (self.files.get(&id).await?, of(self.keys, &id));
            let known = self.known.remove(&id).unwrap_or_default();
            if found != wanted && found != known {
                error!(
                    minion = %id,
                    "its key files were changed, perhaps with salt-key. THIS HAS NO EFFECT on a \
                     cluster, and is being undone: use the `keys` example (examples/keys.rs)"
                );
                let is_new =
                    |record: &&KeyRecord| wanted.iter().all(|held| held.key() != record.key());
                save(self.pki_dir, found.iter().filter(is_new).cloned().collect()).await?;
            }
            for record in found.iter().filter(|record| !wanted.contains(record)) {
                self.files.remove(record).await?;
            }
            for record in wanted.iter().filter(|record| !found.contains(record)) {
                self.files.put(record).await?;
            }
            self.known.extend((!wanted.is_empty()).then_some((id, wanted)));
        }
        Ok(())
    }
}
