//! Options that are refused or warned about.

use saltstack_sdk::config::{MasterConfig, MinionConfig, Options, Part};
use saltstack_sdk::services::{FileServer, PillarFiles};
use saltstack_sdk::{Master, Minion};

use super::{folder, master, minion};

/// Keeps a master that starts by mistake on loopback.
const LOOPBACK: &str = "interface: 127.0.0.1\nret_port: 0\npublish_port: 0\n";

fn warnings(options: &Options, part: Part) -> String {
    let log = testkit::Log::capture();
    options.check(part).unwrap();
    log.text()
}

#[test]
fn an_unsupported_option_stops_only_its_own_part() {
    let parts = [Part::Master, Part::MasterKeys, Part::Pillar, Part::PillarFiles, Part::Files];
    for (name, value, own) in [
        ("cluster_id", "prod", &[Part::Master][..]),
        ("keys.cache_driver", "mmap_key", &[Part::MasterKeys]),
        ("ext_pillar", "[git: [x]]", &[Part::Pillar, Part::PillarFiles]),
        ("fileserver_backend", "[roots, gitfs]", &[Part::Files]),
    ] {
        let mut options = master(&format!("{name}: {value}")).options;
        let refused: Vec<_> = parts.into_iter().filter(|&p| options.check(p).is_err()).collect();
        assert_eq!(refused, own);
        let part = own[0];
        assert_eq!(options.check(part).unwrap_err().option(), Some(name));
        options.set(name, ()).check(part).unwrap();
    }
    for text in ["sudo_user: ops", "pub_ret: false"] {
        assert!(minion(text).options.check(Part::Minion).is_err(), "{text}");
    }
}

#[tokio::test]
async fn no_private_key_is_written_in_the_clear_if_a_passphrase_was_asked_for() {
    use saltstack_sdk::keys::{self, KeyError, MemoryKeyStore};
    let dir = folder(&[("master", "key_pass: sdb://vault/pass\ninterface: 127.0.0.1")]);
    let config = MasterConfig::load(&dir).unwrap();
    let signing_key = keys::load_or_create_signing_key(&config).await;
    assert!(matches!(signing_key, Err(KeyError::Config(_))), "{signing_key:?}");
    let master = saltstack_sdk::Master::builder(config).key_store(MemoryKeyStore::new()).start();
    assert!(master.await.unwrap_err().to_string().contains("`key_pass`"));
    assert!(!dir.path().join("etc").exists());
}

#[test]
fn lost_features_are_warnings_and_defaults_are_silent() {
    let options = master("open_mode: true\nuser: no-such-user\nminimum_auth_version: 0").options;
    let log = warnings(&options, Part::Master);
    for name in ["`open_mode`", "`user`", "`minimum_auth_version`"] {
        assert!(log.contains(name), "{log}");
    }
    let options =
        master("user: root\nssl:\nreactor: []\nauth_mode: 1\nopen_mode: no\nunknown: 1").options;
    assert_eq!(warnings(&options, Part::Master), "");
}

#[test]
fn an_option_that_changes_what_salt_does_is_named_and_one_without_bearing_is_not() {
    for (text, part) in [
        ("unique_jid: true", Part::Master),
        ("tracing: {enabled: true}", Part::Master),
        ("minimum_auth_version: '2'", Part::Master),
        ("max_event_size: 4096", Part::Tools),
    ] {
        let name = text.split(':').next().unwrap();
        assert!(warnings(&master(text).options, part).contains(&format!("`{name}`")), "{text}");
    }
    let quiet = master("tracing: {enabled: false}\nworker_threads: 20\ngitfs_base: main");
    assert_eq!(warnings(&quiet.options, Part::Master), "");
}

#[test]
fn all_refused_options_of_a_file_are_in_one_message() {
    let config = master("fileserver_backend: [gitfs]\next_pillar: [git: []]\nfips_mode: true");
    let error = FileServer::from_config(&config).unwrap_err();
    assert_eq!(Vec::from_iter(error.options()), ["fileserver_backend", "fips_mode", "ext_pillar"]);
    let message = error.to_string();
    assert!(message.contains("`fips_mode`: not supported"), "{message}");
    assert!(message.contains("`ext_pillar` (if the master lacks the service"), "{message}");

    let error = minion("sudo_user: a\npub_ret: false").options.check(Part::Minion).unwrap_err();
    assert_eq!(Vec::from_iter(error.options()), ["sudo_user", "pub_ret"]);
}

#[test]
fn all_values_that_cannot_be_loaded_are_in_one_message() {
    let dir = folder(&[
        ("master", "ret_port: x\nauto_accept: 'True'\nssl: 1\nmaster_tops: {a: b}"),
        ("minion", "id: a/b\nmaster_type: func\nmaster: []\nsudo_user: a"),
    ]);
    let error = MasterConfig::load(&dir).unwrap_err();
    assert_eq!(Vec::from_iter(error.options()), ["ret_port", "auto_accept", "ssl", "master_tops"]);
    let error = MinionConfig::load(&dir).unwrap_err();
    assert_eq!(Vec::from_iter(error.options()), ["id", "master_type", "master", "sudo_user"]);
}

#[tokio::test]
async fn the_faults_of_all_services_are_in_one_message() {
    let faults = "hash_type: crc\nstate_top: [a]\nmaster_tops: {a: b}\ncluster_id: a\nkey_pass: a";
    let dir = folder(&[("master", &format!("{LOOPBACK}{faults}"))]);
    let config = MasterConfig::load(&dir).unwrap();
    let builder = Master::builder(config.clone())
        .try_service(FileServer::from_config(&config))
        .try_service(PillarFiles::from_config(&config));
    let message = builder.start().await.unwrap_err().to_string();
    for name in faults.lines().filter_map(|line| line.split(':').next()) {
        assert_eq!(message.matches(&format!("option `{name}`")).count(), 1, "{message}");
    }
}

#[tokio::test]
async fn setting_the_option_of_a_typed_field_is_an_error() {
    let dir = folder(&[
        ("master", &format!("{LOOPBACK}auto_accept: true")),
        ("minion", "id: web1\nmaster: 127.0.0.1:1"),
    ]);
    for (name, value) in [("auto_accept", Some(false)), ("auto_accept", None), ("pki_dir", None)] {
        let mut config = MasterConfig::load(&dir).unwrap();
        config.options.set(name, value);
        let error = Master::builder(config).start().await.unwrap_err().to_string();
        assert!(error.starts_with(&format!("option `{name}`: `options.set` has no")), "{error}");
    }
    let mut config = MinionConfig::load(&dir).unwrap();
    config.options.set("master_finger", "ab:cd");
    let error = Minion::builder(config).start().await.unwrap_err().to_string();
    assert!(error.contains("`master_finger`") && error.contains("`MinionConfig`"), "{error}");
}

#[cfg(unix)]
#[tokio::test]
async fn an_event_bus_on_tcp_is_refused_by_name() {
    use saltstack_sdk::operator::Operator;
    use saltstack_sdk::services::SaltTools;
    let config = master(&format!("{LOOPBACK}ipc_mode: tcp"));
    config.options.check(Part::Master).unwrap();
    let tools = SaltTools::from_config(&config).unwrap_err().to_string();
    for error in [tools, Operator::connect(config).await.unwrap_err().to_string()] {
        assert!(error.contains("`ipc_mode`") && error.contains("remove the option"), "{error}");
    }
}
