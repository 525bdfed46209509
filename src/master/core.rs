//! A master's state joined to its backplane: the way in for jobs and returns, and the way to stop.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use salt_proto::{Jid, MinionId, Publication, Target};
use salt_transport::RequestServer;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::backplane::{Backplane, Readiness};
use super::minions::MinionEntry;
use super::node::Node;
use super::secrets::Rotation;
use super::{Job, MasterEvent, Presence, PublishError, Published, Returned, Selection};
use crate::config::MasterConfig;
use crate::jobs::{Followers, Sender};
use crate::keys::Keys;
use crate::runtime::hook;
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
    master_id: Option<String>,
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
        let servers = Mutex::default();
        let core = Arc::new(Self { node, backplane, managed_keys, master_id, servers });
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
            match self.send_job(self.new_jid(), Job::new(Target::glob("*"), "test.ping")).await {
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
        context.closed.cancel();
    }
}

impl Sender for Core {
    fn config(&self) -> &MasterConfig {
        &self.node.context.config
    }

    fn followers(&self) -> &Followers {
        &self.node.intake.followers
    }

    fn new_jid(&self) -> Jid {
        self.node.jids.next()
    }

    fn lost(&self) -> CancellationToken {
        self.node.context.requests.stop_token()
    }

    fn presence(&self, minion: &MinionId) -> Option<Presence> {
        let id = minion.as_str();
        self.node.keys.accepted(id).map(|_| self.node.minions.presence(id))
    }

    fn host_of(&self, resource: &MinionId) -> Option<MinionId> {
        self.node.resources.hosts_of(resource.as_str()).into_iter().min()
    }

    /// The one path of every job.
    async fn send_job(self: &Arc<Self>, jid: Jid, job: Job) -> Result<Selection, PublishError> {
        let (Node { context, selector, .. }, config) = (&*self.node, self.config());
        let hooks = context.hooks()?;
        let target = job.target.expand(&config.nodegroups)?;
        self.backplane.catch_up().await?;
        let mut selection = selector.select(&target).await?;
        let target = self.node.resources.fit_job(target, &job.calls, &mut selection)?;
        // A master above syndics does not know which minions are below them.
        if selection.expected().next().is_none() && !config.order_masters {
            return Err(PublishError::NoMatch);
        }
        let mut publication = Publication::new(jid, target, job.calls);
        publication.fields = job.fields;
        // A job that a syndic passes down keeps the id of the master above.
        if publication.fields.get("master_id").is_none() {
            publication.fields.extend(self.master_id.as_deref().map(|id| ("master_id", id)));
        }
        let published = Arc::new(Published { job: publication, selection });
        let allowed = hook::call_all(&hooks.before_publish, &published).await;
        allowed.map_err(|failure| PublishError::Refused(failure.into_inner()))?;
        let stored = hook::call_all(&hooks.store_jobs, &published).await;
        stored.map_err(|failure| PublishError::NotStored(failure.into_inner()))?;
        self.backplane.submit_job(&published).await?;
        Ok(published.selection.clone())
    }
}

pub(super) struct AbortOnDrop(pub(super) Arc<Core>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
