//! Turns an id's stored keys and the policy's decision into an answer and a record to store.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tracing::{info, warn};

use super::rules::Decision;
use crate::Pool;
use crate::keys::files;
use crate::keys::ledger::Edit;
use crate::keys::record::Entry;
use crate::keys::{KeyError, KeyRecord, KeyState, Keys};

/// The answer to a sign-in. It displays as the reason, for the log.
#[derive(Debug)]
pub(crate) enum Admission {
    Accepted,
    Pending,
    Rejected,
    /// The id has a different key, which is in this state.
    Denied(KeyState),
    /// The limit that this setting sets was reached.
    Full(&'static str),
    /// The store failed, or the id's stored key is damaged. Trying again later may work.
    Failed(KeyError),
}

impl fmt::Display for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accepted => f.write_str("its key is accepted"),
            Self::Pending => f.write_str("its key is pending, and waits to be accepted"),
            Self::Rejected => f.write_str("its id is rejected"),
            Self::Denied(held) => write!(
                f,
                "its key differs from the {held} key of that id; if the machine was rebuilt, \
                 delete the old key"
            ),
            Self::Full(setting) => write!(f, "the master has reached {setting}"),
            Self::Failed(error) => crate::runtime::failure::write_chain(error, f),
        }
    }
}

/// One sign-in, with the policy's decision on it.
pub(super) struct Attempt {
    pub(super) presented: KeyRecord,
    pub(super) decision: Decision,
    pub(super) quota: Arc<Quota>,
    pub(super) pool: Pool,
}

impl Attempt {
    /// The answer when the id holds `entry`, and the record to store first.
    pub(super) fn plan(&self, entry: &Entry) -> (Admission, Option<KeyRecord>) {
        let (admission, record) = self.outcome(entry.main.as_ref());
        // Rejecting a pending key counts against the cap on rejected keys. Otherwise strangers
        // could add any number of those, by way of pending ones.
        let is_over_cap = |state| {
            entry.records().all(|held| held.state() != state) && !self.quota.has_capacity(state, 0)
        };
        match record.filter(|record| entry.records().all(|held| held != record)) {
            Some(record) if is_over_cap(record.state()) => (unrecorded(admission), None),
            record => (admission, record),
        }
    }

    fn outcome(&self, held: Option<&KeyRecord>) -> (Admission, Option<KeyRecord>) {
        let presented = |state| Some(self.presented.with_state(state));
        match (held, &self.decision) {
            (Some(held), _) if held.state() == KeyState::Rejected => (Admission::Rejected, None),
            (Some(held), _) if let Some(reason) = held.damage() => {
                let error = KeyError::Damaged { id: held.id().clone(), reason: reason.to_owned() };
                (Admission::Failed(error), None)
            }
            (Some(held), Decision::Reject { .. }) if held.state() == KeyState::Pending => {
                (Admission::Rejected, Some(held.with_state(KeyState::Rejected)))
            }
            (Some(held), _) if held.key() != self.presented.key() => {
                (Admission::Denied(held.state()), presented(KeyState::Denied))
            }
            (Some(held), _) if held.state() == KeyState::Accepted => (Admission::Accepted, None),
            (_, Decision::Accept { .. }) => (Admission::Accepted, presented(KeyState::Accepted)),
            (_, Decision::Reject { .. }) => (Admission::Rejected, presented(KeyState::Rejected)),
            (_, Decision::Hold | Decision::Undecided) => {
                (Admission::Pending, presented(KeyState::Pending))
            }
        }
    }

    /// Stores the outcome. It plans again first, since an operator or another master may have
    /// changed the id's keys while the policy ran.
    pub(super) async fn commit(self, edit: Edit) -> Result<Admission, KeyError> {
        // If another writer fills the slot first, the next attempt sees its record. A further
        // attempt is needed only if that record has been deleted again.
        const ATTEMPTS: usize = 3;
        for _ in 0..ATTEMPTS {
            let entry = edit.entry();
            let (admission, record) = self.plan(&entry);
            let Some(record) = record else { return Ok(admission) };
            if !adds(&entry, &record) {
                edit.put(&record).await?;
            } else if let Some(_permit) = self.quota.reserve(record.state()) {
                if !edit.insert(&record).await? {
                    continue;
                }
            } else {
                return Ok(unrecorded(admission));
            }
            self.finish(record.state()).await;
            return Ok(admission);
        }
        Err(KeyError::store("it reports a key for this id but does not return it".into()))
    }

    async fn finish(self, stored: KeyState) {
        let id = self.presented.id();
        match (stored, self.decision) {
            (KeyState::Accepted, Decision::Accept { by, autosign_entry }) => {
                info!("accepted the key of minion {id} by {by}");
                if let Some(autosign_entry) = autosign_entry
                    && let Err(error) = self.pool.io(move || files::remove(&autosign_entry)).await
                {
                    warn!("{}", error.report());
                }
            }
            (KeyState::Rejected, Decision::Reject { by }) => {
                info!("rejected the key of minion {id} by {by}");
            }
            _ => {}
        }
    }
}

/// Whether `record` goes into an empty slot.
fn adds(entry: &Entry, record: &KeyRecord) -> bool {
    if record.state().is_denied() { entry.denied.is_none() } else { entry.main.is_none() }
}

/// The answer when the cap leaves the key unstored. A refusal needs no record.
fn unrecorded(admission: Admission) -> Admission {
    match admission {
        Admission::Pending => Admission::Full("max_pending_keys"),
        refusal => refusal,
    }
}

/// Caps each kind of record that a stranger can add: pending, denied and rejected.
pub(super) struct Quota {
    keys: Keys,
    limit: usize,
    writing: AtomicUsize,
}

/// A permit for one record, held while it is written.
struct Permit<'a>(Option<&'a AtomicUsize>);

impl Quota {
    pub(super) fn new(keys: Keys, limit: usize) -> Self {
        Self { keys, limit, writing: AtomicUsize::new(0) }
    }

    fn has_capacity(&self, state: KeyState, writing: usize) -> bool {
        state == KeyState::Accepted || self.keys.ledger.view().count(state) + writing < self.limit
    }

    fn reserve(&self, state: KeyState) -> Option<Permit<'_>> {
        if state == KeyState::Accepted {
            return Some(Permit(None));
        }
        let others = self.writing.fetch_add(1, Ordering::SeqCst);
        let permit = Permit(Some(&self.writing));
        self.has_capacity(state, others).then_some(permit)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if let Some(writing) = self.0 {
            writing.fetch_sub(1, Ordering::SeqCst);
        }
    }
}
