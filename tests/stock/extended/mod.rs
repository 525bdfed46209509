//! Stock minions and commands with a master that is extended in Rust.

mod auth;
mod batches;
mod fleet_api;
mod held;
mod memory;

use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::services::StandardServices;
use saltstack_sdk::{Job, Master, Target};
use testkit::{Log, MasterDir, StockMinion, Transport, Value, Version, eventually, json, within};

fn config(dir: &MasterDir) -> MasterConfig {
    MasterConfig::load(dir.path()).unwrap()
}

async fn master(
    dir: &MasterDir,
    change: impl FnOnce(StandardServices) -> StandardServices,
) -> Master {
    let services = change(StandardServices::from_config(&config(dir)).unwrap());
    Master::builder(config(dir)).service(services).start().await.unwrap()
}
