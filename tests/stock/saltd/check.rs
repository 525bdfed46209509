//! `saltd check` beside a running stock master.

use testkit::{Process, Value, Version, json};

use super::Site;

async fn check(site: &Site, flags: &[&str]) -> (Option<i32>, Vec<Value>) {
    let mut command = site.version.beside(testkit::saltd_program());
    command.args(["check", "--json", "-c"]).arg(site.master.dir().path()).args(flags);
    let output = Process::spawn(&mut command).output().await;
    let mut findings = output.json()["findings"].as_array().unwrap().clone();
    let asks_for_python =
        findings.iter().any(|it| it["text"].to_string().contains("add --run-python"));
    assert_eq!(asks_for_python, flags.is_empty(), "{findings:?}");
    // Salt's own log adds some, at its own pace.
    findings.retain(|it| it["kind"] != "warning");
    (output.status.code(), findings.iter().map(|it| json!([it["kind"], it["minions"]])).collect())
}

async fn check_compiles_the_pillar_of_each_minion_that_stock_has_cached(version: Version) {
    let site = Site::start(version, |dir| {
        dir.set(json!({"salt_release": null}));
        dir.write("pillar/top.sls", "base: {'role:db': [{match: grain}, in_python], '*': [plain]}");
        dir.write("pillar/plain.sls", "role: {{ grains.role }}");
        dir.write("pillar/in_python.sls", "#!py\ndef run():\n    return {'a': 1}\n");
    })
    .await;
    for (id, role) in [("db1", "db"), ("web1", "web")] {
        let dir = site.master.dir().minion(id).with(json!({"grains": {"role": role}}));
        let config = saltstack_sdk::config::MinionConfig::load(dir.path()).unwrap();
        let connect = async || saltstack_sdk::Session::connect(config.clone()).await.ok();
        testkit::eventually_some("a sign-in", connect).await.pillar::<Value>().await.unwrap();
    }
    let fine = vec![json!(["python", ["db1"]]), json!(["ok", ["web1"]])];
    assert_eq!(check(&site, &["--run-python"]).await, (Some(0), fine.clone()));

    site.master.dir().write("pillar/in_python.sls", "#!py\ndef run():\n    raise ValueError\n");
    assert_eq!(check(&site, &[]).await, (Some(0), fine));
    let broken = vec![json!(["failed", ["db1"]]), json!(["ok", ["web1"]])];
    assert_eq!(check(&site, &["--run-python"]).await, (Some(1), broken));
}

testkit::versions!(check_compiles_the_pillar_of_each_minion_that_stock_has_cached);
