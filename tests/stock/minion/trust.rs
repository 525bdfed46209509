use std::fs;

use saltstack_sdk::Session;
use saltstack_sdk::keys::PrivateKey;
use saltstack_sdk::minion::{SignInErrorKind, StartError};
use testkit::{Log, MasterDir, StockMaster, Transport, Version, json};

use super::*;

/// A master with a key pair of its own, whose pillar names it.
fn signed_master(transport: Transport, signing_key: &PrivateKey, name: &str) -> MasterDir {
    let dir = MasterDir::new(transport).with(json!({"master_sign_pubkey": true}));
    dir.write("pki/master_sign.pem", signing_key.to_pem().as_bytes());
    dir.write("pki/master_sign.pub", signing_key.public_key().to_pem());
    dir.write("pillar/top.sls", "base: {'*': [site]}");
    dir.write("pillar/site.sls", format!("master: {name}"));
    dir
}

/// A stock minion in this place signs in again whenever it turns to the other master.
async fn masters_with_distinct_signed_keys_are_served_at_once_or_in_turn(version: Version) {
    let _log = Log::capture();
    let transport = if version == Version::V3007 { Transport::Tcp } else { Transport::ZeroMq };
    let signing_key = PrivateKey::generate(2048).unwrap();
    let [a, b] = ["a", "b"].map(|name| signed_master(transport, &signing_key, name));
    // The second master holds only a signature that was made in advance.
    let own = PrivateKey::generate(2048).unwrap();
    b.write("pki/master.pem", own.to_pem().as_bytes());
    b.write("pki/master.pub", own.public_key().to_pem());
    let signed = b.tools(version).spawn("salt-key", &["--gen-signature"]);
    signed.output().await.success();
    b.set(json!({"master_use_pubkey_signature": true}));

    let dir = a.minion("web1").with(json!({
        "master": ([&a, &b].map(|master| format!("127.0.0.1:{}", master.ret_port()))),
        "verify_master_pubkey_sign": true,
        "always_verify_signature": true,
    }));
    dir.write("pki/master_sign.pub", signing_key.public_key().to_pem());
    let (a, b) = tokio::join!(StockMaster::start(version, a), StockMaster::start(version, b));
    let key_of =
        |master: &StockMaster| fs::read(master.dir().pki_dir().join("master.pub")).unwrap();
    assert_ne!(key_of(&a), key_of(&b));

    let (minion, mut events) = start(config(&dir)).await;
    assert_ne!(connected(&mut events).await, connected(&mut events).await);
    let pillar = ["web1", "pillar.items"];
    let (from_a, from_b) = tokio::join!(a.salt(&pillar), b.salt(&pillar));
    assert_eq!(from_a, json!({"web1": {"master": "a"}}));
    assert_eq!(from_b, json!({"web1": {"master": "b"}}));
    for (session, name) in (0..3).flat_map(|_| minion.sessions().zip(["a", "b"])) {
        assert_eq!(session.pillar::<Map>().await.unwrap(), Map::new().with("master", name));
    }
    let news = news(&mut events);
    assert!(news.is_empty(), "{news:?}");
    for master in [&a, &b] {
        assert_eq!(master.process().lines_with("Authentication accepted from web1").len(), 1);
    }
    drop(minion);

    dir.set(json!({"master_type": "failover", "master_alive_interval": 1}));
    let (_minion, mut events) = start(config(&dir)).await;
    assert_eq!(connected(&mut events).await, a.dir().ret_port());
    a.stop().await;
    assert_eq!(connected(&mut events).await, b.dir().ret_port());
    assert_eq!(b.salt(&pillar).await, json!({"web1": {"master": "b"}}));
}

async fn a_strict_master_is_served_from_acceptance_through_rotation(version: Version) {
    let _log = Log::capture();
    let algorithms = json!({
        "encryption_algorithm": "OAEP-SHA224",
        "signing_algorithm": "PKCS1v15-SHA224",
    });
    let dir = MasterDir::new(Transport::ZeroMq).with(algorithms.clone()).with(json!({
        "auto_accept": false,
        "publish_signing_algorithm": "PKCS1v15-SHA224",
        "require_minion_sign_messages": true,
        "drop_messages_signature_fail": true,
        "zmq_filtering": true,
        "loop_interval": 1,
    }));
    let master = StockMaster::start(version, dir).await;
    let prints = master.salt_key(&["--finger-all"]).await;
    let finger =
        &prints["local"].as_object().unwrap().iter().find(|(name, _)| name.ends_with(".pub"));
    let dir = master.dir().minion("web1").with(algorithms).with(json!({
        "master_finger": finger.unwrap().1,
        "minion_sign_messages": true,
        "zmq_filtering": true,
    }));
    let (minion, mut events) = start(config(&dir)).await;
    let refusal = next(&mut events, |event| match event {
        MinionEvent::SignInFailed(error) => Some(error.kind()),
        _ => None,
    });
    assert_eq!(refusal.await, SignInErrorKind::Pending);
    let keys = master.dir().pki_dir();
    fs::copy(keys.join("minions_pre/web1"), keys.join("minions/other")).unwrap();
    master.salt_key(&["--accept", "web1"]).await;
    connected(&mut events).await;
    assert_eq!(master.salt(&["web1", "test.ping"]).await, json!({"web1": true}));

    let mut unsigned = config(&dir);
    unsigned.minion_sign_messages = false;
    let jid = "20260101000000000001".parse().unwrap();
    let mut job_return = saltstack_sdk::commands::JobReturn::new(jid, "ok");
    job_return.fields.insert("fun", "test.echo");
    let unsigned = Session::connect(unsigned).await.unwrap();
    unsigned.call(job_return.clone()).await.expect_err("the master checks signatures");
    minion.session().unwrap().call(job_return).await.unwrap();

    let mut wrong = config(&dir);
    wrong.master_finger = Some(["00"; 32].join(":").parse().unwrap());
    let error = Session::connect(wrong).await.unwrap_err();
    assert!(matches!(&error, StartError::SignIn(e) if e.kind() == SignInErrorKind::Untrusted));

    master.salt_key(&["--delete", "other"]).await;
    let request = master.dir().cachedir().join(".dfn");
    testkit::eventually("the rotation", async || !request.exists()).await;
    assert_eq!(master.salt(&["web1", "test.ping"]).await, json!({"web1": true}));
    let news = news(&mut events);
    assert!(matches!(news[..], [MinionEvent::SignedIn { .. }]), "{news:?}");
}

async fn a_protocol_2_master_needs_the_setting(transport: Transport) {
    let _log = Log::capture();
    let dir = MasterDir::new(transport);
    dir.write("pillar/top.sls", "base: {'*': [site]}");
    dir.write("pillar/site.sls", "rack: 7");
    let master = StockMaster::start(Version::V3007_1, dir).await;
    let dir = master.dir().minion("web1");
    let error = Session::connect(config(&dir)).await.unwrap_err().to_string();
    assert!(error.contains("speaks protocol 2, but minimum_auth_version is 3"), "{error}");

    dir.set(json!({"minimum_auth_version": 2}));
    let (minion, mut events) = start(config(&dir)).await;
    connected(&mut events).await;
    minion.session().unwrap().fire_event("myco/hello", &1).await.unwrap();
    assert_eq!(master.salt(&["web1", "pillar.items"]).await, json!({"web1": {"rack": 7}}));
}

testkit::versions!(
    masters_with_distinct_signed_keys_are_served_at_once_or_in_turn,
    a_strict_master_is_served_from_acceptance_through_rotation,
);
mod a_protocol_2_master_needs_the_setting {
    testkit::stock_test!(
        zeromq,
        super::a_protocol_2_master_needs_the_setting(testkit::Transport::ZeroMq)
    );
    testkit::stock_test!(
        tcp,
        super::a_protocol_2_master_needs_the_setting(testkit::Transport::Tcp)
    );
}
