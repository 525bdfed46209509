use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::master::Outcome;
use saltstack_sdk::{Jid, Job, Map, Master, Target, Transport, Value};
use testkit::{DEADLINE, MasterDir, json, within};

use super::peer::{Peer, builder, command, config};

/// `host` is assigned `lamp` by name, and `host` and `other` may both discover switches.
async fn start(config: MasterConfig) -> Master {
    let builder = builder(config).pillar(async |request| {
        Ok(match request.minion().as_str() {
            "host" => json!({"resources": {"dummy": {"resource_ids": ["lamp"]}, "switch": {}}}),
            "other" => json!({"resources": {"dummy": {}, "switch": {}}}),
            "gw1" => json!({"resources": {"ssh": {"hosts": {"db1": {}}}}}),
            "gw2" => json!({"resources": {"ssh": {"hosts": {"db2": {}}}}}),
            _ => json!({}),
        })
    });
    builder.start().await.unwrap()
}

async fn join(master: &Master, id: &str) -> Peer {
    let peer = Peer::join(master, id).await;
    peer.pillar(Map::new()).await;
    peer
}

async fn register(peer: &Peer, resources: testkit::Value) {
    let grains = Value::encode(&json!({"dummy:lamp": {"room": "hall"}})).unwrap();
    let load = command("_register_resources").with("resources", Value::encode(&resources).unwrap());
    assert_eq!(peer.call(load.with("resource_grains", grains)).await, Ok(true.into()));
}

async fn returns_for(peer: &Peer, jid: &Jid, resource: &str) -> bool {
    let load = command("_return").with("jid", jid).with("return", resource);
    peer.call(load.with("resource_id", resource)).await.unwrap().is_nil()
}

async fn matched(master: &Master, target: Target) -> testkit::Value {
    json!(master.select(&target).await.unwrap().matched)
}

#[tokio::test]
async fn a_job_has_one_outcome_for_the_minion_and_one_for_each_resource() {
    let master = start(config(Transport::Tcp)).await;
    let host = join(&master, "host").await;
    register(&host, json!({"dummy": ["lamp"], "switch": ["sw1"]})).await;
    let mut outcomes = master.publish(Job::new(Target::glob("h*"), "cmd.run")).await.unwrap();
    let jid = outcomes.jid().clone();
    for resource in ["lamp", "lamp", "sw1"] {
        assert!(returns_for(&host, &jid, resource).await);
    }
    host.answer(&jid, "host").await;
    let mut seen = Vec::new();
    while let Some(outcome) = within("an outcome", outcomes.next()).await {
        let Outcome::Returned(returned) = outcome else { panic!("{outcome:?}") };
        seen.push(json!([returned.minion, returned.result.value]));
    }
    assert_eq!(json!(seen), json!([["lamp", "lamp"], ["sw1", "sw1"], ["host", "host"]]));
}

#[tokio::test]
async fn a_minion_cannot_claim_another_minions_id_or_resource() {
    for minion_data_cache in [true, false] {
        let mut config = config(Transport::Tcp);
        config.minion_data_cache = minion_data_cache;
        let (master, jid) = (start(config).await, "1".parse().unwrap());
        let [host, other, plain] = [
            join(&master, "host").await,
            join(&master, "other").await,
            join(&master, "plain").await,
        ];
        // `other` is first for `lamp`, which the pillar assigns to `host`.
        register(&other, json!({"dummy": ["lamp"]})).await;
        register(&host, json!({"dummy": ["lamp"], "switch": ["sw1"]})).await;
        register(&other, json!({"dummy": ["lamp"], "switch": ["sw1", "sw2", "plain", "../x"]}))
            .await;
        register(&plain, json!({"switch": ["sw3"]})).await;

        assert_eq!(matched(&master, Target::glob("o*")).await, json!(["other", "sw2"]));
        assert_eq!(matched(&master, Target::glob("p*")).await, json!(["plain"]));
        for name in ["lamp", "sw1", "plain", "host", "unheard-of"] {
            assert!(!returns_for(&other, &jid, name).await, "{name}");
        }
        assert!(returns_for(&host, &jid, "lamp").await && returns_for(&other, &jid, "sw2").await);
        join(&master, "sw2").await;
        assert!(!returns_for(&other, &jid, "sw2").await);
    }
}

#[tokio::test]
async fn resources_outlive_a_restart_but_not_their_minions_key() {
    let dir = MasterDir::new(testkit::Transport::Tcp);
    let restart = async |master: Master| {
        master.shutdown(DEADLINE).await;
        start(MasterConfig::load(dir.path()).unwrap()).await
    };
    let master = start(MasterConfig::load(dir.path()).unwrap()).await;
    register(&join(&master, "host").await, json!({"dummy": ["lamp"], "switch": ["sw1"]})).await;
    let master = restart(master).await;
    assert_eq!(
        matched(&master, Target::compound("T@switch or G@room:hall")).await,
        json!(["lamp", "sw1"])
    );
    assert_eq!(matched(&master, Target::compound("not host")).await, json!([]));

    master.keys().delete(&"host".parse().unwrap()).await.unwrap();
    join(&master, "host").await;
    assert_eq!(matched(&master, Target::glob("*")).await, json!(["host"]));
    assert_eq!(matched(&restart(master).await, Target::glob("*")).await, json!(["host"]));
}

#[tokio::test]
async fn where_a_pillar_lists_the_ids_of_a_type_a_minion_gets_no_others() {
    let master = start(config(Transport::Tcp)).await;
    let gw1 = join(&master, "gw1").await;
    register(&gw1, json!({"ssh": ["db1", "db2"]})).await;
    assert!(!returns_for(&gw1, &"1".parse().unwrap(), "db2").await);
    register(&join(&master, "gw2").await, json!({"ssh": ["db2"]})).await;
    assert_eq!(matched(&master, Target::glob("*1")).await, json!(["db1", "gw1"]));
    assert_eq!(matched(&master, Target::glob("*2")).await, json!(["db2", "gw2"]));
}

#[tokio::test]
async fn above_syndics_a_minion_gets_only_the_ids_in_its_pillar() {
    let mut config = config(Transport::Tcp);
    config.order_masters = true;
    let master = start(config).await;
    register(&join(&master, "host").await, json!({"dummy": ["lamp"], "switch": ["below"]})).await;
    assert_eq!(matched(&master, Target::glob("*")).await, json!(["host", "lamp"]));
}

#[tokio::test]
async fn a_state_for_a_list_of_resources_never_goes_out_as_one_that_their_minion_would_run() {
    let master = start(config(Transport::Tcp)).await;
    let (host, _plain) = (join(&master, "host").await, join(&master, "plain").await);
    register(&host, json!({"dummy": ["lamp"], "switch": ["sw1", "x or plain"]})).await;
    let mut jobs = host.subscribe(&master).await;
    for (ids, function, expected) in [
        (["sw1", "lamp"], "state.apply", Target::compound("T@dummy:lamp or T@switch:sw1")),
        (["host", "lamp"], "state.apply", Target::list(["host", "lamp"])),
        (["plain", "lamp"], "test.ping", Target::list(["plain", "lamp"])),
    ] {
        master.publish(Job::new(Target::list(ids), function)).await.unwrap();
        assert_eq!(host.open(&jobs.next().await).unwrap().target, expected);
    }
    let mixed = master.publish(Job::new(Target::list(["plain", "lamp"]), "state.apply")).await;
    assert!(matches!(mixed, Err(saltstack_sdk::master::PublishError::Refused(_))));
    assert_eq!(matched(&master, Target::list(["x or plain"])).await, json!([]));
}

/// The sample never changes: it is what a master of the first release with resources stored.
#[tokio::test]
async fn the_sample_of_format_1_opens() {
    let dir = MasterDir::new(testkit::Transport::Tcp);
    dir.write("pki/minions/host", super::peer::key(1).public_key().to_pem());
    dir.write("cache/sdk-resources/host", include_bytes!("samples/resources-1"));
    let master = start(MasterConfig::load(dir.path()).unwrap()).await;
    assert_eq!(matched(&master, Target::glob("*")).await, json!(["host", "lamp", "sw1"]));
    assert_eq!(matched(&master, Target::grain("room:hall")).await, json!(["lamp"]));
    assert_eq!(matched(&master, Target::compound("T@switch")).await, json!(["sw1"]));
}
