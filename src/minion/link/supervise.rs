//! Keeps a minion linked: to each of its masters, or to one at a time.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span, debug, warn, warn_span};

use super::decryptor::Decryptor;
use super::{LinkError, Subscription};
use crate::minion::core::Core;
use crate::minion::pacing::Pacing;
use crate::minion::uplink::Uplink;
use crate::minion::{MinionEvent, metrics};

/// How often to look for the first master if the configuration names no interval.
const DEFAULT_FAILBACK_INTERVAL: Duration = Duration::from_secs(60);
/// How often a failure that stays the same is logged.
const REMINDER_INTERVAL: Duration = Duration::from_secs(300);

pub(in crate::minion) fn start(core: &Arc<Core>) {
    let group_size = if core.fails_over() { core.uplinks.len() } else { 1 };
    let first_attempt =
        core.started + core.profile.settings.random_startup_delay.mul_f64(fastrand::f64());
    for group in core.uplinks.chunks(group_size) {
        let candidates =
            group.iter().map(|uplink| Candidate::new(core, uplink, first_attempt)).collect();
        core.links.spawn(Box::pin(serve_one_of(Arc::clone(core), candidates)));
    }
}

struct Candidate {
    uplink: Arc<Uplink>,
    decryptor: Decryptor,
    span: Span,
    pacing: Pacing,
    next_attempt: Instant,
    logged: Option<(String, Instant)>,
}

async fn serve_one_of(core: Arc<Core>, mut candidates: Vec<Candidate>) {
    let mut opened = None;
    loop {
        // The master whose pause ends first; among equals, the earliest in the list.
        let order = candidates.iter().enumerate();
        let next =
            order.min_by_key(|(_, candidate)| candidate.next_attempt).map(|(index, _)| index);
        let index = if opened.is_some() { 0 } else { next.unwrap_or(0) };
        let Some((earlier, [candidate, ..])) = candidates.split_at_mut_checked(index) else {
            return;
        };
        let link = match opened.take() {
            Some(link) => link,
            None => match candidate.open(&core).await {
                Some(link) => link,
                None => continue,
            },
        };
        let (since, linked) = (Instant::now(), metrics::linked());
        let error = tokio::select! {
            biased;
            error = Box::pin(link.serve(&mut candidate.decryptor).instrument(candidate.span.clone())) => error,
            link = until_failback(&core, earlier.first_mut()) => {
                opened = Some(link);
                LinkError::Failback
            }
        };
        metrics::link_lost(linked);
        if since.elapsed() >= core.profile.config.recon_max {
            candidate.pacing = Pacing::new(&core.profile);
        }
        candidate.logged = None;
        candidate.note(&error);
        candidate.uplink.report_disconnected(error.to_string());
        if core.fails_over() && opened.is_none() {
            // The pause keeps a fleet from arriving at the next master all at once.
            sleep(core.profile.backoff().next_delay()).await;
        }
    }
}

/// Gives a working link to the first master, so that leaving the present one loses no job.
async fn until_failback(core: &Arc<Core>, first: Option<&mut Candidate>) -> Box<Subscription> {
    let config = &core.profile.config;
    let Some(first) = first.filter(|_| config.master_failback) else { return pending().await };
    let interval = config.master_failback_interval.or(config.master_alive_interval);
    loop {
        first.next_attempt = Instant::now();
        sleep(interval.unwrap_or(DEFAULT_FAILBACK_INTERVAL)).await;
        if let Some(link) = first.open(core).await {
            return link;
        }
    }
}

impl Candidate {
    fn new(core: &Core, uplink: &Arc<Uplink>, first_attempt: Instant) -> Self {
        let session = &uplink.session;
        Self {
            uplink: Arc::clone(uplink),
            decryptor: Decryptor::new(session.clone()),
            span: warn_span!("link", minion = %session.id(), master = %session.master()),
            pacing: Pacing::new(&core.profile),
            next_attempt: first_attempt,
            logged: None,
        }
    }

    async fn open(&mut self, core: &Arc<Core>) -> Option<Box<Subscription>> {
        tokio::time::sleep_until(self.next_attempt).await;
        let opened =
            Box::pin(Subscription::open(core, &self.uplink).instrument(self.span.clone())).await;
        if let Err(error) = &opened {
            self.note(error);
            if error.sign_in().is_none() {
                let (master, reason) = (self.uplink.session.master().clone(), error.to_string());
                core.profile.events.emit(MinionEvent::ConnectFailed { master, reason });
            }
        }
        opened.ok()
    }

    fn note(&mut self, error: &LinkError) {
        let pause = self.pacing.pause(error.sign_in());
        let now = Instant::now();
        self.next_attempt = now.checked_add(pause).unwrap_or(now + REMINDER_INTERVAL);
        let text = error.to_string();
        match &self.logged {
            Some((last, at)) if *last == text && at.elapsed() < REMINDER_INTERVAL => {
                debug!(parent: &self.span, "{text}");
            }
            _ => {
                warn!(parent: &self.span, "{text}");
                self.logged = Some((text, now));
            }
        }
    }
}
