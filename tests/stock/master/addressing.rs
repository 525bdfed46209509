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
    let _stock = StockMinion::spawn(version, minion_dir);
    started(&mut events, "web1").await;
    for _ in 0..2 {
        assert_eq!(run(&master, ping("web1")).await, true);
        assert_eq!(run(&master, ping("ours")).await, true);
        master.rotate_session_keys().await.unwrap();
    }
}

testkit::versions!(a_stock_minion_misses_no_job_beside_or_in_place_of_a_proven_one);
