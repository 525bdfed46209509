//! A master and a minion start whatever the files of their own formats hold. Each file holds the input.
#![no_main]

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use saltstack_sdk::config::{MasterConfig, MasterType, MinionConfig};
use saltstack_sdk::keys::{KeyRecord, KeyState, KeyStore, MemoryKeyStore, PrivateKey};
use saltstack_sdk::{Failure, Map, Master, Minion};

const FILES: [&str; 6] = [
    "sdk-held/20260101000000000001",
    "sdk-namesakes",
    "sdk-resources/web1",
    "sdk/web1/blackout",
    "sdk/web1/history",
    "sdk/web1/outbox/1",
];

static KEY: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::generate(2048).unwrap());

#[tokio::main(flavor = "current_thread")]
async fn start_both(content: &[u8]) -> Result<(), Failure> {
    let cachedir = tempfile::tempdir()?;
    for path in FILES.map(|name| cachedir.path().join(name)) {
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, content)?;
    }

    let keys = MemoryKeyStore::new();
    keys.put(&KeyRecord::new("web1".parse()?, KeyState::Accepted, KEY.public_key().clone()))
        .await?;
    let mut config = MasterConfig::new();
    (config.interface, config.ret_port, config.publish_port) = ([127, 0, 0, 1].into(), 0, 0);
    config.cachedir = Some(cachedir.path().into());
    let master = Master::builder(config).key_pair(KEY.clone()).key_store(keys).start().await?;
    master.held_jobs();

    let mut config = MinionConfig::new("web1".parse()?, master.local_addr().into());
    (config.cachedir, config.master_type) = (Some(cachedir.path().into()), MasterType::Failover);
    // The minion is only to read its files.
    config.options.set("random_startup_delay", 86_400);
    let minion = Minion::builder(config).key_pair(KEY.clone()).grains(Map::new()).start().await?;
    minion.shutdown(Duration::ZERO).await;
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| start_both(input).unwrap());
