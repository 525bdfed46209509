//! Stock `salt-key` on one member of a cluster.

use saltstack_sdk::Master;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::keys::KeyState::{self, Accepted, Denied, Pending, Rejected};
use saltstack_sdk::keys::{KeyRecord, PrivateKey};
use saltstack_sdk::services::SaltTools;
use testkit::Transport::ZeroMq;
use testkit::{DEADLINE, Log, MasterDir, Nats, Relay, Version, eventually, json};

testkit::versions!(salt_key_on_a_member_takes_effect_on_the_whole_cluster);

async fn salt_key_on_a_member_takes_effect_on_the_whole_cluster(version: Version) {
    let (nats, log) = (Nats::start("").await, Log::capture());
    let relay = Relay::start(nats.port()).await;
    let [dir, other_dir] = [relay.port(), nats.port()].map(|port| {
        MasterDir::new(ZeroMq).with(json!({
            "salt_release": version.number().split('.').next(),
            "nats_cluster": {
                "name": "prod", "servers": format!("nats://127.0.0.1:{port}"),
                "secret": "5e".repeat(32), "replicas": 1, "found": true, "timeout": 60,
            },
        }))
    });
    let start = async |dir: &MasterDir| {
        let config = MasterConfig::load(dir.path()).unwrap();
        let tools = SaltTools::from_config(&config).unwrap();
        Master::builder(config).service(tools).start().await.unwrap()
    };
    let pairs = [(); 2].map(|()| PrivateKey::generate(2048).unwrap());
    // A name that ends in 2 stands for the second key of its id.
    let records = |keys: &[(&str, KeyState)]| -> Vec<_> {
        let record = |&(name, state): &(&str, KeyState)| {
            let key = pairs[usize::from(name.ends_with('2'))].public_key().clone();
            KeyRecord::new(name.trim_end_matches('2').parse().unwrap(), state, key)
        };
        keys.iter().map(record).collect()
    };
    let other = start(&other_dir).await;
    let put = async |keys: &[(&str, KeyState)]| {
        for record in records(keys) {
            other.keys().put(record).await.unwrap();
        }
    };
    let has = async |member: &Master, keys: &[(&str, KeyState)]| {
        eventually(&format!("{keys:?}"), async || member.keys().list() == records(keys)).await;
    };
    let salt_key = async |args: &[&str]| {
        dir.tools(version).run("salt-key", &[&["--yes"], args].concat()).await.success();
    };
    let file =
        async |name: &str| eventually(name, async || dir.pki_dir().join(name).exists()).await;

    put(&[("a", Pending), ("b", Pending), ("c", Accepted), ("c2", Denied), ("d", Rejected)]).await;
    let member = start(&dir).await;
    file("minions_rejected/d").await;
    salt_key(&["-a", "a"]).await;
    has(
        &other,
        &[("a", Accepted), ("b", Pending), ("c", Accepted), ("c2", Denied), ("d", Rejected)],
    )
    .await;
    salt_key(&["-R"]).await;
    has(
        &other,
        &[("a", Accepted), ("b", Rejected), ("c", Accepted), ("c2", Denied), ("d", Rejected)],
    )
    .await;
    salt_key(&["-A", "--include-all", "--include-denied"]).await;
    has(&other, &[("a", Accepted), ("b", Accepted), ("c2", Accepted), ("d", Accepted)]).await;

    relay.refuse();
    salt_key(&["-d", "a"]).await;
    salt_key(&["-r", "b", "--include-accepted"]).await;
    let rest = [("b", Rejected), ("c2", Accepted), ("d", Accepted)];
    has(&member, &rest).await;
    assert_eq!(other.keys().get("a").map(|key| key.state()), Some(Accepted));
    relay.restore();
    has(&other, &rest).await;

    put(&[("d2", Denied), ("e", Pending)]).await;
    file("minions_pre/e").await;
    member.shutdown(DEADLINE).await;
    salt_key(&["-d", "d"]).await;
    salt_key(&["-a", "e"]).await;
    let _member = start(&dir).await;
    has(&other, &[("b", Rejected), ("c2", Accepted), ("e", Accepted)]).await;

    put(&[("e2", Denied), ("f", Pending)]).await;
    file("minions_pre/f").await;
    salt_key(&["-D"]).await;
    has(&other, &[]).await;
    assert!(!log.has("the cluster keeps"));
}
