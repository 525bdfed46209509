//! What keeps a master from starting, and what does not.

use super::*;

async fn refusal(config: MasterConfig) -> String {
    Master::builder(config).salt_modules().start().await.unwrap_err().to_string()
}

#[test]
fn each_option_that_needs_python_is_named() {
    for (options, needs) in [
        (
            json!({"pillar_cache": true, "reactor": [], "peer_run": {".*": ["match.compound_matches"]}}),
            &[][..],
        ),
        (
            json!({"ext_pillar": [{"git": "sdb://vault/git"}], "renderer": "mako|yaml"}),
            &["ext_pillar", "renderer"],
        ),
        (
            json!({"fileserver_backend": ["roots", "git"], "master_tops": {"a": 1}}),
            &["master_tops", "fileserver_backend"],
        ),
        (
            json!({"external_auth": {"pam": {}}, "peer_run": {".*": ["vault.*"]}}),
            &["external_auth", "peer_run"],
        ),
        (
            json!({"master_job_cache": "mysql", "engines": ["slack"]}),
            &["engines", "master_job_cache"],
        ),
    ] {
        let dir = MasterDir::new(Transport::ZeroMq).with(options);
        assert_eq!(
            SaltModules::from_config(&MasterConfig::load(dir.path()).unwrap()).unwrap().needed_by(),
            needs
        );
    }
}

async fn refusals() {
    let dir = site(Version::V3008).with(json!({"reactor": [{"a": ["b.sls"]}]}));
    let mut config = config(Version::V3008, &dir);
    let without_salt = Version::V3008.python().canonicalize().unwrap();
    let said = refusal({
        let mut config = config.clone();
        config.options.set("salt_python", without_salt.to_str().unwrap());
        config
    });
    let said = said.await;
    assert!(
        said.contains("Python for `reactor`") && said.contains("No module named 'salt'"),
        "{said}"
    );

    for (name, value, cause) in [
        ("fileserver_backend", "nofs", "back end nofs cannot be loaded"),
        ("master_job_cache", "nowhere", "nowhere.prep_jid"),
        ("salt_python", "python3", "option `salt_python`: expected"),
        ("salt_module_timeout", "0", "option `salt_module_timeout`: expected"),
    ] {
        config.options.set(name, value);
        let said = refusal(config.clone()).await;
        assert!(said.contains(cause), "{said}");
        config = MasterConfig::load(dir.path()).unwrap();
    }
}

testkit::stock_test!(a_master_says_why_it_cannot_run_the_plug_ins, refusals());

async fn stock_starts_on_tcp_after_ours_was_killed(version: Version) {
    let dir = site(version).with(json!({"transport": "tcp"}));
    full_master(version, &dir).await.crash().await;
    let stock = testkit::StockMaster::start(version, dir.clone()).await;
    let _minion = answering_minion(&dir).await;
    let answered =
        async || stock.run("salt", &["web1", "test.echo"]).await.stdout.contains("answered");
    eventually("a job to go out", answered).await;
}

testkit::versions!(stock_starts_on_tcp_after_ours_was_killed);
