use salt_proto::MinionId;
use salt_proto::commands::PackedReturn;
use serde::{Deserialize, Serialize};

/// A job's result, with the id of the minion that returned it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Returned {
    /// The minion.
    pub minion: MinionId,
    /// The job's result on that minion. Its `value` is unpacked when it is first read.
    pub result: PackedReturn,
    /// Whether the minion ran this by itself, from `salt-call` or a schedule. The jid is then new.
    #[serde(default)]
    pub unprompted: bool,
}

impl Returned {
    /// The return of a job that a master sent.
    pub fn new(minion: MinionId, result: impl Into<PackedReturn>) -> Self {
        Self { minion, result: result.into(), unprompted: false }
    }

    /// About how much memory it takes while it is packed.
    pub(crate) fn weight(&self) -> usize {
        self.result.weight()
    }
}
