use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use saltstack_sdk::commands::{MineDelete, MineEntry, MineFlush};
use saltstack_sdk::master::{Next, Raw, Request};
use tokio::runtime::Builder;

use super::*;
use crate::master::peer::{Peer, command, tampered};

/// The threads that a `Pool` gives to files.
const IO_THREADS: usize = 8;

async fn read(by: &Session, function: &str) -> testkit::Value {
    json!(by.mine_get::<Value>(&Target::glob("*"), function).await.unwrap())
}

#[tokio::test]
async fn a_minion_cannot_write_anothers_mine() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (db, web) = (session(&master, "db1").await, Peer::join(&master, "web1").await);
    db.mine_send("address", MineEntry::new("10.0.0.1")).await.unwrap();
    let forged = command("_mine").with("data", Map::new().with("address", "10.6.6.6"));
    for load in [forged, command("_mine_delete").with("fun", "address"), command("_mine_flush")] {
        let reply = tampered(&web, load, |load, _| drop(load.insert("id", "db1"))).await;
        assert_eq!(reply, "bad load".into());
    }
    assert_eq!(read(&db, "address").await, json!({"db1": "10.0.0.1"}));
}

#[tokio::test]
async fn a_value_of_the_wrong_type_costs_only_itself() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (db, web, all) =
        (session(&master, "db1").await, session(&master, "web1").await, Target::glob("*"));
    web.mine_send("port", MineEntry::new("http")).await.unwrap();
    db.mine_get::<u16>(&all, "port").await.unwrap_err();
    db.mine_send("port", MineEntry::new(5432)).await.unwrap();
    assert_eq!(json!(db.mine_get::<u16>(&all, "port").await.unwrap()), json!({"db1": 5432}));
}

#[tokio::test]
async fn readers_are_limited_by_the_masters_rules_and_by_each_entry() {
    let dir = dir(json!({"mine_get": {"web1": ["net.*"], "db.": [".*"]}}));
    let master = start(&dir).await;
    let (db, web) = (minion(&master, "db1").await, minion(&master, "web1").await);
    let (db, web) = (db.session().unwrap(), web.session().unwrap());
    db.mine_send("net.address", MineEntry::new(1)).await.unwrap();
    db.mine_send("disk.usage", MineEntry::new(2)).await.unwrap();
    db.mine_send("net.key", MineEntry::new(3).readers(Target::grain("role:db"))).await.unwrap();

    assert_eq!(read(&web, "net.address").await, json!({"db1": 1}));
    assert_eq!(read(&web, "disk.usage").await, json!({}));
    assert_eq!(read(&web, "net.key").await, json!({}));
    assert_eq!(read(&db, "net.key").await, json!({"db1": 3}));
    assert_eq!(read(&session(&master, "web10").await, "net.address").await, json!({}));
    let guess = web.mine_get::<Value>(&Target::pillar("secret:of-*"), "net.address").await;
    assert!(guess.unwrap().is_empty());
}

#[tokio::test]
async fn the_mine_outlives_a_restart_and_an_upgrade_but_not_its_key() {
    let dir = dir(json!({"salt_release": 3007}));
    let master = start(&dir).await;
    let db = session(&master, "db1").await;
    for name in ["kept", "deleted"] {
        db.mine_send(name, MineEntry::new(name)).await.unwrap();
    }
    db.call(MineDelete::new("deleted")).await.unwrap();
    let web = session(&master, "web1").await;
    web.mine_send("kept", MineEntry::new("flushed")).await.unwrap();
    web.call(MineFlush::default()).await.unwrap();
    master.shutdown(Duration::from_secs(5)).await;

    dir.set(json!({"salt_release": 3008}));
    let master = start(&dir).await;
    let web = session(&master, "web1").await;
    assert_eq!(read(&web, "kept,deleted").await, json!({"kept": {"db1": "kept"}}));
    // It has moved to where the new release's tools look.
    let file = dir.cachedir().join("mine/db1.p");
    assert!(file.exists() && !dir.cachedir().join("minions/db1/mine.p").exists());
    master.keys().delete(db.id()).await.unwrap();
    eventually("the mine to be removed", async || !file.exists()).await;
    assert_eq!(read(&session(&master, "db1").await, "kept").await, json!({}));
}

#[tokio::test]
async fn an_update_past_the_limit_fails_and_loses_nothing() {
    let (dir, log) = (dir(json!({})), Log::capture());
    let master = start(&dir).await;
    let db = session(&master, "db1").await;
    db.mine_send("data", MineEntry::new("small")).await.unwrap();
    assert!(db.mine_send("data", MineEntry::new("x".repeat(4 << 20))).await.is_err());
    assert!(log.has("mine would be over"));
    assert_eq!(read(&db, "data").await, json!({"db1": "small"}));
}

#[tokio::test]
async fn mine_get_without_rules_lets_nobody_read() {
    for empty in [json!(null), json!({})] {
        let dir = dir(json!({"mine_get": empty}));
        let master = start(&dir).await;
        let db = session(&master, "db1").await;
        db.mine_send("address", MineEntry::new(1)).await.unwrap();
        assert_eq!(read(&db, "address").await, json!({}), "{empty}");
    }
}

/// The runtime starts a thread only when all of its others are busy, so the number that it has
/// started shows how much blocking work was under way at once.
#[test]
fn two_hundred_readers_at_once_stay_within_the_pool() {
    let started = Arc::new(AtomicUsize::new(0));
    let (counter, mut runtime) = (Arc::clone(&started), Builder::new_current_thread());
    runtime.on_thread_start(move || _ = counter.fetch_add(1, Ordering::SeqCst));
    runtime.enable_all().build().unwrap().block_on(async {
        let dir = dir(json!({}));
        let arrived = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&arrived);
        let count = async move |request: Request<Raw>, next: Next| {
            counter.fetch_add(1, Ordering::SeqCst);
            next.run(request).await
        };
        let mine = Mine::from_config(&load(&dir)).unwrap();
        let master = builder(load(&dir)).service(mine).layer(count).start().await.unwrap();
        let mut sessions = Vec::new();
        for number in 0..200 {
            sessions.push(session(&master, &format!("web{number}")).await);
        }
        // Occupying every thread for files makes all the requests wait together.
        arrived.store(0, Ordering::SeqCst);
        let (release, held) = std::sync::mpsc::channel::<()>();
        let held = Arc::new(std::sync::Mutex::new(held));
        let holders = (0..IO_THREADS).map(|_| {
            let held = Arc::clone(&held);
            master.pool().io(move || _ = held.lock().unwrap().recv())
        });
        let clients = sessions.iter().map(async |session| {
            let found = read(session, "address").await;
            session.mine_send("address", MineEntry::new(1)).await.unwrap();
            found
        });
        let control = async {
            eventually("every reader to wait", async || arrived.load(Ordering::SeqCst) >= 200)
                .await;
            drop(release);
        };
        tokio::join!(join_all(holders), join_all(clients), control);
        assert_eq!(read(&sessions[0], "address").await.as_object().unwrap().len(), 200);
    });
    let bound = IO_THREADS + std::thread::available_parallelism().unwrap().get().max(2);
    // A thread that is leaving the pool still counts as busy, so the runtime may start some spares.
    assert!(started.load(Ordering::SeqCst) <= 4 * bound, "{started:?} threads");
}

#[tokio::test]
async fn large_and_restricted_values_arrive_the_same_with_and_without_a_layer() {
    for has_layer in [false, true] {
        let dir = dir(json!({}));
        let mut builder = builder(load(&dir)).service(Mine::new());
        if has_layer {
            builder =
                builder.layer(async |request: Request<Raw>, next: Next| next.run(request).await);
        }
        let master = builder.start().await.unwrap();
        let (db, web) = (session(&master, "db1").await, session(&master, "web1").await);
        let large = "x".repeat(400_000);
        db.mine_send("a", MineEntry::new(large.as_str())).await.unwrap();
        web.mine_send("a", MineEntry::new(1).readers(Target::glob("db*"))).await.unwrap();
        web.mine_send("b", MineEntry::new(Map::new().with("__saltmine_acl__", 2))).await.unwrap();
        assert_eq!(read(&web, "a").await, json!({"db1": large}));
        let both = saltstack_sdk::commands::MineGet::new(&Target::glob("*"), "a,b,c");
        assert_eq!(
            json!(db.call(both).await.unwrap()),
            json!({"a": {"db1": large, "web1": 1}, "b": {"web1": {"__saltmine_acl__": 2}}})
        );
    }
}
