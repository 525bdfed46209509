//! What becomes of the data that a member had on its disk before it joined.

use futures_util::{StreamExt, TryStreamExt, stream};
use salt_proto::MinionId;

use super::data::{Data, MINION_DATA, SHARED_AT_ONCE};
use super::jetstream::records::Packed;
use super::key_files::KeyFiles;
use crate::master::{MasterEvent, StartError};
use crate::runtime::hook;

/// Gives the cluster whatever it lacks. Runs after its data is applied, and before any request.
pub(super) async fn seed(data: &Data, files: Option<&KeyFiles>) -> Result<(), StartError> {
    let Ok(hooks) = data.node.context.hooks() else { return Ok(()) };
    // If the id once had another key, the data on disk may belong to that earlier minion.
    let had_another_key = |minion: &MinionId| {
        data.own.cluster.state.table().revoked_at(minion) > 0
            || files.is_some_and(|files| files.foreign.contains(minion))
    };
    for (bank, stored) in &hooks.seeds {
        let seed = |minion: MinionId| async move {
            let is_wanted = || data.version(bank, &minion).is_none() && !had_another_key(&minion);
            if !is_wanted() {
                return Ok(());
            }
            let value = hook::call(stored, minion.clone()).await;
            let value = value.map_err(|failure| StartError::Service(failure.into_inner()))?;
            let Some(value) = value else { return Ok(()) };
            let next = || is_wanted().then(|| Packed::new(&value)).transpose();
            data.store(bank, &minion, next).await.map_err(StartError::from)
        };
        let minions = stream::iter(data.node.keys.accepted_ids().to_vec());
        minions.map(Ok).try_for_each_concurrent(SHARED_AT_ONCE, seed).await?;
    }
    // This comes last, because grains that are marked as unshared win over newer ones from the
    // cluster.
    for entry in data.node.minions.all() {
        if data.version(MINION_DATA, &entry.id).is_some() {
            continue;
        }
        if !had_another_key(&entry.id) {
            data.node.minions.mark_data_unshared(&entry, &mut entry.state());
        } else if entry.state().data.take().is_some() {
            data.node.context.events.relay(MasterEvent::MinionDataChanged(entry.id.clone()), 0);
        }
    }
    Ok(())
}
