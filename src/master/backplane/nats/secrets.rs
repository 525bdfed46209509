//! Keeping the master's keys and secrets in step with the cluster's, and rotating them for all.

use std::collections::HashSet;
use std::mem;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use salt_crypto::{EpochSecret, MasterIdentity, SymmetricKey};
use salt_proto::MinionId;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, info, warn};

use super::{ClusterMember, Membership, reached};
use crate::master::backplane::nats::jetstream::records;
use crate::master::backplane::nats::jetstream::{Error, Table, retry};
use crate::master::secrets::{EPOCH_OVERLAP, Secrets};
use crate::master::{MasterEvent, PublishError, Readiness};

/// How often a member makes sure that it has missed nothing.
pub(super) const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How long a job waits for the other members to get a new publish key. One may have died.
const AWAIT_PEERS_FOR: Duration = Duration::from_secs(2);
/// So that an id whose lock is held by a write does not hold up the rest.
const KEYS_AT_ONCE: usize = 32;

pub(super) fn import(
    identity: MasterIdentity,
    record: &records::Secrets,
) -> Result<Secrets, Error> {
    let key = |text: &String| SymmetricKey::import(text).map_err(Error::invalid);
    let epoch = |text: &String| EpochSecret::import(text).map_err(Error::invalid);
    Ok(Secrets {
        identity,
        publish_key: key(&record.publish_key)?,
        earlier_publish_key: record.earlier_publish_key.as_ref().map(key).transpose()?,
        epoch: epoch(&record.epoch)?,
        earlier_epoch: record.earlier_epoch.as_ref().map(epoch).transpose()?,
        epoch_began: Instant::now(),
    })
}

/// With all that is new in `fresh`, and what it replaces kept for the overlap.
fn next_epoch(table: &Table, fresh: &records::Secrets) -> Option<records::Secrets> {
    let (old, mut new) = (table.secrets.as_ref()?, fresh.clone());
    new.earlier_publish_key = Some(old.publish_key.clone());
    new.earlier_epoch = Some(old.epoch.clone());
    new.publish_key_since = table.next_version();
    Some(new)
}

/// A new publish key, if a minion that had the present one has since lost its own key.
fn after_revocation(table: &Table) -> Option<records::Secrets> {
    let old = table.secrets.as_ref().filter(|old| old.publish_key_since < table.last_revocation)?;
    let mut new = old.clone();
    new.earlier_publish_key = Some(old.publish_key.clone());
    new.publish_key = SymmetricKey::generate().export().to_string();
    new.publish_key_since = table.next_version();
    Some(new)
}

fn on_time(table: &Table, lifetime: Option<Duration>) -> Option<records::Secrets> {
    let old = table.secrets.as_ref()?;
    let age = old.epoch_began.age();
    if lifetime.is_some_and(|lifetime| age >= lifetime) {
        return next_epoch(table, &records::Secrets::generate(0));
    }
    (old.earlier_epoch.is_some() && age >= EPOCH_OVERLAP).then(|| {
        let mut new = old.clone();
        new.earlier_epoch.take().into_iter().for_each(|epoch| drop(zeroize::Zeroizing::new(epoch)));
        new
    })
}

pub(super) fn refused(error: Error) -> PublishError {
    PublishError::Unavailable(error.into())
}

impl Membership {
    /// Waits until every key change that was confirmed to anyone is in force here.
    pub(in crate::master) async fn catch_up(&self) -> Result<(), PublishError> {
        let attempt = || async {
            if let Some(files) = &self.key_files {
                files.check_sent().await?;
            }
            self.try_catch_up().await
        };
        self.cluster.state.agree(attempt).await.map_err(refused)
    }

    /// Replaces the publish key if a revoked key has had it, and waits until that is in force here.
    pub(super) async fn rotate_after_revocation(&self) -> Result<(), Error> {
        self.cluster.state.update_secrets(after_revocation).await?;
        self.cluster.state.agree(|| self.try_catch_up()).await
    }

    async fn try_catch_up(&self) -> Result<(), Error> {
        let asked = Instant::now();
        reached(&self.applied.state, self.cluster.state.catch_up().await?).await;
        let mut confirmed = self.confirmed.lock();
        *confirmed = asked.max(*confirmed);
        Ok(())
    }

    pub(in crate::master) async fn rotate_epoch(&self) -> Result<(), PublishError> {
        let fresh = records::Secrets::generate(0);
        let is_in_use = |old: &records::Secrets| {
            old.epoch == fresh.epoch || old.earlier_epoch.as_ref() == Some(&fresh.epoch)
        };
        let decide = |table: &Table| {
            next_epoch(table, &fresh).filter(|_| !table.secrets.as_ref().is_some_and(is_in_use))
        };
        self.cluster.state.update_secrets(decide).await.map_err(refused)?;
        self.catch_up().await
    }

    /// Makes sure that no deleted minion can read the next job, and that every other one can.
    pub(super) async fn prepare_publish_key(
        &self,
        rotate_aes_key: bool,
    ) -> Result<(), PublishError> {
        let state = &self.cluster.state;
        if rotate_aes_key && after_revocation(&state.table()).is_some() {
            state.update_secrets(after_revocation).await.map_err(refused)?;
        }
        let since = state.table().secrets.as_ref().map_or(0, |secrets| secrets.publish_key_since);
        if self.state_applied() < since {
            self.catch_up().await?;
        }
        // A minion that cannot read the job signs in once, and any member may answer.
        let mut peers = self.peers.subscribe();
        let all_have_it = peers
            .wait_for(|peers| peers.values().all(|peer| !peer.is_there() || peer.state >= since));
        let _ = timeout(AWAIT_PEERS_FOR, all_have_it).await;
        Ok(())
    }
}

impl ClusterMember {
    /// Keys go first: a minion that was deleted before a rotation must not get the new secrets.
    pub(super) async fn follow_state(self) {
        let state = &self.own.cluster.state;
        let (mut changes, mut turn) = (state.changes(), None);
        loop {
            let (changed, whole, holds_jobs) = {
                let mut table = state.table();
                let mut changed = mem::take(&mut table.decided);
                if table.is_whole {
                    changed.extend(mem::take(&mut table.changed));
                }
                let whole = table.is_whole.then(|| (table.secrets.clone(), table.sequence));
                (changed, whole, table.has_unsent_revocation())
            };
            if let Some(files) = &self.own.key_files {
                files.keys_changed(&changed);
            }
            // No job goes out here while a key that was revoked here could still read it.
            let hold_jobs = async {
                if holds_jobs && turn.is_none() {
                    turn = Some(self.shared.serial.turn().await);
                }
            };
            tokio::join!(self.adopt_keys(changed), hold_jobs);
            if let Some((secrets, sequence)) = whole {
                let rotated = self.install(secrets, turn.is_some()).await;
                self.own.applied.state.send_replace(sequence);
                if rotated {
                    self.own.nudge.notify_one();
                }
            }
            if !holds_jobs {
                turn = None;
            }
            let _ = changes.changed().await;
        }
    }

    async fn adopt_keys(&self, ids: HashSet<MinionId>) {
        let (state, keys) = (&self.own.cluster.state, &self.shared.keys);
        let adopt = |id| async move { keys.adopt(&id, || state.table().keys_in_force(&id)).await };
        stream::iter(ids).for_each_concurrent(KEYS_AT_ONCE, adopt).await;
    }

    /// Says whether the publish key is a new one.
    async fn install(&self, record: Option<records::Secrets>, has_turn: bool) -> bool {
        let (vault, old) = (&self.shared.vault, self.shared.vault.secrets());
        let Some(Ok(new)) = record.map(|record| import(old.identity.clone(), &record)) else {
            error!("the cluster's secrets are unusable");
            return false;
        };
        if new.publish_key == old.publish_key {
            vault.change(|secrets| *secrets = new);
            return false;
        }
        // A publish that is sealed already goes out first, while minions can still get its key.
        let _turn = if has_turn { None } else { Some(self.shared.serial.turn().await) };
        vault.change(|secrets| *secrets = new);
        info!("the cluster rotated the publish key");
        self.shared.events.emit(MasterEvent::PublishKeyRotated);
        true
    }

    /// Every member tries, and whoever comes second finds nothing left to do.
    pub(super) async fn rotate_on_time(self) {
        let state = &self.own.cluster.state;
        let decide = |table: &Table| on_time(table, self.shared.config.publish_session);
        loop {
            sleep(CHECK_EVERY).await;
            if decide(&state.table()).is_some()
                && let Err(error) = state.update_secrets(decide).await
            {
                tracing::debug!(%error, "cannot rotate the secrets yet");
            }
        }
    }

    pub(super) async fn keep_in_touch(self) {
        let (own, mut reported) = (&self.own, Readiness::Ready);
        loop {
            let outcome = retry(own.config.timeout, || own.try_catch_up()).await;
            let readiness = own.readiness();
            own.cluster.state.set_cut_off(outcome.is_err());
            let cause = outcome.err().unwrap_or(Error::unavailable("its log has stalled"));
            match readiness {
                _ if readiness == reported => {}
                Readiness::Ready => info!("back in touch with the cluster"),
                Readiness::Degraded => warn!(
                    "{cause}; serving known minions for up to {:?}, without jobs or key changes",
                    own.config.outage_limit
                ),
                Readiness::Unavailable => {
                    error!("{cause}; refusing every minion, since its key may have been deleted");
                }
            }
            reported = readiness;
            sleep(CHECK_EVERY / 2).await;
        }
    }
}
