//! A copy of the cluster's minion keys in `pki_dir`, through which `salt-key` works on the cluster.
//!
//! The [`Mirror`] compares the files with its journal, and makes a [`Decision`] of each change that
//! is an operator's. A decision that takes a key away is in force on this member at once. All are
//! sent to the cluster as soon as NATS allows, and stay in the journal until then.

mod drop_file;
mod judge;
mod local_keys;
mod mirror;
mod saved;

use std::collections::{BTreeSet, HashSet};
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::MinionId;
use salt_transport::lock::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, info, warn};

use self::drop_file::Claim;
use self::local_keys::LocalKeys;
use self::mirror::{Mirror, QUIET_PERIOD};
use super::Membership;
use crate::config::MasterConfig;
use crate::keys::{Changed, DirectoryKeyStore, DropFile, KeyStore};
use crate::master::backplane::nats::jetstream::{Action, Checkpoint, Decision, Error, State};
use crate::runtime::disk::{self, PUBLIC_FOLDER};
use crate::runtime::tasks::{FOREVER, blocking};

const RETRY_FILES: Duration = Duration::from_secs(5);
const RETRY_NATS: Duration = Duration::from_millis(250);
/// A revocation that takes longer to reach the cluster may have been overtaken by jobs.
const LATE: Duration = Duration::from_secs(1);

pub(super) struct KeyFiles {
    state: Arc<State>,
    /// Locked only on threads that may block.
    mirror: Arc<Mutex<Mirror>>,
    /// Used only to watch the files for changes.
    store: DirectoryKeyStore,
    drop_file: Option<(Claim, DropFile)>,
    rotate_aes_key: bool,
    /// The ids whose keys have changed in the cluster.
    changed: Mutex<HashSet<MinionId>>,
    wake: Notify,
    /// The ids that had other keys on this master before it joined.
    pub(super) foreign: BTreeSet<MinionId>,
}

impl KeyFiles {
    pub(super) async fn open(
        config: &MasterConfig,
        pki_dir: &Path,
        state: &Arc<State>,
        checkpoint: &Checkpoint,
    ) -> Result<Self, Error> {
        let store = DirectoryKeyStore::open(pki_dir).await?;
        let mut drop_file = None;
        if let Some(cachedir) = config.cachedir.as_ref().filter(|_| config.rotate_aes_key) {
            let folder = cachedir.clone();
            if let Err(error) = blocking(move || disk::create_folder(&folder, PUBLIC_FOLDER)).await
            {
                warn!(%error, "cannot create {}", cachedir.display());
            }
            drop_file = Some((Claim::new(cachedir), DropFile::watch(cachedir, &config.id).await));
        }
        let claim = drop_file.as_ref().map(|(claim, _)| claim.clone());
        let (shared, pki_dir, checkpoint) =
            (Arc::clone(state), pki_dir.to_owned(), checkpoint.clone());
        let open = move || {
            let mirror =
                Mirror::new(LocalKeys::open(Arc::clone(&shared), &pki_dir, &checkpoint)?, claim);
            Ok::<_, Error>((mirror, saved::foreign_ids(&pki_dir, &shared)?))
        };
        let (mirror, foreign) = blocking(open).await?;
        Ok(Self {
            state: Arc::clone(state),
            mirror: Arc::new(mirror.into()),
            store,
            drop_file,
            rotate_aes_key: config.rotate_aes_key,
            changed: Mutex::default(),
            wake: Notify::new(),
            foreign,
        })
    }

    async fn with_mirror<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Mirror) -> T + Send + 'static,
    ) -> T {
        let mirror = Arc::clone(&self.mirror);
        blocking(move || work(&mut mirror.lock())).await
    }

    /// Schedules an update of these ids' files.
    pub(super) fn keys_changed(&self, ids: &HashSet<MinionId>) {
        if !ids.is_empty() {
            self.changed.lock().extend(ids.iter().cloned());
            self.wake.notify_one();
        }
    }

    /// Fails unless the cluster has every revocation that `salt-key` has reported on this member.
    pub(super) async fn check_sent(&self) -> Result<(), Error> {
        let mut is_unread = false;
        if let Some(claim) = self.drop_file.as_ref().map(|(claim, _)| claim.clone())
            && blocking(move || claim.is_pending()).await
        {
            let read = |mirror: &mut Mirror| {
                // A failure is ignored here. The task that is woken below hits it again, and logs
                // it.
                let _ = mirror.update();
                mirror.awaits_steady_folders()
            };
            is_unread = self.with_mirror(read).await;
            self.wake.notify_one();
        }
        if is_unread || self.state.table().has_unsent_revocation() {
            return Err(Error::unavailable("a change by salt-key has yet to reach it"));
        }
        Ok(())
    }

    /// Follows the files and the cluster's keys.
    pub(super) async fn follow(&self) {
        let files = async {
            loop {
                let changed = self.store.changed().await;
                if let Err(error) = &changed {
                    warn!(%error, "cannot follow the key files");
                    sleep(RETRY_FILES).await;
                }
                let changed = changed.unwrap_or(Changed::All);
                self.with_mirror(|mirror| mirror.files_changed(changed)).await;
                self.wake.notify_one();
            }
        };
        let drop_file = async {
            while let Some((_, watched)) = &self.drop_file {
                watched.changed().await;
                self.wake.notify_one();
            }
        };
        let update = async {
            loop {
                let pause = self.update().await;
                let _ = timeout(pause, self.wake.notified()).await;
            }
        };
        tokio::join!(files, drop_file, update);
    }

    /// Says how soon to call again if nothing changes.
    async fn update(&self) -> Duration {
        let changed = mem::take(&mut *self.changed.lock());
        let update = |mirror: &mut Mirror| {
            mirror.local.outdated.extend(changed);
            mirror.update()
        };
        match self.with_mirror(update).await {
            Ok(pause) => pause.unwrap_or(FOREVER),
            Err(error) => {
                warn!(%error, "Salt's tools on this member may see outdated minion keys");
                RETRY_FILES
            }
        }
    }
}

impl Membership {
    /// Puts in force what `salt-key` did while this member was stopped.
    pub(super) async fn take_earlier_decisions(&self, files: &KeyFiles) -> Result<(), Error> {
        files.update().await;
        // Where `salt-key` leaves no `.dfn`, a deletion counts once the folders have stopped
        // changing.
        if files.drop_file.is_none() && files.with_mirror(|mirror| mirror.has_suspects()).await {
            sleep(QUIET_PERIOD).await;
            files.update().await;
        }
        self.send_unsent(files, None).await
    }

    pub(super) async fn send_decisions(&self, files: &KeyFiles) {
        let mut changes = self.cluster.state.changes();
        loop {
            let (began, mut has_warned) = (Instant::now(), false);
            while self.cluster.state.table().has_unsent() {
                let Err(error) = self.send_unsent(files, Some(began)).await else { continue };
                if !mem::replace(&mut has_warned, true) {
                    warn!(
                        "{error}; what salt-key took away is refused on this member, and its \
                         changes reach the others once NATS is back"
                    );
                }
                sleep(RETRY_NATS).await;
            }
            let _ = changes.changed().await;
        }
    }

    /// Sends the unconfirmed decisions. `began` is when the first of them was made, if that is
    /// known.
    async fn send_unsent(&self, files: &KeyFiles, began: Option<Instant>) -> Result<(), Error> {
        let (state, mut sent) = (&self.cluster.state, Vec::new());
        let unsent = state.table().unsent();
        if unsent.is_empty() {
            return Ok(());
        }
        for (id, decision) in unsent {
            let was_taken = state.send_decision(&id, &decision).await?;
            sent.push((id, decision, was_taken));
        }
        // Jobs that other members published meanwhile wait here, and a revoked key must not read them.
        let is_late = began.is_none_or(|began| began.elapsed() > LATE);
        if is_late && files.rotate_aes_key && state.table().has_unsent_revocation() {
            self.rotate_after_revocation().await?;
        }
        let settle = move |mirror: &mut Mirror| {
            for (id, decision, was_taken) in sent {
                mirror.local.settle(&id, &decision, was_taken);
                report(&id, &decision, was_taken);
            }
        };
        files.with_mirror(settle).await;
        files.wake.notify_one();
        Ok(())
    }
}

fn report(minion: &MinionId, decision: &Decision, was_taken: bool) {
    let change = match decision.action {
        Some(Action::Accept(_) | Action::Preseed(_)) => "acceptance",
        Some(Action::Reject(_)) => "rejection",
        Some(Action::Delete(_)) | None => "deletion",
    };
    if was_taken {
        info!(%minion, "the cluster took the {change} of a key in this member's files");
    } else {
        error!(
            %minion,
            "the cluster keeps this minion's key as it is, and its files are put back: the key was \
             changed elsewhere before the {change} here arrived; look at it again"
        );
    }
}
