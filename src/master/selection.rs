//! Predicting which minions a target matches.

use std::collections::HashSet;
use std::sync::Arc;

use salt_proto::target::{Matcher, Subject, TargetError};
use salt_proto::{MinionId, Target};

use super::Shared;
use crate::tasks::blocking;

/// The minions that a target picks, as far as the master can tell. Each list is sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// Accepted minions that match, by their id or by the grains and pillar last seen.
    pub matched: Vec<MinionId>,
    /// Accepted minions that may match, but whose grains and pillar the master has not seen.
    pub uncertain: Vec<MinionId>,
    /// The names in a list target that have no accepted key.
    pub missing: Vec<String>,
}

impl Selection {
    /// Everyone who may answer: the matched, then the uncertain.
    pub fn expected(&self) -> impl Iterator<Item = &MinionId> {
        self.matched.iter().chain(&self.uncertain)
    }
}

impl Shared {
    pub(super) async fn select(
        self: &Arc<Self>,
        target: &Target,
    ) -> Result<Selection, TargetError> {
        if let Some(names) = target.listed() {
            return Ok(self.select_listed(names));
        }
        // Peers may choose the target, and a regular expression can be slow over a whole fleet.
        let (shared, target) = (Arc::clone(self), target.clone());
        blocking(move || Ok(shared.select_matching(&target.compile(&shared.config.nodegroups)?)))
            .await
    }

    fn select_listed(&self, names: &[String]) -> Selection {
        let mut selection = Selection::default();
        for name in names.iter().collect::<HashSet<_>>() {
            match self.keys.accepted(name) {
                Some((id, _)) => selection.matched.push(id),
                None => selection.missing.push(name.clone()),
            }
        }
        selection.matched.sort_unstable();
        selection.missing.sort_unstable();
        selection
    }

    fn select_matching(&self, matcher: &Matcher) -> Selection {
        let mut selection = Selection::default();
        for id in self.keys.accepted_ids().iter() {
            let subject = Subject::new(id.as_str());
            let matches = if matcher.needs_grains() || matcher.needs_pillar() {
                let Some(data) = self.roster.data(id.as_str()) else {
                    selection.uncertain.push(id.clone());
                    continue;
                };
                let grains =
                    if matcher.needs_grains() { data.grains() } else { Default::default() };
                let pillar =
                    if matcher.needs_pillar() { data.pillar() } else { Default::default() };
                matcher.matches(&subject.grains(&grains).pillar(&pillar))
            } else {
                matcher.matches(&subject)
            };
            if matches {
                selection.matched.push(id.clone());
            }
        }
        selection
    }
}
