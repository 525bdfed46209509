//! A master and a minion start and connect whatever their files in `cachedir` hold, and reading a
//! damaged job or token is at worst an error. Each file holds the input.
#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use saltstack_sdk::config::{MasterConfig, MasterType, MinionConfig};
use saltstack_sdk::keys::{KeyRecord, KeyState, KeyStore, MemoryKeyStore, PrivateKey};
use saltstack_sdk::master::JobQuery;
use saltstack_sdk::services::{ExternalAuth, JobCache};
use saltstack_sdk::{Failure, Job, Map, Master, Minion, Target};
use tokio::signal::unix::{SignalKind, signal};

const TOKEN: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const FILES: [&str; 6] = [
    "sdk-held/20260101000000000001",
    "sdk-namesakes",
    "sdk-resources/web1",
    "sdk/web1/blackout",
    "sdk/web1/history",
    "sdk/web1/outbox/1",
];

static KEY: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::generate(2048).unwrap());

/// Overwrites every file below a folder whose name ends in this way.
fn overwrite(folder: &Path, ending: &str, content: &[u8]) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            overwrite(&path, ending, content);
        } else if path.to_string_lossy().ends_with(ending) {
            fs::write(path, content).unwrap();
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(content: &[u8]) -> Result<(), Failure> {
    // Rust's own `main` would ignore this signal, and libFuzzer's does not.
    let _ignored = signal(SignalKind::pipe())?;
    let cachedir = tempfile::tempdir()?;
    for name in FILES.into_iter().chain([format!("tokens/{TOKEN}").as_str()]) {
        let path = cachedir.path().join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, content)?;
    }

    let keys = MemoryKeyStore::new();
    keys.put(&KeyRecord::new("web1".parse()?, KeyState::Accepted, KEY.public_key().clone()))
        .await?;
    let mut config = MasterConfig::new();
    (config.interface, config.ret_port, config.publish_port) = ([127, 0, 0, 1].into(), 0, 0);
    config.cachedir = Some(cachedir.path().into());
    config.options.set("salt_release", 3007);
    _ = ExternalAuth::from_config(&config)?.user_of(TOKEN).await;
    let job_cache = JobCache::from_config(&config);
    let builder = Master::builder(config).key_pair(KEY.clone()).key_store(keys);
    let master = builder.try_service(job_cache).start().await?;
    master.held_jobs();

    let mut config = MinionConfig::new("web1".parse()?, master.local_addr().into());
    (config.cachedir, config.master_type) = (Some(cachedir.path().into()), MasterType::Failover);
    let minion = Minion::builder(config).key_pair(KEY.clone()).grains(Map::new()).start().await?;
    minion.connected().await;
    let mut outcomes = master.publish(Job::new(Target::list(["web1"]), "test.ping")).await?;
    outcomes.next().await;
    minion.shutdown(Duration::ZERO).await;
    master.shutdown(Duration::from_secs(5)).await;

    for ending in ["return.p", ".minions.p", ".load.p"] {
        overwrite(&cachedir.path().join("jobs"), ending, content);
        _ = master.jobs().return_of(outcomes.jid(), minion.id()).await;
        _ = master.jobs().list(JobQuery::new()).await;
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(input).unwrap());
