//! The syndic example under a stock master, and a stock syndic under the full_master example.

use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::keys::PrivateKey;
use saltstack_sdk::master::{Outcome, Outcomes};
use saltstack_sdk::operator::Operator;
use saltstack_sdk::proxy::Syndic;
use saltstack_sdk::services::Syndics;
use saltstack_sdk::{Job, Master, Minion, Target};
use testkit::Transport::{Tcp, ZeroMq};
use testkit::{MasterDir, MinionDir, StockMaster, StockMinion, Tools, Transport, Version};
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

/// Starts the master beside which a stock syndic will run.
async fn start_lower(version: Version, dir: MasterDir, upper_half: &MinionDir) -> StockMaster {
    let in_folder = |name| dir.path().join(name);
    dir.set(json!({"syndic_log_file": in_folder("syndic.log"), "syndic_pidfile": in_folder("syndic.pid")}));
    dir.write("minion", std::fs::read(upper_half.path().join("minion")).unwrap());
    StockMaster::start(version, dir).await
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
    let lower = start_lower(version, lower_dir.clone(), &upper_half).await;
    let start_syndic = || lower.spawn("salt-syndic", &["--log-level=info"]);
    let syndic = start_syndic();
    let _web1 = StockMinion::start(version, lower_dir.minion("web1")).await;
    syndic.wait_for_line("Syndic successfully connected").await;
    everyone_answers(&tools).await;

    let operator = Operator::connect(MasterConfig::load(dir.path()).unwrap()).await.unwrap();
    let mut events = operator.events();
    let target = Target::list(["web1"]);
    let send = Job::new(target, "event.send").arg("myco/done").kwarg("release", 7);
    let mut outcomes = operator.publish(send.timeout(testkit::DEADLINE)).await.unwrap();
    let Some(Outcome::Returned(sent)) = outcomes.next().await else { panic!("no return") };
    assert!(sent.result.is_success() && sent.result.function() == Some("event.send"));
    let announced = tagged(&mut events, &format!("syndic/site/{}", outcomes.jid())).await;
    assert_eq!(announced["minions"], json!(["web1"]));
    let event = within("the event", tagged(&mut events, "myco/done")).await;
    assert_eq!((&event["id"], &event["data"]["release"]), (&json!("web1"), &json!(7)));

    syndic.kill().await;
    let _ = std::fs::remove_file(lower_dir.path().join("syndic.pid"));
    let _syndic = start_syndic();
    tools.wait_for_minion("web1").await;
}

stock_test!(a_3006_syndic_on_zeromq, a_stock_syndic_under_our_master(Version::V3006, ZeroMq));
stock_test!(a_3007_syndic_on_tcp, a_stock_syndic_under_our_master(Version::V3007, Tcp));

/// Two masters with one key, each with its address as its `master_id`.
fn two_tops(transport: Transport) -> ([MasterDir; 2], [String; 2]) {
    let dirs = [top_dir(transport), top_dir(transport)];
    let addresses = dirs.each_ref().map(|dir| format!("127.0.0.1:{}", dir.ret_port()));
    let key = PrivateKey::generate(2048).unwrap();
    for (dir, address) in dirs.iter().zip(&addresses) {
        dir.set(json!({"master_id": address}));
        dir.write("pki/master.pem", key.to_pem().as_bytes());
        dir.write("pki/master.pub", key.public_key().to_pem());
    }
    (dirs, addresses)
}

async fn our_minion(below: &MasterDir) -> Minion {
    let config = MinionConfig::load(below.minion("web1").path()).unwrap();
    let minion = Minion::builder(config).start().await.unwrap();
    within("our minion", minion.connected()).await.unwrap();
    minion
}

fn ping() -> Job {
    Job::new(Target::list(["web1"]), "test.ping").timeout(testkit::DEADLINE)
}

async fn assert_answered_with_id(mut outcomes: Outcomes, master_id: &str) {
    let outcome = within("the return", outcomes.next()).await;
    let Some(Outcome::Returned(returned)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(returned.result.fields.get("master_id"), Some(&master_id.into()));
}

async fn a_stock_syndic_answers_the_right_one_of_our_masters(version: Version) {
    let (dirs, addresses) = two_tops(ZeroMq);
    let mut tops = Vec::new();
    for dir in &dirs {
        let syndics = Syndics::new().allow("site".parse().unwrap(), "web*");
        let top = Master::builder(MasterConfig::load(dir.path()).unwrap()).service(syndics);
        tops.push(top.start().await.unwrap());
    }
    // Without a `master_id` to go by, it would then answer the first master every time.
    let routing = json!({"syndic_master": addresses, "syndic_failover": "ordered"});
    // This number tells it to take each master's publish port from that master.
    let upper_half = dirs[0].minion("site").with(json!({"publish_port": 4506}));
    let lower = start_lower(version, site_dir(&dirs[0]).with(routing), &upper_half).await;
    let syndic = lower.spawn("salt-syndic", &["--log-level=info"]);
    let _web1 = our_minion(lower.dir()).await;
    syndic.wait_for_lines("Syndic successfully connected", 2).await;
    for (top, address) in tops.iter().zip(&addresses) {
        crate::master::wait_for_minion(top, "web1").await;
        assert_answered_with_id(top.publish(ping()).await.unwrap(), address).await;
    }
}

async fn our_syndic_answers_the_right_one_of_two_stock_masters(version: Version) {
    let (dirs, addresses) = two_tops(ZeroMq);
    let tops = dirs.map(|dir| StockMaster::spawn(version, dir));
    let dir =
        site_dir(tops[0].dir()).with(json!({"syndic_master": addresses, "master_id": "site"}));
    let lower = Master::builder(MasterConfig::load(dir.path()).unwrap());
    let upper = Minion::builder(MinionConfig::load_for_syndic(dir.path()).unwrap());
    let _syndic = Syndic::start(lower, upper).await.unwrap();
    let _web1 = our_minion(&dir).await;
    for (top, address) in tops.iter().zip(&addresses) {
        top.ready().await;
        top.wait_for_minion("web1").await;
        let operator =
            Operator::connect(MasterConfig::load(top.dir().path()).unwrap()).await.unwrap();
        assert_answered_with_id(operator.publish(ping()).await.unwrap(), address).await;
    }
}

mod master_id {
    use super::*;

    stock_test!(
        a_3006_syndic_answers_the_right_one_of_our_masters,
        a_stock_syndic_answers_the_right_one_of_our_masters(Version::V3006)
    );
    stock_test!(
        our_syndic_answers_the_right_one_of_two_3007_masters,
        our_syndic_answers_the_right_one_of_two_stock_masters(Version::V3007)
    );
}
