mod auth;
mod batches;
mod bursts;
mod caches;
mod clearing;
mod events;
mod held;
mod history;
mod mine;
mod peers;
mod reactions;
mod tools;

use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::master::{Outcome, Outcomes};
use saltstack_sdk::minion::{Context, MinionBuilder};
use saltstack_sdk::services::{DataCache, JobCache, Mine, Peers, SaltTools};
use saltstack_sdk::{Arguments, Job, Map, Master, Minion, Session, Target, Value};
use testkit::{DEADLINE, Log, MasterDir, Transport, eventually, json, within};

use crate::master::peer::{builder, key};

fn dir(options: testkit::Value) -> MasterDir {
    MasterDir::new(Transport::Tcp).with(json!({"timeout": DEADLINE.as_secs()})).with(options)
}

fn load(dir: &MasterDir) -> MasterConfig {
    MasterConfig::load(dir.path()).unwrap()
}

/// A master with the services under test, whose pillar has a secret for each minion.
async fn start(dir: &MasterDir) -> Master {
    let config = load(dir);
    let peers = Peers::from_config(&config).unwrap();
    let builder = builder(config.clone())
        .pillar(async |request| Ok(json!({"secret": format!("of-{}", request.minion())})))
        .service(DataCache::from_config(&config).unwrap())
        .service(Mine::from_config(&config).unwrap())
        .service(
            peers.runner(async |call| Ok(format!("{} by {}", call.call.function, call.minion))),
        )
        .service(JobCache::from_config(&config).unwrap())
        .service(SaltTools::from_config(&config).unwrap());
    builder.start().await.unwrap()
}

fn minion_config(port: u16, id: &str) -> MinionConfig {
    let master = std::net::SocketAddr::from(([127, 0, 0, 1], port));
    let mut config = MinionConfig::new(id.parse().unwrap(), master.into());
    config.transport = saltstack_sdk::Transport::Tcp;
    config.grains.insert("role", id.trim_end_matches(char::is_numeric));
    config
}

async fn session(master: &Master, id: &str) -> Session {
    let config = minion_config(master.local_addr().port(), id);
    Session::connect_with_key(config, key(1)).await.unwrap()
}

fn minion_builder(master: &Master, id: &str) -> MinionBuilder {
    let echo = async |_: Context, arguments: Arguments| Ok(arguments.to_wire());
    let config = minion_config(master.local_addr().port(), id);
    Minion::builder(config).key_pair(key(1)).function("test.arg", echo)
}

async fn join(master: &Master, builder: MinionBuilder) -> Minion {
    let minion = builder.start().await.unwrap();
    within("the minion to connect", minion.connected()).await.unwrap();
    let connected = saltstack_sdk::master::Presence::Connected;
    eventually("its hello", async || master.presence(minion.id()) == connected).await;
    minion
}

async fn minion(master: &Master, id: &str) -> Minion {
    join(master, minion_builder(master, id)).await
}

/// Each outcome as a line, in order of arrival.
async fn lines(mut outcomes: Outcomes) -> Vec<String> {
    let mut lines = Vec::new();
    while let Some(outcome) = within("an outcome", outcomes.next()).await {
        lines.push(match outcome {
            Outcome::Returned(r) => format!("{}: {}", r.minion, r.result.value),
            Outcome::NoAnswer { minion, reason } => format!("{minion}: {reason}"),
        });
    }
    lines
}
