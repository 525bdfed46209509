//! What a running minion's tasks share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use salt_proto::commands::PillarRequest;
use salt_proto::target::Subject;
use salt_proto::{Map, Publication};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info, warn};

use super::blackout::Blackout;
use super::history::History;
use super::jobs::{self, Functions, Jobs};
use super::outbox::Outbox;
use super::profile::Profile;
use super::{CallError, MinionEvent, Session};
use crate::config::MasterType;
use crate::runtime::hook::Hook;
use crate::runtime::tasks::{Tasks, catch_panic};

pub(super) struct Core {
    pub(super) profile: Arc<Profile>,
    pub(super) uplinks: Vec<Arc<Uplink>>,
    pub(super) history: History,
    pub(super) functions: Functions,
    pub(super) relay: Option<Hook<(Session, Publication), ()>>,
    pub(super) jobs: Jobs,
    pub(super) fires_legacy_start_event: bool,
    pub(super) started: Instant,
    pub(super) links: Tasks,
    pub(super) outboxes: Tasks,
    pub(super) closed: CancellationToken,
}

/// What a minion keeps for one master, from link to link.
pub(super) struct Uplink {
    pub(super) session: Session,
    pub(super) outbox: Outbox,
    fetched: Mutex<Option<Fetched>>,
    /// Held while fetching, so that an older pillar cannot overtake a newer one.
    fetching: tokio::sync::Mutex<()>,
    is_connected: AtomicBool,
}

struct Fetched {
    pillar: Arc<Map>,
    for_grains: Arc<Map>,
}

impl Core {
    pub(super) fn fails_over(&self) -> bool {
        self.profile.config.master_type == MasterType::Failover && self.uplinks.len() > 1
    }

    /// Acts on a publication that a master is known to have sent.
    pub(super) async fn dispatch(self: &Arc<Self>, uplink: &Arc<Uplink>, job: Publication) {
        let jid = job.jid.clone();
        if self.relay.is_some() {
            // Salt publishes each batch of a batched job under the same jid.
            if self.history.admit(&format!("{jid} {}", job.target.tgt())) {
                let (core, from) = (Arc::clone(self), uplink.session.clone());
                let pass_on = async move {
                    let Some(relay) = &core.relay else { return };
                    core.history.save().await;
                    let relayed = catch_panic(async { relay((from, job)).await }).await;
                    relayed.unwrap_or_else(|error| warn!(%jid, "cannot relay a job: {error}"));
                };
                // It counts as seen now, so it must outlive its link.
                self.jobs.run_detached(pass_on.in_current_span()).await;
            }
        } else if self.is_targeted(uplink, &job) {
            match self.history.admit(jid.as_str()) {
                true => jobs::start(self, uplink, job).await,
                false => debug!(%jid, "ignored a job that has come before"),
            }
        }
    }

    fn is_targeted(&self, uplink: &Uplink, job: &Publication) -> bool {
        let config = &self.profile.config;
        let id = config.id.as_str();
        // A list can name a whole fleet, and compiling it costs far more than one search. An id
        // with a comma may span several items, which only the matcher finds.
        if let Some(ids) = job.target.listed().filter(|_| !id.contains(',')) {
            return ids.iter().any(|listed| listed == id);
        }
        let (grains, pillar) = (self.profile.grains(), uplink.pillar().unwrap_or_default());
        let subject = Subject::new(id).grains(&grains).pillar(&pillar);
        let matcher = job.target.compile(&config.nodegroups);
        let matcher = matcher.inspect_err(|error| warn!(jid = %job.jid, "ignored a job: {error}"));
        matcher.is_ok_and(|matcher| matcher.matches(&subject))
    }

    /// Stops every task at its next await.
    pub(super) fn stop(&self) {
        self.links.stop();
        self.jobs.cancel_all();
        self.jobs.tasks.stop();
        self.outboxes.stop();
        for uplink in &self.uplinks {
            uplink.outbox.close();
            uplink.report_disconnected("the minion has stopped".into());
        }
        self.profile.events.close();
    }
}

impl Uplink {
    pub(super) fn new(session: Session, outbox: Outbox) -> Self {
        Self {
            session,
            outbox,
            fetched: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
            is_connected: AtomicBool::default(),
        }
    }

    pub(super) fn pillar(&self) -> Option<Arc<Map>> {
        self.fetched.lock().as_ref().map(|fetched| Arc::clone(&fetched.pillar))
    }

    /// In failover, one master takes up where another left off.
    fn last_pillar(&self) -> Option<Arc<Map>> {
        match self.session.config().master_type {
            MasterType::Failover => self.session.profile().latest_pillar.lock().clone(),
            _ => self.pillar(),
        }
    }

    pub(super) fn has_last_pillar(&self) -> bool {
        self.pillar().zip(self.last_pillar()).is_some_and(|(own, last)| Arc::ptr_eq(&own, &last))
    }

    pub(super) fn has_present_grains(&self) -> bool {
        let grains = self.session.profile().grains();
        self.fetched.lock().as_ref().is_some_and(|last| Arc::ptr_eq(&last.for_grains, &grains))
    }

    pub(super) async fn refresh_pillar(&self) -> Result<(), CallError> {
        let _in_order = self.fetching.lock().await;
        let for_grains = self.session.profile().grains();
        let mut pillar: Map = self.session.pillar().await?;
        let in_force = match self.last_pillar() {
            Some(last) => Blackout::of(&last),
            None => Blackout::load(&self.session).await,
        };
        if pillar.get(PillarRequest::ERRORS).is_some() {
            warn!("the master could not render all of the pillar: see its log");
            // A mistake on the master must not lift a blackout.
            if let Some(blackout) = in_force.clone() {
                blackout.impose_on(&mut pillar);
            }
        }
        let blackout = Blackout::of(&pillar);
        if blackout != in_force {
            Blackout::save(blackout, &self.session).await;
        }
        let pillar = Arc::new(pillar);
        *self.session.profile().latest_pillar.lock() = Some(Arc::clone(&pillar));
        *self.fetched.lock() = Some(Fetched { pillar, for_grains });
        self.emit(MinionEvent::PillarRefreshed { master: self.session.master().clone() });
        Ok(())
    }

    pub(super) fn is_connected(&self) -> bool {
        self.is_connected.load(Ordering::Relaxed)
    }

    pub(super) fn report_connected(&self) {
        self.is_connected.store(true, Ordering::Relaxed);
        info!("connected");
        self.emit(MinionEvent::Connected { master: self.session.master().clone() });
    }

    pub(super) fn report_disconnected(&self, reason: String) {
        if self.is_connected.swap(false, Ordering::Relaxed) {
            self.emit(MinionEvent::Disconnected { master: self.session.master().clone(), reason });
        }
    }

    fn emit(&self, event: MinionEvent) {
        self.session.profile().events.emit(event);
    }
}
