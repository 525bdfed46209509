//! A master as a member of a cluster.
//!
//! Requests are still answered from the master's own keys, secrets and roster. The tasks here keep
//! those in step with NATS. Jobs and returns take the way through the cluster's log, on the member
//! that they start from too, so that every member sees them in one order.

mod data;
mod health;
mod heartbeat;
pub(in crate::master) mod jetstream;
mod key_files;
mod log;
mod secrets;
mod seeding;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use salt_crypto::{FingerprintForm, PrivateKey};
use salt_proto::MinionId;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;
use tracing::{info, warn};

use self::key_files::KeyFiles;
use crate::config::{ClusterConfig, MasterConfig};
use crate::keys::{AnyKeyStore, Keys, MasterPki};
use crate::master::backplane::nats::jetstream::records::Datum;
use crate::master::backplane::nats::jetstream::{
    self as cluster, Checkpoint, Cluster, ClusterKeyStore, Error, RecordReader, Role,
};
use crate::master::secrets::Vault;
use crate::master::{Readiness, Shared, StartError};

/// How often the sequence number reached in the log is saved. After a crash, that much is stored again.
const SAVE_LOG_SEQUENCE_EVERY: Duration = Duration::from_secs(30);

pub(in crate::master) struct Membership {
    cluster: Arc<Cluster>,
    config: ClusterConfig,
    /// Random for each run.
    id: u64,
    /// How far each stream has taken effect here.
    applied: Sequences,
    /// When the state was last known to be complete here, and when the log was.
    confirmed: Mutex<Instant>,
    heard: Mutex<Instant>,
    peers: watch::Sender<HashMap<u64, heartbeat::Peer>>,
    /// Has heartbeat go out now.
    nudge: Notify,
    /// Has the next heartbeat list every minion.
    asked: Mutex<bool>,
    new_data: Notify,
    data_versions: Mutex<HashMap<(String, MinionId), u64>>,
    sending_job: tokio::sync::Mutex<()>,
    /// The ticket of this member's last job that came out of the log.
    last_ticket: AtomicU64,
    room_for_returns: Semaphore,
    /// Held by the reader of what the log had before this member started.
    reading_history: tokio::sync::Mutex<()>,
    /// `None` without a `pki_dir`.
    key_files: Option<KeyFiles>,
}

#[derive(Default)]
struct Sequences {
    state: watch::Sender<u64>,
    log: watch::Sender<u64>,
    data: watch::Sender<u64>,
}

async fn reached(applied: &watch::Sender<u64>, sequence: u64) {
    let _ = applied.subscribe().wait_for(|applied| *applied >= sequence).await;
}

/// A member that has read all that it needs, and has yet to serve.
pub(in crate::master) struct Joined {
    pub(in crate::master) membership: Arc<Membership>,
    checkpoint: Checkpoint,
    data: Vec<Datum>,
    data_inbox: RecordReader,
}

pub(in crate::master) async fn join(
    master: &MasterConfig,
    config: &ClusterConfig,
    key_pair: Option<PrivateKey>,
) -> Result<(Keys, Vault, Joined), StartError> {
    let (cluster, checkpoint) = cluster::open(master, config, Role::Member(key_pair)).await?;
    let cluster = Arc::new(cluster);
    let (secrets, state) = {
        let table = cluster.state.table();
        (table.secrets.clone().ok_or(Error::Unfinished)?, table.sequence)
    };
    let mut key_files = None;
    if let Some(pki_dir) = &master.pki_dir {
        key_files = Some(KeyFiles::open(master, pki_dir, &cluster.state, &checkpoint).await?);
    }
    // Writes take turns in the state anyway.
    let keys = Keys::open_with(AnyKeyStore::new(ClusterKeyStore(Arc::clone(&cluster))), 1).await?;
    let identity = MasterPki::new(master).adopt(cluster.key_pair.clone()).await?;
    let vault = Vault::holding(master, secrets::import(identity, &secrets)?);
    let (data, data_inbox) = data::read_all(&cluster, config).await?;
    let log = cluster.state.agree(|| cluster.log.head()).await?;
    if let Some(pki_dir) = &master.pki_dir {
        checkpoint.write(pki_dir).await?;
    }
    let key = cluster.key_pair.public_key().fingerprint(FingerprintForm::Body);
    info!(%key, "joined cluster `{}`", config.name);
    let membership = Arc::new(Membership {
        cluster,
        config: config.clone(),
        id: cluster::random_id()?,
        applied: Sequences {
            state: watch::Sender::new(state),
            log: watch::Sender::new(log),
            ..Sequences::default()
        },
        confirmed: Instant::now().into(),
        heard: Instant::now().into(),
        peers: Default::default(),
        nudge: Notify::new(),
        asked: false.into(),
        new_data: Notify::new(),
        data_versions: Default::default(),
        sending_job: Default::default(),
        last_ticket: Default::default(),
        room_for_returns: Semaphore::new(log::MAX_WAITING_RETURN_BYTES),
        reading_history: Default::default(),
        key_files,
    });
    Ok((keys, vault, Joined { membership, checkpoint, data, data_inbox }))
}

impl Joined {
    /// Hands the services their data, and from then on follows the cluster.
    pub(in crate::master) async fn start(self, shared: &Arc<Shared>) -> Result<(), StartError> {
        let Self { membership, checkpoint, data, data_inbox } = self;
        let member = || ClusterMember { shared: Arc::clone(shared), own: Arc::clone(&membership) };
        // Requests that are under way at a shutdown still need these.
        let spawn = |task: crate::runtime::failure::BoxFuture<'static, ()>| {
            let task = shared.life.requests.stop_token().run_until_cancelled_owned(task);
            shared.life.services.spawn(async { _ = task.await });
        };
        spawn(Box::pin(member().follow_state()));
        spawn(Box::pin(member().keep_in_touch()));
        if let Some(files) = &membership.key_files {
            membership.take_earlier_decisions(files).await?;
            spawn(Box::pin(member().follow_key_files()));
        }
        for datum in data {
            member().take_datum(datum).await;
        }
        membership.applied.data.send_replace(data_inbox.sequence());
        spawn(Box::pin(member().follow_data(data_inbox)));
        member().seed().await?;
        let (missed_from, missed_to) = (checkpoint.log, *membership.applied.log.borrow());
        spawn(Box::pin(member().follow_log(missed_to)));
        shared.spawn_until_closing(member().read_history(missed_from, missed_to, checkpoint));
        shared.spawn_until_closing(member().share_data());
        shared.spawn_until_closing(member().forget_revoked(shared.events.observe()));
        shared.spawn_until_closing(member().rotate_on_time());
        shared.life.services.spawn(
            member().send_heartbeats(shared.events.observe_only(|_, is_relayed| !is_relayed)),
        );
        if let Some(port) = membership.config.health_port {
            shared.spawn_until_closing(
                member().answer_checks(health::listen(&shared.config, port).await?),
            );
        }
        Ok(())
    }
}

/// A master together with its membership.
#[derive(Clone)]
struct ClusterMember {
    shared: Arc<Shared>,
    own: Arc<Membership>,
}

impl ClusterMember {
    async fn follow_key_files(self) {
        if let Some(files) = &self.own.key_files {
            tokio::join!(files.follow(), self.own.send_decisions(files));
        }
    }

    async fn read_history(self, from: u64, to: u64, checkpoint: Checkpoint) {
        let reading = self.own.reading_history.lock().await;
        let read = async {
            self.store_missed(from, to).await;
            drop(reading);
        };
        tokio::join!(read, self.keep_checkpoint(checkpoint));
    }

    async fn keep_checkpoint(&self, mut checkpoint: Checkpoint) {
        let Some(pki_dir) = &self.shared.config.pki_dir else { return };
        let mut changes = self.own.cluster.state.changes();
        loop {
            let mut latest = checkpoint.clone();
            latest.state = checkpoint.state.max(self.own.cluster.state.table().last_genuine);
            latest.revocation = self.own.cluster.state.table().genuine_revocation.clone();
            if self.own.reading_history.try_lock().is_ok() {
                latest.log = *self.own.applied.log.borrow();
            }
            if latest != checkpoint {
                match latest.write(pki_dir).await {
                    Ok(()) => checkpoint = latest,
                    Err(error) => warn!("{error}"),
                }
            }
            let _ = tokio::time::timeout(SAVE_LOG_SEQUENCE_EVERY, changes.changed()).await;
        }
    }
}

impl Membership {
    pub(in crate::master) fn readiness(&self) -> Readiness {
        let silence = self.confirmed.lock().elapsed().max(self.heard.lock().elapsed());
        match silence {
            _ if !self.may_serve() => Readiness::Unavailable,
            silence if silence > self.config.timeout.saturating_add(secrets::CHECK_EVERY) => {
                Readiness::Degraded
            }
            _ => Readiness::Ready,
        }
    }

    /// Whether the keys here are recent enough to be trusted.
    pub(in crate::master) fn may_serve(&self) -> bool {
        self.confirmed.lock().elapsed()
            <= self.config.outage_limit.saturating_add(secrets::CHECK_EVERY)
    }

    fn state_applied(&self) -> u64 {
        *self.applied.state.borrow()
    }
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(_) | Error::NotFounded(_) | Error::Unfinished => {
                Self::ClusterUnavailable(error.into())
            }
            _ => Self::Cluster(error.into()),
        }
    }
}
