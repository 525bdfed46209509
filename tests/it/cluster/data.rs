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
