//! Our key files under stock Salt, and its files under us.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use saltstack_sdk::Minion;
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::keys::KeyState::{Accepted, Denied, Pending, Rejected};
use saltstack_sdk::keys::{self, FingerprintForm, KeyRecord, PrivateKey, PublicKey};
use testkit::{MinionDir, StockMaster};

use super::*;

testkit::versions!(
    salt_key_works_beside_us,
    we_take_over_a_stock_master,
    stock_takes_over_our_master,
    a_stock_key_cache_hides_no_new_minion
);

fn new_key() -> PublicKey {
    PrivateKey::generate(2048).unwrap().public_key().clone()
}

fn key_in(folder: &Path, name: &str) -> PublicKey {
    PublicKey::from_pem(&fs::read_to_string(folder.join(name)).unwrap()).unwrap()
}

fn names(folder: &Path) -> std::collections::BTreeSet<std::ffi::OsString> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

/// Has our minion sign in once with the files in `dir`, and make those that are missing.
async fn sign_in(dir: &MinionDir) {
    let minion = Minion::builder(MinionConfig::load(dir.path()).unwrap()).start().await.unwrap();
    within("our minion to connect", minion.connected()).await.unwrap();
    minion.shutdown(Duration::from_secs(5)).await;
}

async fn salt_key_works_beside_us(version: Version) {
    let dir = MasterDir::new(Transport::ZeroMq).with(json!({"auto_accept": false}));
    let (tools, master, key) =
        (dir.tools(version), builder(&dir).start().await.unwrap(), new_key());
    let keys = master.keys();
    for (name, state) in [("a", Pending), ("b", Pending), ("c", Pending), ("c", Denied)] {
        let key = if state == Denied { new_key() } else { key.clone() };
        keys.put(KeyRecord::new(name.parse().unwrap(), state, key)).await.unwrap();
    }
    keys.reject(&"b".parse().unwrap()).await.unwrap();
    let listed = json!({
        "minions": [], "minions_pre": ["a", "c"], "minions_rejected": ["b"], "minions_denied": ["c"],
    });
    assert_eq!(tools.salt_key(&["--list-all"]).await, listed);

    let state = |name: &str| keys.get(name).map(|record| record.state());
    tools.salt_key(&["--accept", "a"]).await;
    eventually("acceptance", async || state("a") == Some(Accepted)).await;
    let printed = tools.salt_key(&["--finger", "a"]).await;
    let form = if version == Version::V3008 { FingerprintForm::Pem } else { FingerprintForm::Body };
    assert_eq!(printed["minions"]["a"], key.fingerprint(form).to_string());

    keys.accept(&"b".parse().unwrap()).await.unwrap();
    keys.accept(&"c".parse().unwrap()).await.unwrap();
    let removals = [
        (["--include-accepted", "--reject", "a"], Some(Rejected)),
        (["--yes", "--delete", "b"], None),
    ];
    for (args, left) in removals {
        let mut events = master.events();
        tools.run("salt-key", &[&["--yes"], &args[..]].concat()).await.success();
        eventually("the removal", async || state(args[2]) == left).await;
        eventually("the request to rotate", async || !dir.cachedir().join(".dfn").exists()).await;
        master.publish(ping("c")).await.unwrap();
        let rotation =
            async { while !matches!(events.next().await, Some(MasterEvent::PublishKeyRotated)) {} };
        within("a rotation", rotation).await;
    }
}

async fn we_take_over_a_stock_master(version: Version) {
    let dir = MasterDir::new(Transport::ZeroMq);
    let minion_dir = dir.minion("web1").with(json!({"verify_master_pubkey_sign": true}));

    // Stock makes the master's pair, the signing key and the signature.
    let mut stock = StockMaster::start(version, dir.clone()).await;
    stock.stop().await;
    stock.run("salt-key", &["--gen-signature", "--auto-create"]).await.success();
    dir.set(json!({"master_sign_pubkey": true, "master_use_pubkey_signature": true}));
    let (first, before) = (key_in(&dir.pki_dir(), "master.pub"), names(&dir.pki_dir()));
    minion_dir.write("pki/master_sign.pub", key_in(&dir.pki_dir(), "master_sign.pub").to_pem());

    // We make the minion's files, accept it, and give the master a new pair.
    let master = builder(&dir).start().await.unwrap();
    assert_eq!(master.public_key(), first);
    sign_in(&minion_dir).await;
    let minion_key = key_in(&minion_dir.pki_dir(), "minion.pub");
    assert_eq!(key_in(&minion_dir.pki_dir(), "minion_master.pub"), first);
    master.replace_key_pair(None).await.unwrap();
    let second = master.public_key();
    assert_ne!(second, first);
    master.shutdown(Duration::from_secs(5)).await;
    assert_eq!(names(&dir.pki_dir()), before);

    dir.set(json!({"auto_accept": false}));
    stock.restart().await;
    let _minion = StockMinion::start(version, minion_dir.clone()).await;
    stock.wait_for_minion("web1").await;
    assert_eq!(key_in(&minion_dir.pki_dir(), "minion_master.pub"), second);
    assert_eq!(key_in(&minion_dir.pki_dir(), "minion.pub"), minion_key);
}

async fn stock_takes_over_our_master(version: Version) {
    let signed = json!({"master_sign_pubkey": true, "master_use_pubkey_signature": true});
    let dir = MasterDir::new(Transport::ZeroMq).with(signed);
    let minion_dir = dir.minion("web1").with(json!({"verify_master_pubkey_sign": true}));
    let mode = |name| fs::metadata(dir.pki_dir().join(name)).unwrap().permissions().mode() & 0o777;
    let modes = || ["", "master.pem", "minions", "minions_pre"].map(mode);

    // We make the master's pair, the signing key and the signature.
    let config = MasterConfig::load(dir.path()).unwrap();
    let signer = keys::load_or_create_signing_key(&config).await.unwrap();
    keys::sign_master_key(&config, &signer).await.unwrap();
    let master = builder(&dir).start().await.unwrap();
    let ours = master.public_key();
    master.shutdown(Duration::from_secs(5)).await;
    assert_eq!(modes(), [0o700, 0o400, 0o755, 0o755]);
    minion_dir
        .write("pki/master_sign.pub", fs::read(dir.pki_dir().join("master_sign.pub")).unwrap());

    // Stock makes the minion's files, and accepts it.
    let stock = StockMaster::start(version, dir.clone()).await;
    let minion = StockMinion::start(version, minion_dir.clone()).await;
    stock.wait_for_minion("web1").await;
    let minion_key = key_in(&minion_dir.pki_dir(), "minion.pub");
    let printed = stock.salt(&["web1", "key.finger,key.finger_master", ","]).await;
    for (function, key) in [("key.finger", &minion_key), ("key.finger_master", &ours)] {
        assert_eq!(printed["web1"][function], key.fingerprint(FingerprintForm::Body).to_string());
    }
    minion.stop().await;
    stock.stop().await;

    // Our master and our minion go on with both sets of files.
    dir.set(json!({"auto_accept": false}));
    let master = builder(&dir).start().await.unwrap();
    assert_eq!(master.public_key(), ours);
    assert_eq!(master.keys().get("web1").unwrap().key(), Some(&minion_key));
    sign_in(&minion_dir).await;
    assert_eq!(modes(), [0o700, 0o400, 0o755, 0o755]);
}

async fn a_stock_key_cache_hides_no_new_minion(version: Version) {
    let dir = MasterDir::new(Transport::ZeroMq)
        .with(json!({"key_cache": "sched", "salt_release": version.number()}));
    let listed = saltstack_sdk::proto::msgpack::pack(&vec!["gone"].into()).unwrap();
    dir.write(dir.pki_dir().join("minions/.key_cache"), listed);
    let _master = builder(&dir).standard_services().start().await.unwrap();
    sign_in(&dir.minion("web1")).await;

    let has_grains = async || {
        let grains = dir.tools(version).run("salt-run", &["--out=json", "cache.grains", "*"]).await;
        grains.success().json()["web1"]["id"] == "web1"
    };
    eventually("the new minion's grains", has_grains).await;
}
