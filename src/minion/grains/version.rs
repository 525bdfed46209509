//! The release of Salt that a minion reports, and follows where releases differ.

use salt_proto::{Map, Value};

pub(super) const GRAIN: &str = "saltversion";
pub(super) const NUMBERS_GRAIN: &str = "saltversioninfo";
/// The newest release that the standard functions are compared with.
const NEWEST: &str = "3008.4";

/// The grain `saltversion`.
pub(in crate::minion) struct SaltVersion(pub(in crate::minion) String);

impl Default for SaltVersion {
    fn default() -> Self {
        Self(NEWEST.into())
    }
}

impl SaltVersion {
    pub(in crate::minion) fn of(grains: &Map) -> Self {
        grains.get(GRAIN).map_or_else(Self::default, |it| Self(it.to_python_text().into_owned()))
    }

    pub(in crate::minion) fn is_before_3008(&self) -> bool {
        self.parts().next().is_some_and(|release| release < 3008)
    }

    /// Whether its commands want a length before each frame on an event socket.
    pub(in crate::minion) fn frames_events_with_length(&self) -> bool {
        matches!(self.parts().collect::<Vec<_>>()[..], [3006, minor, ..] if minor >= 26)
    }

    pub(super) fn numbers(&self) -> Value {
        self.parts().collect()
    }

    fn parts(&self) -> impl Iterator<Item = u32> {
        self.0.split('.').map_while(|part| part.parse().ok())
    }
}
