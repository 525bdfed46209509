//! What becomes of the data that a member had on its disk before it joined.

use futures_util::{StreamExt, TryStreamExt, stream};
use salt_proto::{MinionId, Value};

use super::ClusterMember;
use super::data::{MINION_DATA, SHARED_AT_ONCE};
use crate::keys::KeyState;
use crate::master::backplane::nats::jetstream::records::Packed;
use crate::master::{MasterEvent, StartError};
use crate::runtime::hook::Hook;
use crate::runtime::tasks::catch_panic;

impl ClusterMember {
    /// Gives the cluster whatever it lacks. Runs after its data is applied, and before any request.
    pub(super) async fn seed(&self) -> Result<(), StartError> {
        let Ok(running) = self.shared.running() else { return Ok(()) };
        for (bank, stored) in &running.hooks.seeds {
            let keys = self.shared.keys.list().into_iter();
            let accepted = keys.filter(|key| key.state() == KeyState::Accepted);
            let minions: Vec<_> = accepted.map(|key| key.id().clone()).collect();
            let seed = |minion| self.seed_one(bank, stored, minion);
            stream::iter(minions).map(Ok).try_for_each_concurrent(SHARED_AT_ONCE, seed).await?;
        }
        // Last, since from here on the cluster's newer grains would lose to these.
        for member in self.shared.roster.all() {
            if self.own.has_datum(MINION_DATA, &member.id) {
                continue;
            }
            if !self.had_another_key(&member.id) {
                member.state().data_is_unshared = true;
            } else if member.state().data.take().is_some() {
                self.shared.events.relay(MasterEvent::MinionDataChanged(member.id.clone()), 0);
            }
        }
        Ok(())
    }

    async fn seed_one(
        &self,
        bank: &str,
        stored: &Hook<MinionId, Option<Value>>,
        minion: MinionId,
    ) -> Result<(), StartError> {
        let is_wanted = || !self.own.has_datum(bank, &minion) && !self.had_another_key(&minion);
        if !is_wanted() {
            return Ok(());
        }
        let value = catch_panic(async { stored(minion.clone()).await }).await;
        let value = value.map_err(|failure| StartError::Service(failure.into_inner()))?;
        let Some(value) = value else { return Ok(()) };
        let next = || is_wanted().then(|| Packed::new(&value)).transpose();
        Ok(self.own.store_datum(bank, &minion, next).await?)
    }

    /// If so, what is on the disk may be an earlier holder's.
    fn had_another_key(&self, minion: &MinionId) -> bool {
        self.own.cluster.state.table().revoked_at(minion) > 0
            || self.own.key_files.as_ref().is_some_and(|files| files.foreign.contains(minion))
    }
}
