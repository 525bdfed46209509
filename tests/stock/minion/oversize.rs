//! Returns that are too large for a stock WebSocket master.

use std::time::Duration;

use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::minion::{CallErrorKind, Context};
use saltstack_sdk::proxy::{Broker, Syndic};
use saltstack_sdk::{Master, Minion};
use testkit::{MasterDir, StockMaster, Transport, Version, json, within};

async fn filler(config: MinionConfig) -> Minion {
    let fill = async |_: Context, size: usize| Ok("x".repeat(size));
    let minion = Minion::builder(config).function("test.fill", fill).start().await.unwrap();
    within("our minion", minion.connected()).await.unwrap();
    minion
}

async fn a_return_over_4_mib_becomes_a_failure_that_says_so(version: Version) {
    let dir = MasterDir::new(Transport::WebSocket);
    let top =
        StockMaster::start(version, dir.with(json!({"order_masters": true, "syndic_wait": 1})))
            .await;
    let direct = filler(super::config(&top.dir().minion("web1"))).await;
    let site = MasterDir::new(Transport::ZeroMq);
    let lower = Master::builder(MasterConfig::load(site.path()).unwrap());
    let upper = Minion::builder(super::config(&top.dir().minion("site")));
    let syndic = Syndic::start(lower, upper).await.unwrap();
    within("our syndic", syndic.minion().connected()).await.unwrap();
    let _below = filler(super::config(&site.minion("web2"))).await;
    let relay = MasterDir::new(Transport::Tcp).with(json!({"upstream": {
        "master": "127.0.0.1",
        "master_port": top.dir().ret_port(),
        "publish_port": top.dir().publish_port(),
        "transport": "ws",
    }}));
    let _broker = Broker::builder(MasterConfig::load(relay.path()).unwrap()).start().await.unwrap();
    let relayed = relay.minion("web3").with(json!({"publish_port": relay.publish_port()}));
    let _relayed = filler(super::config(&relayed)).await;

    for id in ["web1", "web2", "web3"] {
        top.wait_for_minion(id).await;
        let output = top.run("salt", &["--timeout=60", id, "test.fill", "5000000"]).await;
        let text = output.json()[id].as_str().unwrap().to_owned();
        assert!(text.contains("the job ran") && text.contains("over the 4 MiB"), "{text:.300}");
        assert!(!output.status.success());
    }
    let session = direct.session().unwrap().with_timeout(Duration::from_mins(1));
    session.fire_event("myco/fits", &"x".repeat(4_100_000)).await.unwrap();
    let error = session.fire_event("myco/large", &"x".repeat(4 << 20)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_been_carried_out()),
        (CallErrorKind::Unsendable, false)
    );
}

mod a_return_over_4_mib_becomes_a_failure_that_says_so {
    use testkit::Version::{V3007, V3008};

    testkit::stock_test!(v3007, super::a_return_over_4_mib_becomes_a_failure_that_says_so(V3007));
    testkit::stock_test!(v3008, super::a_return_over_4_mib_becomes_a_failure_that_says_so(V3008));
}
