use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use salt_crypto::SigningAlgorithm;
use tempfile::tempdir;

use super::support::*;
use crate::config::{MasterConfig, MinionConfig};
use crate::keys::*;

fn minion_in(pki_dir: &Path) -> MinionPki {
    let mut config = MinionConfig::new("web1".parse().unwrap(), "127.0.0.1".parse().unwrap());
    config.pki_dir = Some(pki_dir.to_owned());
    MinionPki::new(&config, crate::Pool::new())
}

async fn load(config: &MasterConfig) -> Result<PublicKey, KeyError> {
    Ok(MasterPki::new(config).load_or_create().await?.key().public_key().clone())
}

fn public_in(path: &Path) -> PublicKey {
    PublicKey::from_pem(&fs::read_to_string(path).unwrap()).unwrap()
}

fn write_pair(folder: &Path, name: &str, index: usize) {
    write(&folder.join(format!("{name}.pem")), private(index).to_pem(), 0o400);
    write(&folder.join(format!("{name}.pub")), key(index).to_pem(), 0o400);
}

fn precomputed(pki_dir: &Path) -> MasterConfig {
    write_pair(pki_dir, "master", 0);
    let mut config = config_in(pki_dir);
    (config.master_sign_pubkey, config.master_use_pubkey_signature) = (true, true);
    config
}

#[tokio::test]
async fn daemons_that_start_at_once_agree_on_one_key() {
    let dir = tempdir().unwrap();
    let pki = dir.path().join("pki/minion");
    let minion = minion_in(&pki);
    for key in join_all((0..3).map(|_| minion.load_or_create())).await {
        assert_eq!(*key.unwrap().public_key(), public_in(&pki.join("minion.pub")));
    }
    assert_eq!(names(&pki), ["minion.pem", "minion.pub"]);
    let modes = ["", "minion.pem", "minion.pub"].map(|name| mode(&pki.join(name)));
    assert_eq!(modes, [0o700, 0o400, 0o644]);
}

#[tokio::test]
async fn an_own_key_loads_however_it_was_saved() {
    let dir = tempdir().unwrap();
    for bytes in as_people_save(&private(0).to_pem()) {
        write(&dir.path().join("master.pem"), bytes, 0o400);
        assert_eq!(load(&config_in(dir.path())).await.unwrap(), key(0));
    }
}

#[tokio::test]
async fn an_unusable_own_key_is_a_named_error_and_is_never_replaced() {
    let dir = tempdir().unwrap();
    let (config, path) = (config_in(dir.path()), dir.path().join("master.pem"));
    let pem = private(0).to_pem();
    let cases = [
        (String::new(), "empty"),
        (pem.get(..500).unwrap().to_owned(), "cut short"),
        (key(0).to_pem(), "found a public one"),
        (with_exponent_one(&pem), "exponent is 1"),
    ];
    for (text, reason) in cases {
        write(&path, &text, 0o400);
        let error = load(&config).await.unwrap_err().to_string();
        assert!(error.contains(path.to_str().unwrap()) && error.contains(reason), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        assert_eq!(names(dir.path()), ["master.pem"]);
    }

    fs::remove_file(&path).unwrap();
    symlink("/nonexistent/key", &path).unwrap();
    assert!(matches!(load(&config).await, Err(KeyError::Unusable { .. })));

    fs::remove_file(&path).unwrap();
    write(&dir.path().join("master.pub"), key(0).to_pem(), 0o644);
    assert!(matches!(load(&config).await, Err(KeyError::Missing { path: at, .. }) if at == path));
    assert_eq!(names(dir.path()), ["master.pub"]);
}

fn with_exponent_one(pem: &str) -> String {
    /// The headers, the version and a 2048-bit modulus come first.
    const EXPONENT_AT: usize = 4 + 3 + 4 + 257;
    let body: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
    let mut der = BASE64_STANDARD.decode(body).unwrap();
    assert!(der.splice(EXPONENT_AT..EXPONENT_AT + 5, [2, 1, 1]).eq([2, 3, 1, 0, 1]));
    let length = u16::try_from(der.len() - 4).unwrap();
    der[2..4].copy_from_slice(&length.to_be_bytes());
    let body = BASE64_STANDARD.encode(der);
    format!("-----BEGIN RSA PRIVATE KEY-----\n{body}\n-----END RSA PRIVATE KEY-----\n")
}

#[tokio::test]
async fn a_public_file_that_belongs_to_another_key_is_mended() {
    let (log, dir) = (Log::capture(), tempdir().unwrap());
    write_pair(dir.path(), "master", 0);
    write(&dir.path().join("master.pem"), private(1).to_pem(), 0o400);
    assert_eq!(load(&config_in(dir.path())).await.unwrap(), key(1));
    assert_eq!(public_in(&dir.path().join("master.pub")), key(1));
    assert!(log.has("is not the public half"));
}

#[tokio::test]
async fn replacing_the_pair_in_a_copy_of_a_3008_folder_leaves_the_original_alone() {
    let dir = tempdir().unwrap();
    let (original, copy) = (dir.path().join("original"), dir.path().join("copy"));
    for folder in [&original, &copy] {
        write_pair(folder, "salt.example.org", 0);
        for kind in ["pem", "pub"] {
            let target = original.join(format!("salt.example.org.{kind}"));
            symlink(target, folder.join(format!("master.{kind}"))).unwrap();
        }
    }
    assert_eq!(load(&config_in(&copy)).await.unwrap(), key(0));
    MasterPki::new(&config_in(&copy)).replace(Some(private(1).clone())).await.unwrap();

    for (folder, index) in [(&original, 0), (&copy, 1)] {
        assert_eq!(load(&config_in(folder)).await.unwrap(), key(index));
        assert_eq!(public_in(&folder.join("master.pub")), key(index));
        assert_eq!(
            *fs::read_to_string(folder.join("master.pem")).unwrap(),
            *private(index).to_pem()
        );
        assert!(folder.join("master.pem").is_symlink());
    }
}

#[tokio::test]
async fn two_different_master_keys_in_one_folder_are_an_error() {
    let dir = tempdir().unwrap();
    let mut config = config_in(dir.path());
    config.id = "salt_master".into();
    write_pair(dir.path(), "salt", 1);
    assert_eq!(load(&config).await.unwrap(), key(1));
    write_pair(dir.path(), "master", 0);
    let error = load(&config).await.unwrap_err().to_string();
    assert!(error.contains("salt.pem") && error.contains("master.pem"), "{error}");
}

#[tokio::test]
async fn a_precomputed_signature_may_cover_the_final_newline_or_not() {
    let dir = tempdir().unwrap();
    let config = precomputed(dir.path());
    write(&dir.path().join("master_sign.pub"), key(1).to_pem(), 0o644);
    for signed in [key(0).to_pem(), key(0).to_pem() + "\n"] {
        let signature = private(1).sign(SigningAlgorithm::default(), signed.as_bytes()).unwrap();
        for bytes in as_people_save(&BASE64_STANDARD.encode(signature)) {
            write(&dir.path().join("master_pubkey_signature"), bytes, 0o644);
            assert_eq!(load(&config).await.unwrap(), key(0));
        }
    }
}

#[tokio::test]
async fn a_master_does_not_start_with_a_signature_that_minions_would_reject() {
    let dir = tempdir().unwrap();
    let config = precomputed(dir.path());
    assert!(matches!(load(&config).await, Err(KeyError::Missing { .. })));
    sign_master_key(&config, private(1)).await.unwrap();
    load(&config).await.unwrap();
    assert!(sign_master_key(&config, private(2)).await.is_err());

    write_pair(dir.path(), "master", 2);
    let error = load(&config).await.unwrap_err().to_string();
    assert!(error.contains("master_pubkey_signature: minions would reject it"), "{error}");
}

#[tokio::test]
async fn a_signed_pair_is_replaced_only_when_it_can_be_signed_again() {
    let dir = tempdir().unwrap();
    let config = precomputed(dir.path());
    sign_master_key(&config, private(1)).await.unwrap();
    let pki = MasterPki::new(&config);
    assert!(matches!(pki.replace(None).await, Err(KeyError::Missing { .. })));
    assert_eq!(load(&config).await.unwrap(), key(0));

    write_pair(dir.path(), "master_sign", 1);
    pki.replace(Some(private(2).clone())).await.unwrap();
    assert_eq!(load(&config).await.unwrap(), key(2));
}

#[tokio::test]
async fn a_key_is_signed_without_its_private_half() {
    let dir = tempdir().unwrap();
    write(&dir.path().join("master.pub"), key(0).to_pem(), 0o644);
    sign_master_key(&config_in(dir.path()), private(1)).await.unwrap();
    assert!(!names(dir.path()).iter().any(|name| name.ends_with(".pem")));
    assert_eq!(load(&precomputed(dir.path())).await.unwrap(), key(0));
}

#[tokio::test]
async fn a_first_signature_is_saved_where_each_version_of_salt_looks() {
    let dir = tempdir().unwrap();
    let mut config = precomputed(dir.path());
    config.id = "m1".into();
    let usual = sign_master_key(&config, private(1)).await.unwrap();
    assert_eq!(usual, dir.path().join("master_pubkey_signature"));
    let by_id = fs::read(dir.path().join("m1_pubkey_signature")).unwrap();
    assert_eq!(by_id, fs::read(usual).unwrap());
}

#[tokio::test]
async fn a_damaged_pin_or_a_missing_signing_key_is_an_error() {
    let dir = tempdir().unwrap();
    let minion = minion_in(dir.path());
    assert_eq!(minion.pinned().await.unwrap(), None);
    minion.pin(&key(0)).await.unwrap();
    assert_eq!(minion.pinned().await.unwrap(), Some(key(0)));
    write(&dir.path().join("minion_master.pub"), "", 0o644);
    assert!(minion.pinned().await.unwrap_err().to_string().contains("minion_master.pub"));

    assert!(matches!(minion.signing_key().await, Err(KeyError::Missing { .. })));
    write(&dir.path().join("master_sign.pub"), key(1).to_pem(), 0o644);
    assert_eq!(minion.signing_key().await.unwrap(), key(1));
}
