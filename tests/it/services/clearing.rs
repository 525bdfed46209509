//! When grains, pillar and the mine are cleared, and when they are kept.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use salt_proto::msgpack;
use saltstack_sdk::commands::MineEntry;
use saltstack_sdk::master::MasterEvent;

use super::*;
use crate::master::peer::next;

const LAYOUTS: [(u32, &[&str]); 2] = [
    (3006, &["minions/db1/data.p", "minions/db1/mine.p"]),
    (3008, &["grains/db1.p", "pillar/db1.p", "mine/db1.p"]),
];

/// A minion whose grains, pillar and mine are in these files.
async fn cached(master: &Master, dir: &MasterDir, files: &[&str]) -> Session {
    let db = session(master, "db1").await;
    db.pillar::<Map>().await.unwrap();
    for name in ["a", "b"] {
        db.mine_send(name, MineEntry::new(1)).await.unwrap();
    }
    all_saved(master, dir, files).await;
    eventually("its files", async || all_exist(dir, files)).await;
    db
}

/// Files are saved in order, and twice for new data. So once a later minion's file is there, no
/// earlier save is left to undo a test's change.
async fn all_saved(master: &Master, dir: &MasterDir, files: &[&str]) {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let later = format!("later{}", COUNT.fetch_add(1, Ordering::Relaxed));
    session(master, &later).await.pillar::<Map>().await.unwrap();
    let last = files[0].replace("db1", &later);
    eventually("the last save", async || all_exist(dir, &[&last])).await;
}

fn all_exist(dir: &MasterDir, files: &[&str]) -> bool {
    files.iter().all(|file| dir.cachedir().join(file).exists())
}

async fn matches(master: &Master, expression: &str) -> bool {
    master.select(&Target::compound(expression)).await.unwrap().expected().any(|id| id == "db1")
}

async fn in_mine(reader: &Session, function: &str) -> bool {
    !reader.mine_get::<u8>(&Target::glob("db1"), function).await.unwrap().is_empty()
}

#[tokio::test]
async fn what_is_cleared_from_the_files_is_forgotten_until_the_minion_sends_it_again() {
    for (release, files) in LAYOUTS {
        let dir = dir(json!({"salt_release": release}));
        let master = start(&dir).await;
        let db = cached(&master, &dir, files).await;
        let clear = || files.iter().for_each(|f| fs::remove_file(dir.cachedir().join(f)).unwrap());
        assert!(matches(&master, "G@role:db and I@secret:*").await && in_mine(&db, "a").await);
        clear();
        assert!(!matches(&master, "G@role:db or I@secret:*").await && !in_mine(&db, "a").await);
        cached(&master, &dir, files).await;
        assert!(matches(&master, "G@role:db and I@secret:*").await && in_mine(&db, "a").await);

        // The master has not looked in between, and nothing that the minion sends has changed.
        clear();
        cached(&master, &dir, files).await;
    }
}

#[tokio::test]
async fn a_file_that_is_cleared_the_moment_it_appears_counts_as_cleared() {
    let (release, files) = LAYOUTS[1];
    let dir = dir(json!({"salt_release": release}));
    let master = start(&dir).await;
    let db = session(&master, "db1").await;
    let clear_on_sight = |file: &str| {
        let (path, began) = (dir.cachedir().join(file), Instant::now());
        tokio::task::spawn_blocking(move || {
            while fs::remove_file(&path).is_err() {
                assert!(began.elapsed() < DEADLINE, "{} never appeared", path.display());
            }
        })
    };
    for _ in 0..10 {
        let clearing = clear_on_sight("mine/db1.p");
        db.mine_send("a", MineEntry::new(1)).await.unwrap();
        clearing.await.unwrap();
        assert!(!in_mine(&db, "a").await);

        let clearing = clear_on_sight("grains/db1.p");
        db.pillar::<Map>().await.unwrap();
        clearing.await.unwrap();
        all_saved(&master, &dir, files).await;
        // The request may have been saved once more since.
        assert_eq!(matches(&master, "G@role:db").await, all_exist(&dir, &["grains/db1.p"]));
        let _ = fs::remove_file(dir.cachedir().join("grains/db1.p"));
    }
}

#[tokio::test]
async fn clearing_one_part_leaves_the_others() {
    let dir = dir(json!({"salt_release": 3006}));
    let master = start(&dir).await;
    let db = cached(&master, &dir, LAYOUTS[0].1).await;
    for (file, key) in [("minions/db1/data.p", "pillar"), ("minions/db1/mine.p", "a")] {
        let stored = msgpack::unpack(&fs::read(dir.cachedir().join(file)).unwrap()).unwrap();
        let mut stored = stored.into_map().unwrap();
        stored.remove(key).unwrap();
        dir.write(dir.cachedir().join(file), msgpack::pack(&stored.into()).unwrap());
    }
    assert!(matches(&master, "G@role:db").await && !matches(&master, "I@secret:*").await);
    assert!(in_mine(&db, "b").await && !in_mine(&db, "a").await);
}

#[tokio::test]
async fn preserve_minion_cache_keeps_the_files_of_a_deleted_key_for_its_return() {
    for (release, files) in LAYOUTS {
        let dir = dir(json!({"salt_release": release, "preserve_minion_cache": true}));
        let master = start(&dir).await;
        cached(&master, &dir, files).await;
        master.keys().delete(&"db1".parse().unwrap()).await.unwrap();
        master.shutdown(DEADLINE).await;
        assert!(all_exist(&dir, files));

        let master = start(&dir).await;
        assert!(all_exist(&dir, files) && !matches(&master, "G@role:db").await);
        let db = session(&master, "db1").await;
        eventually("its data", async || {
            matches(&master, "G@role:db").await && in_mine(&db, "a").await
        })
        .await;
    }
}

#[tokio::test]
async fn without_a_data_cache_the_mine_keeps_nothing_unless_it_is_enforced() {
    for is_enforced in [false, true] {
        let dir = dir(json!({"minion_data_cache": false, "enforce_mine_cache": is_enforced}));
        let master = start(&dir).await;
        let db = session(&master, "db1").await;
        db.mine_send("a", MineEntry::new(1)).await.unwrap();
        assert_eq!(in_mine(&db, "a").await, is_enforced);
        let is_stored = |file| dir.cachedir().join(file).exists();
        assert_eq!(is_stored("mine/db1.p") || is_stored("minions/db1/mine.p"), is_enforced);
    }
}

#[tokio::test]
async fn data_that_was_fetched_meanwhile_is_not_replaced() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (db, id, mut events) =
        (session(&master, "db1").await, "db1".parse().unwrap(), master.events());
    db.pillar::<Map>().await.unwrap();
    let outdated = master.minion_data(&id).unwrap();
    db.pillar::<Map>().await.unwrap();
    for _ in 0..2 {
        next(&mut events, |e| matches!(e, MasterEvent::MinionDataRefreshed(_)).then_some(())).await;
    }
    master.replace_minion_data(&id, &outdated, outdated.clone().without_grains());
    assert!(master.minion_data(&id).unwrap().has_grains());
}
