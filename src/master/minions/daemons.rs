//! Which daemons run under one id: one that proves it, and perhaps a namesake that does not.
//!
//! A namesake is an anonymous subscriber, such as a stock minion that has replaced ours or runs
//! beside it. The master knows of it only by its requests.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::runtime::timestamp::Timestamp;

/// What a request says of a namesake.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sign {
    None,
    /// A pillar request, which a starting daemon sends first, and which `salt-call` sends too.
    Possible,
    /// A start event or a job's return, which only a daemon sends.
    Certain,
}

#[derive(Default)]
pub(crate) struct Daemons {
    /// Whether the minion identifies its links with proofs, and not with hellos alone.
    pub(crate) has_proved: bool,
    /// Counts the proofs that were accepted here, and so tells whether the minion has reconnected.
    pub(crate) proofs: u32,
    /// Whether a namesake may be starting, while the link with the proof is a dead one.
    pub(crate) is_in_doubt: bool,
    pub(crate) namesake: Namesake,
}

impl Daemons {
    pub(crate) fn take_proof(&mut self) {
        (self.has_proved, self.is_in_doubt) = (true, false);
        self.proofs = self.proofs.wrapping_add(1);
    }

    /// Whether the daemon that proves the id is the only one that is known to run under it.
    pub(crate) fn is_alone(&self) -> bool {
        self.has_proved && !self.namesake.may_be_running()
    }
}

/// Both numbers only grow, so the members of a cluster agree whatever the order of their reports.
/// Their names are part of the format of those reports.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Namesake {
    /// About when it was last heard from, in microseconds since 1970.
    heard: u64,
    /// The latest `heard` after which it failed to answer a roll call.
    ruled_out: u64,
}

impl Namesake {
    pub(crate) fn may_be_running(self) -> bool {
        self.heard > self.ruled_out
    }

    pub(crate) fn hear(&mut self) {
        self.heard = Timestamp::from(SystemTime::now()).0.max(self.heard.saturating_add(1));
    }

    /// Takes it for stopped, unless it has been heard from since `earlier` was read.
    pub(crate) fn rule_out(&mut self, earlier: Self) {
        self.ruled_out = self.ruled_out.max(earlier.heard);
    }

    #[cfg(feature = "nats")]
    pub(crate) fn merge(&mut self, other: Self) {
        self.heard = self.heard.max(other.heard);
        self.ruled_out = self.ruled_out.max(other.ruled_out);
    }
}
