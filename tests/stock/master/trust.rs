use std::fs;

use saltstack_sdk::keys;

use super::*;

/// The minion verifies every publish and every key, so it follows only by the old pair's word.
async fn a_minion_follows_a_new_key_pair(version: Version, transport: Transport) {
    let _log = Log::capture();
    let precomputed = transport == Transport::Tcp;
    let dir = MasterDir::new(transport)
        .with(json!({"master_sign_pubkey": true, "master_use_pubkey_signature": precomputed}));
    let config = MasterConfig::load(dir.path()).unwrap();
    let signing_key = keys::load_or_create_signing_key(&config).await.unwrap();
    keys::sign_master_key(&config, &signing_key).await.unwrap();
    let master = builder(&dir).start().await.unwrap();
    let mut events = master.events();

    let options = json!({"verify_master_pubkey_sign": true, "always_verify_signature": true, "sign_pub_messages": true});
    let minion_dir = dir.minion("web1").with(options);
    minion_dir.write("pki/master_sign.pub", signing_key.public_key().to_pem());
    let minion = StockMinion::spawn(version, minion_dir);
    started(&mut events, "web1").await;
    assert_eq!(run(&master, ping("web1")).await, true);

    let before = master.public_key();
    master.replace_key_pair(None).await.unwrap();
    assert_ne!(master.public_key(), before);
    let pin = minion.dir().pki_dir().join("minion_master.pub");
    let pinned = || keys::PublicKey::from_pem(&fs::read_to_string(&pin).ok()?).ok();
    eventually("the new key to be pinned", async || pinned() == Some(master.public_key())).await;
    wait_for_minion(&master, "web1").await;
    let pillar = Job::new(Target::glob("web1"), "saltutil.refresh_pillar").kwarg("wait", true);
    assert_eq!(run(&master, pillar).await, true);
}

/// Stock Salt admits the first id, and nobody can then target it.
async fn an_id_with_a_byte_order_mark_is_refused_while_others_are_served(version: Version) {
    let log = Log::capture();
    let dir = MasterDir::new(Transport::ZeroMq).with(json!({"publish_session": 10}));
    let master = builder(&dir).start().await.unwrap();
    let mut events = master.events();
    let odd_dir = dir.minion("odd");
    odd_dir.write("minion.d/id.conf", r#"id: "\ufeffwin1""#);
    let odd = StockMinion::spawn(version, odd_dir);
    let _ordinary = StockMinion::spawn(version, dir.minion("žluťoučký"));

    odd.process().wait_for_line("has rejected this minion's public key").await;
    assert!(log.has(r#"invalid minion id "\u{feff}win1""#));
    started(&mut events, "žluťoučký").await;
    assert_eq!(master.keys().list().len(), 1);

    let rotation =
        async { while !matches!(events.next().await, Some(MasterEvent::PublishKeyRotated)) {} };
    within("a rotation by time", rotation).await;
    wait_for_minion(&master, "žluťoučký").await;
}

async fn a_protocol_2_minion_is_refused() {
    let log = Log::capture();
    let dir = MasterDir::new(Transport::ZeroMq);
    let master = builder(&dir).start().await.unwrap();
    let _minion = StockMinion::spawn(Version::V3007_1, dir.minion("old"));
    log.wait_for("3006.12, 3007.4").await;
    assert!(master.keys().list().is_empty());
}

testkit::matrix!(a_minion_follows_a_new_key_pair);
testkit::versions!(an_id_with_a_byte_order_mark_is_refused_while_others_are_served);
testkit::stock_test!(a_protocol_2_minion_is_refused_by_name, a_protocol_2_minion_is_refused());
