//! Each minion's latest grains, pillar and service data, on every member.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use salt_proto::{MinionId, Value};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::log::tell_services;
use super::{ClusterMember, Membership, reached};
use crate::Failure;
use crate::config::ClusterConfig;
use crate::master::backplane::nats::jetstream::records::{Datum, Packed, Timestamp};
use crate::master::backplane::nats::jetstream::{Cluster, Error, RecordReader};
use crate::master::minions::registry::MinionEntry;
use crate::master::minions::resources;
use crate::master::{MasterEvent, MinionData};

/// The bank of grains and pillar.
pub(super) const MINION_DATA: &str = "minion";
pub(super) const SHARED_AT_ONCE: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn read_all(
    cluster: &Cluster,
    config: &ClusterConfig,
) -> Result<(Vec<Datum>, RecordReader), Error> {
    cluster.state.agree(|| cluster.data.head()).await?;
    let (mut data, mut inbox) = (Vec::new(), cluster.data.reader(0));
    while !inbox.is_at_end() {
        let next = timeout(config.timeout, inbox.next::<Datum>()).await;
        data.extend(next.map_err(|_| Error::unavailable("cannot read the minions' data"))?);
    }
    Ok((data, inbox))
}

impl Membership {
    /// Stores what `next` gives, which it computes with every earlier value in force here.
    pub(in crate::master) async fn update_datum(
        &self,
        bank: &str,
        minion: &MinionId,
        next: impl Fn() -> Result<Value, Failure>,
    ) -> Result<(), Failure> {
        let next = || Packed::new(&next().map_err(Error::invalid)?).map(Some);
        Ok(self.store_datum(bank, minion, next).await?)
    }

    pub(super) fn has_datum(&self, bank: &str, minion: &MinionId) -> bool {
        self.data_versions.lock().contains_key(&(bank.to_owned(), minion.clone()))
    }

    /// Stores nothing if `next` gives `None`.
    pub(super) async fn store_datum(
        &self,
        bank: &str,
        minion: &MinionId,
        next: impl Fn() -> Result<Option<Packed>, Error>,
    ) -> Result<(), Error> {
        let (data, slot) = (&self.cluster.data, (bank.to_owned(), minion.clone()));
        let topic = format!("{}.{}", data.token(minion.as_str()), data.token(bank));
        let attempt = || async {
            let last = data.last(&topic).await?;
            reached(&self.applied.data, last).await;
            // The clock keeps versions rising where the last one was lost with its record.
            let known = self.data_versions.lock().get(&slot).copied().unwrap_or(0);
            let version = Timestamp::now().0.max(known.saturating_add(1));
            let ((bank, minion), after) = (slot.clone(), self.state_applied());
            let Some(value) = next()? else { return Ok(()) };
            let datum = Datum { bank, minion, version, after, value };
            reached(&self.applied.data, data.send(&topic, &datum, Some(last)).await?).await;
            Ok(())
        };
        self.cluster.state.agree(attempt).await
    }
}

impl ClusterMember {
    pub(super) async fn follow_data(self, mut inbox: RecordReader) {
        loop {
            if let Some(datum) = inbox.next().await {
                self.take_datum(datum).await;
            }
            let sequence = inbox.sequence();
            self.own
                .applied
                .data
                .send_if_modified(|applied| std::mem::replace(applied, sequence) != sequence);
        }
    }

    pub(super) async fn take_datum(&self, Datum { bank, minion, version, after, value }: Datum) {
        reached(&self.own.applied.state, after).await;
        // What was stored under a key that has since been deleted is not the new holder's.
        let is_current = after >= self.own.cluster.state.table().revoked_at(&minion);
        let Some(member) = self.shared.known_member(minion.as_str()).filter(|_| is_current) else {
            return;
        };
        {
            let mut versions = self.own.data_versions.lock();
            let known = versions.entry((bank.clone(), minion.clone())).or_default();
            if version <= *known {
                return;
            }
            *known = version;
        }
        if let Err(error) = self.apply_datum(&bank, &member, &value).await {
            warn!(%minion, %error, "cannot read the cluster's data of this minion");
        }
    }

    async fn apply_datum(
        &self,
        bank: &str,
        member: &MinionEntry,
        value: &Packed,
    ) -> Result<(), Failure> {
        if bank == resources::BANK {
            let record = resources::Record::read(value.unpack()?)?;
            self.shared.resources.registry.set(&member.id, record);
            return Ok(());
        }
        if bank != MINION_DATA {
            if let Some(hook) = self.shared.running()?.hooks.replicas.get(bank) {
                tell_services(std::slice::from_ref(hook), &(member.id.clone(), value.unpack()?))
                    .await;
            }
            return Ok(());
        }
        let data = Some(MinionData::from_packed(value.unpack()?).ok_or("it is not packed")?);
        let mut state = member.state();
        // Data that has yet to leave this member is newer.
        if self.shared.config.minion_data_cache && !state.data_is_unshared && state.data != data {
            let is_whole = data.as_ref().is_some_and(|data| data.has_grains() && data.has_pillar());
            state.data = data;
            self.shared.events.relay(MasterEvent::MinionDataChanged(member.id.clone()), 0);
            if is_whole {
                self.shared.events.relay(MasterEvent::MinionDataRefreshed(member.id.clone()), 0);
            }
        }
        Ok(())
    }

    /// Sends what minions have told this member.
    pub(super) async fn share_data(self) {
        loop {
            let mut members = self.shared.roster.all();
            members.retain(|member| member.state().data_is_unshared);
            let share = |member| self.share(member);
            stream::iter(members).for_each_concurrent(SHARED_AT_ONCE, share).await;
            self.own.new_data.notified().await;
        }
    }

    async fn share(&self, member: Arc<MinionEntry>) {
        let data = {
            let mut state = member.state();
            state.data_is_unshared = false;
            state.data.clone()
        };
        let Some(data) = data else { return };
        let is_current = || {
            let known = self.shared.known_member(member.id.as_str());
            known.is_some_and(|known| Arc::ptr_eq(&known, &member))
                && !member.state().data_is_unshared
        };
        while is_current() {
            match self
                .own
                .store_datum(MINION_DATA, &member.id, || Packed::new(&data.to_packed()).map(Some))
                .await
            {
                Ok(()) => return,
                Err(error) => debug!(minion = %member.id, %error, "cannot share its grains yet"),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Removes the pillar and mine of a minion whose key is gone. Readers ignore them in any case.
    pub(super) async fn forget_data(&self, minion: &MinionId) {
        let (data, through) = (&self.own.cluster.data, *self.own.applied.data.borrow());
        if self.shared.keys.accepted(minion.as_str()).is_none() {
            self.own.data_versions.lock().retain(|(_, owner), _| owner != minion);
            if let Err(error) = data.purge(&data.token(minion.as_str()), through).await {
                debug!(%minion, %error, "cannot remove its data from NATS");
            }
        }
    }

    pub(super) async fn forget_revoked(self, mut events: crate::Events<MasterEvent>) {
        use crate::keys::KeyState::Accepted;
        while let Some(event) = events.next().await {
            if let MasterEvent::KeyChanged { minion, old: Some(Accepted), .. } = event {
                self.forget_data(&minion).await;
            }
        }
    }
}
