use salt_proto::MinionId;
use serde::{Deserialize, Serialize};

/// The minions that a target picks, as far as the master can tell. Each list is sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Selection {
    /// Accepted minions that match, by their id or by the grains and pillar last seen, and the
    /// resources that match.
    pub matched: Vec<MinionId>,
    /// Accepted minions that may well match, but whose grains and pillar the master does not know.
    ///
    /// As in Salt, a minion that has never fetched its pillar counts as having neither. So it is
    /// here for `not G@role:web`, and in no list for `G@role:web`.
    pub uncertain: Vec<MinionId>,
    /// The names in a list, alone or in a compound target, that have no accepted key.
    pub missing: Vec<String>,
}

impl Selection {
    /// Everyone who is expected to answer: the matched, then the uncertain.
    pub fn expected(&self) -> impl Iterator<Item = &MinionId> {
        self.matched.iter().chain(&self.uncertain)
    }
}
