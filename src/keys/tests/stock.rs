//! Our key files under stock Salt, and its files under us.

use std::fs;

use testkit::{MasterDir, StockMaster, StockMinion, Transport, Version, eventually, json, within};

use super::support::*;
use crate::config::{MasterConfig, MinionConfig};
use crate::keys::KeyState::*;
use crate::keys::*;

testkit::versions!(
    salt_key_works_beside_us,
    we_take_over_a_stock_master,
    stock_takes_over_our_master
);

async fn salt_key_works_beside_us(version: Version) {
    let dir = MasterDir::new(Transport::ZeroMq).with(json!({"auto_accept": false}));
    let (tools, config) = (dir.tools(version), MasterConfig::load(dir.path()).unwrap());
    MasterPki::new(&config).load_or_create().await.unwrap();
    let mut master = Fixture::on_disk(&config).await;
    for (name, index) in [("a", 0), ("b", 0), ("c", 0), ("c", 1)] {
        master.admit(name, index).await;
    }
    master.keys.reject(&id("b")).await.unwrap();
    let listed = json!({
        "minions": [], "minions_pre": ["a", "c"], "minions_rejected": ["b"], "minions_denied": ["c"],
    });
    assert_eq!(tools.salt_key(&["--list-all"]).await, listed);

    tools.salt_key(&["--accept", "a"]).await;
    eventually("acceptance", async || master.state("a") == Some(Accepted)).await;
    let printed = tools.salt_key(&["--finger", "a"]).await;
    let form = if version == Version::V3008 { FingerprintForm::Pem } else { FingerprintForm::Body };
    assert_eq!(printed["minions"]["a"], key(0).fingerprint(form).to_string());

    master.heard();
    fs::create_dir(dir.cachedir()).unwrap();
    let mut dropfile = DropFile::watch(&dir.cachedir(), &config.id).await;
    let lock = tokio::sync::Mutex::default();
    tools.run("salt-key", &["--yes", "--include-accepted", "--reject", "a"]).await.success();
    _ = within("the request to rotate", dropfile.requested(&lock)).await;
    eventually("rejection", async || master.state("a") == Some(Rejected)).await;
    assert!(master.heard().iter().any(|change| change.ends_with('!')));

    master.keys.accept(&id("b")).await.unwrap();
    master.heard();
    tools.run("salt-key", &["--yes", "--delete", "b"]).await.success();
    _ = within("the request to rotate", dropfile.requested(&lock)).await;
    eventually("deletion", async || master.state("b").is_none()).await;
    assert_eq!(master.heard(), ["b accepted>!"]);
}

async fn we_take_over_a_stock_master(version: Version) {
    let dir = MasterDir::new(Transport::ZeroMq).with(json!({"auto_accept": false}));
    let minion_dir = dir.minion("web1").with(json!({"verify_master_pubkey_sign": true}));
    let minion_pki =
        MinionPki::new(&MinionConfig::load(minion_dir.path()).unwrap(), crate::Pool::new());

    // Stock makes the master's pair, the signing key and the signature.
    let mut master = StockMaster::start(version, dir.clone()).await;
    master.stop().await;
    master.run("salt-key", &["--gen-signature", "--auto-create"]).await.success();
    dir.set(json!({"master_sign_pubkey": true, "master_use_pubkey_signature": true}));
    let config = MasterConfig::load(dir.path()).unwrap();
    let (pki, before) = (MasterPki::new(&config), names(&dir.pki_dir()));
    let first = pki.load_or_create().await.unwrap().key().public_key().clone();
    let stored = fs::read_to_string(dir.pki_dir().join("master.pub")).unwrap();
    assert_eq!(first, PublicKey::from_pem(&stored).unwrap());

    // We make the minion's files, accept it, and give the master a new pair.
    let minion_key = minion_pki.load_or_create().await.unwrap().public_key().clone();
    minion_pki.pin(&first).await.unwrap();
    let signing_key = "master_sign.pub";
    fs::copy(dir.pki_dir().join(signing_key), minion_dir.pki_dir().join(signing_key)).unwrap();
    let keys = Keys::open(DirectoryKeyStore::open(dir.pki_dir()).await.unwrap()).await.unwrap();
    keys.put(KeyRecord::new(id("web1"), Accepted, minion_key.clone())).await.unwrap();
    pki.replace(Some(private(0).clone())).await.unwrap();
    assert_eq!(names(&dir.pki_dir()), before);

    master.restart().await;
    let _minion = StockMinion::start(version, minion_dir.clone()).await;
    master.wait_for_minion("web1").await;
    assert_eq!(minion_pki.pinned().await.unwrap(), Some(key(0)));
    assert_eq!(*minion_pki.load_or_create().await.unwrap().public_key(), minion_key);
}

async fn stock_takes_over_our_master(version: Version) {
    let signed = json!({"master_sign_pubkey": true, "master_use_pubkey_signature": true});
    let dir = MasterDir::new(Transport::ZeroMq).with(signed);
    let minion_dir = dir.minion("web1").with(json!({"verify_master_pubkey_sign": true}));

    // We make the master's pair, the signing key and the signature.
    let config = MasterConfig::load(dir.path()).unwrap();
    let signer = load_or_create_signing_key(&config).await.unwrap();
    sign_master_key(&config, &signer).await.unwrap();
    let ours = MasterPki::new(&config).load_or_create().await.unwrap().key().public_key().clone();
    let keys = Fixture::on_disk(&config).await;
    let modes =
        || ["", "master.pem", "minions", "minions_pre"].map(|name| mode(&dir.pki_dir().join(name)));
    assert_eq!(modes(), [0o700, 0o400, 0o755, 0o755]);
    minion_dir
        .write("pki/master_sign.pub", fs::read(dir.pki_dir().join("master_sign.pub")).unwrap());

    // Stock makes the minion's files, and accepts it.
    let master = StockMaster::start(version, dir.clone()).await;
    let _minion = StockMinion::start(version, minion_dir.clone()).await;
    master.wait_for_minion("web1").await;
    let minion_pki =
        MinionPki::new(&MinionConfig::load(minion_dir.path()).unwrap(), crate::Pool::new());
    let minion_key = minion_pki.load_or_create().await.unwrap().public_key().clone();
    assert_eq!(minion_pki.pinned().await.unwrap().as_ref(), Some(&ours));
    eventually("acceptance", async || keys.state("web1") == Some(Accepted)).await;
    assert_eq!(keys.keys.get("web1").unwrap().key(), Some(&minion_key));
    assert_eq!(*MasterPki::new(&config).load_or_create().await.unwrap().key().public_key(), ours);
    assert_eq!(modes(), [0o700, 0o400, 0o755, 0o755]);

    let printed = master.salt(&["web1", "key.finger,key.finger_master", ","]).await;
    for (function, key) in [("key.finger", minion_key), ("key.finger_master", ours)] {
        assert_eq!(printed["web1"][function], key.fingerprint(FingerprintForm::Body).to_string());
    }
}
