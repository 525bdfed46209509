//! The broker example between stock daemons, and our master behind libzmq's relay.

mod hello;

use saltstack_sdk::Minion;
use saltstack_sdk::config::MinionConfig;
use testkit::Transport::{Tcp, ZeroMq};
use testkit::{MasterDir, MinionDir, Process, StockMaster, StockMinion, Transport, Version, json};

use crate::master::{builder, ping, run, wait_for_minion};

fn broker_dir(transport: Transport, above: &MasterDir) -> MasterDir {
    MasterDir::new(transport).with(json!({"upstream": {
        "master": "127.0.0.1",
        "master_port": above.ret_port(),
        "publish_port": above.publish_port(),
        "transport": above.get("transport"),
    }}))
}

async fn start_broker(dir: &MasterDir) -> Process {
    let broker = testkit::spawn_example("broker", dir);
    broker.wait_for_line("relaying").await;
    broker
}

/// The master's signed reply names its own publish port, not the broker's.
fn minion_of(broker: &MasterDir, id: &str) -> MinionDir {
    broker.minion(id).with(json!({"publish_port": broker.publish_port()}))
}

async fn two_chained_brokers_carry_jobs_and_heal_after_a_kill(version: Version) {
    testkit::example("broker");
    let master = StockMaster::start(version, MasterDir::new(ZeroMq)).await;
    let upper_dir = broker_dir(ZeroMq, master.dir());
    let lower_dir = broker_dir(Tcp, &upper_dir);
    let (upper, lower) = (start_broker(&upper_dir).await, start_broker(&lower_dir).await);
    let minions = [(&lower_dir, "far"), (&upper_dir, "near")]
        .map(|(dir, id)| StockMinion::spawn(version, minion_of(dir, id)));
    for minion in &minions {
        minion.ready().await;
    }
    assert_eq!(master.salt(&["-t30", "*", "test.ping"]).await, json!({"far": true, "near": true}));
    upper.wait_for_line("minion=far").await;

    let [far, _] = &minions;
    far.sit_out(upper.kill()).await;
    lower.wait_for_line("the upstream is down").await;
    let upper = start_broker(&upper_dir).await;
    master.wait_for_minion("far").await;
    master.wait_for_minion("near").await;

    far.sit_out(lower.kill()).await;
    let lower = start_broker(&lower_dir).await;
    master.wait_for_minion("far").await;
    assert!(lower.terminate().await.success() && upper.interrupt().await.success());
}

testkit::versions!(two_chained_brokers_carry_jobs_and_heal_after_a_kill);

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn a_tcp_master_addresses_each_minion_through_a_broker() {
    testkit::example("broker");
    let master = StockMaster::start(Version::V3008, MasterDir::new(Tcp)).await;
    let dir = broker_dir(Tcp, master.dir());
    let broker = start_broker(&dir).await;
    let _stock = StockMinion::start(Version::V3008, minion_of(&dir, "stock")).await;
    let config = MinionConfig::load(minion_of(&dir, "ours").path()).unwrap();
    let _ours = Minion::builder(config).start().await.unwrap();
    for id in ["stock", "ours"] {
        master.wait_for_minion(id).await;
    }
    broker.kill().await;
    let _broker = start_broker(&dir).await;
    for id in ["stock", "ours"] {
        master.wait_for_minion(id).await;
    }
}

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn our_master_works_behind_a_libzmq_relay() {
    let filtering = json!({"zmq_filtering": true});
    let (dir, site) = (MasterDir::new(ZeroMq).with(filtering.clone()), MasterDir::new(ZeroMq));
    let master = builder(&dir).start().await.unwrap();
    let ports = [site.ret_port(), site.publish_port(), dir.ret_port(), dir.publish_port()];
    let mut relay = Version::V3008.command("python");
    relay.args(["-c", include_str!("relay.py")]).args(ports.map(|port| port.to_string()));
    let _relay = Process::spawn(&mut relay);

    let _stock =
        StockMinion::start(Version::V3008, minion_of(&site, "stock").with(filtering)).await;
    let config = MinionConfig::load(minion_of(&site, "ours").path()).unwrap();
    let ours = Minion::builder(config).start().await.unwrap();
    testkit::within("our minion", ours.connected()).await.unwrap();
    wait_for_minion(&master, "ours").await;
    assert_eq!(run(&master, ping("stock")).await, true);
}
