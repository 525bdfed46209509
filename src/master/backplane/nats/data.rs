//! Each minion's latest grains, pillar, held jobs and service data, on every member.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use salt_proto::MinionId;
use salt_transport::lock::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::Membership;
use super::held::{self, SharedHeld};
use super::jetstream::records::{Datum, Packed, Timestamp};
use super::jetstream::{Error, RecordReader};
use crate::Failure;
use crate::master::minions::MinionEntry;
use crate::master::node::Node;
use crate::master::{MasterEvent, MinionData};

/// The bank of grains and pillar.
pub(super) const MINION_DATA: &str = "minion";
pub(super) const SHARED_AT_ONCE: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long a service may take to apply one value. Meanwhile the data of all other minions waits.
const APPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Data {
    pub(super) node: Arc<Node>,
    pub(super) own: Arc<Membership>,
    pub(super) held: SharedHeld,
    /// Notified when there is something to share or to remove.
    pub(super) changed: Arc<Notify>,
    /// For each minion, the version that is in force in each bank.
    versions: Mutex<HashMap<MinionId, HashMap<String, u64>>>,
    /// The minions whose data has yet to be removed from NATS.
    revoked: Mutex<HashSet<MinionId>>,
}

impl Data {
    pub(super) fn new(node: Arc<Node>, own: Arc<Membership>) -> Self {
        let (changed, versions, revoked) = Default::default();
        Self { held: SharedHeld::new(Arc::clone(&node)), node, own, changed, versions, revoked }
    }

    pub(super) fn version(&self, bank: &str, minion: &MinionId) -> Option<u64> {
        self.versions.lock().get(minion)?.get(bank).copied()
    }

    /// Stores what `next` gives, if anything. `next` runs after every earlier value has been
    /// applied here.
    pub(super) async fn store(
        &self,
        bank: &str,
        minion: &MinionId,
        next: impl Fn() -> Result<Option<Packed>, Error>,
    ) -> Result<(), Error> {
        let (data, applied) = (&self.own.cluster.data, &self.own.applied);
        let topic = format!("{}.{}", data.token(minion.as_str()), data.token(bank));
        let attempt = || async {
            let last = data.last(&topic).await?;
            applied.data.reached(last).await;
            // Versions come from the clock, so they keep rising even if the last record was lost.
            let known = self.version(bank, minion).unwrap_or(0);
            let (version, after) =
                (Timestamp::now().0.max(known.saturating_add(1)), applied.state.get());
            let Some(value) = next()? else { return Ok(()) };
            let datum =
                Datum { bank: bank.to_owned(), minion: minion.clone(), version, after, value };
            applied.data.reached(data.send(&topic, &datum, Some(last)).await?).await;
            Ok(())
        };
        self.own.cluster.state.retry(attempt).await
    }

    /// Waits until every value that has been stored is applied here.
    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        let attempt = || async {
            self.own.applied.data.reached(self.own.cluster.data.head().await?).await;
            Ok(())
        };
        self.own.cluster.state.retry(attempt).await
    }

    pub(super) async fn follow(self: Arc<Self>, mut reader: RecordReader) {
        loop {
            self.own.applied.data.set(reader.sequence());
            if let Some(datum) = reader.next().await {
                self.take(datum).await;
            }
        }
    }

    pub(super) async fn take(&self, Datum { bank, minion, version, after, value }: Datum) {
        self.own.applied.state.reached(after).await;
        // Data from before the id's key was revoked must not pass to the next minion with that id.
        let is_current = after >= self.own.cluster.state.table().revoked_at(&minion);
        let entry = self.node.minions.accepted(minion.as_str());
        let is_newer = self.version(&bank, &minion).is_none_or(|known| known < version);
        let Some(entry) = entry.filter(|_| is_current && is_newer) else { return };
        self.versions.lock().entry(minion.clone()).or_default().insert(bank.clone(), version);
        if let Err(error) = self.apply(&bank, &entry, &value).await {
            warn!(%minion, %error, "cannot apply the cluster's data of this minion");
        }
    }

    async fn apply(&self, bank: &str, entry: &MinionEntry, value: &Packed) -> Result<(), Failure> {
        if bank == held::BANK {
            return self.held.apply(&entry.id, value);
        }
        if bank != MINION_DATA {
            let applied = self.node.apply_datum(bank, &entry.id, value.unpack()?);
            return timeout(APPLY_TIMEOUT, applied).await?;
        }
        let data = MinionData::from_packed(value.unpack()?).ok_or("it is not packed")?;
        let (mut state, context) = (entry.state(), &self.node.context);
        // Local data that has not been shared yet is newer than the cluster's.
        let is_wanted = context.config.minion_data_cache && !state.data_is_unshared;
        if is_wanted && state.data.as_ref() != Some(&data) {
            let is_whole = data.has_grains() && data.has_pillar();
            state.data = Some(data);
            context.events.relay(MasterEvent::MinionDataChanged(entry.id.clone()), 0);
            if is_whole {
                context.events.relay(MasterEvent::MinionDataRefreshed(entry.id.clone()), 0);
            }
        }
        Ok(())
    }

    /// Schedules the removal of a revoked minion's data from NATS. Readers ignore it even before
    /// that.
    pub(super) fn forget(&self, minion: &MinionId) {
        self.held.forget(minion);
        self.revoked.lock().insert(minion.clone());
        self.changed.notify_one();
    }

    /// Shares the grains and pillar that changed on this member, and purges the data of revoked
    /// minions.
    pub(super) async fn share_all(self: Arc<Self>) {
        loop {
            let revoked = std::mem::take(&mut *self.revoked.lock());
            stream::iter(revoked).for_each_concurrent(SHARED_AT_ONCE, |id| self.purge(id)).await;
            let minions = &self.node.minions;
            let mut entries = minions.take_changed(&minions.unshared_data);
            entries.retain(|entry| entry.state().data_is_unshared);
            stream::iter(entries).for_each_concurrent(SHARED_AT_ONCE, |it| self.share(it)).await;
            self.changed.notified().await;
        }
    }

    async fn share(&self, entry: Arc<MinionEntry>) {
        let data = {
            let mut state = entry.state();
            state.data_is_unshared = false;
            state.data.clone()
        };
        let Some(data) = data else { return };
        let is_current = || {
            let known = self.node.minions.accepted(entry.id.as_str());
            known.is_some_and(|known| Arc::ptr_eq(&known, &entry))
                && !entry.state().data_is_unshared
        };
        let packed = || Packed::new(&data.to_packed()).map(Some);
        while is_current()
            && let Err(error) = self.store(MINION_DATA, &entry.id, packed).await
        {
            debug!(minion = %entry.id, %error, "cannot share its grains yet");
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn purge(&self, minion: MinionId) {
        let (data, through) = (&self.own.cluster.data, self.own.applied.data.get());
        if self.node.keys.accepted(minion.as_str()).is_none() {
            self.versions.lock().remove(&minion);
            if let Err(error) = data.purge(&data.token(minion.as_str()), through).await {
                debug!(%minion, %error, "cannot remove its data from NATS");
            }
        }
    }
}
