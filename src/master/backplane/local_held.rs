//! The held jobs of a master that stands alone: in its `cachedir`, or else in memory only.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use salt_proto::{Jid, MinionId};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use crate::Failure;
use crate::master::PublishError;
use crate::master::held::{Held, HeldFiles};
use crate::master::node::Node;
use crate::runtime::tasks::blocking;

pub(super) struct LocalHeld {
    node: Arc<Node>,
    files: Option<HeldFiles>,
    /// Held from reading the table until the file and the table have both changed.
    changing: Mutex<()>,
}

impl LocalHeld {
    pub(super) fn new(node: Arc<Node>) -> Self {
        let files = node.context.config.cachedir.as_deref().map(HeldFiles::new);
        Self { node, files, changing: Mutex::default() }
    }

    pub(super) async fn load(&self) {
        let Some(files) = self.files.clone() else { return };
        for (held, minions, keys) in blocking(move || files.load()).await {
            let jid = held.jid.clone();
            self.node.held.add(&held.into(), &minions);
            let is_revoked = |id: &MinionId| {
                self.key_digest(id).is_none_or(|now| keys.get(id).is_some_and(|then| *then != now))
            };
            self.drop_for(&jid, &Vec::from_iter(minions.into_iter().filter(is_revoked))).await;
        }
    }

    pub(super) async fn hold(
        &self,
        held: &Arc<Held>,
        minions: &[MinionId],
    ) -> Result<(), PublishError> {
        let _guard = self.changing.lock().await;
        let all = self.node.held.minions_of(&held.jid).into_iter().chain(minions.iter().cloned());
        let all: BTreeMap<_, _> =
            all.filter_map(|id| self.key_digest(&id).map(|digest| (id, digest))).collect();
        if all.is_empty() {
            return Ok(());
        }
        let (job, saved) = (Held::clone(held), all.clone());
        self.store(move |files| files.save(job, saved)).await?;
        self.node.held.add(held, all.keys());
        Ok(())
    }

    pub(super) async fn release(
        &self,
        jid: &Jid,
        minions: &[MinionId],
    ) -> Result<Vec<MinionId>, PublishError> {
        let (_guard, table) = (self.changing.lock().await, &self.node.held);
        let released: Vec<_> = minions.iter().filter(|id| table.holds(jid, id)).cloned().collect();
        if released.is_empty() {
            return Ok(released);
        }
        let (name, list) = (jid.clone(), released.clone());
        let is_last = released.len() == table.count(jid);
        self.store(
            move |files| if is_last { files.remove(&name) } else { files.release(&name, &list) },
        )
        .await?;
        table.remove(jid, &released);
        Ok(released)
    }

    /// Drops what is held for a minion whose key is gone, so that its successor does not get it.
    pub(super) async fn forget(&self, minion: &MinionId) {
        // A job that is being stored is in the table once the lock is free.
        drop(self.changing.lock().await);
        for held in self.node.held.jobs_of(minion) {
            self.drop_for(&held.jid, std::slice::from_ref(minion)).await;
        }
    }

    /// `None` unless the minion's key is accepted.
    fn key_digest(&self, minion: &MinionId) -> Option<u64> {
        let (_, key) = self.node.keys.accepted(minion.as_str())?;
        Sha256::digest(key.to_pem()).first_chunk().map(|bytes| u64::from_be_bytes(*bytes))
    }

    async fn drop_for(&self, jid: &Jid, minions: &[MinionId]) {
        if let Err(error) = self.release(jid, minions).await {
            tracing::warn!(%jid, error = %Failure::from(error), "cannot drop a held job for a removed key");
            self.node.held.remove(jid, minions);
        }
    }

    async fn store(
        &self,
        change: impl FnOnce(HeldFiles) -> io::Result<()> + Send + 'static,
    ) -> Result<(), PublishError> {
        let Some(files) = self.files.clone() else { return Ok(()) };
        let stored = self.node.context.pool.io(move || change(files)).await;
        stored.map_err(|error| PublishError::NotStored(error.into()))
    }
}
