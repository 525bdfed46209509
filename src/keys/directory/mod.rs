//! Minion keys in Salt's own folders.

mod changes;
#[cfg(feature = "nats")]
pub(super) mod folders;
mod layout;

use std::path::Path;

use salt_proto::MinionId;
use tokio::sync::Mutex;

use self::changes::Changes;
pub(super) use self::layout::AUTOSIGN_FOLDER;
use self::layout::Layout;
use super::{Changed, KeyError, KeyRecord, KeyStore};
use crate::{Failure, Pool};

/// Keeps minion keys in a master's `pki_dir`, as stock Salt does, so `salt-key` works beside it.
///
/// Each key is a file named after its minion, in `minions`, `minions_pre`, `minions_rejected` or
/// `minions_denied`. Writes are atomic and durable. If an id has files in several folders, rejected
/// beats accepted beats pending. A file that holds no usable key is a
/// [damaged](KeyRecord::damage) record.
///
/// Others' changes are noticed at once. Where the system reports none, as for other hosts' writes
/// to a network file system, added, moved and removed keys are noticed within about 15 seconds.
#[derive(Debug)]
pub struct DirectoryKeyStore {
    layout: Layout,
    changes: Mutex<Changes>,
    pool: Pool,
}

impl DirectoryKeyStore {
    /// Opens `pki_dir`, creating the folders that are missing. Folders that other users can write to
    /// get a warning. Dropping the future may leave some of them created.
    pub async fn open(pki_dir: impl AsRef<Path>) -> Result<Self, KeyError> {
        Self::open_in(pki_dir.as_ref(), Pool::new()).await
    }

    /// As [`open`](Self::open), for a master that shares its pool with the store.
    pub(crate) async fn open_in(pki_dir: &Path, pool: Pool) -> Result<Self, KeyError> {
        let root = pki_dir.to_owned();
        let layout = pool.io(move || Layout::create(&root)).await?;
        let changes = Mutex::new(Changes::start(layout.clone(), pool.clone()).await);
        Ok(Self { layout, changes, pool })
    }

    async fn run<A: Clone + Send + 'static, T: Send + 'static>(
        &self,
        argument: &A,
        work: fn(&Layout, &A) -> Result<T, KeyError>,
    ) -> Result<T, Failure> {
        let (layout, argument) = (self.layout.clone(), argument.clone());
        Ok(self.pool.io(move || work(&layout, &argument)).await?)
    }
}

impl KeyStore for DirectoryKeyStore {
    async fn list(&self) -> Result<Vec<KeyRecord>, Failure> {
        self.run(&(), |layout, ()| layout.list()).await
    }

    async fn put(&self, record: &KeyRecord) -> Result<(), Failure> {
        self.run(record, Layout::put).await
    }

    async fn remove(&self, record: &KeyRecord) -> Result<(), Failure> {
        self.run(record, Layout::remove).await
    }

    async fn get(&self, id: &MinionId) -> Result<Vec<KeyRecord>, Failure> {
        self.run(id, Layout::get).await
    }

    async fn insert(&self, record: &KeyRecord) -> Result<bool, Failure> {
        self.run(record, Layout::insert).await
    }

    async fn changed(&self) -> Result<Changed, Failure> {
        Ok(self.changes.lock().await.next().await)
    }
}
