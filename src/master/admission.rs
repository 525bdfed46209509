//! What every job goes through before it is sent or held: its selection, and the hooks.

use std::sync::Arc;

use salt_proto::{Jid, MinionId, Publication, Target};

use super::core::Core;
use super::node::Node;
use super::{Job, PublishError, Published};
use crate::jobs::is_roll_call;
use crate::runtime::hook;

/// Works out whom a job is for, lets the hooks judge it, and stores it.
pub(super) async fn admit(core: &Core, jid: Jid, job: Job) -> Result<Arc<Published>, PublishError> {
    let Node { context, selector, .. } = &*core.node;
    let hooks = context.hooks()?;
    job.check_arguments()?;
    if is_roll_call(&jid) {
        return Err(PublishError::unsendable("a jid that ends in `_0` is the master's own"));
    }
    let target = job.target.expand(&context.config.nodegroups)?;
    core.backplane.catch_up().await?;
    let selection = selector.select_for(&target, job.scope.as_ref(), job.kind).await?;
    let mut publication = Publication::new(jid, target, job.calls);
    publication.fields = job.fields;
    // A job that a syndic passes down keeps the id of the master above.
    if publication.fields.get("master_id").is_none() {
        publication.fields.extend(core.master_id.as_deref().map(|id| ("master_id", id)));
    }
    let mut published = Published::new(publication, selection);
    published.kind = job.kind;
    match &job.scope {
        None => fit(&core.node, &mut published, false)?,
        Some(scope) if scope.is_proven => {
            published.sent_target = Some(Target::list(&*scope.minions));
            fit(&core.node, &mut published, true)?;
        }
        Some(_) => confine(&core.node, &mut published).await?,
    }

    let mut published = Arc::new(published);
    let allowed = hook::call_all(&hooks.before_publish, &published).await;
    allowed.map_err(|failure| PublishError::Refused(failure.into_inner()))?;
    if published.is_confined() && job.scope.is_none() {
        confine(&core.node, Arc::make_mut(&mut published)).await?;
    }
    let stored = hook::call_all(&hooks.store_jobs, &published).await;
    stored.map_err(|failure| PublishError::NotStored(failure.into_inner()))?;
    Ok(published)
}

/// Narrows an admitted job to those of its minions that are `wanted`.
pub(super) async fn narrow(
    node: &Node,
    published: &mut Published,
    wanted: impl Fn(&MinionId) -> bool,
) -> Result<(), PublishError> {
    published.selection.matched.retain(&wanted);
    published.selection.uncertain.retain(&wanted);
    published.selection.missing.clear();
    confine(node, published).await
}

async fn confine(node: &Node, published: &mut Published) -> Result<(), PublishError> {
    let Published { job, selection, .. } = published;
    published.sent_target = Some(node.selector.confine(&job.target, selection).await);
    fit(node, published, true)
}

/// Adapts the job to the resources that it names, and checks that somebody is left to get it.
fn fit(node: &Node, published: &mut Published, is_confined: bool) -> Result<(), PublishError> {
    let target = published.sent_target().clone();
    let Published { job, selection, .. } = published;
    let target = node.resources.fit_job(target, &job.calls, selection)?;
    // A master above syndics does not know which minions are below them.
    let may_match_below =
        node.context.config.order_masters && !(is_confined && selection.missing.is_empty());
    if selection.expected().next().is_none() && !may_match_below {
        return Err(PublishError::NoMatch);
    }
    published.sent_target = (target != job.target).then_some(target);
    Ok(())
}
