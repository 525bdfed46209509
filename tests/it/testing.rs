use std::time::Duration;

use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::{ClusterConfig, MasterConfig, MinionConfig};
use saltstack_sdk::keys::{KeyRecord, KeyState, MemoryKeyStore};
use saltstack_sdk::minion::Context;
use saltstack_sdk::testing::Pair;
use saltstack_sdk::{Failure, Map, Request};

#[tokio::test(start_paused = true)]
async fn two_pairs_run_side_by_side_under_a_paused_clock() {
    let start = |name: &'static str| {
        Pair::start(
            move |master| {
                master.pillar(async move |_: Request<PillarRequest>| {
                    Ok(Map::new().with("name", name))
                })
            },
            |minion| {
                minion.function("slow", async |job: Context, ()| {
                    tokio::time::sleep(Duration::from_secs(120)).await;
                    Ok(job.pillar().get("name").cloned())
                })
            },
        )
    };
    for (pair, name) in [(start("a").await.unwrap(), "a"), (start("b").await.unwrap(), "b")] {
        assert_eq!(pair.run(pair.job("slow")).await.unwrap().value, name.into());
        assert!(!pair.run(pair.job("missing")).await.unwrap().is_success());
    }
}

#[tokio::test]
async fn a_pair_takes_settings_but_keeps_off_the_disk_and_out_of_their_cluster() {
    let (mut master, folder) = (MasterConfig::new(), testkit::scratch());
    let mut minion = MinionConfig::new("db7".parse().unwrap(), "far.invalid:1".parse().unwrap());
    (master.pki_dir, minion.pki_dir) = (Some(folder.path().into()), Some(folder.path().into()));
    (master.cachedir, minion.cachedir) = (master.pki_dir.clone(), master.pki_dir.clone());
    let secret = "00".repeat(32).parse().unwrap();
    master.nats_cluster = Some(ClusterConfig::new("prod", ["nats://127.0.0.1:1"], secret));
    master.transport = saltstack_sdk::Transport::Tcp;
    let pair = Pair::start_with(master, minion, |master| master, |minion| minion).await.unwrap();
    assert!(
        pair.minion().id() == "db7" && pair.run(pair.job("test.ping")).await.unwrap().is_success()
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_pair_that_cannot_connect_says_why() {
    let key = crate::master::peer::key(1).public_key().clone();
    let store = MemoryKeyStore::from_iter([KeyRecord::new(
        "minion".parse().unwrap(),
        KeyState::Rejected,
        key,
    )]);
    let refused = Pair::start(|master| master.key_store(store), |minion| minion).await.unwrap_err();
    assert!(refused.to_string().contains("rejected"), "{refused}");

    let mut small = MinionConfig::new("web1".parse().unwrap(), "master".parse().unwrap());
    small.max_message_size = 20_000;
    let large = async |_: Request<PillarRequest>| Ok(Map::new().with("a", "x".repeat(30_000)));
    let pair = Pair::start_with(MasterConfig::new(), small, |master| master.pillar(large), |m| m);
    let stuck = pair.await.unwrap_err();
    assert!(stuck.to_string().contains("max_message_size"), "{stuck}");

    let broken = async |_: Request<PillarRequest>| Err::<Map, Failure>("no database".into());
    let pair = Pair::start(|master| master.pillar(broken), |minion| minion).await.unwrap();
    assert!(pair.minion().pillar().unwrap().get("_errors").is_some());
}
