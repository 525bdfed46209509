use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::sleep;

use super::support::*;
use crate::config::MasterConfig;
use crate::keys::KeyState::*;
use crate::keys::*;

#[tokio::test]
async fn each_step_of_a_keys_life_is_heard_before_its_call_returns() {
    let mut master = Fixture::new(Table::default(), &MasterConfig::new()).await;
    let (keys, web1) = (master.keys.clone(), id("web1"));

    keys.put(record("web1", Pending, 0)).await.unwrap();
    assert_eq!(master.heard(), ["web1 >pending"]);
    assert!(keys.accepted("web1").is_none() && keys.accepted_ids().is_empty());

    keys.accept(&web1).await.unwrap();
    keys.accept(&web1).await.unwrap();
    assert_eq!(master.heard(), ["web1 pending>accepted"]);
    assert_eq!(keys.accepted("web1"), Some((web1.clone(), key(0))));
    assert_eq!(*keys.accepted_ids(), ["web1"]);

    keys.put(record("web1", Accepted, 1)).await.unwrap();
    assert_eq!(master.heard(), ["web1 accepted>accepted!"]);
    assert_eq!(keys.accepted("web1").unwrap().1, key(1));

    keys.reject(&web1).await.unwrap();
    assert_eq!(master.heard(), ["web1 accepted>rejected!"]);
    assert!(keys.accepted("web1").is_none() && keys.accepted_ids().is_empty());

    keys.put(record("web1", Denied, 2)).await.unwrap();
    assert_eq!(keys.list(), [record("web1", Rejected, 1), record("web1", Denied, 2)]);
    assert_eq!(keys.delete(&web1).await.unwrap().len(), 2);
    assert_eq!(master.heard(), ["web1 >denied", "web1 rejected>", "web1 denied>"]);
    assert!(matches!(keys.accept(&web1).await, Err(KeyError::NotFound { .. })));
}

#[tokio::test]
async fn a_denied_key_can_be_deleted_alone_or_accepted() {
    let held = || [record("web1", Accepted, 0), record("web1", Denied, 1)];
    let keys = Keys::open(MemoryKeyStore::from_iter(held())).await.unwrap();
    keys.delete_denied(&id("web1")).await.unwrap();
    assert_eq!(keys.list(), [record("web1", Accepted, 0)]);

    let keys = Keys::open(MemoryKeyStore::from_iter(held())).await.unwrap();
    keys.put(record("web1", Accepted, 1)).await.unwrap();
    assert_eq!(keys.list(), [record("web1", Accepted, 1)]);
}

#[tokio::test]
async fn a_damaged_key_can_be_rejected_but_not_accepted() {
    let damaged = KeyRecord::from_pem(id("web1"), Pending, "half a key");
    let keys = Keys::open(MemoryKeyStore::from_iter([damaged])).await.unwrap();
    assert!(matches!(keys.accept(&id("web1")).await, Err(KeyError::Damaged { .. })));
    assert_eq!(keys.reject(&id("web1")).await.unwrap().to_pem(), "half a key");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_caller_gave_up_reaches_the_view_before_the_next_write() {
    let table = Table::default();
    let mut master = Fixture::new(table.clone(), &MasterConfig::new()).await;
    let stall = table.0.replies.write().await;
    let put = master.keys.put(record("web1", Accepted, 0));
    assert!(tokio::time::timeout(Duration::from_secs(1), put).await.is_err());
    assert_eq!(master.state("web1"), None);

    let keys = master.keys.clone();
    let delete = tokio::spawn(async move { keys.delete(&id("web1")).await });
    sleep(Duration::from_secs(1)).await;
    assert!(!delete.is_finished());
    drop(stall);
    master.keys.flush().await;
    delete.await.unwrap().unwrap();
    assert_eq!(master.heard(), ["web1 >accepted", "web1 accepted>!"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_reply_was_lost_is_read_back() {
    let table = Table::default();
    table.0.rows.put(&record("web1", Accepted, 0)).await.unwrap();
    let master = Fixture::new(table.clone(), &MasterConfig::new()).await;
    table.0.lose_replies.store(true, SeqCst);
    assert!(matches!(master.keys.reject(&id("web1")).await, Err(KeyError::Store(_))));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(master.state("web1"), Some(Rejected));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_hangs_fails_the_call_and_frees_the_id() {
    let table = Table::default();
    let keys = Keys::open(table.clone()).await.unwrap();
    let _stall = table.0.replies.write().await;
    let error = keys.put(record("web1", Accepted, 0)).await.unwrap_err();
    assert!(error.report().contains("no answer within 30s"));
    assert_eq!(keys.delete(&id("web1")).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn known_minions_are_served_while_the_store_is_down_and_changes_follow_later() {
    let table = Table::default();
    table.0.rows.put(&record("web1", Accepted, 0)).await.unwrap();
    let mut master = Fixture::new(table.clone(), &MasterConfig::new()).await;
    table.0.down.store(true, SeqCst);
    table.0.rows.remove(&record("web1", Accepted, 0)).await.unwrap();
    sleep(Duration::from_secs(100)).await;
    assert_eq!(master.admit("web1", 0).await, "accepted");
    assert_eq!(master.admit("new", 0).await, "failed: the key store failed: no database");

    table.0.down.store(false, SeqCst);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(master.heard(), ["web1 accepted>!"]);
}
