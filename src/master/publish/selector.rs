//! Predicting which minions a target matches, and which need to see the job.

use std::collections::BTreeSet;
use std::sync::Arc;

use salt_proto::target::{Matcher, Nodegroups, Subject, TargetError};
use salt_proto::{Map, MinionId, Target};

use crate::jobs::{JobKind, Scope, narrow};
use crate::master::context::Context;
use crate::master::minions::{Registry, Resources};
use crate::master::{PublishError, Published, Selection};
use crate::runtime::hook;
use crate::runtime::pool::Class;

pub(in crate::master) struct Selector {
    pub(in crate::master) context: Arc<Context>,
    pub(in crate::master) minions: Arc<Registry>,
    pub(in crate::master) resources: Arc<Resources>,
}

impl Selector {
    pub(in crate::master) async fn select(
        self: &Arc<Self>,
        target: &Target,
    ) -> Result<Selection, TargetError> {
        self.select_for(target, None, JobKind::Whole).await
    }

    /// The minions that a job's target picks within its scope.
    pub(in crate::master) async fn select_for(
        self: &Arc<Self>,
        target: &Target,
        scope: Option<&Scope>,
        kind: JobKind,
    ) -> Result<Selection, TargetError> {
        if let Some(proven) = scope.filter(|scope| scope.is_proven) {
            return Ok(self.select_listed(proven.minions.iter().map(MinionId::as_str)));
        }
        let among = scope.map(|scope| Arc::clone(&scope.minions));
        if let Some(names) = target.listed() {
            let names = names.iter().map(String::as_str);
            return Ok(self.select_listed(names.filter(|name| is_among(among.as_deref(), name))));
        }
        // Peers may choose the target, and a regular expression can be slow over a whole fleet.
        let (pool, this, target) = (&self.context.pool, Arc::clone(self), target.clone());
        let compile = move || target.compile(&this.context.config.nodegroups);
        let matcher = pool.run(Class::Jobs, compile).await?;
        if matcher.needs_grains() || matcher.needs_pillar() {
            self.check_minion_data().await;
        }
        let this = Arc::clone(self);
        Ok(pool
            .run(Class::Jobs, move || this.select_matching(&matcher, among.as_deref(), kind))
            .await)
    }

    /// A target that keeps a job from everyone but the selection.
    pub(in crate::master) async fn confine(
        &self,
        target: &Target,
        selection: &mut Selection,
    ) -> Target {
        // No word of a compound target names a resource by its id alone.
        if selection.matched.iter().any(|id| self.is_resource(id.as_str())) {
            selection.uncertain.clear();
            return Target::list(&selection.matched);
        }
        let below = selection.missing.iter().filter(|_| self.context.config.order_masters);
        let below: Vec<_> = below.filter_map(|name| name.parse().ok()).collect();
        let (target, mut narrowed) = (target.clone(), selection.clone());
        let write = move || (narrow::to_selection(&target, &mut narrowed, &below), narrowed);
        let (target, narrowed) = self.context.pool.run(Class::Jobs, write).await;
        *selection = narrowed;
        target
    }

    /// The minions that need to see a job, sorted. `None` is all of them.
    ///
    /// Grains and pillar may have changed since the master saw them, so only ids rule a minion out.
    pub(super) async fn recipients(
        &self,
        Published { job, selection, .. }: &Published,
    ) -> Result<Option<Vec<MinionId>>, PublishError> {
        let mut ids = match (self.context.config.order_masters, &self.context.hooks()?.syndics) {
            (false, _) => Vec::new(),
            (true, Some(syndics)) => syndics.clone(),
            (true, None) => return Ok(None),
        };
        match job.target.tgt_type() {
            // A minion looks for its id in such a text, so one with a comma can be named by two parts.
            "list" if job.target.tgt().as_str().is_some() => {
                let accepted = self.minions.keys.accepted_ids();
                let with_comma = accepted.iter().filter(|id| id.as_str().contains(',')).cloned();
                ids.extend(self.possible_matches(&job.target, with_comma.collect()).await?);
            }
            "glob" | "list" | "pcre" => {}
            "compound" => {
                let accepted = self.minions.keys.accepted_ids();
                let possible = self.possible_matches(&job.target, Arc::clone(&accepted)).await?;
                if possible.len() == accepted.len() {
                    return Ok(None);
                }
                ids.extend(possible);
            }
            _ => return Ok(None),
        }
        for id in &selection.matched {
            match self.resources.hosts_of(id.as_str()) {
                hosts if hosts.is_empty() => ids.push(id.clone()),
                hosts => ids.extend(hosts),
            }
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(Some(ids))
    }

    /// Those of `ids` that a target does not rule out by their ids.
    async fn possible_matches(
        &self,
        target: &Target,
        ids: Arc<[MinionId]>,
    ) -> Result<Vec<MinionId>, TargetError> {
        let target = target.clone();
        let scan = move || {
            // Nodegroups were written out before the job was accepted.
            let matcher = target.compile(&Nodegroups::default())?;
            Ok(ids.iter().filter(|id| matcher.may_match(id.as_str())).cloned().collect())
        };
        self.context.pool.run(Class::Jobs, scan).await
    }

    pub(in crate::master) fn is_resource(&self, id: &str) -> bool {
        !self.resources.hosts_of(id).is_empty()
    }

    pub(in crate::master) async fn check_minion_data(&self) {
        let Ok(hooks) = self.context.hooks() else { return };
        for check in &hooks.check_minion_data {
            if let Err(error) = hook::call(check, ()).await {
                tracing::warn!(%error, "a service could not check its grains and pillar");
            }
        }
    }

    fn select_listed<'a>(&self, names: impl Iterator<Item = &'a str>) -> Selection {
        let mut selection = Selection::default();
        for name in names.collect::<BTreeSet<_>>() {
            let resource = || name.parse().ok().filter(|_| self.is_resource(name));
            match self.minions.keys.accepted(name).map(|(id, _)| id).or_else(resource) {
                Some(id) => selection.matched.push(id),
                None => selection.missing.push(name.into()),
            }
        }
        selection
    }

    fn select_matching(
        &self,
        matcher: &Matcher,
        among: Option<&BTreeSet<MinionId>>,
        kind: JobKind,
    ) -> Selection {
        let mut missing =
            self.select_listed(matcher.listed().filter(|it| is_among(among, it))).missing;
        let accepted = match among {
            None => self.minions.keys.accepted_ids(),
            Some(among) => {
                let listed = self.select_listed(among.iter().map(MinionId::as_str));
                // These may be below a syndic.
                let has_syndics = self.context.config.order_masters;
                missing.extend(
                    listed.missing.into_iter().filter(|id| has_syndics && matcher.may_match(id)),
                );
                missing.sort_unstable();
                missing.dedup();
                listed.matched.into_iter().filter(|id| !self.is_resource(id.as_str())).collect()
            }
        };
        let mut selection = Selection { missing, ..Selection::default() };
        let needs_data = matcher.needs_grains() || matcher.needs_pillar();
        for id in accepted.iter() {
            let data = needs_data.then(|| self.minions.data(id.as_str())).flatten();
            let is_known = !needs_data || data.as_ref().is_some_and(|d| d.suffices_for(matcher));
            let may_be_lost =
                || !self.context.config.minion_data_cache || self.minions.may_have_forgotten(id);
            let matches = if !is_known && may_be_lost() {
                matcher.may_match(id.as_str())
            } else if let Some(data) = &data {
                data.is_matched_by(matcher, id)
            } else {
                matcher.matches(&Subject::new(id.as_str()))
            };
            match (matches, is_known) {
                (true, true) => selection.matched.push(id.clone()),
                (true, false) => selection.uncertain.push(id.clone()),
                // It is in the batch because it answered a ping with this target.
                (false, _) if kind == JobKind::Batch && matcher.may_match(id.as_str()) => {
                    selection.uncertain.push(id.clone());
                }
                (false, _) => {}
            }
        }
        let mut resources = self.select_resources(matcher);
        resources.retain(|id| is_among(among, id.as_str()));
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
                    && self.resources.hosts_of(resource.id.as_str()).contains(&host)
                {
                    matched.insert(resource.id.clone());
                }
            }
        }
        matched
    }
}

fn is_among(scope: Option<&BTreeSet<MinionId>>, id: &str) -> bool {
    scope.is_none_or(|scope| scope.contains(id))
}
