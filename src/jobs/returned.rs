use salt_proto::MinionId;
use salt_proto::commands::JobReturn;

use crate::runtime::tasks::{map_weight, weight};

/// A return, and who sent it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Returned {
    /// The minion.
    pub minion: MinionId,
    /// What it made of the job.
    pub result: JobReturn,
    /// Whether the minion ran this by itself, from `salt-call` or a schedule. The jid is then new.
    pub unprompted: bool,
}

impl Returned {
    /// The return of a job that a master sent.
    pub fn new(minion: MinionId, result: JobReturn) -> Self {
        Self { minion, result, unprompted: false }
    }

    /// About how much memory it takes, which can be many times its size on the wire.
    pub(crate) fn weight(&self) -> usize {
        weight(&self.result.value) + map_weight(&self.result.fields)
    }
}
