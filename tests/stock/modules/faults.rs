//! Plug-ins that crash, hang and leak.

use saltstack_sdk::Target;
use saltstack_sdk::commands::{MineEntry, PeerRun};

use super::*;

const VERSION: Version = Version::V3008;

fn moody(options: Value) -> MasterDir {
    site(VERSION).with(json!({"ext_pillar": [{"moody": true}]})).with(options)
}

async fn ask(session: &Session, mood: &str) -> Value {
    pillar(session, json!({"grains": {"mood": mood}})).await
}

/// The ids of the launcher, a hanging helper and its child.
async fn hanging(dir: &MasterDir) -> Vec<Value> {
    serde_json::from_value(lines(dir.path().join("hanging"), 1).await.remove(0)).unwrap()
}

fn kill(id: &Value) {
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -KILL {id}")])
            .status()
            .unwrap()
            .success()
    );
}

async fn each_fault_costs_one_request() {
    let dir = moody(json!({"salt_module_timeout": 20}));
    let (_master, minion) = (master(VERSION, &dir).await, session(&dir, "db1").await);
    let mut helper = ask(&minion, "calm").await["helper"].take();
    assert_eq!(ask(&minion, "calm").await["helper"], helper);
    let raised = ask(&minion, "raise").await;
    assert_eq!(raised["_errors"], json!(["Failed to load ext_pillar moody: no such mood"]));

    for (mood, error) in
        [("crash", Some("ended without")), ("leak", None), ("hang", Some("took over"))]
    {
        let answer = ask(&minion, mood).await;
        match (error, answer["_errors"].to_string()) {
            (Some(cause), said) => {
                assert!(said.contains("ext_pillar moody") && said.contains(cause), "{said}")
            }
            (None, _) => assert_eq!(answer["helper"], helper),
        }
        ended(&[helper]).await;
        helper = ask(&minion, "calm").await["helper"].take();
    }
    ended(&hanging(&dir).await[1..]).await;

    // Neither costs a request, if it is idle when it dies.
    for process in ["helper", "launcher"] {
        let before = ask(&minion, "calm").await;
        kill(&before[process]);
        ended(&[before[process].clone(), before["helper"].clone()]).await;
        assert!(ask(&minion, "calm").await[process].is_u64());
    }
}

async fn hanging_plug_ins_hold_up_nothing_else() {
    let dir = moody(json!({"worker_threads": 1}));
    let (master, stuck) = (full_master(VERSION, &dir).await, session(&dir, "db1").await);
    let others = async {
        let processes = hanging(&dir).await;
        let other = session(&dir, "db2").await;
        other.mine_send("address", MineEntry::new("here")).await.unwrap();
        assert_eq!(other.mine_get::<String>(&Target::glob("*"), "address").await.unwrap().len(), 1);
        assert_eq!(other.files("base").read("both.txt", 99).await.unwrap(), b"from roots\n");
        assert!(ask(&other, "calm").await["helper"].is_u64());
        processes
    };
    let processes = tokio::select! {
        answer = ask(&stuck, "hang") => panic!("{answer}"),
        processes = others => processes,
    };
    master.crash().await;
    ended(&processes).await;
}

async fn faulty_runners() {
    let dir =
        site(VERSION).with(json!({"peer_run": {".*": ["shop.*"]}, "salt_runner_timeout": 15}));
    let (_master, minion) = (master(VERSION, &dir).await, session(&dir, "db1").await);
    let run = async |function: &str| {
        let call = saltstack_sdk::Value::from(json!({"fun": function, "arg": []}));
        json!(minion.call(call.decode::<PeerRun>().unwrap()).await.unwrap())
    };
    for (function, cause) in [("shop.vanish", "ended without"), ("shop.linger", "took over")] {
        let said = run(function).await.to_string();
        assert!(said.contains(function) && said.contains(cause), "{said}");
    }
    assert_eq!(run("shop.whoami").await["user"], "peer:db1");
}

async fn idle_helpers_end() {
    let dir = moody(json!({"salt_helper_idle_timeout": 0.2}));
    let (master, minion) = (master(VERSION, &dir).await, session(&dir, "db1").await);
    for _ in 0..2 {
        let answer = ask(&minion, "calm").await;
        ended(&[answer["helper"].clone(), answer["launcher"].clone()]).await;
    }
    drop(master);

    dir.set(json!({"salt_helper_idle_timeout": 600, "ret_port": testkit::free_port(), "publish_port": 0}));
    let (master, minion) = (super::master(VERSION, &dir).await, session(&dir, "db2").await);
    let launcher = ask(&minion, "calm").await["launcher"].as_i64().unwrap();
    testkit::within("a shutdown", master.shutdown(2 * DEADLINE)).await;
    assert!(!testkit::is_running(launcher.try_into().unwrap()));
}

async fn a_reaction_that_hangs_costs_only_its_event(version: Version) {
    let dir = site(version);
    let reactor = json!([{"site/run": [dir.path().join("files/reactor/run.sls")]}]);
    dir.set(json!({"reactor": reactor, "salt_module_timeout": 10}));
    let master = master(version, &dir).await;
    // The reactor is listening by the time that the master has started.
    for word in ["hang", "next"] {
        let data = saltstack_sdk::Map::new().with("word", word);
        master.fire_event("site/run", saltstack_sdk::Map::new().with("data", data)).await;
    }
    testkit::within("a shutdown", master.shutdown(2 * DEADLINE)).await;
    assert_eq!(fs::read_to_string(dir.path().join("reacted")).unwrap(), "\"next\"\n");
}

async fn an_event_returner_gets_the_first_event_and_the_last(version: Version) {
    let options = json!({"event_return": "shelf", "event_return_queue": 1000, "event_return_whitelist": ["site/*"]});
    let dir = site(version).with(options);
    let master = master(version, &dir).await;
    for tag in ["site/first", "salt/event/exit", "site/last"] {
        master.fire_event(tag, saltstack_sdk::Map::new()).await;
    }
    testkit::within("a shutdown", master.shutdown(2 * DEADLINE)).await;
    assert_eq!(
        json!(lines(dir.path().join("events"), 1).await),
        json!([["site/first", null], ["site/last", null]])
    );
}

testkit::stock_test!(a_crash_a_hang_or_a_leak_costs_one_request, each_fault_costs_one_request());
testkit::stock_test!(
    a_hang_holds_up_nothing_else_and_does_not_outlive_a_killed_master,
    hanging_plug_ins_hold_up_nothing_else()
);
testkit::stock_test!(helpers_end_when_they_are_idle_or_the_master_stops, idle_helpers_end());
testkit::versions!(
    a_reaction_that_hangs_costs_only_its_event,
    an_event_returner_gets_the_first_event_and_the_last
);
testkit::stock_test!(a_runner_that_crashes_or_hangs_is_named_to_its_caller, faulty_runners());
