//! Masters and minions on the in-memory network, for tests under a paused clock.

use std::collections::BTreeMap;
use std::time::Duration;

use salt_transport::memory::Network;
use tokio::time::timeout;

use crate::config::{MasterConfig, MinionConfig};
use crate::master::Outcome;
use crate::{Job, Master, Minion, Target, Transport, Value};

pub(super) const LONG: Duration = Duration::from_hours(1);

pub(super) fn master_config(network: &Network, host: &str, transport: Transport) -> MasterConfig {
    let mut config = MasterConfig::new();
    (config.transport, config.auto_accept) = (transport, true);
    config.network = Some(network.host(host));
    config
}

/// Its host has the name of its id.
pub(super) fn minion_config(
    network: &Network,
    id: &str,
    master: &str,
    transport: Transport,
) -> MinionConfig {
    let mut config = MinionConfig::new(id.parse().unwrap(), master.parse().unwrap());
    (config.transport, config.network) = (transport, Some(network.host(id)));
    config
}

pub(super) async fn minion(
    network: &Network,
    id: &str,
    master: &str,
    transport: Transport,
) -> Minion {
    let builder = Minion::builder(minion_config(network, id, master, transport));
    connected(builder.start().await.unwrap()).await
}

pub(super) async fn connected(minion: Minion) -> Minion {
    timeout(LONG, minion.connected()).await.unwrap().unwrap();
    minion
}

/// The returns of a job, by minion.
pub(super) async fn returns(master: &Master, job: Job) -> BTreeMap<String, Value> {
    let (mut outcomes, mut found) = (master.publish(job).await.unwrap(), BTreeMap::new());
    while let Some(outcome) = timeout(LONG, outcomes.next()).await.unwrap() {
        if let Outcome::Returned(returned) = outcome {
            found.insert(returned.minion.to_string(), returned.result.value.clone());
        }
    }
    found
}

pub(super) fn ping(glob: &str) -> Job {
    Job::new(Target::glob(glob), "test.ping")
}

pub(super) async fn answering(master: &Master, job: Job) -> Vec<String> {
    returns(master, job).await.into_keys().collect()
}
