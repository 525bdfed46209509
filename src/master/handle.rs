use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use salt_crypto::{PrivateKey, PublicKey};
use salt_proto::commands::PackedReturn;
use salt_proto::target::TargetError;
use salt_proto::{Jid, MinionId, Target};

use super::context::Context;
use super::core::{AbortOnDrop, Core};
use super::node::Node;
use super::requests::tags;
use super::{Delegated, FiredEvent, Job, MasterEvent, MinionData, Outcomes, Ports, Presence};
use super::{PublishError, Readiness, ReplaceKeyError, Returned, RotateError, Selection};
use crate::config::MasterConfig;
use crate::keys::Keys;
use crate::{Events, Failure, Pool};

/// A running master. Clones are cheap, and dropping the last one stops it at once.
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
