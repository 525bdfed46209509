//! Salt 3008's resources, with the same expected results for either kind of master.

use testkit::{MasterDir, StockMaster, StockMinion, Tools, Transport, Version, eventually, json};

const VERSION: Version = Version::V3008;

fn master_dir(transport: Transport) -> MasterDir {
    let dir = MasterDir::new(transport).with(json!({
        "timeout": 60,
        "sudo_acl": true,
        "publisher_acl": {"nobody": [{"lamp": ["state.single"]}]},
    }));
    dir.write("pillar/top.sls", "base: {host: [things]}");
    dir.write("pillar/things.sls", "resources: {dummy: {resource_ids: [lamp, fan]}}");
    dir
}

async fn who_returns(tools: &Tools, args: &[&str]) -> Vec<String> {
    let returns = tools.run("salt", args).await.json();
    let mut ids: Vec<_> =
        returns.as_object().into_iter().flat_map(|all| all.keys().cloned()).collect();
    ids.sort();
    ids
}

async fn work(dir: &MasterDir) -> StockMinion {
    let (tools, minion) =
        (dir.tools(VERSION), StockMinion::start(VERSION, dir.minion("host")).await);
    eventually("the resources to be registered", async || {
        tools.salt(&["*", "test.ping"]).await == json!({"host": true, "lamp": true, "fan": true})
    })
    .await;
    let run = tools.run("salt", &["*", "cmd.run", "echo ahoj"]).await.json();
    assert_eq!(run["host"], "ahoj");
    assert!(run["lamp"].is_string() && run["fan"].is_string(), "{run}");

    let cases: [(&[&str], &[&str]); 5] = [
        (&["lamp"], &["lamp"]),
        (&["-L", "fan,host"], &["fan", "host"]),
        (&["-C", "T@dummy"], &["fan", "lamp"]),
        (&["-C", "T@dummy:fan"], &["fan"]),
        (&["-G", "resource_id:lamp"], &["lamp"]),
    ];
    for (target, expected) in cases {
        let args = [target, &["test.ping"]].concat();
        assert_eq!(who_returns(&tools, &args).await, expected, "{target:?}");
    }

    // This user may run states on the resource, and not on its minion.
    let (mut salt, file) = (VERSION.command("salt"), minion.dir().path().join("touched"));
    salt.env("SUDO_USER", "nobody").arg("-c").arg(dir.path()).arg("--out=json");
    salt.args(["lamp", "state.single", "file.touch"]).arg(format!("name={}", file.display()));
    let output = testkit::Process::spawn(&mut salt).output().await;
    assert!(output.json().get("lamp").is_some() && !file.exists(), "{output}");
    minion
}

/// On TCP, a job reaches only the minions that the master picks for it.
async fn under_full_master() {
    let dir = master_dir(Transport::Tcp);
    let _master = super::full_master(VERSION, &dir).await;
    let _minion = work(&dir).await;
    // A minion runs this only for itself, so nobody waits for its resources.
    assert_eq!(dir.tools(VERSION).salt(&["*", "saltutil.running"]).await, json!({"host": []}));
}

async fn under_a_stock_master() {
    let master = StockMaster::start(VERSION, master_dir(Transport::ZeroMq)).await;
    work(master.dir()).await;
}

testkit::stock_test!(each_resource_returns_and_can_be_targeted, under_full_master());
testkit::stock_test!(a_stock_master_does_the_same, under_a_stock_master());
