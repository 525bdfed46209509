//! The syndic example under a stock master, and a stock syndic under the full_master example.

use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::master::Outcome;
use saltstack_sdk::operator::Operator;
use testkit::Transport::{Tcp, ZeroMq};
use testkit::{MasterDir, StockMaster, StockMinion, Tools, Transport, Version};
use testkit::{eventually, json, spawn_example, stock_test, within};

fn top_dir(transport: Transport) -> MasterDir {
    let dir = MasterDir::new(transport).with(json!({"order_masters": true, "syndic_wait": 1}));
    dir.with(json!({"gather_job_timeout": 1}))
}

fn site_dir(top: &MasterDir) -> MasterDir {
    MasterDir::new(ZeroMq).with(json!({
        "transport": top.get("transport"),
        "id": "site",
        "syndic_master": "127.0.0.1",
        "syndic_master_port": top.ret_port(),
        "syndic_event_forward_timeout": 0.1,
    }))
}

/// A syndic's own key is accepted and it runs nothing, so `salt '*'` waits out its time-out. With
/// one that short, a crowded machine needs more than one try.
async fn everyone_answers(top: &Tools) {
    eventually("`salt '*'` to print the one minion", async || {
        let output = top.run("salt", &["--timeout=1", "*", "test.ping"]).await;
        output.status.success() && output.json() == json!({"web1": true})
    })
    .await;
}

async fn our_syndic_under_a_stock_master(version: Version, transport: Transport) {
    testkit::example("syndic");
    let acl = json!({"publisher_acl": {"ada": [{"web*": ["test.echo"]}, {"db*": ["test.ping"]}]}, "sudo_acl": true});
    let top = StockMaster::spawn(version, top_dir(transport).with(acl));
    let dir = site_dir(top.dir());
    let syndic = spawn_example("syndic", &dir);
    let _web1 = StockMinion::start(version, dir.minion("web1")).await;
    top.ready().await;
    syndic.wait_for_line("connected").await;
    everyone_answers(&top).await;

    let as_ada = async |function: &[&str]| {
        let mut salt = version.command("salt");
        salt.env("SUDO_USER", "ada").arg("-c").arg(top.dir().path());
        testkit::Process::spawn(salt.args(["--out=json", "-t60", "web1"]).args(function))
            .output()
            .await
    };
    assert_eq!(as_ada(&["test.echo", "hi"]).await.success().json(), json!({"web1": "hi"}));
    tokio::select! {
        output = as_ada(&["test.ping"]) => panic!("the syndic let it pass: {output}"),
        _ = syndic.wait_for_line("`auth_list` does not allow it") => {}
    }

    let operator = Operator::connect(MasterConfig::load(top.dir().path()).unwrap()).await.unwrap();
    let mut events = operator.events();
    let sent = top.salt(&["-t60", "web1", "event.send", "myco/done", "release=7"]).await;
    assert_eq!(sent, json!({"web1": true}));
    let event = within("the event", tagged(&mut events, "syndic/site/myco/done")).await;
    assert_eq!((&event["id"], &event["data"]["release"]), (&json!("web1"), &json!(7)));

    syndic.kill().await;
    let syndic = spawn_example("syndic", &dir);
    top.wait_for_minion("web1").await;
    assert!(syndic.terminate().await.success());
}

stock_test!(our_syndic_under_3006_zeromq, our_syndic_under_a_stock_master(Version::V3006, ZeroMq));
stock_test!(our_syndic_under_3008_tcp, our_syndic_under_a_stock_master(Version::V3008, Tcp));

async fn tagged(
    events: &mut saltstack_sdk::Events<saltstack_sdk::operator::OperatorEvent>,
    tag: &str,
) -> testkit::Value {
    loop {
        if let saltstack_sdk::operator::OperatorEvent::Bus(event) = events.next().await.unwrap()
            && event.tag == tag
        {
            return serde_json::to_value(&event.data).unwrap();
        }
    }
}

async fn a_stock_syndic_under_our_master(version: Version, transport: Transport) {
    testkit::example("full_master");
    let release = version.number().split('.').next();
    let dir =
        top_dir(transport).with(json!({"syndics": {"site": "web*"}, "salt_release": release}));
    let (_top, tools) = (spawn_example("full_master", &dir), dir.tools(version));
    // A stock syndic would otherwise look for its own master's publish port on the one above.
    let upper_half = dir.minion("site").with(json!({"publish_port": dir.publish_port()}));
    let lower_dir = site_dir(&dir);
    let in_folder = |name| lower_dir.path().join(name);
    lower_dir.set(json!({"syndic_log_file": in_folder("syndic.log"), "syndic_pidfile": in_folder("syndic.pid")}));
    lower_dir.write("minion", std::fs::read(upper_half.path().join("minion")).unwrap());
    let lower = StockMaster::start(version, lower_dir.clone()).await;
    let start_syndic = || lower.spawn("salt-syndic", &["--log-level=info"]);
    let syndic = start_syndic();
    let _web1 = StockMinion::start(version, lower_dir.minion("web1")).await;
    syndic.wait_for_line("Syndic successfully connected").await;
    everyone_answers(&tools).await;

    let operator = Operator::connect(MasterConfig::load(dir.path()).unwrap()).await.unwrap();
    let mut events = operator.events();
    let target = saltstack_sdk::Target::list(["web1"]);
    let send = saltstack_sdk::Job::new(target, "event.send").arg("myco/done").kwarg("release", 7);
    let mut outcomes = operator.publish(send.timeout(testkit::DEADLINE)).await.unwrap();
    let Some(Outcome::Returned(sent)) = outcomes.next().await else { panic!("no return") };
    assert!(sent.result.is_success() && sent.result.function() == Some("event.send"));
    let announced = tagged(&mut events, &format!("syndic/site/{}", outcomes.jid())).await;
    assert_eq!(announced["minions"], json!(["web1"]));
    let event = within("the event", tagged(&mut events, "myco/done")).await;
    assert_eq!((&event["id"], &event["data"]["release"]), (&json!("web1"), &json!(7)));

    syndic.kill().await;
    let _ = std::fs::remove_file(in_folder("syndic.pid"));
    let _syndic = start_syndic();
    tools.wait_for_minion("web1").await;
}

stock_test!(a_3006_syndic_on_zeromq, a_stock_syndic_under_our_master(Version::V3006, ZeroMq));
stock_test!(a_3007_syndic_on_tcp, a_stock_syndic_under_our_master(Version::V3007, Tcp));
