//! Keeping the master's keys and secrets in step with the cluster's.

use std::collections::HashSet;
use std::mem;

use futures_util::{StreamExt, stream};
use salt_proto::MinionId;

use super::jetstream::State;
use super::key_files::KeyFiles;
use super::peers::Peers;
use super::{Membership, secrets};
use crate::master::node::Node;

/// More than one, so that an id whose lock is held by a write does not hold up the rest.
const KEYS_AT_ONCE: usize = 32;

/// Applies each change of the state. Keys come before secrets, because a minion that was deleted
/// before a rotation must not get the new secrets.
pub(super) async fn follow(node: &Node, own: &Membership, peers: &Peers, files: Option<&KeyFiles>) {
    let state = &own.cluster.state;
    let (mut changes, mut guard) = (state.changes(), None);
    loop {
        let (changed, whole, holds_jobs) = {
            let mut table = state.table();
            let mut changed = mem::take(&mut table.decided);
            if table.is_caught_up {
                changed.extend(mem::take(&mut table.changed));
            }
            let whole = table.is_caught_up.then(|| (table.secrets.clone(), table.sequence));
            (changed, whole, table.has_unsent_revocation())
        };
        if let Some(files) = files {
            files.keys_changed(&changed);
        }
        // No job goes out here while a key that was revoked here could still read it.
        let hold_jobs = async {
            if holds_jobs && guard.is_none() {
                guard = Some(node.publisher.lock().await);
            }
        };
        tokio::join!(adopt_keys(node, state, changed), hold_jobs);

        if let Some((record, sequence)) = whole {
            let old = node.vault.secrets();
            let new = record.and_then(|record| secrets::import(old.identity.clone(), &record).ok());
            let is_new_key = new.as_ref().is_some_and(|new| new.publish_key != old.publish_key);
            match (new, &mut guard) {
                (None, _) => tracing::error!("the cluster's secrets are unusable"),
                (Some(new), _) if !is_new_key => node.vault.install(new),
                (Some(new), Some(guard)) => guard.install(new),
                (Some(new), None) => node.publisher.lock().await.install(new),
            }
            own.applied.state.set(sequence);
            if is_new_key {
                peers.heartbeat_due.notify_one();
            }
        }
        if !holds_jobs {
            guard = None;
        }
        let _ = changes.changed().await;
    }
}

async fn adopt_keys(node: &Node, state: &State, ids: HashSet<MinionId>) {
    let adopt = |id| async move { node.keys.adopt(&id, || state.table().keys_in_force(&id)).await };
    stream::iter(ids).for_each_concurrent(KEYS_AT_ONCE, adopt).await;
}
