//! The parts of a cluster member, put together as a backplane.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use salt_crypto::PrivateKey;
use salt_proto::{Jid, MinionId};
use salt_transport::lock::Mutex;

use super::data::{Data, SHARED_AT_ONCE};
use super::heartbeat::Heartbeats;
use super::jetstream::Error;
use super::jetstream::records::Packed;
use super::join::{History, Joined};
use super::key_files::KeyFiles;
use super::log::{Log, unavailable};
use super::peers::Peers;
use super::storing::Storing;
use super::{Membership, checkpoints, health, held, seeding, state};
use crate::Failure;
use crate::master::backplane::interface::{Backplane, NextValue, Readiness};
use crate::master::held::Held;
use crate::master::intake::Pending;
use crate::master::node::Node;
use crate::master::secrets::{Rotation, Secrets};
use crate::master::{PublishError, Published, ReplaceKeyError, StartError};
use crate::runtime::failure::BoxFuture;

/// How often the services look for grains and pillar that an operator has cleared on this member.
const DATA_CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub(in crate::master) struct Nats {
    node: Arc<Node>,
    own: Arc<Membership>,
    peers: Arc<Peers>,
    log: Arc<Log>,
    data: Arc<Data>,
    key_files: Option<KeyFiles>,
    /// Taken on starting.
    history: Mutex<Option<History>>,
}

impl Nats {
    pub(in crate::master) fn new(node: Arc<Node>, joined: Joined) -> Self {
        let Joined { membership, key_files, history } = joined;
        // Other members handed out the current publish key before this one joined, so it cannot
        // know every minion that holds it.
        node.vault.doubt_holders();
        let own = Arc::new(membership);
        let peers = Arc::new(Peers::new(Arc::clone(&node), own.id));
        let log = Arc::new(Log::new(Arc::clone(&node), Arc::clone(&own), Arc::clone(&peers)));
        let data = Arc::new(Data::new(Arc::clone(&node), Arc::clone(&own)));
        Self { node, own, peers, log, data, key_files, history: Some(history).into() }
    }

    /// Hands the services their data, and from then on follows the cluster.
    async fn run(self: Arc<Self>, history: History) -> Result<(), StartError> {
        let Self { node, own, peers, log, data, key_files, .. } = &*self;
        let context = &node.context;
        context.spawn_for_requests(Arc::clone(&self).follow_state());
        context.spawn_for_requests(Arc::clone(own).monitor_connection());
        if let Some(files) = key_files {
            own.take_earlier_decisions(files).await?;
            context.spawn_for_requests(Arc::clone(&self).follow_key_files());
        }
        for datum in history.data {
            data.take(datum).await;
        }
        own.applied.data.set(history.data_reader.sequence());
        context.spawn_for_requests(Arc::clone(data).follow(history.data_reader));
        seeding::seed(data, key_files.as_ref()).await?;
        context.spawn_until_closing(Arc::clone(data).share_all());
        let selector = Arc::clone(&node.selector);
        context.spawn_until_closing(async move {
            loop {
                tokio::time::sleep(DATA_CHECK_INTERVAL).await;
                selector.check_minion_data().await;
            }
        });

        let checkpoint = history.checkpoint;
        let storing = Arc::new(Storing::new(Arc::clone(node), Arc::clone(own), checkpoint.log));
        let heartbeats = Arc::new(Heartbeats {
            node: Arc::clone(node),
            own: Arc::clone(own),
            peers: Arc::clone(peers),
            data_changed: Arc::clone(&data.changed),
        });
        context.services.spawn(Arc::clone(&heartbeats).send_all());
        context.spawn_for_requests(Arc::clone(log).follow(Arc::clone(&storing), heartbeats));
        context.spawn_until_closing(Arc::clone(&storing).backfill());
        if let Some(pki_dir) = context.config.pki_dir.clone() {
            let state = Arc::clone(&own.cluster.state);
            context.spawn_until_closing(checkpoints::keep(checkpoint, pki_dir, state, storing));
        }
        if let Some(port) = own.config.health_port {
            let listener = health::listen(&context.config, port).await?;
            context.spawn_until_closing(Arc::clone(own).answer_checks(listener));
        }
        Ok(())
    }

    async fn follow_state(self: Arc<Self>) {
        state::follow(&self.node, &self.own, &self.peers, self.key_files.as_ref()).await;
    }

    async fn follow_key_files(self: Arc<Self>) {
        if let Some(files) = &self.key_files {
            tokio::join!(files.follow(), self.own.send_decisions(files));
        }
    }
}

impl Backplane for Nats {
    fn start(self: Arc<Self>) -> BoxFuture<'static, Result<(), StartError>> {
        let history = self.history.lock().take();
        Box::pin(
            async move { self.run(history.ok_or(Error::invalid("it has started already"))?).await },
        )
    }

    fn readiness(&self) -> Readiness {
        self.own.readiness()
    }

    fn catch_up(&self) -> BoxFuture<'_, Result<(), PublishError>> {
        let attempt = || async {
            if let Some(files) = &self.key_files {
                files.check_sent().await?;
            }
            self.own.try_catch_up().await
        };
        Box::pin(async move { self.own.cluster.state.retry(attempt).await.map_err(unavailable) })
    }

    fn submit_job<'a>(
        &'a self,
        job: &'a Arc<Published>,
    ) -> BoxFuture<'a, Result<(), PublishError>> {
        Box::pin(self.log.submit_job(job))
    }

    fn hold<'a>(
        &'a self,
        held: &'a Arc<Held>,
        minions: &'a [MinionId],
        ticket: u64,
    ) -> BoxFuture<'a, Result<(), PublishError>> {
        let hold = move |minion: &'a MinionId| {
            self.data.store(held::BANK, minion, move || self.data.held.with(minion, held, ticket))
        };
        let all = stream::iter(minions).map(Ok).try_for_each_concurrent(SHARED_AT_ONCE, hold);
        Box::pin(async { all.await.map_err(|error| PublishError::InDoubt(error.into())) })
    }

    fn release<'a>(
        &'a self,
        jid: &'a Jid,
        minions: &'a [MinionId],
        ticket: u64,
    ) -> BoxFuture<'a, Result<Vec<MinionId>, PublishError>> {
        let shared = &self.data.held;
        let release = move |minion: &'a MinionId| {
            self.data.store(held::BANK, minion, move || shared.without(minion, jid, ticket))
        };
        let all = stream::iter(minions).map(Ok).try_for_each_concurrent(SHARED_AT_ONCE, release);
        Box::pin(async move {
            all.await.map_err(unavailable)?;
            Ok(minions.iter().filter(|id| shared.was_changed_by(id, ticket)).cloned().collect())
        })
    }

    fn catch_up_on_held(&self) -> BoxFuture<'_, Result<(), PublishError>> {
        Box::pin(async { self.data.catch_up().await.map_err(unavailable) })
    }

    fn submit_return<'a>(&'a self, pending: &'a Pending) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(self.log.submit_return(pending))
    }

    fn rotate<'a>(
        &'a self,
        rotation: Rotation,
        seen: &'a Secrets,
    ) -> BoxFuture<'a, Result<(), PublishError>> {
        let rotated = self.own.rotate(move |_, latest| latest.rotated(rotation, seen));
        Box::pin(async { rotated.await.map_err(unavailable) })
    }

    fn replace_key_pair(
        &self,
        _: Option<PrivateKey>,
    ) -> BoxFuture<'_, Result<(), ReplaceKeyError>> {
        Box::pin(std::future::ready(Err(ReplaceKeyError::InCluster)))
    }

    fn replicate<'a>(
        &'a self,
        bank: &'a str,
        minion: &'a MinionId,
        next: NextValue<'a>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        let packed = move || Packed::new(&next().map_err(Error::invalid)?).map(Some);
        Box::pin(async move { Ok(self.data.store(bank, minion, packed).await?) })
    }

    fn keeps_service_data(&self) -> bool {
        true
    }

    fn key_revoked(&self, minion: &MinionId) {
        self.node.resources.forget(minion);
        self.data.forget(minion);
    }
}
