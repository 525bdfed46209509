//! A master's state joined to its backplane: the way in for returns, and the way to stop.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use salt_proto::{Arguments, Call, Calls, Jid, MinionId, Publication, Target};
use salt_transport::RequestServer;
use salt_transport::lock::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::backplane::{Backplane, Readiness};
use super::minions::MinionEntry;
use super::node::Node;
use super::secrets::Rotation;
use super::{Job, JobKind, MasterEvent, PublishError, Published, Returned, Selection};
use crate::jobs::{PING, Rollouts, Sender};
use crate::keys::Keys;
use crate::runtime::tasks::after;
use crate::{Events, Failure};

/// The least time between two attempts to rotate on schedule.
const ROTATION_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Core {
    pub(super) node: Arc<Node>,
    pub(super) backplane: Arc<dyn Backplane>,
    /// The node's keys, for the application. Changes through this handle are announced as such.
    pub(super) managed_keys: Keys,
    /// The option of that name, which tells a syndic with several masters whose job it has.
    pub(super) master_id: Option<String>,
    pub(super) rollouts: Rollouts,
    servers: Mutex<Arc<[RequestServer]>>,
}

impl Core {
    pub(super) fn new(
        node: Arc<Node>,
        backplane: Arc<dyn Backplane>,
        master_id: Option<String>,
    ) -> Arc<Self> {
        let context = Arc::downgrade(&node.context);
        let managed_keys = node.keys.observed(move |minion, action| {
            if let Some(context) = context.upgrade() {
                context.events.emit(MasterEvent::KeyManaged { minion: minion.clone(), action });
            }
        });
        let (rollouts, servers) = Default::default();
        let core = Arc::new(Self { node, backplane, managed_keys, master_id, rollouts, servers });
        let weak = Arc::downgrade(&core);
        core.node.keys.on_change(move |change| {
            let Some(core) = weak.upgrade() else { return };
            if change.revoked {
                core.backplane.key_revoked(&change.id);
            }
            core.node.key_changed(change);
        });
        core
    }

    /// The minion, if its key is accepted and the keys here are recent enough to be trusted.
    pub(super) fn accepted(&self, id: &str) -> Option<Arc<MinionEntry>> {
        let may_serve = self.backplane.readiness() != Readiness::Unavailable;
        may_serve.then(|| self.node.minions.accepted(id))?
    }

    /// The one path of every return. Once this succeeds, the return may be acknowledged.
    ///
    /// `is_reported` says that it comes from a syndic, and not from the minion itself.
    pub(super) async fn take_return(
        &self,
        returned: Returned,
        is_reported: bool,
    ) -> Result<(), Failure> {
        let intake = &self.node.intake;
        let Some(pending) = intake.track(returned, is_reported, None) else { return Ok(()) };
        pending.submitted.get_or_try_init(|| self.backplane.submit_return(&pending)).await?;
        intake.apply_with_retries(&pending).await
    }

    /// Pings these minions, which are sorted, unseen by hooks, stores and listeners.
    pub(super) async fn send_roll_call(
        &self,
        jid: Jid,
        matched: Vec<MinionId>,
    ) -> Result<(), PublishError> {
        let call = Calls::One(Call::new(PING, Arguments::default()));
        let job = Publication::new(jid, Target::list(&matched), call);
        let mut ping = Published::new(job, Selection { matched, ..Selection::default() });
        ping.kind = JobKind::Probe;
        self.backplane.catch_up().await?;
        self.backplane.submit_job(&ping.into()).await
    }

    pub(super) async fn rotate_epoch(&self) -> Result<(), PublishError> {
        self.node.context.hooks()?;
        self.backplane.catch_up().await?;
        self.backplane.rotate(Rotation::Epoch, &self.node.vault.secrets()).await
    }

    /// Every member of a cluster does this, and all but the first find nothing left to do.
    pub(super) async fn rotate_on_schedule(self: Arc<Self>) {
        let mut changes = self.node.vault.changes();
        loop {
            let secrets = Arc::clone(&changes.borrow_and_update());
            let (due, rotation) = secrets.next_rotation(self.config().publish_session);
            tokio::select! {
                biased;
                _ = changes.changed() => continue,
                () = sleep_until(due) => {}
            }
            if let Err(error) = self.backplane.rotate(rotation, &secrets).await {
                tracing::debug!(%error, "cannot rotate the secrets yet");
            }
            sleep(ROTATION_PAUSE).await;
        }
    }

    /// Makes minions fetch each new publish key at once, instead of when the next job comes.
    pub(super) async fn ping_on_rotate(self: Arc<Self>, mut rotations: Events<MasterEvent>) {
        while rotations.next().await.is_some() {
            match self.send_job(self.new_jid(), Job::probe(None, Target::glob("*"), PING)).await {
                Ok(_) | Err(PublishError::NoMatch) => {}
                Err(error) => tracing::warn!(%error, "cannot send the ping of `ping_on_rotate`"),
            }
        }
    }

    pub(super) fn serve(&self, servers: Arc<[RequestServer]>) {
        *self.servers.lock() = servers;
        if self.node.context.closing.is_cancelled() {
            self.abort();
        }
    }

    pub(super) async fn shutdown(self: &Arc<Self>, grace: Duration) {
        let _abort = AbortOnDrop(Arc::clone(self));
        let (context, deadline) = (&self.node.context, after(grace));
        let left = || deadline.saturating_duration_since(Instant::now());
        context.closing.cancel();

        let servers = self.servers.lock().clone();
        join_all(servers.iter().map(|server| server.shutdown(left()))).await;
        context.requests.stop_by(deadline).await;
        let publish_ports = self.node.publisher.ports();
        join_all(publish_ports.iter().map(|port| port.shutdown(left()))).await;
        context.events.close();
        self.node.roll_call.readers.close();
        context.services.stop_by(deadline).await;
        let _ = timeout_at(deadline, self.node.keys.flush()).await;
    }

    fn abort(&self) {
        let context = &self.node.context;
        context.closing.cancel();
        context.requests.stop();
        context.services.stop();
        let servers = std::mem::take(&mut *self.servers.lock());
        servers.iter().for_each(RequestServer::abort);
        context.set_hooks(None);
        self.node.publisher.abort();
        context.events.close();
        self.node.roll_call.readers.close();
        context.closed.cancel();
    }
}

pub(super) struct AbortOnDrop(pub(super) Arc<Core>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
