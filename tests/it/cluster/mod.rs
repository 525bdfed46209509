//! Clusters of our masters on a real NATS server, with our minions.

mod addressing;
mod data;
mod founding;
mod held;
mod jobs;
mod key_files;
mod keys;
mod outage;
mod returns;
mod tampering;

use std::time::Duration;

use saltstack_sdk::config::{ClusterConfig, MasterConfig, MinionConfig};
use saltstack_sdk::keys::{KeyRecord, KeyState};
use saltstack_sdk::master::{MasterEvent, Outcome, Outcomes, Presence};
use saltstack_sdk::minion::Context;
use saltstack_sdk::{Job, Map, Master, Minion, MinionId, Target, Transport, Value};
use testkit::{DEADLINE, Log, Nats, eventually, eventually_some, scratch, within};

use crate::master::peer::{self, drain, key, next};

const SECRET: &str = "5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2";

pub(crate) fn config(port: u16) -> MasterConfig {
    let mut cluster =
        ClusterConfig::new("test", [format!("nats://127.0.0.1:{port}")], SECRET.parse().unwrap());
    (cluster.replicas, cluster.found, cluster.timeout) = (1, true, DEADLINE);
    let mut config = peer::config(Transport::Tcp);
    config.nats_cluster = Some(cluster);
    config
}

fn with(mut config: MasterConfig, change: impl FnOnce(&mut ClusterConfig)) -> MasterConfig {
    change(config.nats_cluster.as_mut().unwrap());
    config
}

fn in_folder(mut config: MasterConfig, folder: &std::path::Path) -> MasterConfig {
    config.pki_dir = Some(folder.to_owned());
    config
}

async fn member(config: MasterConfig) -> Master {
    peer::builder(config).start().await.unwrap()
}

/// Why a member does not start.
async fn refusal(config: MasterConfig) -> String {
    saltstack_sdk::Failure::from(peer::builder(config).start().await.unwrap_err()).to_string()
}

fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}

fn record(name: &str, state: KeyState) -> KeyRecord {
    KeyRecord::new(id(name), state, key(1).public_key().clone())
}

fn state(master: &Master, name: &str) -> Option<KeyState> {
    master.keys().get(name).map(|record| record.state())
}

fn minion_config(name: &str, requests: &Master, publishes: &Master) -> MinionConfig {
    let mut config = MinionConfig::new(id(name), requests.local_addr().into());
    let soon = Duration::from_millis(20);
    (config.transport, config.publish_port) =
        (Transport::Tcp, Some(publishes.ports()[0].publishes.port()));
    (config.recon_default, config.recon_max) = (soon, soon * 5);
    (config.acceptance_wait_time, config.random_reauth_delay) = (soon, soon);
    config.auth_timeout = DEADLINE;
    config.grains.insert("role", name);
    config
}

/// A minion with the function `echo`, whose two links end at different members.
async fn minion(name: &str, requests: &Master, publishes: &Master) -> Minion {
    let builder = Minion::builder(minion_config(name, requests, publishes)).key_pair(key(1));
    let builder = builder.function("echo", async |_: Context, value: Value| Ok(value));
    let minion = builder.start().await.unwrap();
    within("the minion to connect", minion.connected()).await.unwrap();
    eventually("its link", async || publishes.presence(minion.id()) == Presence::Connected).await;
    minion
}

fn echo(target: &str, value: impl Into<Value>) -> Job {
    Job::new(Target::glob(target), "echo").arg(value.into()).timeout(DEADLINE * 2)
}

/// Each minion's return, in order of their ids.
async fn returns(mut outcomes: Outcomes) -> Vec<(String, Value)> {
    let mut returns = Vec::new();
    while let Some(outcome) = within("a return", outcomes.next()).await {
        let Outcome::Returned(returned) = outcome else { panic!("{outcome:?}") };
        returns.push((returned.minion.to_string(), returned.result.value.clone()));
    }
    returns.sort_by(|a, b| a.0.cmp(&b.0));
    returns
}

async fn assert_echoes(master: &Master, name: &str) {
    let outcomes = master.publish(echo(name, "hello")).await.unwrap();
    assert_eq!(returns(outcomes).await, [(name.to_owned(), "hello".into())]);
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
