//! Options whose effect shows in a running master or minion.

use std::process::Command;

use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::{Map, Minion, Value};
use testkit::{MasterDir, Process, Transport, Version, json, within};

async fn salt_works_without_salt_release(version: Version) {
    let dir = MasterDir::new(Transport::Tcp).with(json!({"salt_release": null}));
    let mut command = Command::new(testkit::example("full_master"));
    command.arg("-c").arg(dir.path()).env("PATH", version.bin("salt").parent().unwrap());
    let master = Process::spawn(&mut command);
    master.wait_for_line("listening").await;
    assert_eq!(master.lines_with(&format!("version=\"{}\"", version.number())).len(), 1);

    let minion_dir = dir.minion("web1");
    let minion = Minion::builder(MinionConfig::load(minion_dir.path()).unwrap());
    let minion = minion.start().await.unwrap();
    within("the minion to connect", minion.connected()).await.unwrap();
    let answer = dir.tools(version).salt(&["web1", "test.ping"]).await;
    assert_eq!(answer, json!({"web1": true}));
}

testkit::stock_test!(
    an_installed_3006_is_followed,
    salt_works_without_salt_release(Version::V3006)
);
testkit::stock_test!(
    an_installed_3007_is_followed,
    salt_works_without_salt_release(Version::V3007)
);

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn grains_are_merged_and_hidden_as_in_salt() {
    let own = json!({
        "t_merged": {"a": {"own": 1}, "list": [1]}, "t_fixed": {"own": 1}, "t_secret1": 1, "t_key": 1,
    });
    for is_deep in [false, true] {
        let dir = MasterDir::new(Transport::Tcp).minion("web1").with(json!({
            "grains_deep_merge": is_deep,
            "grains_blacklist": ["t_secret*", "t_k.y"],
            "grains": {"t_fixed": {"option": 1}, "t_secret3": 3},
        }));
        dir.write("grains", "t_merged: {a: {file: 1}, list: [2]}\nt_secret2: 2\nt_keys: 2");
        dir.write("modules/custom.py", format!("def own():\n    return {own}"));
        dir.set(json!({"grains_dirs": [dir.path().join("modules")]}));
        let mut stock = dir.tools(Version::V3008).salt_call(&["--local", "grains.items"]).await;
        let stock = stock.as_object_mut().unwrap();
        stock.retain(|name, _| name.starts_with("t_"));
        stock.insert("id".into(), "web1".into());

        let own = Value::encode(&own).unwrap().into_map().unwrap();
        let builder = Minion::builder(MinionConfig::load(dir.path()).unwrap()).grains(own);
        let minion = builder.start().await.unwrap();
        assert_eq!(json!(*minion.grains()), json!(stock));

        minion.set_grains(Map::new().with("t_key", 1).with("t_role", "web"));
        let configured = json!({
            "t_fixed": {"option": 1}, "t_secret3": 3, "t_keys": 2,
            "t_merged": {"a": {"file": 1}, "list": [2]}, "t_role": "web", "id": "web1",
        });
        assert_eq!(json!(*minion.grains()), configured);
    }
}
