//! What a minion keeps for one master, from one link to the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use salt_crypto::proof::Run;
use salt_proto::commands::PillarRequest;
use salt_proto::target::Subject;
use salt_proto::{Map, Publication};
use salt_transport::lock::Mutex;
use tracing::{info, warn};

use super::blackout::Blackout;
use super::outbox::Outbox;
use super::{CallError, MinionEvent, Session};
use crate::config::MasterType;

pub(super) struct Uplink {
    pub(super) session: Session,
    pub(super) outbox: Outbox,
    /// The master's jobs wait for this lock, so that they begin in the order of their arrival.
    pub(super) job_queue: Arc<tokio::sync::Mutex<()>>,
    /// Held while a job's first function runs up to its first await.
    pub(super) job_start: tokio::sync::Mutex<()>,
    /// The run of the master that last asked for a proof.
    pub(super) run: Mutex<Option<Run>>,
    fetched: Mutex<Option<Fetched>>,
    /// Held while fetching, so that an older pillar cannot overtake a newer one.
    fetching: tokio::sync::Mutex<()>,
    is_connected: AtomicBool,
}

struct Fetched {
    pillar: Arc<Map>,
    for_grains: Arc<Map>,
}

impl Uplink {
    pub(super) fn new(session: Session, outbox: Outbox) -> Self {
        Self {
            session,
            outbox,
            job_queue: Arc::default(),
            job_start: tokio::sync::Mutex::default(),
            run: Mutex::default(),
            fetched: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
            is_connected: AtomicBool::default(),
        }
    }

    pub(super) fn pillar(&self) -> Option<Arc<Map>> {
        self.fetched.lock().as_ref().map(|fetched| Arc::clone(&fetched.pillar))
    }

    /// The pillar in force. In failover it may have come from another master.
    fn last_pillar(&self) -> Option<Arc<Map>> {
        match self.session.config().master_type {
            MasterType::Failover => self.session.profile().latest_pillar.lock().clone(),
            _ => self.pillar(),
        }
    }

    pub(super) fn has_last_pillar(&self) -> bool {
        self.pillar().zip(self.last_pillar()).is_some_and(|(own, last)| Arc::ptr_eq(&own, &last))
    }

    pub(super) fn has_current_grains(&self) -> bool {
        let grains = self.session.profile().grains();
        self.fetched.lock().as_ref().is_some_and(|last| Arc::ptr_eq(&last.for_grains, &grains))
    }

    pub(super) async fn refresh_pillar(&self) -> Result<(), CallError> {
        let _guard = self.fetching.lock().await;
        self.fetch_pillar().await
    }

    /// Refreshes the pillar, unless it is the one for the present grains.
    pub(super) async fn send_changed_grains(&self) -> Result<(), CallError> {
        let _guard = self.fetching.lock().await;
        if self.has_current_grains() { Ok(()) } else { self.fetch_pillar().await }
    }

    async fn fetch_pillar(&self) -> Result<(), CallError> {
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

    pub(super) fn is_target_of(&self, job: &Publication) -> bool {
        let config = self.session.config();
        let id = config.id.as_str();
        // A list can name a whole fleet, and compiling it costs far more than one search. An id
        // with a comma may span several items, which only the matcher finds.
        if let Some(ids) = job.target.listed().filter(|_| !id.contains(',')) {
            return ids.iter().any(|listed| listed == id);
        }
        let (grains, pillar) = (self.session.profile().grains(), self.pillar().unwrap_or_default());
        let subject = Subject::new(id).grains(&grains).pillar(&pillar);
        let matcher = job.target.compile(&config.nodegroups);
        let matcher = matcher.inspect_err(|error| warn!(jid = %job.jid, "ignored a job: {error}"));
        matcher.is_ok_and(|matcher| matcher.matches(&subject))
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
        self.session.profile().settings.notify();
        self.session.profile().events.emit(event);
    }
}
