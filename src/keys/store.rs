//! The interface to wherever minion keys are stored.

use std::time::Duration;

use futures_util::TryFutureExt;
use salt_proto::MinionId;

use super::{KeyError, KeyRecord};
use crate::Failure;
use crate::runtime::failure::BoxFuture;
use crate::runtime::tasks::catch_panic;

/// How long an outside change can go unnoticed in a store that does not report changes.
const DEFAULT_REREAD: Duration = Duration::from_secs(30);

/// Storage for minion keys. Implement it to keep them in your own database, and pass it to
/// [`MasterBuilder::key_store`](crate::master::MasterBuilder::key_store).
///
/// Think of one table with the columns `id`, `state` and `pem`, whose primary key is the id
/// together with [`KeyState::is_denied`](super::KeyState::is_denied). Below, that pair is a
/// record's *slot*.
///
/// [`Keys`](super::Keys) reads the store once and then answers from memory, so no request waits
/// for it. It never runs two writes for one id at once, and gives up on a call after 30 seconds.
///
/// ```
/// use std::{collections::HashMap, sync::Mutex};
/// use saltstack_sdk::Failure;
/// use saltstack_sdk::keys::{KeyRecord, KeyStore};
///
/// /// (id, denied) -> (state, pem)
/// struct Table(Mutex<HashMap<(String, bool), (String, String)>>);
///
/// fn slot(record: &KeyRecord) -> (String, bool) {
///     (record.id().to_string(), record.state().is_denied())
/// }
///
/// impl KeyStore for Table {
///     async fn list(&self) -> Result<Vec<KeyRecord>, Failure> {
///         let mut records = Vec::new();
///         for ((id, _), (state, pem)) in self.0.lock().unwrap().iter() {
///             let (Ok(id), Ok(state)) = (id.parse(), state.parse()) else { continue };
///             records.push(KeyRecord::from_pem(id, state, pem));
///         }
///         Ok(records)
///     }
///
///     async fn put(&self, record: &KeyRecord) -> Result<(), Failure> {
///         let row = (record.state().to_string(), record.to_pem());
///         self.0.lock().unwrap().insert(slot(record), row);
///         Ok(())
///     }
///
///     async fn remove(&self, record: &KeyRecord) -> Result<(), Failure> {
///         self.0.lock().unwrap().remove(&slot(record));
///         Ok(())
///     }
/// }
/// ```
pub trait KeyStore: Send + Sync + 'static {
    /// Every record, in any order.
    ///
    /// Leave out a row that makes no sense. While this fails, no outside change takes effect, not
    /// even a deletion.
    fn list(&self) -> impl Future<Output = Result<Vec<KeyRecord>, Failure>> + Send;

    /// Stores `record` durably, in place of whatever its slot holds.
    fn put(&self, record: &KeyRecord) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Empties the slot of `record`. It is no error if it is empty already.
    fn remove(&self, record: &KeyRecord) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The records of one id.
    ///
    /// It is called before each write. The default searches [`list`](Self::list): replace it if
    /// you have more than a few hundred keys.
    fn get(&self, id: &MinionId) -> impl Future<Output = Result<Vec<KeyRecord>, Failure>> + Send {
        async move { Ok(self.list().await?.into_iter().filter(|held| held.id() == id).collect()) }
    }

    /// Stores `record` only if its slot is empty, and says whether it did. This is how a minion
    /// that signs in claims an id.
    ///
    /// The default reads and then writes, which is enough for one master. If several share the
    /// store, make it one atomic step.
    fn insert(&self, record: &KeyRecord) -> impl Future<Output = Result<bool, Failure>> + Send {
        async move {
            let held = self.get(record.id()).await?;
            if held.iter().any(|held| held.state().is_denied() == record.state().is_denied()) {
                return Ok(false);
            }
            self.put(record).await?;
            Ok(true)
        }
    }

    /// Stores `new` only if its slot still holds `old`, and says whether it did. This is how a key
    /// is accepted or rejected.
    ///
    /// The default reads and then writes. If others write to the store too, make it one atomic step,
    /// or it could bring back a key that one of them has just deleted.
    fn replace(
        &self,
        old: &KeyRecord,
        new: &KeyRecord,
    ) -> impl Future<Output = Result<bool, Failure>> + Send {
        async move {
            if !self.get(old.id()).await?.contains(old) {
                return Ok(false);
            }
            self.put(new).await.map(|()| true)
        }
    }

    /// Waits until someone else may have changed the store, and says what to read again.
    ///
    /// A master calls this in a loop, one call at a time. Changes made between calls, or since the
    /// store was created, must be reported too; reporting too much is harmless. After an error the
    /// master pauses, reads everything and calls again.
    ///
    /// The default asks for everything to be read every 30 seconds.
    fn changed(&self) -> impl Future<Output = Result<Changed, Failure>> + Send {
        async {
            tokio::time::sleep(DEFAULT_REREAD).await;
            Ok(Changed::All)
        }
    }
}

/// What may have changed in a [`KeyStore`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Changed {
    /// The records of these ids.
    Ids(Vec<MinionId>),
    /// Anything.
    All,
}

/// Far above a healthy store's answer. Without it, one lost reply would block an id for good.
const STORE_TIMEOUT: Duration = Duration::from_secs(30);

/// Any [`KeyStore`], with its type erased.
pub(crate) struct AnyKeyStore(pub(super) Box<dyn DynKeyStore>);

impl AnyKeyStore {
    pub(crate) fn new(store: impl KeyStore) -> Self {
        Self(Box::new(store))
    }
}

type Reply<'a, T> = BoxFuture<'a, Result<T, KeyError>>;

/// The calls of a [`KeyStore`], with a deadline on each and its panics turned into errors.
pub(super) trait DynKeyStore: Send + Sync {
    fn list(&self) -> Reply<'_, Vec<KeyRecord>>;
    fn put<'a>(&'a self, record: &'a KeyRecord) -> Reply<'a, ()>;
    fn remove<'a>(&'a self, record: &'a KeyRecord) -> Reply<'a, ()>;
    fn get<'a>(&'a self, id: &'a MinionId) -> Reply<'a, Vec<KeyRecord>>;
    fn insert<'a>(&'a self, record: &'a KeyRecord) -> Reply<'a, bool>;
    fn replace<'a>(&'a self, old: &'a KeyRecord, new: &'a KeyRecord) -> Reply<'a, bool>;
    fn changed(&self) -> Reply<'_, Changed>;
}

// Each call is inside an async block, which also catches a panic before the store's future exists.
impl<S: KeyStore> DynKeyStore for S {
    fn list(&self) -> Reply<'_, Vec<KeyRecord>> {
        call(async { KeyStore::list(self).await })
    }

    fn put<'a>(&'a self, record: &'a KeyRecord) -> Reply<'a, ()> {
        call(async { KeyStore::put(self, record).await })
    }

    fn remove<'a>(&'a self, record: &'a KeyRecord) -> Reply<'a, ()> {
        call(async { KeyStore::remove(self, record).await })
    }

    fn get<'a>(&'a self, id: &'a MinionId) -> Reply<'a, Vec<KeyRecord>> {
        call(async { KeyStore::get(self, id).await })
    }

    fn insert<'a>(&'a self, record: &'a KeyRecord) -> Reply<'a, bool> {
        call(async { KeyStore::insert(self, record).await })
    }

    fn replace<'a>(&'a self, old: &'a KeyRecord, new: &'a KeyRecord) -> Reply<'a, bool> {
        call(async { KeyStore::replace(self, old, new).await })
    }

    /// This one may wait for as long as it likes.
    fn changed(&self) -> Reply<'_, Changed> {
        Box::pin(catch_panic(async { KeyStore::changed(self).await }).map_err(KeyError::store))
    }
}

fn call<'a, T: 'a>(work: impl Future<Output = Result<T, Failure>> + Send + 'a) -> Reply<'a, T> {
    Box::pin(with_time_limit(STORE_TIMEOUT, work).map_err(KeyError::store))
}

/// Runs a user's future, and turns a hang or a panic into a failure.
pub(super) async fn with_time_limit<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let outcome = tokio::time::timeout(limit, catch_panic(work)).await;
    outcome.unwrap_or_else(|_| Err(format!("no answer within {limit:?}").into()))
}
