use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::runtime::timestamp::as_text;

/// Whether a minion is connected to a master, or when the master last heard from it.
///
/// A sign-in does not count as presence, since anyone can send one. Serde writes `"connected"`,
/// `{"last_seen": "2026-01-31T08:00:00Z"}` or `"unknown"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Presence {
    /// It has a publish connection on which it gave its id. Every minion does that on TCP. On
    /// ZeroMQ and WebSocket, only this library's minions do.
    Connected,
    /// Its last request came, or its link ended, at this time.
    LastSeen(#[serde(with = "as_text")] SystemTime),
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
