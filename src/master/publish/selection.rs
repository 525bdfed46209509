//! Predicting which minions a target matches.

use std::collections::BTreeSet;
use std::sync::Arc;

use salt_proto::target::{Matcher, Subject, TargetError};
use salt_proto::{Map, MinionId, Target};

use crate::master::{MinionData, Selection, Shared};
use crate::runtime::tasks::{blocking, catch_panic};

impl Shared {
    pub(crate) async fn select(
        self: &Arc<Self>,
        target: &Target,
    ) -> Result<Selection, TargetError> {
        if let Some(names) = target.listed() {
            return Ok(self.select_listed(names.iter().map(String::as_str)));
        }
        // Peers may choose the target, and a regular expression can be slow over a whole fleet.
        let (shared, target) = (Arc::clone(self), target.clone());
        let matcher = blocking(move || target.compile(&shared.config.nodegroups)).await?;
        if matcher.needs_grains() || matcher.needs_pillar() {
            self.check_minion_data().await;
        }
        let shared = Arc::clone(self);
        Ok(blocking(move || shared.select_matching(&matcher)).await)
    }

    async fn check_minion_data(&self) {
        let Ok(running) = self.running() else { return };
        for check in &running.hooks.check_minion_data {
            if let Err(error) = catch_panic(async { check(()).await }).await {
                tracing::warn!(%error, "a service could not check its grains and pillar");
            }
        }
    }

    fn select_listed<'a>(&self, names: impl Iterator<Item = &'a str>) -> Selection {
        let mut selection = Selection::default();
        for name in names.collect::<BTreeSet<_>>() {
            let resource = || name.parse().ok().filter(|_| !self.hosts_of(name).is_empty());
            match self.keys.accepted(name).map(|(id, _)| id).or_else(resource) {
                Some(id) => selection.matched.push(id),
                None => selection.missing.push(name.into()),
            }
        }
        selection
    }

    fn select_matching(&self, matcher: &Matcher) -> Selection {
        let missing = self.select_listed(matcher.listed()).missing;
        let mut selection = Selection { missing, ..Selection::default() };
        let needs_data = matcher.needs_grains() || matcher.needs_pillar();
        for id in self.keys.accepted_ids().iter() {
            let data = needs_data.then(|| self.roster.data(id.as_str())).flatten();
            let is_known = !needs_data || data.as_ref().is_some_and(|d| d.suffices_for(matcher));
            let may_be_lost =
                || !self.config.minion_data_cache || self.roster.may_have_forgotten(id);
            let matches = if !is_known && may_be_lost() {
                matcher.may_match(id.as_str())
            } else {
                matches(matcher, id, data.as_ref())
            };
            match (matches, is_known) {
                (true, true) => selection.matched.push(id.clone()),
                (true, false) => selection.uncertain.push(id.clone()),
                (false, _) => {}
            }
        }
        let resources = self.select_resources(matcher);
        if !resources.is_empty() {
            selection.matched.extend(resources);
            selection.matched.sort_unstable();
        }
        selection
    }

    fn select_resources(&self, matcher: &Matcher) -> BTreeSet<MinionId> {
        let mut matched = BTreeSet::new();
        for (host, record) in self.resources.registry.all() {
            for resource in &record.resources {
                let grains = if matcher.needs_grains() { resource.grains() } else { Map::new() };
                let subject = Subject::new(resource.id.as_str()).grains(&grains);
                if matcher.matches_resource(host.as_str(), &resource.kind, &subject)
                    && self.hosts_of(resource.id.as_str()).contains(&host)
                {
                    matched.insert(resource.id.clone());
                }
            }
        }
        matched
    }
}

/// Unpacks only what the target looks at.
fn matches(matcher: &Matcher, id: &MinionId, data: Option<&MinionData>) -> bool {
    let grains = data.filter(|_| matcher.needs_grains()).map(MinionData::grains);
    let pillar = data.filter(|_| matcher.needs_pillar()).map(MinionData::pillar);
    let (grains, pillar) = (grains.unwrap_or_default(), pillar.unwrap_or_default());
    matcher.matches(&Subject::new(id.as_str()).grains(&grains).pillar(&pillar))
}
