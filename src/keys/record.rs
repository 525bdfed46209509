//! What a key store holds.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use salt_crypto::PublicKey;
use salt_proto::{Excerpt, MinionId};

/// Whether a minion's key is accepted, pending, rejected or denied.
///
/// An id has at most one key that is pending, accepted or rejected, and at most one denied key
/// beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KeyState {
    /// Waiting for a decision.
    Pending,
    /// Its holder is served.
    Accepted,
    /// The id is refused, whichever key it presents.
    Rejected,
    /// Presented under an id that already has a different key.
    Denied,
}

impl KeyState {
    pub(crate) const ALL: [Self; 4] = [Self::Pending, Self::Accepted, Self::Rejected, Self::Denied];

    /// `pending`, `accepted`, `rejected` or `denied`, which [`FromStr`] reads back.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Accepted => "accepted",
            Self::Rejected => "rejected",
            Self::Denied => "denied",
        }
    }

    pub(crate) fn is_decided(self) -> bool {
        matches!(self, Self::Accepted | Self::Rejected)
    }

    /// Whether this is [`Denied`](Self::Denied). With the id, it makes a store's primary key.
    pub fn is_denied(self) -> bool {
        self == Self::Denied
    }
}

impl fmt::Display for KeyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Text that names no [`KeyState`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not a key state: expected pending, accepted, rejected or denied")]
pub struct InvalidKeyState(Excerpt);

impl FromStr for KeyState {
    type Err = InvalidKeyState;

    fn from_str(text: &str) -> Result<Self, InvalidKeyState> {
        let state = Self::ALL.into_iter().find(|state| state.as_str() == text);
        state.ok_or_else(|| InvalidKeyState(Excerpt::of(text)))
    }
}

/// One minion key and its state. Cheap to clone.
///
/// A stored key can be damaged. It is still a record: it holds its id, so that nobody else can
/// claim it, until it is repaired or deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRecord {
    id: MinionId,
    state: KeyState,
    key: Result<PublicKey, Arc<Damage>>,
}

#[derive(Debug, PartialEq, Eq)]
struct Damage {
    text: String,
    reason: String,
}

impl KeyRecord {
    /// A record of `key`.
    pub fn new(id: MinionId, state: KeyState, key: PublicKey) -> Self {
        Self { id, state, key: Ok(key) }
    }

    /// A record from stored text. Text that is no usable key gives a [damaged](Self::damage)
    /// record, so that one bad row costs only one minion.
    pub fn from_pem(id: MinionId, state: KeyState, pem: &str) -> Self {
        match PublicKey::from_pem(pem) {
            Ok(key) => Self::new(id, state, key),
            Err(error) => Self::damaged(id, state, pem.to_owned(), error.to_string()),
        }
    }

    pub(super) fn damaged(id: MinionId, state: KeyState, text: String, reason: String) -> Self {
        Self { id, state, key: Err(Arc::new(Damage { text, reason })) }
    }

    /// The same key in another state.
    #[must_use]
    pub fn with_state(&self, state: KeyState) -> Self {
        Self { state, ..self.clone() }
    }

    /// The minion's id.
    pub fn id(&self) -> &MinionId {
        &self.id
    }

    /// The key's state.
    pub fn state(&self) -> KeyState {
        self.state
    }

    /// The key, which also gives its fingerprints. `None` if the record is damaged.
    pub fn key(&self) -> Option<&PublicKey> {
        self.key.as_ref().ok()
    }

    /// Why the stored key cannot be used, if so.
    pub fn damage(&self) -> Option<&str> {
        self.key.as_ref().err().map(|damage| damage.reason.as_str())
    }

    /// The text to store, which [`from_pem`](Self::from_pem) reads back.
    pub fn to_pem(&self) -> String {
        match &self.key {
            Ok(key) => key.to_pem(),
            Err(damage) => damage.text.clone(),
        }
    }
}

/// All that is held for one id.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Entry {
    /// The pending, accepted or rejected key.
    pub(super) main: Option<KeyRecord>,
    pub(super) denied: Option<KeyRecord>,
}

impl Entry {
    pub(super) fn slot(&mut self, state: KeyState) -> &mut Option<KeyRecord> {
        if state.is_denied() { &mut self.denied } else { &mut self.main }
    }

    /// Where a store has several keys for one slot, rejected beats accepted beats pending.
    pub(super) fn add(&mut self, record: KeyRecord) {
        let slot = self.slot(record.state);
        if slot.as_ref().is_none_or(|held| held.state <= record.state) {
            *slot = Some(record);
        }
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &KeyRecord> {
        self.main.iter().chain(&self.denied)
    }
}

impl FromIterator<KeyRecord> for Entry {
    fn from_iter<I: IntoIterator<Item = KeyRecord>>(records: I) -> Self {
        let mut entry = Self::default();
        records.into_iter().for_each(|record| entry.add(record));
        entry
    }
}
