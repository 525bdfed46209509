//! A link's background work: sign-ins, grains, start events and checks of the master.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use salt_proto::Map;
use salt_proto::commands::FireEvents;
use salt_proto::frame::notice::PROOF_MARK;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::identity::Standing;
use crate::minion::core::Core;
use crate::minion::pacing::Pacing;
use crate::minion::uplink::Uplink;
use crate::minion::{CallError, Session};

/// A busy master may miss one check, or two.
const MISSED_CHECKS: usize = 3;
/// After this the minion starts as an anonymous subscriber.
const MAX_VERDICT_WAIT: Duration = Duration::from_secs(30);

/// Signs in again whenever `stale` marks the current grant as outdated. A link that `resumed` with
/// an old grant also signs in once, after a random delay.
pub(super) async fn renew_keys(
    session: &Session,
    resumed: Option<u64>,
    mut stale: watch::Receiver<u64>,
) -> Infallible {
    if resumed.is_some() {
        let spread = session.config().random_reauth_delay.mul_f64(fastrand::f64());
        let _ = timeout(spread, stale.changed()).await;
    }
    let mut pacing = Pacing::new(session.profile());
    loop {
        let outdated = resumed.unwrap_or(0).max(*stale.borrow_and_update());
        let Some(old) = session.channel().grant().filter(|grant| grant.number <= outdated) else {
            if stale.changed().await.is_err() {
                return pending().await;
            }
            continue;
        };
        match session.channel().sign_in().await {
            Ok(new) if new.accepted.publish_key() != old.accepted.publish_key() => {
                pacing = Pacing::new(session.profile());
            }
            // Anyone on the path can send noise that looks like a rotation.
            Ok(_) => sleep(pacing.pause(None)).await,
            Err(error) => {
                warn!("{error}");
                sleep(pacing.pause(Some(&error))).await;
            }
        }
    }
}

/// Gives the master the grains and the start events, and the grains again when they change.
pub(super) async fn announce(
    core: &Core,
    uplink: &Uplink,
    resumed: Option<u64>,
    has_fresh_pillar: bool,
    mut standing: watch::Receiver<Standing>,
) -> Infallible {
    if let Some(old) = resumed {
        let mut sign_ins = uplink.session.channel().sign_ins();
        let _ = sign_ins.wait_for(|now| now.grant().is_some_and(|new| new.number > old)).await;
    }
    uplink.outbox.retry_now();
    let mut grains = core.profile.grains.subscribe();
    if !has_fresh_pillar || !uplink.has_current_grains() {
        Box::pin(retry(uplink, || uplink.refresh_pillar())).await;
    }
    // A job that answers a start event must find the link already known to the master.
    let verdict = standing.wait_for(|it| it.is_settled_after(resumed.unwrap_or(0)));
    let _ = timeout(MAX_VERDICT_WAIT, verdict).await;
    let is_proven = *standing.borrow() == Standing::Proven;
    Box::pin(fire_start_events(core, &uplink.session, is_proven)).await;
    uplink.report_connected();
    while grains.changed().await.is_ok() {
        Box::pin(retry(uplink, || uplink.send_changed_grains())).await;
    }
    pending().await
}

async fn retry<F: Future<Output = Result<(), CallError>>>(
    uplink: &Uplink,
    request: impl Fn() -> F,
) {
    let mut pacing = Pacing::new(uplink.session.profile());
    while let Err(error) = request().await {
        warn!("{error}");
        sleep(pacing.pause(error.sign_in())).await;
    }
}

async fn fire_start_events(core: &Core, session: &Session, is_proven: bool) {
    let (role, title) =
        if core.jobs.relay.is_some() { ("syndic", "Syndic") } else { ("minion", "Minion") };
    let id = session.id();
    let legacy = core.profile.settings.fires_legacy_start_event.then(|| format!("{role}_start"));
    let (grains, names) = (core.profile.grains(), &core.profile.settings.start_event_grains);
    let shown: Map =
        names.iter().filter_map(|name| Some((name.as_str(), grains.get(name)?.clone()))).collect();
    for tag in legacy.into_iter().chain([format!("salt/{role}/{id}/start")]) {
        let mut event = FireEvents::one(tag, format!("{title} {id} started"));
        event.fields.extend((!names.is_empty()).then(|| ("grains", shown.clone())));
        event.fields.extend(is_proven.then_some((PROOF_MARK, true)));
        if let Err(error) = session.call(event).await {
            warn!("{error}");
        }
    }
}

/// Resolves when the master fails the checks of `master_alive_interval`.
pub(super) async fn until_silent(session: &Session) {
    let Some(interval) = session.config().master_alive_interval else { return pending().await };
    'checks: loop {
        sleep(interval).await;
        for _ in 0..MISSED_CHECKS {
            if Box::pin(session.channel().is_answering()).await {
                continue 'checks;
            }
        }
        return;
    }
}
