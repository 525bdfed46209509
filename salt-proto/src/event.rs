//! Events as they appear on a master's local bus.

use crate::commands::JobReturn;
use crate::{Map, MinionId, Publication, Value};

/// An event on a master's event bus: a tag and its data.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BusEvent {
    /// Such as `salt/job/<jid>/ret/<id>`.
    pub tag: String,
    /// The data, with the time under `_stamp`.
    pub data: Map,
}

/// What one of Salt's own events says.
///
/// No event tells of a minion that never returns: compare the returns with a job's `minions`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum EventKind {
    /// `salt/job/<jid>/new`.
    #[non_exhaustive]
    Published {
        /// The job.
        job: Publication,
        /// Who is expected to answer.
        minions: Vec<MinionId>,
    },
    /// `salt/job/<jid>/ret/<id>`.
    #[non_exhaustive]
    Returned {
        /// Who returned.
        minion: MinionId,
        /// Its result.
        result: JobReturn,
    },
    /// `salt/minion/<id>/start`.
    MinionStarted(MinionId),
    /// `salt/auth`.
    #[non_exhaustive]
    SignIn {
        /// The id claimed.
        minion: MinionId,
        /// The answer given.
        outcome: SignInOutcome,
    },
    /// `salt/key`.
    #[non_exhaustive]
    KeyChanged {
        /// Whose key.
        minion: MinionId,
        /// What was done with it.
        action: KeyAction,
    },
    /// Any other event, or one of those above without its usual data. A later release may read more.
    Other,
}

/// The answer to a sign-in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SignInOutcome {
    /// The key is accepted.
    Accepted,
    /// The key awaits a decision.
    Pending,
    /// The key is rejected.
    Rejected,
    /// Another key is on record under this id.
    Denied,
    /// The master has reached its limit on keys.
    Full,
}

impl SignInOutcome {
    /// Its name in lower case, such as `pending`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Accepted => "accepted",
            Self::Pending => "pending",
            Self::Rejected => "rejected",
            Self::Denied => "denied",
            Self::Full => "full",
        }
    }
}

/// What somebody did with a minion's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyAction {
    /// Accepted it.
    Accepted,
    /// Rejected it.
    Rejected,
    /// Deleted it.
    Deleted,
}

impl BusEvent {
    /// An event.
    pub fn new(tag: impl Into<String>, data: Map) -> Self {
        Self { tag: tag.into(), data }
    }

    /// Reads the event by its tag. This copies the data.
    ///
    /// ```
    /// # use salt_proto::{BusEvent, EventKind, Map};
    /// let event = BusEvent::new("salt/minion/web1/start", Map::new());
    /// assert!(matches!(event.kind(), EventKind::MinionStarted(id) if id == "web1"));
    /// ```
    pub fn kind(&self) -> EventKind {
        self.known_kind().unwrap_or(EventKind::Other)
    }

    fn known_kind(&self) -> Option<EventKind> {
        let minion = || MinionId::try_from(self.data.get("id")?).ok();
        let action = || self.data.get("act")?.as_str();
        Some(match self.tag.split('/').collect::<Vec<_>>()[..] {
            ["salt", "job", _, "new"] => {
                let mut load = self.data.clone();
                let minions = load.remove("minions")?;
                let minions = minions.as_list()?.iter().filter_map(|id| id.try_into().ok());
                EventKind::Published {
                    minions: minions.collect(),
                    job: Publication::from_load(load).ok()?,
                }
            }
            ["salt", "job", _, "ret", id] => EventKind::Returned {
                minion: id.parse().ok()?,
                result: Value::Map(self.data.clone()).decode().ok()?,
            },
            ["salt", "minion", id, "start"] => EventKind::MinionStarted(id.parse().ok()?),
            ["salt", "auth"] => {
                let outcome = match action() {
                    Some("accept") => SignInOutcome::Accepted,
                    Some("pend") => SignInOutcome::Pending,
                    Some("reject") => SignInOutcome::Rejected,
                    Some("denied") => SignInOutcome::Denied,
                    Some("full") => SignInOutcome::Full,
                    // Before 3008, Salt names no action for a key that was rejected earlier.
                    None if !self.data.get("result")?.as_bool()? => SignInOutcome::Rejected,
                    _ => return None,
                };
                EventKind::SignIn { minion: minion()?, outcome }
            }
            ["salt", "key"] => {
                // Salt 3008 names the new state instead.
                let action = match action()? {
                    "accept" | "accepted" => KeyAction::Accepted,
                    "reject" | "rejected" => KeyAction::Rejected,
                    "delete" => KeyAction::Deleted,
                    _ => return None,
                };
                EventKind::KeyChanged { minion: minion()?, action }
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_in_without_an_action_is_a_rejection_only_if_it_failed() {
        let kind = |result: bool| {
            BusEvent::new("salt/auth", Map::new().with("id", "web1").with("result", result)).kind()
        };
        assert!(matches!(kind(false), EventKind::SignIn { outcome: SignInOutcome::Rejected, .. }));
        assert_eq!(kind(true), EventKind::Other);
    }
}
