use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use salt_crypto::{PrivateKey, PublicKey};
use salt_proto::commands::PackedReturn;
use salt_proto::target::TargetError;
use salt_proto::{BusEvent, Jid, Map, MinionId, Target};

use super::context::Context;
use super::core::{AbortOnDrop, Core};
use super::node::Node;
use super::requests::tags;
use super::{Arrival, HeldJob, HistoryError, JobHistory, Rollout, holding};
use super::{Delegated, FiredEvent, Job, MasterEvent, MinionData, Outcomes, Ports, Presence};
use super::{PublishError, Readiness, ReplaceKeyError, Returned, RotateError, Selection};
use crate::config::MasterConfig;
#[cfg(unix)]
use crate::jobs::Sender;
use crate::keys::Keys;
use crate::runtime::hook;
use crate::{Events, Failure, Pool};

/// A handle to a running master, which publishes jobs, manages keys and reports events.
///
/// Start one with [`Master::builder`]. Clones are cheap, and dropping the last one stops the master
/// at once.
///
/// ```no_run
/// use saltstack_sdk::config::MasterConfig;
/// use saltstack_sdk::master::Outcome;
/// use saltstack_sdk::{Job, Master, Target};
///
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let master = Master::builder(MasterConfig::load("/etc/salt")?).start().await?;
///
/// let mut outcomes = master.publish(Job::new(Target::glob("web*"), "test.ping")).await?;
/// while let Some(outcome) = outcomes.next().await {
///     match outcome {
///         Outcome::Returned(r) => println!("{}: {}", r.minion, r.result.value),
///         Outcome::NoAnswer { minion, reason } => println!("{minion}: {reason}"),
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Master {
    pub(super) core: Arc<Core>,
    /// Absent from the handles that the master's own handlers and services get.
    pub(super) _owner: Option<Arc<AbortOnDrop>>,
}

impl Master {
    pub(super) fn node(&self) -> &Node {
        &self.core.node
    }

    pub(super) fn context(&self) -> &Context {
        &self.core.node.context
    }

    /// Sends a job, and gives its outcomes as they come.
    ///
    /// If the future is dropped, the job has gone out either on every transport or on none.
    pub async fn publish(&self, job: Job) -> Result<Outcomes, PublishError> {
        Outcomes::of(&self.core, job).await
    }

    /// Goes on with a [batched](Job::batch) job that was begun earlier, as before a restart. The
    /// `running` minions have been sent it and have yet to return, and the `queued` ones are next.
    ///
    /// Give the job its [`jid`](Job::jid). No ping is sent, and its target is only shown: every
    /// queued minion gets the job, unless [`only`](Job::only) leaves it out. The returns that are in the
    /// [job store](Self::jobs) count as outcomes.
    pub fn resume(&self, job: Job, running: Vec<MinionId>, queued: Vec<MinionId>) -> Outcomes {
        let jid = job.jid.clone().unwrap_or_else(|| self.new_jid());
        let (history, followers) = (self.jobs(), self.node().intake.followers.clone());
        let (job, minions) = (job.jid(jid.clone()), running.clone());
        let catch_up = async move {
            for minion in minions {
                match history.return_of(&jid, &minion).await {
                    Ok(Some(returned)) => followers.deliver(&Arc::new(returned)),
                    Ok(None) | Err(HistoryError::NoStore) => {}
                    Err(error) => {
                        let error = Failure::from(error);
                        tracing::warn!(%jid, %minion, %error, "cannot look for an earlier return");
                    }
                }
            }
        };
        Outcomes::resume(&self.core, job, running, queued, catch_up)
    }

    /// The handle of a batched job that this master is still running.
    pub fn rollout(&self, jid: &Jid) -> Option<Rollout> {
        self.core.rollouts.get(jid)
    }

    /// The jobs that are [held](Job::hold_for) for minions, in the order of their jids. In a cluster,
    /// another member's change shows here a moment later.
    pub fn held_jobs(&self) -> Vec<HeldJob> {
        let table = &self.node().held;
        let current = table.jobs().into_iter().filter(|held| !held.has_expired());
        current.filter_map(|held| held.describe(table.minions_of(&held.jid)).ok()).collect()
    }

    /// Stops holding a job, and gives the minions that will now never be sent it. There are none if
    /// it was not held.
    ///
    /// In a cluster, it misses the minions to which another member is just sending the job. After an
    /// error it may be cancelled for some. If the future is dropped, the cancelling goes on.
    pub async fn cancel_held(&self, jid: &Jid) -> Result<Vec<MinionId>, PublishError> {
        holding::cancel(&self.core, jid).await
    }

    /// Past jobs and their returns, from the master's [job store](super::JobStore).
    pub fn jobs(&self) -> JobHistory {
        self.context().hooks().ok().and_then(|hooks| hooks.history.clone()).unwrap_or_default()
    }

    /// Stores the result of a function of the master's own, if there is a job store.
    #[cfg(unix)]
    pub(crate) async fn store_own_return(&self, returned: Returned) -> Result<(), Failure> {
        hook::call_all(&self.context().hooks()?.store_returns, &Arc::new(returned)).await
    }

    /// Has a batched job judged as a whole and sends its ping, for a client that runs the batches.
    #[cfg(unix)]
    pub(crate) async fn ping_for(
        &self,
        job: Job,
        ping_jid: Jid,
    ) -> Result<Selection, PublishError> {
        let jid = job.jid.clone().unwrap_or_else(|| self.new_jid());
        Ok(self.core.send_ping(ping_jid, jid, &job).await?.selection)
    }

    /// Predicts who would answer a job for this target. Dropping the future changes nothing.
    pub async fn select(&self, target: &Target) -> Result<Selection, TargetError> {
        self.node().selector.select(target).await
    }

    /// An id that no other job of this master has.
    pub fn new_jid(&self) -> Jid {
        self.node().jids.next()
    }

    /// What happens from now on, for a reader that only observes: if it falls far behind it gets
    /// [`MasterEvent::Missed`], and it slows nobody. To start earlier, use
    /// [`MasterBuilder::events`](super::MasterBuilder::events).
    pub fn events(&self) -> Events<MasterEvent> {
        self.context().events.observe()
    }

    /// What happens from now on, for a reader that must see every return and event.
    ///
    /// While this reader is 16 MiB behind, minions wait for their acknowledgements. If it then
    /// reads nothing for 30 seconds, the master logs an error and treats it like a reader of
    /// [`events`](Self::events) until it reads again.
    pub fn subscribe(&self) -> Events<MasterEvent> {
        self.context().events.subscribe()
    }

    /// As [`subscribe`](Self::subscribe), without what came in through other members of a cluster.
    /// So if every member acts on these events, each return and each minion's event is acted on once.
    pub fn subscribe_own(&self) -> Events<MasterEvent> {
        self.context().events.subscribe_only(|_, is_relayed| !is_relayed)
    }

    /// Tells when a job that is sent now would reach a minion, whatever its release and transport.
    ///
    /// The first reader hears of each minion that is there, and every reader of each that starts or
    /// reconnects. One arrival may be reported twice. A minion of Salt 3006 on ZeroMQ gives no sign of
    /// a new link to a master that has kept running, and is not reported again for it.
    ///
    /// The master finds out by pinging them, for as long as a reader exists. Those pings are not shown to hooks, stores or other readers.
    pub fn arrivals(&self) -> Events<Arrival> {
        self.node().roll_call.add_reader()
    }

    /// Announces an event of the master's own, to its readers, its reactions and Salt's event socket.
    /// Other members of a cluster do not get it.
    ///
    /// It waits for [subscribers](Self::subscribe) that are behind. If the future is dropped, nobody
    /// gets the event.
    pub async fn fire_event(&self, tag: impl Into<String>, data: Map) {
        self.announce(MasterEvent::Announced, BusEvent::new(tag, data)).await;
    }

    pub(crate) fn spares(&self) -> &Arc<crate::runtime::spares::Spares> {
        &self.context().spares
    }

    pub(crate) async fn announce(
        &self,
        variant: fn(Arc<BusEvent>) -> MasterEvent,
        event: BusEvent,
    ) {
        let (size, events) = (event.data.weight(), &self.context().events);
        let _guard = events.capacity().await;
        events.emit_sized(variant(Arc::new(event)), size);
    }

    /// The pool on which this master and its services do their blocking work.
    pub fn pool(&self) -> &Pool {
        &self.context().pool
    }

    /// The minions' keys.
    pub fn keys(&self) -> &Keys {
        &self.core.managed_keys
    }

    /// What is known of whether a minion is there.
    pub fn presence(&self, minion: &MinionId) -> Presence {
        self.node().minions.presence(minion.as_str())
    }

    /// The minions that Salt would call present, sorted. Dropping the future changes nothing.
    ///
    /// ZeroMQ and WebSocket subscribers are anonymous, so there a minion counts while any publish
    /// link is open from the address of its last request, or from one in its grains. Minions that
    /// share an address count until the last of them has gone.
    pub async fn present_minions(&self) -> Vec<MinionId> {
        let anonymous = self.node().publisher.anonymous_subscribers().await;
        let minions = Arc::clone(&self.node().minions);
        self.pool().compute(move || minions.present(&anonymous)).await
    }

    /// The grains and pillar last seen for a minion, by which targets are predicted.
    pub fn minion_data(&self, minion: &MinionId) -> Option<MinionData> {
        self.node().minions.data(minion.as_str())
    }

    /// The grains that a minion last sent, if the master has them. Only `id` is verified.
    pub fn grains(&self, minion: &MinionId) -> Option<Map> {
        self.minion_data(minion).filter(MinionData::has_grains).map(|data| data.grains())
    }

    /// What a minion has in the [mine](crate::services::Mine), by function, whoever may read it
    /// there. It fails if no service keeps a mine. Dropping the future changes nothing.
    pub async fn mine(&self, minion: &MinionId) -> Result<Map, Failure> {
        let hooks = self.context().hooks()?;
        hook::call(hooks.read_mine.as_ref().ok_or("no service keeps a mine")?, minion.clone()).await
    }

    /// Supplies grains and pillar that were saved before a restart. They are ignored if the
    /// minion's key is not accepted, or it has fetched its pillar since.
    pub fn restore_minion_data(&self, minion: &MinionId, data: MinionData) {
        if let Some(entry) = self.core.accepted(minion.as_str()) {
            entry.state().data.get_or_insert(data);
        }
    }

    /// Replaces `outdated`, which came from [`minion_data`](Self::minion_data), as when an operator
    /// has cleared a part of it. Nothing happens if the minion has fetched its pillar since.
    pub fn replace_minion_data(&self, minion: &MinionId, outdated: &MinionData, data: MinionData) {
        self.node().minions.replace_data(minion, outdated, data);
    }

    /// What to tell a balancer's health check.
    pub fn readiness(&self) -> Readiness {
        if self.context().closing.is_cancelled() {
            return Readiness::Unavailable;
        }
        self.core.backplane.readiness()
    }

    /// The settings that it was started with.
    pub fn config(&self) -> &MasterConfig {
        &self.context().config
    }

    /// Where it listens: first with `transport`, then with each of `transport_opts`.
    pub fn ports(&self) -> &[Ports] {
        &self.context().ports
    }

    /// Where it listens for requests with its first transport.
    pub fn local_addr(&self) -> SocketAddr {
        self.ports().first().map_or(([0, 0, 0, 0], 0).into(), |ports| ports.requests)
    }

    /// The key by which minions know it.
    pub fn public_key(&self) -> PublicKey {
        self.node().vault.secrets().identity.key().public_key().clone()
    }

    /// Replaces the publish key and every session key, as happens each `publish_session`.
    ///
    /// Minions sign in again when the next job reaches them. No request fails for it, unless it is
    /// overtaken by two rotations.
    /// If the future is dropped, the keys were either replaced or not.
    pub async fn rotate_session_keys(&self) -> Result<(), RotateError> {
        self.core.rotate_epoch().await.map_err(|error| match error {
            PublishError::MasterStopped => RotateError::MasterStopped,
            other => RotateError::Unavailable(other.into()),
        })
    }

    /// Replaces the master's own key pair with this one or a new one, signed by the same signing
    /// key, and makes minions fetch it.
    ///
    /// If the future is dropped, the replacement goes on in the background.
    pub async fn replace_key_pair(&self, key: Option<PrivateKey>) -> Result<(), ReplaceKeyError> {
        let backplane = Arc::clone(&self.core.backplane);
        let replacement = async move { backplane.replace_key_pair(key).await };
        let stopped = Err(ReplaceKeyError::MasterStopped);
        self.context().requests.run(replacement).await.unwrap_or(stopped)
    }

    /// Closes the ports, gives requests, publishes and services up to `grace` to finish, and then
    /// stops whatever is left.
    ///
    /// If the future is dropped, the master stops at once.
    pub async fn shutdown(&self, grace: Duration) {
        self.core.shutdown(grace).await;
    }

    /// Resolves when the master begins to stop. Dropping the future changes nothing.
    pub async fn closing(&self) {
        self.context().closing.cancelled().await;
    }

    /// Resolves when the master has stopped. Dropping the future changes nothing.
    pub async fn closed(&self) {
        self.context().closed.cancelled().await;
    }
}

/// Reports that a master accepts from a syndic, for minions that never sign in to it.
///
/// These methods check nothing about the minion that they name. The caller decides who may speak for
/// whom, as [`Syndics`](crate::services::Syndics) does.
impl Master {
    /// Stores and announces a return as if `minion` had sent it. A recent repeat is not announced.
    ///
    /// If the future is dropped, it may be stored and not announced.
    pub async fn report_return(
        &self,
        minion: MinionId,
        result: impl Into<PackedReturn>,
    ) -> Result<(), Failure> {
        self.core.take_return(Returned::new(minion, result), true).await
    }

    /// Announces an event as if its minion had fired it. It fails if that minion may not use the
    /// tag, and waits for [subscribers](Self::subscribe) that are behind.
    pub async fn report_event(&self, event: FiredEvent) -> Result<(), Failure> {
        let _guard = self.context().events.capacity().await;
        let announced = tags::announce(&self.context().events, event);
        Ok(announced.map_err(|tag| format!("the tag {tag} is not the minion's to use"))?)
    }

    /// Notes that a syndic has sent a job on to these minions, so that its sender waits for them.
    pub fn report_delegation(&self, syndic: MinionId, jid: Jid, minions: Vec<MinionId>) {
        self.node().intake.followers.expect(&jid, &minions);
        let size = minions.iter().map(|minion| size_of::<MinionId>() + minion.as_str().len()).sum();
        let delegated = Arc::new(Delegated { syndic, jid, minions });
        self.context().events.emit_sized(MasterEvent::Delegated(delegated), size);
    }
}

impl fmt::Debug for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Master").field("ports", &self.ports()).finish_non_exhaustive()
    }
}
