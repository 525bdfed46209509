//! Keeps the keys in memory equal to the store. Every write and reload goes through here.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::{RwLock, RwLockReadGuard};
use salt_proto::MinionId;
use tokio::sync::{Mutex, Notify, OwnedMutexGuard, Semaphore};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, warn};

use super::record::Entry;
use super::store::{AnyKeyStore, DynKeyStore};
use super::view::{KeyChange, View};
use super::{Changed, KeyError, KeyRecord};

/// Ids share this many locks, which also bounds the store calls in flight.
pub(super) const LOCKS: usize = 32;
/// The pause before a failed store is read again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

type Listener = Box<dyn Fn(&KeyChange) + Send + Sync>;

pub(super) struct Ledger {
    store: Box<dyn DynKeyStore>,
    view: RwLock<View>,
    listener: OnceLock<Listener>,
    locks: [Arc<Mutex<()>>; LOCKS],
    /// Varies which ids share a lock. A simulation seeds it, which `RandomState` would not allow.
    salt: u64,
    /// Writers queue here and not on the ids' locks, where they would hold up outside changes.
    writers: Arc<Semaphore>,
    /// Asks for a reload after a failure, since a failed write may still have reached the store.
    needs_reload: Notify,
    writes: TaskTracker,
}

impl Ledger {
    pub(super) async fn open(store: AnyKeyStore, writers: usize) -> Result<Arc<Self>, KeyError> {
        let ledger = Arc::new(Self {
            store: store.0,
            view: RwLock::default(),
            listener: OnceLock::new(),
            locks: std::array::from_fn(|_| Arc::default()),
            salt: fastrand::u64(..),
            writers: Arc::new(Semaphore::new(writers)),
            needs_reload: Notify::new(),
            writes: TaskTracker::new(),
        });
        // A closed tracker still takes tasks, and its `wait` returns whenever there are none.
        ledger.writes.close();
        ledger.reload().await?;
        Ok(ledger)
    }

    pub(super) fn view(&self) -> RwLockReadGuard<'_, View> {
        self.view.read()
    }

    pub(super) fn entry(&self, id: &str) -> Entry {
        self.view().entry(id).cloned().unwrap_or_default()
    }

    pub(super) fn listen(&self, listener: Listener) {
        let first = self.listener.set(listener).is_ok();
        debug_assert!(first, "keys have one listener");
    }

    /// Runs `work` on the freshly read records of `id`, with other writers of that id held off.
    ///
    /// It runs in a task, so that a caller who gives up cannot leave the store written and the view
    /// behind, or let the next write overtake this one.
    pub(super) async fn edit<T, F>(
        self: &Arc<Self>,
        id: &MinionId,
        work: impl FnOnce(Edit) -> F + Send + 'static,
    ) -> Result<T, KeyError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, KeyError>> + Send,
    {
        let permit = Arc::clone(&self.writers).acquire_owned().await;
        let edit = self.lock(id).await;
        let task = async move {
            let _permit = permit;
            edit.refresh().await?;
            work(edit).await
        };
        self.writes.spawn(task.in_current_span()).await.map_err(|_| KeyError::Interrupted)?
    }

    #[cfg(feature = "nats")]
    pub(super) async fn adopt(self: &Arc<Self>, id: &MinionId, read: impl FnOnce() -> Entry) {
        let _guard = self.lock(id).await;
        self.apply(id, read());
    }

    pub(super) async fn flush(&self) {
        self.writes.wait().await;
    }

    pub(super) async fn reload(&self) -> Result<(), KeyError> {
        let mut guards = Vec::with_capacity(LOCKS);
        for lock in &self.locks {
            guards.push(lock.lock().await);
        }
        let records = self.store.list().await?;
        let mut entries: BTreeMap<MinionId, Entry> =
            self.view().ids().map(|id| (id.clone(), Entry::default())).collect();
        for record in records {
            entries.entry(record.id().clone()).or_default().add(record);
        }
        for (id, entry) in entries {
            self.apply(&id, entry);
        }
        Ok(())
    }

    pub(super) async fn follow(self: &Arc<Self>) {
        let outside = async {
            loop {
                if let Err(error) = self.apply_next_change().await {
                    warn!("cannot follow changes to minion keys: {}", error.report());
                    self.needs_reload.notify_one();
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        };
        let repair = async {
            loop {
                self.needs_reload.notified().await;
                tokio::time::sleep(RETRY_PAUSE).await;
                if let Err(error) = self.reload().await {
                    warn!("serving the minion keys last read: {}", error.report());
                    self.needs_reload.notify_one();
                }
            }
        };
        tokio::join!(outside, repair);
    }

    async fn apply_next_change(self: &Arc<Self>) -> Result<(), KeyError> {
        // A store that is always ready must not hold the thread.
        tokio::task::yield_now().await;
        match self.store.changed().await? {
            Changed::All => self.reload().await,
            Changed::Ids(ids) => {
                let refresh = |id| async move { self.lock(&id).await.refresh().await };
                stream::iter(ids).map(Ok).try_for_each_concurrent(LOCKS, refresh).await
            }
        }
    }

    async fn lock(self: &Arc<Self>, id: &MinionId) -> Edit {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.salt, id));
        #[expect(clippy::indexing_slicing, reason = "taken modulo the length")]
        let lock = &self.locks[hash as usize % LOCKS];
        let guard = Arc::clone(lock).lock_owned().await;
        Edit { ledger: Arc::clone(self), id: id.clone(), _guard: guard }
    }

    /// The caller holds the id's lock, so the listener gets each id's changes in order.
    fn apply(&self, id: &MinionId, entry: Entry) {
        if self.entry(id.as_str()) == entry {
            return;
        }
        for record in entry.records() {
            if let Some(damage) = record.damage() {
                warn!("the {} key of minion {id} is unusable: {damage}", record.state());
            }
        }
        let changes = self.view.write().set(id, entry);
        if let Some(listener) = self.listener.get() {
            changes.iter().for_each(listener);
        }
    }
}

/// The lock guard under which one id's records are changed. Each write reaches the store, then the
/// view.
pub(super) struct Edit {
    ledger: Arc<Ledger>,
    id: MinionId,
    _guard: OwnedMutexGuard<()>,
}

impl Edit {
    pub(super) fn entry(&self) -> Entry {
        self.ledger.entry(self.id.as_str())
    }

    pub(super) fn not_found(&self) -> KeyError {
        KeyError::NotFound { id: self.id.clone() }
    }

    pub(super) async fn put(&self, record: &KeyRecord) -> Result<(), KeyError> {
        let (store, held) = (&self.ledger.store, self.entry().slot(record.state()).take());
        let stored = match &held {
            Some(held) if held == record => return Ok(()),
            Some(held) => store.replace(held, record).await,
            None => store.put(record).await.map(|()| true),
        };
        if !self.written(stored)? {
            self.refresh().await?;
            return Err(KeyError::Conflict { id: self.id.clone() });
        }
        self.set_slot(record, true);
        Ok(())
    }

    pub(super) async fn remove(&self, record: &KeyRecord) -> Result<(), KeyError> {
        self.written(self.ledger.store.remove(record).await)?;
        self.set_slot(record, false);
        Ok(())
    }

    /// If another writer took the slot first, [`entry`](Self::entry) then shows its record.
    pub(super) async fn insert(&self, record: &KeyRecord) -> Result<bool, KeyError> {
        let inserted = self.written(self.ledger.store.insert(record).await)?;
        if inserted {
            self.set_slot(record, true);
        } else {
            self.refresh().await?;
        }
        Ok(inserted)
    }

    async fn refresh(&self) -> Result<(), KeyError> {
        let records = self.ledger.store.get(&self.id).await?.into_iter();
        // A database may compare ids without regard to case.
        self.ledger.apply(&self.id, records.filter(|record| *record.id() == self.id).collect());
        Ok(())
    }

    fn written<T>(&self, outcome: Result<T, KeyError>) -> Result<T, KeyError> {
        outcome.inspect_err(|_| self.ledger.needs_reload.notify_one())
    }

    fn set_slot(&self, record: &KeyRecord, present: bool) {
        let mut entry = self.entry();
        *entry.slot(record.state()) = present.then(|| record.clone());
        self.ledger.apply(&self.id, entry);
    }
}
