use std::net::SocketAddr;

use futures_util::{StreamExt, stream};
use saltstack_sdk::commands::JobReturn;
use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::keys::PrivateKey;
use saltstack_sdk::master::MasterEvent;
use saltstack_sdk::services::{JobCache, SaltTools};
use saltstack_sdk::{Map, Master, Session};
use testkit::{MasterDir, Transport, Version, within};

const MINIONS: usize = 1000;
/// More than the master reads at once, and few enough for the usual limit on descriptors.
const AT_ONCE: usize = 200;
/// How many returns `salt` must show within one deadline.
const STEP: usize = 50;

async fn burst() {
    let dir = MasterDir::new(Transport::ZeroMq);
    let config = MasterConfig::load(dir.path()).unwrap();
    let master = Master::builder(config.clone())
        .service(JobCache::from_config(&config).unwrap())
        .service(SaltTools::from_config(&config).unwrap());
    let master = master.start().await.unwrap();
    let key = PrivateKey::generate(2048).unwrap();
    let connect = async |number| {
        let address = SocketAddr::from(([127, 0, 0, 1], dir.ret_port()));
        let config = MinionConfig::new(format!("web{number}").parse().unwrap(), address.into());
        Session::connect_with_key(config, key.clone()).await.unwrap()
    };
    stream::iter(0..MINIONS).map(&connect).buffer_unordered(20).count().await;

    let mut events = master.events();
    let args = ["--timeout=3600", "--state-verbose=False", "*", "state.apply"];
    // 3008's `salt` reads 4 KiB every 10 ms, and would take over twelve minutes.
    let salt = dir.tools(Version::V3007).spawn("salt", &args);
    let jid = loop {
        if let MasterEvent::Published(published) = within("the job", events.next()).await.unwrap() {
            break published.job.jid.clone();
        }
    };
    drop(events);
    let state = Map::new().with("result", true).with("changes", Map::new());
    let state = state.with("comment", "x".repeat(4000)).with("duration", 1.0);
    let state = |n| (format!("test_|-{n}_|-{n}_|-nop"), state.clone().with("__run_num__", n));
    let mut result = JobReturn::new(jid, (0..70).map(state).collect::<Map>());
    result.fields = Map::new().with("fun", "state.apply").with("retcode", 0).with("success", true);
    // `salt` takes the outputter from the return, even with `--out=highstate`.
    result.fields.insert("out", "highstate");
    let answer = async |number| connect(number).await.call(result.clone()).await.unwrap();
    stream::iter(0..MINIONS).map(answer).buffer_unordered(AT_ONCE).count().await;

    for shown in (STEP..=MINIONS).step_by(STEP) {
        salt.wait_for_lines("Summary for web", shown).await;
    }
    let output = salt.output().await.success();
    assert_eq!(output.stdout.matches("Summary for web").count(), MINIONS);
}

testkit::stock_test!(salt_shows_each_of_a_thousand_highstate_returns, burst());
