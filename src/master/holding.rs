//! Holding a job, and sending it to each of its minions at most once.
//!
//! A job is *released* for a minion, durably, before it is sent. So a crash between the two loses
//! the job for that minion, and never runs it twice: a stock minion forgets its jids on restarting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use salt_proto::{Jid, MinionId};
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use super::admission::{admit, narrow};
use super::core::Core;
use super::held::Held;
use super::node::Node;
use super::{Job, JobKind, PublishError, Selection};
use crate::Failure;

/// How long an expired job may stay stored. It is not sent meanwhile.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A minion whose answer has waited longer may be gone again, so it is pinged once more.
const MAX_ANSWER_AGE: Duration = Duration::from_secs(10);
/// How long a cancellation waits for a job that is being sent.
const CANCEL_PATIENCE: Duration = Duration::from_secs(30);

/// Holds a job for all of its minions. Those that are there get it as soon as they answer a ping.
pub(super) async fn hold(
    core: &Arc<Core>,
    jid: Jid,
    job: Job,
    time: Duration,
) -> Result<Selection, PublishError> {
    let Node { context, .. } = &*core.node;
    let cannot_reach = || {
        PublishError::unsendable(
            "a job cannot be held for minions below a syndic; name this master's own",
        )
    };
    if context.config.order_masters && !job.names_its_minions() {
        return Err(cannot_reach());
    }
    let (is_whole_job, is_list) = (job.batch.is_none(), job.names_its_minions());
    let published = admit(core, jid, job).await?;
    let mut selection = published.selection.clone();
    selection.matched.retain(|id| !core.node.selector.is_resource(id.as_str()));
    if is_whole_job && is_list && selection.matched.len() < published.selection.matched.len() {
        return Err(PublishError::unsendable("a job cannot be held for a resource"));
    }
    if context.config.order_masters && is_whole_job && !selection.missing.is_empty() {
        return Err(cannot_reach());
    }
    let held = Arc::new(Held::new(&published.job, time).map_err(PublishError::unsendable)?);
    let minions: Vec<_> = selection.expected().cloned().collect();
    if minions.is_empty() {
        return Err(PublishError::NoMatch);
    }
    let is_cluster = core.backplane.keeps_service_data();
    core.node.held.check(&held, &minions, is_cluster).map_err(PublishError::unsendable)?;
    let this = Arc::clone(core);
    let store = async move {
        let stored = this.backplane.hold(&held, &minions, fastrand::u64(..)).await;
        this.node.roll_call.call(minions);
        stored
    };
    context.requests.run(store).await.unwrap_or(Err(PublishError::MasterStopped))?;
    Ok(selection)
}

/// Gives the minions that will now never be sent the job.
pub(super) async fn cancel(core: &Arc<Core>, jid: &Jid) -> Result<Vec<MinionId>, PublishError> {
    let (this, jid) = (Arc::clone(core), jid.clone());
    let cancel = async move {
        let _sending = timeout(CANCEL_PATIENCE, this.node.held.sending.lock())
            .await
            .map_err(|_| PublishError::Unavailable("held jobs cannot be stored just now".into()))?;
        this.backplane.catch_up_on_held().await?;
        this.backplane.release(&jid, &this.node.held.minions_of(&jid), fastrand::u64(..)).await
    };
    core.node.context.requests.run(cancel).await.unwrap_or(Err(PublishError::MasterStopped))
}

/// Sends the minions that have answered a roll call what is held for them.
pub(super) async fn deliver_all(core: Arc<Core>) {
    loop {
        let (answered, mut by_job) = (core.node.roll_call.next_present().await, BTreeMap::new());
        for minion in answered.keys() {
            for held in core.node.held.jobs_of(minion) {
                let (_, minions) = by_job.entry(held.jid.clone()).or_insert((held, Vec::new()));
                minions.push(minion.clone());
            }
        }
        // A minion gets its jobs in order, so one that must wait keeps the later ones waiting.
        let mut waiting = BTreeSet::new();
        for (jid, (held, mut minions)) in by_job {
            minions.retain(|minion| !waiting.contains(minion));
            let is_old =
                |id: &mut _| answered.get(id).is_none_or(|at| at.elapsed() > MAX_ANSWER_AGE);
            let uncertain: Vec<MinionId> = minions.extract_if(.., is_old).collect();
            waiting.extend(uncertain.iter().cloned());
            core.node.roll_call.call(uncertain);
            if held.has_expired() || minions.is_empty() {
                continue;
            }
            // A shutdown waits for this, since a job that has been released must go out.
            let delivery = deliver(Arc::clone(&core), held, minions.clone());
            if let Some(Err(error)) = core.node.context.requests.run(delivery).await {
                warn!(%jid, %error, "a held job cannot be sent yet");
                waiting.extend(minions);
            }
        }
    }
}

async fn deliver(core: Arc<Core>, held: Arc<Held>, minions: Vec<MinionId>) -> Result<(), Failure> {
    let (job, jid) = (held.job(&minions)?, &held.jid);
    let job =
        Job { fields: job.fields, kind: JobKind::Held, ..Job::from_calls(job.target, job.calls) };
    let admitted = match admit(&core, jid.clone(), job.only(minions.iter().cloned())).await {
        Err(PublishError::NoMatch) => None,
        other => Some(other?),
    };
    let _sending = core.node.held.sending.lock().await;
    // Those that no longer match the target are released too.
    let ticket = fastrand::u64(..);
    let release = || core.backplane.release(jid, &minions, ticket);
    let released = match release().await {
        Ok(released) => BTreeSet::from_iter(released),
        // By the time that this works, the minions' answers may be hours old.
        Err(cause) => {
            hold_again(&core, &held, retry(&core, release).await?).await;
            return Err(cause.into());
        }
    };
    let mut published = admitted.filter(|_| !held.has_expired());
    if let Some(job) = &mut published {
        match narrow(&core.node, Arc::make_mut(job), |id| released.contains(id)).await {
            Err(PublishError::NoMatch) => published = None,
            other => other?,
        }
    }
    let due: Vec<_> = published.iter().flat_map(|it| it.selection.expected()).cloned().collect();
    if due.len() < released.len() {
        let count = released.len() - due.len();
        info!(%jid, count, "a held job has expired, or its target no longer matches minions that are back");
    }
    let Some(published) = published else { return Ok(()) };
    match core.backplane.submit_job(&published).await {
        Ok(()) => {}
        Err(error @ PublishError::InDoubt(_)) => {
            warn!(%jid, %error, "a held job is not sent again")
        }
        Err(cause) => {
            hold_again(&core, &held, due).await;
            return Err(cause.into());
        }
    }
    Ok(())
}

/// Undoes a release, for minions that have certainly not been sent the job.
async fn hold_again(core: &Core, held: &Arc<Held>, minions: Vec<MinionId>) {
    let ticket = fastrand::u64(..);
    if let Err(error) = retry(core, || core.backplane.hold(held, &minions, ticket)).await {
        error!(jid = %held.jid, %error, count = minions.len(), "minions have lost a held job");
    }
}

/// Tries until the master stops. A write that has failed may have been stored all the same, and only
/// a later attempt can tell.
async fn retry<T, F: Future<Output = Result<T, PublishError>>>(
    core: &Core,
    attempt: impl Fn() -> F,
) -> Result<T, PublishError> {
    let closing = &core.node.context.closing;
    for number in 0_u64.. {
        match attempt().await {
            Err(error) if !closing.is_cancelled() && number == 0 => {
                warn!(%error, "cannot store a change of the held jobs yet");
            }
            Err(_) if !closing.is_cancelled() => {}
            outcome => return outcome,
        }
        let _ = timeout(RETRY_PAUSE, closing.cancelled()).await;
    }
    Err(PublishError::MasterStopped)
}

/// Removes the jobs whose time has passed.
pub(super) async fn expire_all(core: Arc<Core>) {
    loop {
        core.node.held.in_use().await;
        for held in core.node.held.jobs().iter().filter(|held| held.has_expired()) {
            match cancel(&core, &held.jid).await {
                Ok(minions) if minions.is_empty() => {}
                Ok(minions) => {
                    info!(jid = %held.jid, count = minions.len(), "a held job expired before its minions came back")
                }
                Err(error) => warn!(jid = %held.jid, %error, "cannot remove an expired job yet"),
            }
        }
        sleep(EXPIRY_INTERVAL).await;
    }
}
