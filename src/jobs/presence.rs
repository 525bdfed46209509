use std::fmt;
use std::time::SystemTime;

/// What a master knows of whether a minion is there.
///
/// A sign-in does not count as presence, since anyone can send one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// It has a publish link on which it said who it is. Only Salt's TCP transport has those.
    Connected,
    /// Its last request came, or its link ended, at this time.
    LastSeen(SystemTime),
    /// It has not been heard from since the master started.
    Unknown,
}

impl fmt::Display for Presence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connected => f.write_str("connected"),
            Self::LastSeen(at) => {
                write!(f, "last seen {} s ago", at.elapsed().unwrap_or_default().as_secs())
            }
            Self::Unknown => f.write_str("not seen since the master started"),
        }
    }
}
