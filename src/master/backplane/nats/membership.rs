//! A member's connection to its cluster: how far it has applied each stream, and how recently.

use std::sync::Arc;
use std::time::Duration;

use salt_crypto::MasterIdentity;
use salt_transport::lock::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use super::jetstream::records::{Body, Entry, Timestamp};
use super::jetstream::{self, Cluster, Error, Table, retry};
use super::secrets;
use crate::config::ClusterConfig;
use crate::master::Readiness;
use crate::master::secrets::{Rotation, Secrets};

/// The log's topics. Jobs have their own, since each is a compare-and-swap on the one before.
pub(super) const JOBS: &str = "job";
pub(super) const OTHERS: &str = "other";
/// How often a member makes sure that it has missed nothing.
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Membership {
    pub(super) cluster: Arc<Cluster>,
    pub(super) config: ClusterConfig,
    /// Random for each run.
    pub(super) id: u64,
    pub(super) applied: Applied,
    /// When this member last read one of its own heartbeats, which shows that the log works.
    pub(super) log_confirmed: Mutex<Instant>,
    /// When the state was last known to be complete here.
    state_confirmed: Mutex<Instant>,
    identity: MasterIdentity,
}

/// How far each stream has taken effect here.
#[derive(Default)]
pub(super) struct Applied {
    pub(super) state: Sequence,
    pub(super) log: Sequence,
    pub(super) data: Sequence,
}

/// A sequence number that can be waited for.
#[derive(Default)]
pub(super) struct Sequence(watch::Sender<u64>);

impl Sequence {
    pub(super) fn get(&self) -> u64 {
        *self.0.borrow()
    }

    pub(super) fn set(&self, sequence: u64) {
        self.0.send_if_modified(|old| std::mem::replace(old, sequence) != sequence);
    }

    pub(super) async fn reached(&self, sequence: u64) {
        let _ = self.0.subscribe().wait_for(|applied| *applied >= sequence).await;
    }
}

impl Membership {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        config: ClusterConfig,
        identity: MasterIdentity,
    ) -> Result<Self, Error> {
        Ok(Self {
            cluster,
            config,
            id: jetstream::random_id()?,
            applied: Applied::default(),
            log_confirmed: Instant::now().into(),
            state_confirmed: Instant::now().into(),
            identity,
        })
    }

    pub(super) fn entry(&self, body: Body) -> Entry {
        Entry { member: self.id, after: self.applied.state.get(), sent: Timestamp::now(), body }
    }

    pub(super) fn readiness(&self) -> Readiness {
        let ClusterConfig { timeout, outage_limit, .. } = self.config;
        let age_of_keys = self.state_confirmed.lock().elapsed();
        let silence = age_of_keys.max(self.log_confirmed.lock().elapsed());
        if age_of_keys > outage_limit.saturating_add(CHECK_EVERY) {
            Readiness::Unavailable
        } else if silence > timeout.saturating_add(CHECK_EVERY) {
            Readiness::Degraded
        } else {
            Readiness::Ready
        }
    }

    /// Makes one attempt to apply every state record that the cluster has stored so far.
    pub(super) async fn try_catch_up(&self) -> Result<(), Error> {
        let asked = Instant::now();
        self.applied.state.reached(self.cluster.state.catch_up().await?).await;
        let mut confirmed = self.state_confirmed.lock();
        *confirmed = asked.max(*confirmed);
        Ok(())
    }

    /// Stores the secrets that `rotate` makes of the cluster's, and waits until they are in force here.
    pub(super) async fn rotate(
        &self,
        rotate: impl Fn(&Table, &Secrets) -> Option<Secrets>,
    ) -> Result<(), Error> {
        let decide = |table: &Table| {
            let record = table.secrets.as_ref()?;
            let new = rotate(table, &secrets::import(self.identity.clone(), record).ok()?)?;
            Some(secrets::export(&new, record, table.next_version()))
        };
        self.cluster.state.update_secrets(decide).await?;
        self.cluster.state.retry(|| self.try_catch_up()).await
    }

    /// Replaces the publish key if a revoked minion has had it.
    pub(super) async fn rotate_after_revocation(&self) -> Result<(), Error> {
        self.rotate(|table, old| is_compromised(table).then(|| old.after(Rotation::PublishKey)))
            .await
    }

    /// Checks the connection periodically, and logs each change of readiness.
    pub(super) async fn monitor_connection(self: Arc<Self>) {
        let mut reported = Readiness::Ready;
        loop {
            let outcome = retry(self.config.timeout, || self.try_catch_up()).await;
            let readiness = self.readiness();
            self.cluster.state.set_cut_off(outcome.is_err());
            let cause = outcome.err().unwrap_or(Error::unavailable("its log has stalled"));
            match readiness {
                _ if readiness == reported => {}
                Readiness::Ready => info!("back in touch with the cluster"),
                Readiness::Degraded => warn!(
                    "{cause}; serving known minions for up to {:?}, without jobs or key changes",
                    self.config.outage_limit
                ),
                Readiness::Unavailable => {
                    error!("{cause}; refusing every minion, since its key may have been deleted");
                }
            }
            reported = readiness;
            sleep(CHECK_EVERY / 2).await;
        }
    }
}

/// Whether a minion that may hold the publish key has since lost its own key.
pub(super) fn is_compromised(table: &Table) -> bool {
    table.secrets.as_ref().is_some_and(|secrets| secrets.publish_key_since < table.last_revocation)
}
