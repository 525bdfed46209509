use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use salt_crypto::{PrivateKey, PublicKey};
use salt_proto::target::TargetError;
use salt_proto::{Jid, MinionId, Target, Transport};

use super::shared::AbortOnDrop;
use super::{Job, MasterBuilder, MasterEvent, MinionData, Outcomes, Presence};
use super::{PublishError, ReplaceKeyError, RotateError, Selection, Shared};
use crate::Events;
use crate::config::MasterConfig;
use crate::keys::Keys;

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
    pub(crate) shared: Arc<Shared>,
    /// Absent from the handles that the master's own handlers and services get.
    pub(crate) _owner: Option<Arc<AbortOnDrop>>,
}

/// Where a master listens with one transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ports {
    /// The transport.
    pub transport: Transport,
    /// For requests: Salt's `ret_port`, which minions call `master_port`.
    pub requests: SocketAddr,
    /// For publishes.
    pub publishes: SocketAddr,
}

/// How fit a master is to be sent minions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// It does everything.
    Ready,
    /// It is out of touch with its cluster. It serves known minions, holds their returns, and
    /// refuses jobs and key changes.
    Degraded,
    /// It serves nobody: it is stopping, or has been out of touch for longer than `outage_limit`.
    Unavailable,
}

impl Master {
    /// Begins to put a master together.
    pub fn builder(config: MasterConfig) -> MasterBuilder {
        MasterBuilder::new(config)
    }

    /// Sends a job, and gives its outcomes as they come.
    ///
    /// If the future is dropped, the job has gone out either on every transport or on none.
    pub async fn publish(&self, job: Job) -> Result<Outcomes, PublishError> {
        Outcomes::of(&self.shared, job).await
    }

    /// Predicts who would answer a job for this target. Dropping the future changes nothing.
    pub async fn select(&self, target: &Target) -> Result<Selection, TargetError> {
        self.shared.select(target).await
    }

    /// An id that no other job of this master has.
    pub fn new_jid(&self) -> Jid {
        self.shared.jids.next()
    }

    /// What happens from now on, for a reader that only observes: if it falls far behind it gets
    /// [`MasterEvent::Missed`], and it slows nobody. To start earlier, use
    /// [`MasterBuilder::events`](super::MasterBuilder::events).
    pub fn events(&self) -> Events<MasterEvent> {
        self.shared.events.observe()
    }

    /// What happens from now on, for a reader that must see every return and event.
    ///
    /// While this reader is 16 MiB behind, minions wait for their acknowledgements. If it then
    /// reads nothing for 30 seconds, the master logs an error and treats it like a reader of
    /// [`events`](Self::events) until it reads again.
    pub fn subscribe(&self) -> Events<MasterEvent> {
        self.shared.events.subscribe()
    }

    /// The pool on which this master and its services do their blocking work.
    pub fn pool(&self) -> &crate::Pool {
        &self.shared.pool
    }

    /// The minions' keys.
    #[expect(clippy::misnamed_getters, reason = "the application gets the observed handle")]
    pub fn keys(&self) -> &Keys {
        &self.shared.managed_keys
    }

    /// What is known of whether a minion is there.
    pub fn presence(&self, minion: &MinionId) -> Presence {
        self.shared.roster.presence(minion.as_str())
    }

    /// The minions that Salt would call present, sorted. Dropping the future changes nothing.
    ///
    /// ZeroMQ and WebSocket subscribers are anonymous, so there a minion counts while any publish
    /// link is open from the address of its last request, or from one in its grains. Minions that
    /// share an address count until the last of them has gone.
    pub async fn present_minions(&self) -> Vec<MinionId> {
        self.shared.present().await
    }

    /// The grains and pillar last seen for a minion, by which targets are predicted.
    pub fn minion_data(&self, minion: &MinionId) -> Option<MinionData> {
        self.shared.roster.data(minion.as_str())
    }

    /// Supplies grains and pillar that were saved before a restart. They are ignored if the
    /// minion's key is not accepted, or it has fetched its pillar since.
    pub fn restore_minion_data(&self, minion: &MinionId, data: MinionData) {
        if let Some(member) = self.shared.member(minion.as_str()) {
            member.state().data.get_or_insert(data);
        }
    }

    /// Replaces `outdated`, which came from [`minion_data`](Self::minion_data), as when an operator
    /// has cleared a part of it. Nothing happens if the minion has fetched its pillar since.
    pub fn replace_minion_data(&self, minion: &MinionId, outdated: &MinionData, data: MinionData) {
        let Some(member) = self.shared.known_member(minion.as_str()) else { return };
        let mut state = member.state();
        if state.data.as_ref().is_some_and(|known| known.is_clone_of(outdated) && *known != data) {
            (state.data, state.data_is_unshared) = (Some(data), true);
            self.shared.events.emit(MasterEvent::MinionDataChanged(minion.clone()));
        }
    }

    /// What to tell a balancer's health check.
    pub fn readiness(&self) -> Readiness {
        match &self.shared.cluster {
            _ if self.shared.life.closing.is_cancelled() => Readiness::Unavailable,
            Some(cluster) => cluster.readiness(),
            None => Readiness::Ready,
        }
    }

    /// The settings that it was started with.
    pub fn config(&self) -> &MasterConfig {
        &self.shared.config
    }

    /// Where it listens: first with `transport`, then with each of `transport_opts`.
    pub fn ports(&self) -> &[Ports] {
        &self.shared.ports
    }

    /// Where it listens for requests with its first transport.
    pub fn local_addr(&self) -> SocketAddr {
        self.ports().first().map_or(([0, 0, 0, 0], 0).into(), |ports| ports.requests)
    }

    /// The key by which minions know it.
    pub fn public_key(&self) -> PublicKey {
        self.shared.vault.secrets().identity.key().public_key().clone()
    }

    /// Replaces the publish key and every session key, as happens each `publish_session`.
    ///
    /// Minions sign in again when the next job reaches them. No request fails for it, unless it is
    /// overtaken by two rotations.
    /// If the future is dropped, the keys were either replaced or not.
    pub async fn rotate_session_keys(&self) -> Result<(), RotateError> {
        self.shared.rotate_epoch().await.map_err(|error| match error {
            PublishError::MasterStopped => RotateError::MasterStopped,
            other => RotateError::Unavailable(other.into()),
        })
    }

    /// Replaces the master's own key pair with this one or a new one, signed by the same signing
    /// key, and makes minions fetch it.
    ///
    /// If the future is dropped, the replacement goes on in the background.
    pub async fn replace_key_pair(&self, key: Option<PrivateKey>) -> Result<(), ReplaceKeyError> {
        let shared = Arc::clone(&self.shared);
        let replacement = async move { shared.replace_key_pair(key).await };
        let stopped = Err(ReplaceKeyError::MasterStopped);
        self.shared.life.requests.run(replacement).await.unwrap_or(stopped)
    }

    /// Closes the ports, gives requests, publishes and services up to `grace` to finish, and then
    /// stops whatever is left.
    ///
    /// If the future is dropped, the master stops at once.
    pub async fn shutdown(&self, grace: Duration) {
        self.shared.shutdown(grace).await;
    }

    /// Resolves when the master begins to stop. Dropping the future changes nothing.
    pub async fn closing(&self) {
        self.shared.life.closing.cancelled().await;
    }

    /// Resolves when the master has stopped. Dropping the future changes nothing.
    pub async fn closed(&self) {
        self.shared.life.closed.cancelled().await;
    }
}

impl fmt::Debug for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Master").field("ports", &self.ports()).finish_non_exhaustive()
    }
}
