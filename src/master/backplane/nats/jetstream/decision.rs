//! A change that an operator made to one member's key files, and how it combines with whatever the
//! cluster has done to that id since the files were written.

use serde::{Deserialize, Serialize};

use super::records::{KeyDigest, MinionKeys};
use crate::keys::{KeyRecord, KeyState};

/// A key in a state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyRef {
    #[serde(with = "state_name")]
    pub(crate) state: KeyState,
    pub(crate) digest: KeyDigest,
}

impl KeyRef {
    pub(crate) fn of(record: &KeyRecord) -> Self {
        Self { state: record.state(), digest: KeyDigest::of(record) }
    }
}

/// What the operator did with the id's pending, accepted or rejected key. Strings are PEM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Accept(String),
    /// Accepts a key that the minion need not have shown.
    Preseed(String),
    Reject(String),
    Delete(KeyRef),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Decision {
    /// The id's pending, accepted or rejected key as the operator saw it.
    pub(crate) before: Option<KeyRef>,
    /// The id's last revocation at that time.
    pub(crate) revoked_at: u64,
    pub(crate) action: Option<Action>,
    /// The denied key that the operator deleted, accepted or rejected.
    pub(crate) dropped_denied: Option<KeyDigest>,
}

impl Decision {
    /// Whether it may take away a key that is accepted somewhere.
    pub(crate) fn may_revoke(&self) -> bool {
        match self.action {
            None => false,
            Some(Action::Reject(_) | Action::Delete(_)) => true,
            Some(Action::Accept(_) | Action::Preseed(_)) => self.accepted_before().is_some(),
        }
    }

    pub(crate) fn accepted_before(&self) -> Option<&KeyDigest> {
        self.before.as_ref().filter(|key| key.state == KeyState::Accepted).map(|key| &key.digest)
    }

    /// The id's records with this decision applied. `None` if a later decision overrules it.
    ///
    /// Applied to its own result it changes nothing, so an unconfirmed write can be repeated.
    pub(super) fn apply(&self, keys: &MinionKeys) -> Option<Vec<KeyRecord>> {
        let (mut denied, mut main): (Vec<_>, Vec<_>) =
            keys.records().into_iter().partition(|record| record.state().is_denied());
        let main = self.apply_action(keys, main.pop())?;
        denied.retain(|record| self.dropped_denied != Some(KeyDigest::of(record)));
        Some(main.into_iter().chain(denied).collect())
    }

    fn apply_action(
        &self,
        keys: &MinionKeys,
        held: Option<KeyRecord>,
    ) -> Option<Option<KeyRecord>> {
        let Some(action) = &self.action else { return Some(held) };
        let record = |state, pem| KeyRecord::from_pem(keys.minion.clone(), state, pem);
        let current = held.as_ref().map(KeyRef::of);
        let state = current.as_ref().map(|key| key.state);
        let holds = |digest: &KeyDigest| current.as_ref().is_some_and(|key| key.digest == *digest);
        let holds_the_same = self.before.as_ref().is_some_and(|key| holds(&key.digest));
        // A key that was revoked and accepted again looks as before, but that acceptance is newer.
        let is_unrevoked = keys.revoked_at == self.revoked_at;
        match action {
            Action::Accept(pem) | Action::Preseed(pem) => {
                let new = record(KeyState::Accepted, pem);
                let may_replace = match action {
                    Action::Preseed(_) if keys.was_revoked(&KeyDigest::of(&new)) => false,
                    Action::Preseed(_) if !state.is_some_and(KeyState::is_decided) => true,
                    _ => current == self.before,
                };
                (held.as_ref() == Some(&new) || (may_replace && is_unrevoked)).then_some(Some(new))
            }
            Action::Reject(pem) => {
                let new = record(KeyState::Rejected, pem);
                let is_meant = is_unrevoked && (holds_the_same || holds(&KeyDigest::of(&new)));
                (state != Some(KeyState::Accepted) || is_meant).then_some(Some(new))
            }
            Action::Delete(deleted) => {
                let is_meant = holds_the_same || holds(&deleted.digest);
                match state {
                    Some(KeyState::Accepted) => (is_meant && is_unrevoked).then_some(None),
                    // If the files did not show this rejection, the operator cannot have meant to
                    // lift it.
                    Some(KeyState::Rejected) => (current == self.before
                        || current.as_ref() == Some(deleted))
                    .then_some(None),
                    _ => Some(held.filter(|_| !is_meant)),
                }
            }
        }
    }
}

mod state_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::keys::KeyState;

    pub(super) fn serialize<S: Serializer>(state: &KeyState, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(state.as_str())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<KeyState, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}
