use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use salt_proto::Map;

use super::support::*;
use crate::config::MasterConfig;
use crate::keys::KeyState::*;
use crate::keys::*;

fn config(change: impl FnOnce(&mut MasterConfig)) -> MasterConfig {
    let mut config = MasterConfig::new();
    change(&mut config);
    config
}

#[tokio::test]
async fn the_first_key_holds_its_id_in_every_state() {
    let master = Fixture::in_memory(&MasterConfig::new()).await;
    assert_eq!(master.admit("web1", 0).await, "pending");
    assert_eq!(master.admit("web1", 1).await, "denied");
    master.keys.accept(&id("web1")).await.unwrap();
    assert_eq!(master.admit("web1", 2).await, "denied");
    assert_eq!(master.admit("web1", 0).await, "accepted");
    assert_eq!(master.keys.list(), [record("web1", Accepted, 0), record("web1", Denied, 2)]);

    master.keys.reject(&id("web1")).await.unwrap();
    assert_eq!(master.admit("web1", 0).await, "rejected");
    assert_eq!(master.admit("web1", 1).await, "rejected");
}

#[tokio::test]
async fn auto_accept_takes_new_and_pending_keys_but_replaces_none() {
    let held = [record("old", Pending, 0), record("banned", Rejected, 0)];
    let store = MemoryKeyStore::from_iter(held);
    let master = Fixture::new(store, &config(|c| c.auto_accept = true)).await;
    assert_eq!(master.admit("old", 1).await, "denied");
    assert_eq!(master.admit("old", 0).await, "accepted");
    assert_eq!(master.admit("new", 0).await, "accepted");
    assert_eq!(master.admit("new", 1).await, "denied");
    assert_eq!(master.admit("banned", 0).await, "rejected");
}

#[tokio::test(start_paused = true)]
async fn a_repeated_sign_in_neither_waits_nor_calls_the_store() {
    let table = Table::default();
    let master = Fixture::new(table.clone(), &MasterConfig::new()).await;
    master.keys.put(record("web1", Accepted, 0)).await.unwrap();
    let sign_ins = [("web1", 0, "accepted"), ("web1", 1, "denied"), ("web2", 0, "pending")];
    for (name, index, answer) in sign_ins {
        master.admit(name, index).await;
        let calls = table.0.calls.load(SeqCst);
        assert_eq!(master.admit(name, index).now_or_never().unwrap(), answer);
        assert_eq!(table.0.calls.load(SeqCst), calls);
    }
}

#[tokio::test]
async fn of_keys_racing_for_one_id_exactly_one_wins() {
    let master = Fixture::new(Table::default(), &config(|c| c.auto_accept = true)).await;
    let mut answers = join_all((0..3).map(|index| master.admit("web1", index))).await;
    let winner = answers.iter().position(|answer| answer == "accepted").unwrap();
    assert_eq!(master.keys.accepted("web1").unwrap().1, key(winner));
    answers.sort();
    assert_eq!(answers, ["accepted", "denied", "denied"]);
}

#[tokio::test]
async fn a_sign_in_does_not_overwrite_a_row_that_the_master_has_yet_to_see() {
    let table = Table::default();
    let master = Fixture::new(table.clone(), &config(|c| c.auto_accept = true)).await;
    table.0.rows.put(&record("web1", Accepted, 0)).await.unwrap();
    assert_eq!(master.admit("web1", 1).await, "denied");
    assert_eq!(master.admit("web1", 0).await, "accepted");
}

#[tokio::test]
async fn a_flood_of_strangers_stores_no_more_than_the_cap() {
    let master = Fixture::new(Table::default(), &config(|c| c.max_pending_keys = 5)).await;
    let names: Vec<_> = (0..50).map(|n| format!("m{n}")).collect();
    let answers = join_all(names.iter().map(|name| master.admit(name, 0))).await;
    assert_eq!(answers.iter().filter(|answer| *answer == "pending").count(), 5);
    assert_eq!(answers.iter().filter(|answer| *answer == "max_pending_keys").count(), 45);
    assert_eq!(master.keys.list().len(), 5);

    for name in &names {
        master.keys.put(record(name, Accepted, 0)).await.unwrap();
        assert_eq!(master.admit(name, 1).await, "denied");
    }
    assert_eq!(master.keys.list().iter().filter(|held| held.state() == Denied).count(), 5);
    assert_eq!(master.admit("late", 0).await, "pending");
}

#[tokio::test(start_paused = true)]
async fn max_minions_counts_the_ids_that_have_signed_in() {
    let store = MemoryKeyStore::from_iter(["a", "b", "c"].map(|name| record(name, Accepted, 0)));
    let master = Fixture::new(store, &config(|c| c.max_minions = Some(1))).await;
    assert_eq!(master.admit("b", 1).await, "denied");
    assert_eq!(master.admit("a", 0).await, "accepted");
    assert_eq!(master.admit("a", 0).await, "accepted");
    assert_eq!(master.admit("b", 0).await, "max_minions");
    assert_eq!(master.admit("new", 0).await, "max_minions");
    assert_eq!(master.state("new"), None);

    master.keys.delete(&id("a")).await.unwrap();
    assert_eq!(master.admit("b", 0).await, "accepted");
    master.gate.release("b");
    assert_eq!(master.admit("c", 0).await, "accepted");
    assert_eq!(master.admit("b", 0).await, "max_minions");
    tokio::time::advance(Duration::from_hours(49)).await;
    assert_eq!(master.admit("b", 0).await, "accepted");
}

#[tokio::test(start_paused = true)]
async fn the_hook_decides_and_a_broken_hook_leaves_the_key_pending() {
    let log = Log::capture();
    let mut master = Fixture::in_memory(&MasterConfig::new()).await;
    let hook = AcceptHook::new(async |applicant: Applicant| match applicant.id().as_str() {
        "known" if applicant.grains().get("uuid").is_some() => Ok(Verdict::Accept),
        "stolen" => Ok(Verdict::Reject),
        "fails" => Err("inventory is down".into()),
        "hangs" => std::future::pending().await,
        "panics" => panic!("a bug in the hook"),
        _ => Ok(Verdict::Pending),
    });
    master.gate =
        Gate::new(master.keys.clone(), &MasterConfig::new(), Some(hook), crate::Pool::new());

    for name in ["known", "fails", "hangs", "panics"] {
        assert_eq!(master.admit(name, 0).await, "pending");
        assert_eq!(master.state(name), Some(Pending));
    }
    assert!(log.has("inventory is down") && log.has("no answer") && log.has("panicked"));
    let grains = Map::new().with("uuid", "42");
    assert_eq!(master.admit_with("known", 1, &grains).await, "denied");
    assert_eq!(master.admit_with("known", 0, &grains).await, "accepted");
    assert_eq!(master.admit("stolen", 0).await, "rejected");
    assert_eq!(master.state("stolen"), Some(Rejected));
}

#[tokio::test]
async fn a_rejection_made_while_the_hook_runs_stands() {
    let mut master = Fixture::in_memory(&MasterConfig::new()).await;
    master.admit("web1", 0).await;
    let keys = master.keys.clone();
    let hook = AcceptHook::new(async move |applicant: Applicant| {
        keys.reject(applicant.id()).await?;
        Ok(Verdict::Accept)
    });
    master.gate =
        Gate::new(master.keys.clone(), &MasterConfig::new(), Some(hook), crate::Pool::new());
    assert_eq!(master.admit("web1", 0).await, "rejected");
}
