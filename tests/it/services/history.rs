//! Reading jobs, grains and the mine.

#[path = "../../../examples/sqlite_master/database.rs"]
mod database;
#[path = "../../../examples/sqlite_master/jobs.rs"]
mod jobs;

use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use saltstack_sdk::Jid;
use saltstack_sdk::commands::MineEntry;
use saltstack_sdk::master::{HistoryError, JobHistory, JobQuery, JobStore};
use saltstack_sdk::operator::Operator;

use super::*;

/// The day of January 2020 on which a job is sent.
fn day(number: u128) -> Jid {
    Jid::from(20_200_100_000_000_000_000 + number * 1_000_000_000_000)
}

async fn days(history: &JobHistory, query: JobQuery) -> Vec<u128> {
    let jobs = history.list(query).await.unwrap().jobs;
    (1..=9).rev().filter(|number| jobs.iter().any(|it| it.job.jid == day(*number))).collect()
}

async fn keeps_and_finds_jobs(dir: &MasterDir, store: impl JobStore) {
    let master = builder(load(dir)).job_store(store).start().await.unwrap();
    let minions = (
        minion(&master, "web1").await,
        minion(&master, "web2").await,
        minion(&master, "db1").await,
    );
    let job = |target, function, user| Job::new(Target::glob(target), function).user(user);
    for (number, job) in (1..).zip([
        job("web*", "test.arg", "ada").arg(vec![0xff_u8]).batch(1),
        job("db1", "test.ping", "ada"),
        job("*", "test.ping", "bob"),
        job("web1", "no.such", "bob"),
    ]) {
        lines(master.publish(job.jid(day(number))).await.unwrap()).await;
    }
    let history = master.jobs();

    let first = history.job(&day(1)).await.unwrap().unwrap();
    assert_eq!(
        (&first.job.target, first.job.user(), json!(first.minions)),
        (&Target::glob("web*"), Some("ada"), json!(["web1", "web2"]))
    );
    assert_eq!(
        (json!(first)["time"].as_str(), first.unprompted),
        (Some("2020-01-01T00:00:00Z"), false)
    );
    let returns: Vec<_> = history.returns(&day(1)).try_collect().await.unwrap();
    let values = Vec::from_iter(
        returns.iter().map(|it| (it.minion.as_str(), it.result.value[0].as_bytes())),
    );
    assert_eq!(values, [("web1", Some(&[0xff][..])), ("web2", Some(&[0xff][..]))]);
    assert!(
        !history.return_of(&day(4), minions.0.id()).await.unwrap().unwrap().result.is_success()
    );
    assert_eq!(history.return_of(&day(4), minions.1.id()).await.unwrap(), None);
    assert!(
        history.job(&day(9)).await.unwrap().is_none()
            && history.returned_by(&day(9)).await.unwrap().is_empty()
    );

    let noon =
        |number: u64| SystemTime::UNIX_EPOCH + Duration::from_hours(18_261 * 24 + number * 24 + 12);
    let old = || JobQuery::new().until(noon(9));
    for (query, expected) in [
        (old(), &[4, 3, 2, 1][..]),
        (old().since(noon(1)).until(noon(3)), &[3, 2]),
        (old().function("test.*"), &[3, 2, 1]),
        (old().user("bob"), &[4, 3]),
        (old().minion(minions.2.id().clone()).user("ada"), &[2]),
    ] {
        assert_eq!(days(&history, query).await, expected);
    }
    let page = history.list(old().limit(2)).await.unwrap();
    assert_eq!((&page.jobs[0].job.jid, &page.next), (&day(4), &Some(day(3))));
    let last = history.list(old().limit(2).before(day(3))).await.unwrap();
    assert_eq!((&last.jobs[1].job.jid, last.next), (&day(1), None));

    let own =
        Map::new().with("jid", "req").with("fun", "state.apply").with("fun_args", vec!["motd"]);
    minions.2.session().unwrap().call_raw("_return", own.with("return", true)).await.unwrap();
    let found = history.list(JobQuery::new().function("state.apply")).await.unwrap().jobs;
    assert_eq!(
        json!([found.len(), found[0].unprompted, found[0].minions, found[0].job.calls.arg()]),
        json!([1, true, ["db1"], ["motd"]])
    );
}

#[tokio::test]
async fn the_job_cache_keeps_and_finds_jobs() {
    let dir = dir(json!({}));
    keeps_and_finds_jobs(&dir, JobCache::new(dir.cachedir())).await;
}

#[tokio::test]
async fn the_sqlite_example_keeps_and_finds_jobs() {
    let dir = dir(json!({}));
    keeps_and_finds_jobs(&dir, database::Database::open(dir.path().join("db")).await.unwrap())
        .await;
}

#[tokio::test]
async fn a_master_without_a_store_or_a_mine_says_so() {
    let master = builder(load(&dir(json!({})))).start().await.unwrap();
    assert!(matches!(master.jobs().job(&day(1)).await, Err(HistoryError::NoStore)));
    assert!(master.mine(&"web1".parse().unwrap()).await.is_err());
}

#[tokio::test]
async fn a_master_and_an_operator_read_the_same_grains_and_mine() {
    for release in [3007, 3008] {
        let dir = dir(json!({"salt_release": release}));
        let master = start(&dir).await;
        let (web, operator) =
            (minion(&master, "web1").await, Operator::connect(load(&dir)).await.unwrap());
        let entry = MineEntry::new("10.0.0.5").readers(Target::glob("db*"));
        web.session().unwrap().mine_send("address", entry).await.unwrap();

        let expected = Map::new().with("address", "10.0.0.5");
        assert_eq!(
            (master.mine(web.id()).await.unwrap(), operator.mine(web.id()).await.unwrap()),
            (expected.clone(), expected)
        );
        let grains = master.grains(web.id());
        assert_eq!(grains.as_ref().unwrap()["role"], "web".into());
        eventually("the cached grains", async || {
            operator.grains(web.id()).await.unwrap() == grains
        })
        .await;
        let nobody = "nobody".parse().unwrap();
        assert!(
            operator.grains(&nobody).await.unwrap().is_none()
                && master.mine(&nobody).await.unwrap().is_empty()
        );
    }
}
