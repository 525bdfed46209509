//! What a master asks of its backplane.

use std::sync::Arc;

use salt_crypto::PrivateKey;
use salt_proto::{Jid, MinionId, Value};

use crate::Failure;
use crate::master::held::Held;
use crate::master::intake::Pending;
use crate::master::secrets::{Rotation, Secrets};
use crate::master::{PublishError, Published, ReplaceKeyError, StartError};
use crate::runtime::failure::BoxFuture;

/// Whether a load balancer should send minions to this master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// It does everything.
    Ready,
    /// It has lost contact with its cluster. It serves known minions, holds their returns, and
    /// refuses jobs and key changes.
    Degraded,
    /// It serves nobody: it is stopping, or has had no contact with its cluster for longer than
    /// `outage_limit`.
    Unavailable,
}

/// Computes a minion's next value in a bank, which is Salt's word for one kind of data, such as the
/// mine. It may be called more than once.
pub(in crate::master) type NextValue<'a> = &'a (dyn Fn() -> Result<Value, Failure> + Sync);

/// Orders jobs, returns, secrets and data, and applies them to the [`Node`] of every master that
/// shares it.
///
/// [`Node`]: crate::master::node::Node
pub(in crate::master) trait Backplane: Send + Sync {
    /// Runs after the services have started, and before the first request.
    fn start(self: Arc<Self>) -> BoxFuture<'static, Result<(), StartError>>;

    fn readiness(&self) -> Readiness;

    /// Waits until every key change that was confirmed to anyone is in force here.
    fn catch_up(&self) -> BoxFuture<'_, Result<(), PublishError>>;

    /// Makes every master publish a job, under a key that no revoked minion holds. It waits until
    /// this master has published it.
    fn submit_job<'a>(&'a self, job: &'a Arc<Published>)
    -> BoxFuture<'a, Result<(), PublishError>>;

    /// Holds a job for these minions on every master, durably.
    ///
    /// After a failure, a call with the same random `ticket` leaves out the minions for which the
    /// failed one held it, since they may have been sent it by now.
    fn hold<'a>(
        &'a self,
        held: &'a Arc<Held>,
        minions: &'a [MinionId],
        ticket: u64,
    ) -> BoxFuture<'a, Result<(), PublishError>>;

    /// Ends the holding of a job for these minions, durably, and gives those for which this call did
    /// so. No other call on any master gives the same minion.
    ///
    /// After a failure, a call with the same random `ticket` also gives those that the failed one
    /// released.
    fn release<'a>(
        &'a self,
        jid: &'a Jid,
        minions: &'a [MinionId],
        ticket: u64,
    ) -> BoxFuture<'a, Result<Vec<MinionId>, PublishError>>;

    /// Waits until every job that was confirmed to anyone as held is known here.
    fn catch_up_on_held(&self) -> BoxFuture<'_, Result<(), PublishError>>;

    /// Makes sure that every other master will apply a return. The caller applies it here.
    fn submit_return<'a>(&'a self, pending: &'a Pending) -> BoxFuture<'a, Result<(), Failure>>;

    /// Rotates the secrets of every master, unless they are already newer than `seen`, and waits
    /// until the new ones are in force here.
    fn rotate<'a>(
        &'a self,
        rotation: Rotation,
        seen: &'a Secrets,
    ) -> BoxFuture<'a, Result<(), PublishError>>;

    fn replace_key_pair(
        &self,
        key: Option<PrivateKey>,
    ) -> BoxFuture<'_, Result<(), ReplaceKeyError>>;

    /// Replaces a minion's value in a bank on every master, and waits until it is applied here.
    /// `next` runs with every earlier value applied.
    fn replicate<'a>(
        &'a self,
        bank: &'a str,
        minion: &'a MinionId,
        next: NextValue<'a>,
    ) -> BoxFuture<'a, Result<(), Failure>>;

    /// Whether it keeps the banks of services. If not, each service stores its own data.
    fn keeps_service_data(&self) -> bool;

    /// Called as soon as a key that was accepted no longer is. It must not block.
    fn key_revoked(&self, minion: &MinionId);
}
