//! Stock minions beside minions that prove their ids.

use saltstack_sdk::Minion;
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::master::Presence;
use testkit::{Direction, Relay};

use super::*;

async fn a_stock_minion_misses_no_job_beside_or_in_place_of_a_proven_one(version: Version) {
    let dir = MasterDir::new(Transport::ZeroMq);
    let master = builder(&dir).start().await.unwrap();
    let (mut events, link) = (master.events(), Relay::start(dir.publish_port()).await);
    let minion_dir = dir.minion("web1");
    let mut config = MinionConfig::load(minion_dir.path()).unwrap();
    config.publish_port = Some(link.port());
    let replaced = Minion::builder(config).start().await.unwrap();
    started(&mut events, "web1").await;
    assert_eq!(master.presence(replaced.id()), Presence::Connected);
    let config = MinionConfig::load(dir.minion("ours").path()).unwrap();
    let _ours = Minion::builder(config).start().await.unwrap();
    started(&mut events, "ours").await;
    assert_eq!(run(&master, ping("web1")).await, true);

    // The master does not see its link end, as after a crash of its host.
    link.hold(Direction::Up);
    replaced.shutdown(Duration::ZERO).await;
    let mut events = master.events();
    let _stock = StockMinion::spawn(version, minion_dir);
    // It subscribes and asks for its pillar, and is a long time from its start event.
    let is_pillar = |event| matches!(event, MasterEvent::MinionDataRefreshed(_));
    within("its pillar", async { while !is_pillar(events.next().await.unwrap()) {} }).await;
    assert_eq!(run(&master, ping("web1")).await, true);
    for _ in 0..2 {
        assert_eq!(run(&master, ping("web1")).await, true);
        assert_eq!(run(&master, ping("ours")).await, true);
        master.rotate_session_keys().await.unwrap();
    }
}

testkit::versions!(a_stock_minion_misses_no_job_beside_or_in_place_of_a_proven_one);

async fn a_stock_minion_misses_no_job_though_ours_starts_under_its_id(version: Version) {
    let dir = MasterDir::new(Transport::ZeroMq);
    let master = builder(&dir).start().await.unwrap();
    let mut events = master.events();
    let minion_dir = dir.minion("web1").with(json!({"publish_port": dir.publish_port()}));
    let (config, touched) = (minion_dir.path().to_owned(), minion_dir.path().join("touched"));
    let stock = StockMinion::spawn(version, minion_dir);
    started(&mut events, "web1").await;
    let mut config = MinionConfig::load(config).unwrap();
    config.random_reauth_delay = Duration::ZERO;
    let ours = Minion::builder(config).start().await.unwrap();
    started(&mut events, "web1").await;
    // Only the stock minion has this function.
    let touch = || Job::new(Target::glob("web1"), "file.touch").arg(&touched);
    master.publish(touch()).await.unwrap();
    eventually("the stock minion's job", async || touched.exists()).await;

    stock.sit_out(master.shutdown(Duration::from_secs(5))).await;
    std::fs::remove_file(&touched).unwrap();
    let master = builder(&dir).start().await.unwrap();
    eventually("the proof", async || master.presence(ours.id()) == Presence::Connected).await;
    // Jobs are lost while the stock minion reconnects.
    eventually("the stock minion's next job", async || {
        master.publish(touch()).await.unwrap().next().await;
        touched.exists()
    })
    .await;
}

testkit::versions!(a_stock_minion_misses_no_job_though_ours_starts_under_its_id);
