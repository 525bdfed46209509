use std::fs::File;
use std::time::{Duration, SystemTime};

use salt_proto::{Map, Value};
use tempfile::tempdir;

use super::support::*;
use crate::config::MasterConfig;
use crate::keys::KeyState::*;

const LIST: &str = "web*\n# db9\n\ndb[0-9]+\\.lan\nmail.lan\nžluť\n";

#[tokio::test]
async fn autosign_lines_are_globs_or_expressions_however_the_file_was_saved() {
    let dir = tempdir().unwrap();
    let mut config = MasterConfig::new();
    config.autosign_file = Some(dir.path().join("autosign"));
    for bytes in as_people_save(LIST) {
        write(&dir.path().join("autosign"), bytes, 0o644);
        let master = Fixture::in_memory(&config).await;
        for name in ["web1", "db12.lan", "mail.lan", "mail-lan", "žluť"] {
            assert_eq!(master.admit(name, 0).await, "accepted", "{name}");
        }
        for name in ["aweb", "WEB1", "db9", "# db9", "db1.lan.org", "mail.lan2", "mail"] {
            assert_eq!(master.admit(name, 0).await, "pending", "{name}");
        }
    }
}

#[tokio::test]
async fn an_autosign_file_counts_from_its_next_edit_unless_others_can_write_to_it() {
    let (log, dir) = (Log::capture(), tempdir().unwrap());
    let path = dir.path().join("autosign");
    let mut config = MasterConfig::new();
    config.autosign_file = Some(path.clone());
    let master = Fixture::in_memory(&config).await;
    assert_eq!(master.admit("web1", 0).await, "pending");
    for mode in [0o646, 0o664] {
        write(&path, "web*", mode);
        assert_eq!(master.admit("web1", 0).await, "pending");
    }
    assert!(log.has(&format!("{}: other users can write", path.display())));
    chmod(&path, 0o644);
    assert_eq!(master.admit("web1", 0).await, "accepted");
    write(&path, "db*", 0o644);
    assert_eq!(master.admit("web2", 0).await, "pending");
    assert!(log.has("does not exist, so it matches no id"));

    config.permissive_pki_access = true;
    let master = Fixture::in_memory(&config).await;
    // Root trusts only the groups that it is listed in.
    let is_listed = rustix::process::getgroups().unwrap().contains(&rustix::process::getegid());
    let group =
        if is_listed || !rustix::process::geteuid().is_root() { "accepted" } else { "pending" };
    for (mode, outcome) in [(0o646, "pending"), (0o664, group)] {
        chmod(&path, mode);
        assert_eq!(master.admit("db1", 0).await, outcome);
    }
}

#[tokio::test]
async fn autoreject_beats_auto_accept_and_spares_accepted_keys() {
    let dir = tempdir().unwrap();
    let mut config = MasterConfig::new();
    (config.auto_accept, config.max_pending_keys) = (true, 2);
    config.autoreject_file = Some(dir.path().join("autoreject"));
    write(&dir.path().join("autoreject"), LIST, 0o644);
    let master = Fixture::in_memory(&config).await;
    master.keys.put(record("web1", Accepted, 0)).await.unwrap();
    master.keys.put(record("web2", Pending, 0)).await.unwrap();

    assert_eq!(master.admit("web1", 0).await, "accepted");
    assert_eq!(master.admit("other", 0).await, "accepted");
    master.keys.put(record("web5", Pending, 0)).await.unwrap();
    let rejected = Some(Rejected);
    for (name, stored) in
        [("web2", rejected), ("web3", rejected), ("web4", None), ("web5", Some(Pending))]
    {
        assert_eq!(master.admit(name, 0).await, "rejected");
        assert_eq!(master.state(name), stored);
    }
}

#[tokio::test]
async fn a_faulty_autoreject_file_does_not_let_its_ids_in() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("autoreject");
    let mut config = MasterConfig::new();
    (config.auto_accept, config.autoreject_file) = (true, Some(path.clone()));
    let master = Fixture::in_memory(&config).await;
    write(&path, b"web*\ncaf\xe9\n", 0o644);
    assert_eq!(master.admit("web1", 0).await, "pending");
    write(&path, "w(.{9999}){9999}", 0o644);
    assert_eq!(master.admit("web1", 0).await, "pending");
    write(&path, "(?i)TEST-.*\n*.lab", 0o644);
    assert_eq!(master.admit("test-1", 0).await, "rejected");
    write(&path, "web*", 0o666);
    assert_eq!(master.admit("web1", 0).await, "pending");
    assert_eq!(master.admit("db1", 0).await, "accepted");
}

#[tokio::test]
async fn an_entry_in_minions_autosign_works_once_and_expires() {
    let dir = tempdir().unwrap();
    let master = Fixture::on_disk(&config_in(dir.path())).await;
    let folder = dir.path().join("minions_autosign");
    File::create(folder.join("fresh")).unwrap();
    let long_ago = SystemTime::now() - Duration::from_hours(3);
    File::create(folder.join("stale")).unwrap().set_modified(long_ago).unwrap();

    assert_eq!(master.admit("stale", 0).await, "pending");
    assert_eq!(master.admit("fresh", 0).await, "accepted");
    assert!(names(&folder).is_empty());
    master.keys.delete(&id("fresh")).await.unwrap();
    assert_eq!(master.admit("fresh", 1).await, "pending");
}

#[tokio::test]
async fn an_autosign_grain_must_equal_a_line_of_its_own_file() {
    let dir = tempdir().unwrap();
    let mut config = MasterConfig::new();
    config.autosign_grains_dir = Some(dir.path().join("grains"));
    write(&dir.path().join("outside"), "abc", 0o644);
    write(&dir.path().join("grains/loose"), "abc", 0o666);
    for bytes in as_people_save("abc\n\n# note\n1234\nTrue\nNone\nx*\n") {
        write(&dir.path().join("grains/uuid"), bytes, 0o600);
        let master = Fixture::in_memory(&config).await;
        let cases: [(&str, Value, &str); 10] = [
            ("uuid", "abc".into(), "accepted"),
            ("uuid", 1234.into(), "accepted"),
            ("uuid", true.into(), "accepted"),
            ("uuid", "".into(), "pending"),
            ("uuid", "# note".into(), "pending"),
            ("uuid", "xy".into(), "pending"),
            ("uuid", Value::Nil, "pending"),
            ("other", "abc".into(), "pending"),
            ("loose", "abc".into(), "pending"),
            ("../outside", "abc".into(), "pending"),
        ];
        for (index, (name, value, answer)) in cases.into_iter().enumerate() {
            let grains = Map::new().with(name, value);
            assert_eq!(
                master.admit_with(&format!("m{index}"), 0, &grains).await,
                answer,
                "{grains}"
            );
        }
    }
}
