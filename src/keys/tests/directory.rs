use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::tempdir;
use tokio::time::timeout;

use super::support::*;
use crate::keys::KeyState::*;
use crate::keys::*;
use crate::test_support::{eventually, within};

#[tokio::test]
async fn keys_are_filed_as_salt_files_them_and_survive_a_restart() {
    let dir = tempdir().unwrap();
    let pki = dir.path().join("pki/master");
    let long = "x".repeat(255);
    let keys = Keys::open(DirectoryKeyStore::open(&pki).await.unwrap()).await.unwrap();
    for (name, state) in [("a", Pending), ("b", Pending), ("b", Denied), (&long, Accepted)] {
        keys.put(record(name, state, usize::from(state.is_denied()))).await.unwrap();
    }
    keys.reject(&id("b")).await.unwrap();

    let folders =
        ["minions", "minions_autosign", "minions_denied", "minions_pre", "minions_rejected"];
    assert_eq!(names(&pki), folders);
    let listed = folders.map(|folder| names(&pki.join(folder)).join(","));
    assert_eq!(listed, [&long, "", "b", "a", "b"]);
    assert_eq!((mode(&pki), mode(&pki.join("minions_pre/a"))), (0o700, 0o644));
    assert_eq!(fs::read_to_string(pki.join("minions_pre/a")).unwrap(), key(0).to_pem());
    let reopened = Keys::open(DirectoryKeyStore::open(&pki).await.unwrap()).await.unwrap();
    assert_eq!(reopened.list(), keys.list());
}

#[tokio::test]
async fn one_key_saved_in_different_ways_is_the_same_key() {
    let dir = tempdir().unwrap();
    let forms = as_people_save(&key(0).to_pem());
    for (index, bytes) in forms.iter().enumerate() {
        write(&dir.path().join(format!("minions/m{index}")), bytes, 0o600);
    }
    let master = Fixture::on_disk(&config_in(dir.path())).await;
    for index in 0..forms.len() {
        assert_eq!(master.admit(&format!("m{index}"), 0).await, "accepted");
    }
}

#[tokio::test]
async fn a_key_that_cannot_be_read_fails_an_export_and_is_read_again_at_a_sign_in() {
    let (dir, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let real = elsewhere.path().join("web1");
    fs::create_dir(dir.path().join("minions")).unwrap();
    std::os::unix::fs::symlink(&real, dir.path().join("minions/web1")).unwrap();
    let master = Fixture::on_disk(&config_in(dir.path())).await;
    assert!(master.admit("web1", 0).await.starts_with("failed"));
    let keys = crate::master::MasterKeys::new(master.keys.clone(), None);
    let error = keys.export(elsewhere.path()).await.unwrap_err();
    assert!(error.to_string().contains("minion web1 is unusable"), "{error}");

    write(&real, key(0).to_pem(), 0o644);
    assert_eq!(master.admit("web1", 0).await, "accepted");
}

#[tokio::test]
async fn a_bad_key_file_refuses_only_its_minion_and_is_named() {
    let (log, dir) = (Log::capture(), tempdir().unwrap());
    let (folder, pem) = (dir.path().join("minions"), key(0).to_pem());
    write(&folder.join("good"), &pem, 0o644);
    write(&folder.join("empty"), "", 0o644);
    write(&folder.join("short"), pem.get(..200).unwrap(), 0o644);
    write(&folder.join("huge"), "A".repeat(1 << 20), 0o644);
    write(&folder.join("\u{feff}marked"), &pem, 0o644);
    write(&dir.path().join("minions_rejected/banned"), "", 0o644);
    fs::create_dir(folder.join("folder")).unwrap();
    std::os::unix::fs::symlink("gone", folder.join("link")).unwrap();
    let mut config = config_in(dir.path());
    config.auto_accept = true;
    let master = Fixture::on_disk(&config).await;

    for name in ["empty", "short", "huge", "folder", "link"] {
        let (answer, path) = (master.admit(name, 1).await, folder.join(name));
        let path = path.to_str().unwrap();
        assert!(answer.starts_with("failed") && answer.contains(path), "{answer}");
        assert!(log.has(path));
    }
    assert!(log.has(r"\u{feff}marked"));
    assert_eq!(fs::read(folder.join("empty")).unwrap(), b"");
    assert_eq!(master.admit("banned", 0).await, "rejected");
    assert_eq!(master.admit("good", 0).await, "accepted");
    assert_eq!(*master.keys.accepted_ids(), ["good"]);

    fs::write(folder.join("short"), &pem).unwrap();
    eventually("the repair is noticed", async || master.keys.accepted("short").is_some()).await;
}

#[tokio::test]
async fn a_rejection_hides_other_files_of_its_id_and_deleting_uncovers_none() {
    let dir = tempdir().unwrap();
    for file in ["minions_pre/a", "minions/a", "minions_rejected/a", "minions_pre/b", "minions/b"] {
        write(&dir.path().join(file), key(0).to_pem(), 0o644);
    }
    let master = Fixture::on_disk(&config_in(dir.path())).await;
    assert_eq!(master.keys.list(), [record("a", Rejected, 0), record("b", Accepted, 0)]);
    master.keys.delete(&id("a")).await.unwrap();
    master.keys.reload().await.unwrap();
    assert_eq!(master.state("a"), None);
}

#[tokio::test]
async fn outside_moves_and_removals_are_followed() {
    let dir = tempdir().unwrap();
    let mut master = Fixture::on_disk(&config_in(dir.path())).await;
    // This id looks like one of Salt 3008's temporary files.
    for name in ["web1", "tmpserver01"] {
        assert_eq!(master.admit(name, 0).await, "pending");
        let accepted = dir.path().join("minions").join(name);
        fs::rename(dir.path().join("minions_pre").join(name), &accepted).unwrap();
        eventually("accepted", async || master.state(name) == Some(Accepted)).await;
        fs::remove_file(accepted).unwrap();
        eventually("deleted", async || master.state(name).is_none()).await;
        let steps = [">pending", "pending>accepted", "accepted>!"];
        assert_eq!(master.heard(), steps.map(|step| format!("{name} {step}")));
    }
}

#[tokio::test]
async fn a_change_is_reported_by_id_and_reading_reports_nothing() {
    let dir = tempdir().unwrap();
    write(&dir.path().join("minions/old"), key(0).to_pem(), 0o644);
    let store = DirectoryKeyStore::open(dir.path()).await.unwrap();
    store.list().await.unwrap();
    store.get(&id("old")).await.unwrap();
    for file in ["master.pub", "minions/.key_cache", "minions/new"] {
        fs::write(dir.path().join(file), key(0).to_pem()).unwrap();
    }
    let changed = within("a change", store.changed()).await.unwrap();
    assert_eq!(changed, Changed::Ids(vec![id("new")]));
}

#[tokio::test]
async fn a_key_folder_that_is_swapped_is_read_again_and_still_watched() {
    let dir = tempdir().unwrap();
    let folder = dir.path().join("minions");
    write(&folder.join("old"), key(0).to_pem(), 0o644);
    write(&dir.path().join("restored/new"), key(0).to_pem(), 0o644);
    let master = Fixture::on_disk(&config_in(dir.path())).await;
    fs::rename(&folder, dir.path().join("aside")).unwrap();
    fs::rename(dir.path().join("restored"), &folder).unwrap();
    eventually("the swap is noticed", async || *master.keys.accepted_ids() == ["new"]).await;
    // An edit in place leaves the folder's time alone, so only a watcher can report it.
    fs::write(folder.join("new"), key(1).to_pem()).unwrap();
    eventually("the edit is noticed", async || master.keys.list() == [record("new", Accepted, 1)])
        .await;
}

#[tokio::test]
async fn stores_that_share_a_folder_never_both_claim_an_id() {
    let dir = tempdir().unwrap();
    let stores = join_all((0..3).map(|_| DirectoryKeyStore::open(dir.path()))).await;
    for name in ["a", "b", "c", "d", "e"] {
        let claims = [(Accepted, 0), (Accepted, 1), (Pending, 2)].map(|(s, k)| record(name, s, k));
        let inserts =
            stores.iter().zip(&claims).map(|(s, claim)| s.as_ref().unwrap().insert(claim));
        let won = join_all(inserts).await.into_iter().map(Result::unwrap);
        let winners: Vec<_> = claims.iter().zip(won).filter(|w| w.1).map(|w| w.0.clone()).collect();
        assert_eq!(stores[0].as_ref().unwrap().get(&id(name)).await.unwrap(), winners);
    }
}

#[tokio::test]
async fn a_loose_folder_gets_a_warning_and_works() {
    let (log, dir) = (Log::capture(), tempdir().unwrap());
    chmod(dir.path(), 0o777);
    let master = Fixture::on_disk(&config_in(dir.path())).await;
    assert!(log.has(&format!("{} is open to other users (mode 0777)", dir.path().display())));
    assert_eq!(master.admit("web1", 0).await, "pending");
}

#[tokio::test]
async fn a_rotation_request_for_this_master_is_taken() {
    let dir = tempdir().unwrap();
    let path = dir.path().join(".dfn");
    let mut dropfile = DropFile::watch(dir.path(), "host_master").await;
    let lock = tokio::sync::Mutex::default();
    for addressee in ["", "host_master", "host.example.org_master"] {
        let ask = async { write(&path, addressee, 0o400) };
        _ = tokio::join!(biased; within("the request", dropfile.requested(&lock)), ask);
        assert!(!path.exists());
    }
}

#[tokio::test(start_paused = true)]
async fn a_rotation_request_with_another_mode_or_id_is_left_alone() {
    let (log, dir) = (Log::capture(), tempdir().unwrap());
    let path = dir.path().join(".dfn");
    let mut dropfile = DropFile::watch(dir.path(), "one").await;
    let lock = tokio::sync::Mutex::default();
    for (addressee, mode, reason) in [("one", 0o644, "0400"), ("two", 0o400, "\"two\"")] {
        write(&path, addressee, mode);
        assert!(timeout(Duration::from_secs(200), dropfile.requested(&lock)).await.is_err());
        assert!(path.exists() && log.has(reason));
    }
}
