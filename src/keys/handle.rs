//! The public handle to a master's minion keys.

use std::fmt;
use std::sync::Arc;

use salt_crypto::PublicKey;
use salt_proto::{KeyAction, MinionId};

use super::ledger::{Edit, LOCKS, Ledger};
use super::store::AnyKeyStore;
use super::view::KeyChange;
use super::{KeyError, KeyRecord, KeyState, KeyStore};

/// Lists, accepts, rejects and deletes minion keys, as `salt-key` does. Clones are cheap.
///
/// Reads come from memory. A change is written to the store first, and is in force when its call
/// returns. If its future is dropped, the change is either not begun or completes in the background.
///
/// ```
/// # use saltstack_sdk::keys::{KeyRecord, KeyState, Keys, MemoryKeyStore};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let key = salt_crypto::PrivateKey::generate(2048)?.public_key().clone();
/// let keys = Keys::open(MemoryKeyStore::new()).await?;
/// keys.put(KeyRecord::new("web1".parse()?, KeyState::Pending, key)).await?;
///
/// for record in keys.list() {
///     if record.state() == KeyState::Pending {
///         keys.accept(record.id()).await?;
///     }
/// }
/// assert_eq!(keys.get("web1").map(|record| record.state()), Some(KeyState::Accepted));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Keys {
    pub(super) ledger: Arc<Ledger>,
    observer: Option<Observer>,
}

type Observer = Arc<dyn Fn(&MinionId, KeyAction) + Send + Sync>;

impl Keys {
    /// Reads `store`, to manage its keys without a master.
    ///
    /// Unlike a master's handle, this one lists what others change only after
    /// [`reload`](Self::reload). Its own changes always start from what the store holds.
    pub async fn open(store: impl KeyStore) -> Result<Self, KeyError> {
        Self::open_any(AnyKeyStore::new(store)).await
    }

    /// Reads the whole store again. Dropping the future changes nothing.
    pub async fn reload(&self) -> Result<(), KeyError> {
        self.ledger.reload().await
    }

    /// Every record, sorted by id. A denied key follows the other key of its id.
    pub fn list(&self) -> Vec<KeyRecord> {
        let mut records: Vec<_> = self.ledger.view().records().cloned().collect();
        records.sort_unstable_by(|a, b| (a.id(), a.state()).cmp(&(b.id(), b.state())));
        records
    }

    /// The pending, accepted or rejected key of `id`.
    pub fn get(&self, id: impl AsRef<str>) -> Option<KeyRecord> {
        self.ledger.entry(id.as_ref()).main
    }

    /// The key last denied under `id`.
    pub fn get_denied(&self, id: impl AsRef<str>) -> Option<KeyRecord> {
        self.ledger.entry(id.as_ref()).denied
    }

    /// Accepts the pending or rejected key of `id`, and returns it. An accepted key stays so.
    ///
    /// To accept exactly the key whose fingerprint you checked, or a denied one, use
    /// [`put`](Self::put).
    pub async fn accept(&self, id: &MinionId) -> Result<KeyRecord, KeyError> {
        self.set_state(id, KeyState::Accepted).await
    }

    /// Rejects the pending or accepted key of `id`, and returns it. A rejected key stays so.
    pub async fn reject(&self, id: &MinionId) -> Result<KeyRecord, KeyError> {
        self.set_state(id, KeyState::Rejected).await
    }

    /// Forgets `id`, its denied key included, and returns what was removed: nothing, if the id was
    /// unknown. The minion may then apply again.
    pub async fn delete(&self, id: &MinionId) -> Result<Vec<KeyRecord>, KeyError> {
        let delete = async |edit: Edit| {
            let records: Vec<_> = edit.entry().records().cloned().collect();
            for record in &records {
                edit.remove(record).await?;
            }
            Ok(records)
        };
        self.edit(id, KeyAction::Deleted.into(), delete).await
    }

    /// Forgets only the denied key of `id`, and returns it.
    pub async fn delete_denied(&self, id: &MinionId) -> Result<Option<KeyRecord>, KeyError> {
        let delete = async |edit: Edit| {
            let Some(record) = edit.entry().denied else { return Ok(None) };
            edit.remove(&record).await?;
            Ok(Some(record))
        };
        self.edit(id, KeyAction::Deleted.into(), delete).await
    }

    /// Stores `record` in place of the id's present key: to pre-seed a minion before it first signs
    /// in, to import keys, or to give a rebuilt machine its id back. A key that was denied under
    /// this id leaves the denied list.
    pub async fn put(&self, record: KeyRecord) -> Result<(), KeyError> {
        let (id, action) = (record.id().clone(), action_of(record.state()));
        let put = async move |edit: Edit| {
            edit.put(&record).await?;
            let same_key = |denied: &KeyRecord| denied.with_state(record.state()) == record;
            match edit.entry().denied.filter(same_key) {
                Some(denied) if !record.state().is_denied() => edit.remove(&denied).await,
                _ => Ok(()),
            }
        };
        self.edit(&id, action, put).await
    }

    async fn set_state(&self, id: &MinionId, state: KeyState) -> Result<KeyRecord, KeyError> {
        let change = async move |edit: Edit| {
            let record = edit.entry().main.ok_or_else(|| edit.not_found())?.with_state(state);
            if let (KeyState::Accepted, Some(reason)) = (state, record.damage()) {
                return Err(KeyError::Damaged { id: record.id().clone(), reason: reason.into() });
            }
            edit.put(&record).await?;
            Ok(record)
        };
        self.edit(id, action_of(state), change).await
    }

    /// Tells the observer of `action`, if the edit changed anything.
    async fn edit<T, F>(
        &self,
        id: &MinionId,
        action: Option<KeyAction>,
        work: impl FnOnce(Edit) -> F + Send + 'static,
    ) -> Result<T, KeyError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, KeyError>> + Send,
    {
        let (keys, minion) = (self.clone(), id.clone());
        let observed = async move |edit: Edit| {
            let before = edit.entry();
            let result = work(edit).await?;
            if let (Some(observer), Some(action)) = (&keys.observer, action)
                && !before.records().eq(keys.ledger.entry(minion.as_str()).records())
            {
                observer(&minion, action);
            }
            Ok(result)
        };
        self.ledger.edit(id, observed).await
    }
}

fn action_of(state: KeyState) -> Option<KeyAction> {
    match state {
        KeyState::Accepted => Some(KeyAction::Accepted),
        KeyState::Rejected => Some(KeyAction::Rejected),
        _ => None,
    }
}

/// What the master needs.
impl Keys {
    pub(crate) async fn open_any(store: AnyKeyStore) -> Result<Self, KeyError> {
        Self::open_with(store, LOCKS).await
    }

    /// Opens a store that gets at most `writers` writes at once.
    pub(crate) async fn open_with(store: AnyKeyStore, writers: usize) -> Result<Self, KeyError> {
        Ok(Self { ledger: Ledger::open(store, writers).await?, observer: None })
    }

    /// A handle that reports what is done through it and its clones.
    pub(crate) fn observed(
        &self,
        observer: impl Fn(&MinionId, KeyAction) + Send + Sync + 'static,
    ) -> Self {
        Self { ledger: Arc::clone(&self.ledger), observer: Some(Arc::new(observer)) }
    }

    /// Sets the one listener. It is called just after each change of the view, before the call that
    /// made the change returns. It may read keys, and must not block.
    pub(crate) fn on_change(&self, listener: impl Fn(&KeyChange) + Send + Sync + 'static) {
        self.ledger.listen(Box::new(listener));
    }

    /// Applies outside changes until it is dropped.
    pub(crate) fn follow(&self) -> impl Future<Output = ()> + Send + use<> {
        let ledger = Arc::clone(&self.ledger);
        async move { ledger.follow().await }
    }

    /// Applies an outside change that is known without asking the store. `read` gives all records
    /// of the id, and runs once no write of it is under way.
    #[cfg(feature = "nats")]
    pub(crate) async fn adopt(&self, id: &MinionId, read: impl FnOnce() -> Vec<KeyRecord>) {
        self.ledger.adopt(id, || read().into_iter().collect()).await;
    }

    /// Waits for the writes in flight, those whose callers gave up included.
    pub(crate) async fn flush(&self) {
        self.ledger.flush().await;
    }

    pub(crate) fn accepted(&self, id: &str) -> Option<(MinionId, PublicKey)> {
        let view = self.ledger.view();
        let record = view.entry(id)?.main.as_ref()?;
        let key = record.key().filter(|_| record.state() == KeyState::Accepted)?;
        Some((record.id().clone(), key.clone()))
    }

    /// Sorted, and shared between calls until the set changes.
    pub(crate) fn accepted_ids(&self) -> Arc<[MinionId]> {
        self.ledger.view().accepted_ids()
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = KeyState::ALL.map(|state| (state, self.ledger.view().count(state)));
        let mut debug = f.debug_struct("Keys");
        for (state, count) in counts {
            debug.field(state.as_str(), &count);
        }
        debug.finish()
    }
}
