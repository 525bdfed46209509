//! From what an id holds and what the policy ruled, to an answer and a write.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tracing::{info, warn};

use super::rules::Ruling;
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

/// One sign-in, with what the policy made of it.
pub(super) struct Case {
    pub(super) shown: KeyRecord,
    pub(super) ruling: Ruling,
    pub(super) quota: Arc<Quota>,
    pub(super) pool: Pool,
}

impl Case {
    /// The answer when the id holds `entry`, and the record to store first.
    pub(super) fn plan(&self, entry: &Entry) -> (Admission, Option<KeyRecord>) {
        let (admission, record) = self.outcome(entry.main.as_ref());
        // Rejecting a pending key counts too, or strangers could fill the one cap through the other.
        let is_over_cap = |state| {
            entry.records().all(|held| held.state() != state) && !self.quota.has_room(state, 0)
        };
        match record.filter(|record| entry.records().all(|held| held != record)) {
            Some(record) if is_over_cap(record.state()) => (unrecorded(admission), None),
            record => (admission, record),
        }
    }

    fn outcome(&self, held: Option<&KeyRecord>) -> (Admission, Option<KeyRecord>) {
        let shown = |state| Some(self.shown.with_state(state));
        match (held, &self.ruling) {
            (Some(held), _) if held.state() == KeyState::Rejected => (Admission::Rejected, None),
            (Some(held), _) if let Some(reason) = held.damage() => {
                let error = KeyError::Damaged { id: held.id().clone(), reason: reason.to_owned() };
                (Admission::Failed(error), None)
            }
            (Some(held), Ruling::Reject { .. }) if held.state() == KeyState::Pending => {
                (Admission::Rejected, Some(held.with_state(KeyState::Rejected)))
            }
            (Some(held), _) if held.key() != self.shown.key() => {
                (Admission::Denied(held.state()), shown(KeyState::Denied))
            }
            (Some(held), _) if held.state() == KeyState::Accepted => (Admission::Accepted, None),
            (_, Ruling::Accept { .. }) => (Admission::Accepted, shown(KeyState::Accepted)),
            (_, Ruling::Reject { .. }) => (Admission::Rejected, shown(KeyState::Rejected)),
            (_, Ruling::Hold | Ruling::Undecided) => (Admission::Pending, shown(KeyState::Pending)),
        }
    }

    /// Plans again, since an operator or another master may have acted while the policy ran.
    pub(super) async fn settle(self, edit: Edit) -> Result<Admission, KeyError> {
        // Losing the race for an empty slot leaves a record to plan on, unless it is gone again.
        const ATTEMPTS: usize = 3;
        for _ in 0..ATTEMPTS {
            let entry = edit.entry();
            let (admission, record) = self.plan(&entry);
            let Some(record) = record else { return Ok(admission) };
            if !adds(&entry, &record) {
                edit.put(&record).await?;
            } else if let Some(_reserved) = self.quota.reserve(record.state()) {
                if !edit.insert(&record).await? {
                    continue;
                }
            } else {
                return Ok(unrecorded(admission));
            }
            self.conclude(record.state()).await;
            return Ok(admission);
        }
        Err(KeyError::store("it reports a key for this id but does not return it".into()))
    }

    async fn conclude(self, stored: KeyState) {
        let id = self.shown.id();
        match (stored, self.ruling) {
            (KeyState::Accepted, Ruling::Accept { by, ticket }) => {
                info!("accepted the key of minion {id} by {by}");
                if let Some(ticket) = ticket
                    && let Err(error) = self.pool.io(move || files::remove(&ticket)).await
                {
                    warn!("{}", error.report());
                }
            }
            (KeyState::Rejected, Ruling::Reject { by }) => {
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

/// The answer when there is no room to store the key. A refusal stands without a record.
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

/// Room for one record, held while it is written.
struct Reserved<'a>(Option<&'a AtomicUsize>);

impl Quota {
    pub(super) fn new(keys: Keys, limit: usize) -> Self {
        Self { keys, limit, writing: AtomicUsize::new(0) }
    }

    fn has_room(&self, state: KeyState, writing: usize) -> bool {
        state == KeyState::Accepted || self.keys.ledger.view().count(state) + writing < self.limit
    }

    fn reserve(&self, state: KeyState) -> Option<Reserved<'_>> {
        if state == KeyState::Accepted {
            return Some(Reserved(None));
        }
        let others = self.writing.fetch_add(1, Ordering::SeqCst);
        let reserved = Reserved(Some(&self.writing));
        self.has_room(state, others).then_some(reserved)
    }
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        if let Some(writing) = self.0 {
            writing.fetch_sub(1, Ordering::SeqCst);
        }
    }
}
