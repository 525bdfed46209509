//! The master's part in Salt 3008's `salt --async -b`, with the test in the place of `salt`.

use std::sync::Arc;

use parking_lot::Mutex;
use salt_proto::msgpack;
use saltstack_sdk::operator::Operator;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

use super::tools::{clear, hear, publish};
use super::*;

const JID: &str = "20260101000000000001";
const IDS: [&str; 4] = ["web1", "web2", "web3", "web4"];

fn state_path(dir: &MasterDir) -> std::path::PathBuf {
    let hash = hex::encode(Sha256::digest(JID));
    let (first, rest) = hash.split_at(2);
    dir.cachedir().join("jobs").join(first).join(rest).join(".batch.p")
}

fn state(dir: &MasterDir) -> testkit::Value {
    json!(msgpack::unpack(&std::fs::read(state_path(dir)).unwrap()).unwrap())
}

async fn write_event(dir: &MasterDir, action: &str) {
    let body =
        salt_proto::frame::event::pack(&format!("salt/batch/{JID}/{action}"), &Map::new()).unwrap();
    let mut writer = tokio::net::UnixStream::connect(dir.sock_dir().join("master_event_pull.ipc"))
        .await
        .unwrap();
    writer.write_all(&salt_proto::frame::event::encode(&body, true).unwrap()).await.unwrap();
}

/// Sends the first batch, of one minion, and leaves the rest to the master.
async fn begin(dir: &MasterDir, master: &Master, user: &str) {
    let first = publish(dir, user, "web1", "work").with("jid", JID);
    assert_eq!(clear(master, first).await["load"]["minions"], json!(["web1"]));
    let state = json!({
        "jid": JID, "all_minions": IDS, "pending": IDS[1..], "active": {"web1": 1.0}, "done": {}, "failed": {},
        "batch_size": 1, "fun": "work", "arg": [], "timeout": DEADLINE.as_secs(), "last_progress": 1.0,
        "halted": false, "halted_reason": null, "driver": "master", "user": "root",
    });
    dir.write(state_path(dir), msgpack::pack(&state.into()).unwrap());
    write_event(dir, "new").await;
}

/// Minions that note each run of `work`, and finish one for each permit.
struct Workers {
    began: Arc<Mutex<Vec<String>>>,
    permits: Arc<Semaphore>,
    _minions: Vec<Minion>,
}

impl Workers {
    async fn join(master: &Master, permits: usize) -> Self {
        let (began, permits, mut minions) =
            (Arc::<Mutex<Vec<_>>>::default(), Arc::new(Semaphore::new(permits)), Vec::new());
        for id in IDS {
            let (began, permits) = (Arc::clone(&began), Arc::clone(&permits));
            let work = async move |_: Context, ()| {
                began.lock().push(id.to_owned());
                permits.acquire().await?.forget();
                Ok(true)
            };
            let mut config = minion_config(master.local_addr().port(), id);
            let soon = std::time::Duration::from_millis(20);
            (config.recon_default, config.recon_max, config.random_reauth_delay) =
                (soon, soon, soon);
            config.acceptance_wait_time = soon;
            minions.push(
                join(master, Minion::builder(config).key_pair(key(1)).function("work", work)).await,
            );
        }
        Self { began, permits, _minions: minions }
    }

    async fn have_begun(&self, count: usize) {
        eventually("a batch", async || self.began.lock().len() == count).await;
    }
}

#[tokio::test]
async fn the_batches_go_on_after_a_restart_and_none_is_sent_twice() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let workers = Workers::join(&master, 1).await;
    begin(&dir, &master, "root").await;
    workers.have_begun(2).await;
    master.shutdown(DEADLINE).await;
    assert_eq!(state(&dir)["pending"], json!(["web3", "web4"]));

    workers.permits.add_permits(3);
    let _master = start(&dir).await;
    eventually("the job's end", async || state(&dir)["done"].as_object().unwrap().len() == 4).await;
    assert_eq!(*workers.began.lock(), IDS);
}

#[tokio::test]
async fn a_stop_lets_the_batch_under_way_finish() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (workers, operator) =
        (Workers::join(&master, 1).await, Operator::connect(load(&dir)).await.unwrap());
    let mut events = operator.events();
    begin(&dir, &master, "root").await;
    workers.have_begun(2).await;
    write_event(&dir, "stop").await;
    let halted = json!(hear(&mut events, "/halted").await.data);
    assert_eq!(
        json!([halted["reason"], halted["abandoned_pending"]]),
        json!(["stop", ["web3", "web4"]])
    );

    workers.permits.add_permits(3);
    eventually("the last return", async || state(&dir)["done"].as_object().unwrap().len() == 2)
        .await;
    assert_eq!(*workers.began.lock(), IDS[..2]);
}

#[tokio::test]
async fn the_later_batches_are_held_to_the_rules_of_whoever_sent_the_first() {
    let dir = dir(json!({"publisher_acl": {"nobody": [{"web1": ["work"]}]}}));
    let master = start(&dir).await;
    let workers = Workers::join(&master, 4).await;
    begin(&dir, &master, "nobody").await;
    eventually("the job to be halted", async || state(&dir)["halted"] == true).await;
    workers.have_begun(1).await;
}
