//! Grains and the mine on a member's disk, beside those in NATS.

use saltstack_sdk::Session;
use saltstack_sdk::commands::{MineEntry, MineGet, MineUpdate};
use saltstack_sdk::services::{DataCache, Mine};

use super::*;

fn with_folders(mut config: MasterConfig, folder: &std::path::Path) -> MasterConfig {
    (config.pki_dir, config.cachedir) = (Some(folder.join("pki")), Some(folder.join("cache")));
    config.options.set("salt_release", 3008);
    config
}

async fn with_caches(config: MasterConfig) -> Master {
    let (mine, grains) = (Mine::from_config(&config), DataCache::from_config(&config));
    peer::builder(config).service(mine.unwrap()).service(grains.unwrap()).start().await.unwrap()
}

async fn session(master: &Master, name: &str) -> Session {
    Session::connect_with_key(minion_config(name, master, master), key(1)).await.unwrap()
}

async fn send(master: &Master, name: &str, function: &str) {
    let update = MineUpdate::new(function, MineEntry::new(true));
    assert!(session(master, name).await.call(update).await.unwrap());
}

async fn owners(master: &Master, function: &str) -> usize {
    let reader = session(master, "reader").await;
    reader.call(MineGet::new(&Target::glob("*"), function)).await.unwrap().len()
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_mine_of_a_single_master_comes_with_it_into_a_cluster() {
    let (nats, folders) = (Nats::start("").await, [scratch(), scratch()]);
    let single = with_caches(with_folders(peer::config(Transport::Tcp), folders[0].path())).await;
    send(&single, "web1", "old").await;
    single.shutdown(DEADLINE).await;

    let founder = with_caches(with_folders(config(nats.port()), folders[0].path())).await;
    // This one cannot even write its files.
    std::fs::create_dir(folders[1].path().join("cache")).unwrap();
    std::fs::write(folders[1].path().join("cache/mine"), "").unwrap();
    let other = with_caches(with_folders(config(nats.port()), folders[1].path())).await;
    send(&other, "web1", "new").await;
    eventually("the new entry", async || owners(&founder, "new").await == 1).await;
    assert_eq!((owners(&founder, "old").await, owners(&other, "old").await), (1, 1));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_that_was_down_does_not_bring_back_the_data_of_a_deleted_key() {
    let (nats, folder) = (Nats::start("").await, scratch());
    let own = with_folders(config(nats.port()), folder.path());
    let (away, other) = (with_caches(own.clone()).await, member(config(nats.port())).await);
    let files = || {
        ["mine", "grains"]
            .map(|bank| folder.path().join("cache").join(bank).join("web1.p").exists())
    };
    send(&away, "web1", "old").await;
    session(&away, "web1").await.pillar::<Map>().await.unwrap();
    eventually("its files", async || files() == [true; 2]).await;
    away.shutdown(DEADLINE).await;
    eventually("its key", async || state(&other, "web1").is_some()).await;
    other.keys().delete(&id("web1")).await.unwrap();
    other.keys().put(record("web1", KeyState::Accepted)).await.unwrap();

    let back = with_caches(own).await;
    assert_eq!((owners(&back, "old").await, back.minion_data(&id("web1"))), (0, None));
    eventually("its files to go", async || files() == [false; 2]).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_newcomer_brings_no_mine_of_an_id_that_it_knew_by_another_key() {
    let (nats, folder) = (Nats::start("").await, scratch());
    let single = with_caches(with_folders(peer::config(Transport::Tcp), folder.path())).await;
    send(&single, "web1", "old").await;
    single.shutdown(DEADLINE).await;
    let founder = member(config(nats.port())).await;
    let other_key = KeyRecord::new(id("web1"), KeyState::Accepted, key(2).public_key().clone());
    founder.keys().put(other_key).await.unwrap();

    let joining = with(with_folders(config(nats.port()), folder.path()), |it| it.found = false);
    let mut port_in_use = joining.clone();
    port_in_use.ret_port = founder.local_addr().port();
    assert_has(refusal(port_in_use).await, "listen");
    assert_eq!(owners(&with_caches(joining).await, "old").await, 0);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_is_cleared_on_one_member_is_cleared_on_all() {
    let (nats, folders) = (Nats::start("").await, [scratch(), scratch()]);
    let a = with_caches(with_folders(config(nats.port()), folders[0].path())).await;
    let b = with_caches(with_folders(config(nats.port()), folders[1].path())).await;
    session(&a, "web1").await.pillar::<Map>().await.unwrap();
    send(&a, "web1", "address").await;
    let files = ["grains", "pillar", "mine"].map(|bank| format!("cache/{bank}/web1.p"));
    let count = |at: usize| files.iter().filter(|f| folders[at].path().join(f).exists()).count();
    eventually("the files on both", async || count(0) + count(1) == 6).await;

    files.iter().for_each(|file| std::fs::remove_file(folders[0].path().join(file)).unwrap());
    eventually("the other's files to go", async || count(1) == 0).await;
    assert_eq!((owners(&b, "address").await, b.minion_data(&id("web1"))), (0, None));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn resources_and_the_fields_of_events_reach_every_member() {
    let nats = Nats::start("").await;
    let start = async || {
        let pillar = async |_| Ok(testkit::json!({"resources": {"switch": {}}}));
        // The member that takes the registration has then never seen the pillar.
        let mut config = config(nats.port());
        config.minion_data_cache = false;
        peer::builder(config).pillar(pillar).start().await.unwrap()
    };
    let (a, b) = (start().await, start().await);
    let (host, mut events) = (session(&a, "host").await, b.events());
    host.pillar::<Map>().await.unwrap();
    let claim = Map::new().with("resources", Map::new().with("switch", vec!["sw1"]));
    session(&b, "host").await.call_raw("_register_resources", claim).await.unwrap();
    let event = Map::new().with("tag", "myco/built").with("a", 1);
    host.call_raw("_minion_event", event).await.unwrap();
    let fired = next(&mut events, |event| match event {
        MasterEvent::Fired(fired) => Some(fired),
        _ => None,
    });
    assert_eq!(fired.await.fields.get("a"), Some(&1.into()));

    let late = start().await;
    let outcomes = late.publish(echo("sw1", "on")).await.unwrap();
    let fields = Map::new().with("jid", outcomes.jid()).with("return", "on");
    let through_late = session(&late, "host").await;
    through_late.call_raw("_return", fields.with("resource_id", "sw1")).await.unwrap();
    assert_eq!(returns(outcomes).await, [("sw1".to_owned(), "on".into())]);
}
