//! What hooks and access rules see of a job, and how they hold it back.

use std::sync::atomic::{AtomicUsize, Ordering};

use saltstack_sdk::Failure;
use saltstack_sdk::access::{Denied, Rules, User};
use saltstack_sdk::master::{Halt, JobKind, PublishError, Published, Service, Setup};
use testkit::json;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_hook_that_refuses_a_batched_job_gives_its_reason() {
    let hook = async |it: Arc<Published>| match (
        it.job.user(),
        it.selection.matched.contains(&id("web2")),
    ) {
        (Some("eve"), _) if it.kind != JobKind::Probe => Err("eve is on leave".into()),
        (_, true) if it.kind == JobKind::Batch => Err("the window has closed".into()),
        _ => Ok(()),
    };
    let (fleet, runs) = fleet(&WEB[..3], |master| master.before_publish(hook)).await;
    let refused = fleet.master().publish(work().batch(1).user("eve")).await.unwrap_err();
    assert!(
        matches!(&refused, PublishError::Refused(reason) if reason.to_string() == "eve is on leave")
    );

    let mut outcomes = fleet.master().publish(work().batch(1)).await.unwrap();
    assert_eq!(words(&mut outcomes).await, "ok NotSent NotSent");
    let halt = Failure::from(outcomes.rollout().halted().cloned().unwrap());
    assert_eq!(
        (halt.to_string(), runs.ids()),
        ("the job was refused: the window has closed".into(), vec!["web1".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn hooks_see_the_whole_target_beside_each_batch_and_can_tell_probes_apart() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let only_work = async move |it: Arc<Published>| {
        log.lock().push(json!([
            it.kind,
            it.job.calls.fun(),
            it.job.target.tgt(),
            it.selection.matched
        ]));
        let is_allowed = it.kind == JobKind::Probe || it.job.calls.fun() == "work".into();
        if is_allowed && it.job.user() == Some("ada") { Ok(()) } else { Err("only work".into()) }
    };
    let (fleet, _) = fleet(&WEB[..2], |master| master.before_publish(only_work)).await;
    assert_eq!(run(&fleet, work().batch(1).user("ada")).await, "ok ok");
    seen.lock().dedup();
    assert_eq!(
        json!(*seen.lock()),
        json!([
            ["whole", "work", "web*", ["web1", "web2"]],
            ["probe", "test.ping", "web*", ["web1", "web2"]],
            ["batch", "work", "web*", ["web1"]],
            ["probe", "saltutil.find_job", ["web1"], ["web1"]],
            ["batch", "work", "web*", ["web2"]],
            ["probe", "saltutil.find_job", ["web2"], ["web2"]],
        ])
    );
    let own_ping = Job::new(Target::glob("*"), "test.ping").user("ada");
    assert!(matches!(fleet.master().publish(own_ping).await, Err(PublishError::Refused(_))));
}

/// Gives a minion another role, and makes the master go on believing in the old one.
async fn change_role_unnoticed(fleet: &Fleet, minion: &str, role: &str) {
    let (master, known) = (fleet.master(), fleet.master().minion_data(&id(minion)).unwrap());
    fleet.minion(minion).unwrap().set_grains(Map::new().with("role", role));
    sleep(MINUTE).await;
    master.replace_minion_data(&id(minion), &master.minion_data(&id(minion)).unwrap(), known);
}

#[tokio::test(start_paused = true)]
async fn a_hook_can_hold_a_job_to_the_minions_that_it_saw() {
    let hook = async |it: Arc<Published>| {
        if it.job.user().is_some() {
            it.confine();
        }
        Ok(())
    };
    let (fleet, runs) = fleet(&["db1", "web1", "web2"], |master| master.before_publish(hook)).await;
    change_role_unnoticed(&fleet, "db1", "web").await;
    change_role_unnoticed(&fleet, "web2", "spare").await;
    let job = Job::new(Target::grain("role:web"), "work");
    for confined in [job.clone().user("ada"), job.clone().user("ada").batch(1)] {
        run(&fleet, confined).await;
        assert_eq!(runs.ids(), ["web1"]);
        runs.0.lock().clear();
    }
    run(&fleet, job).await;
    assert_eq!(runs.ids(), ["db1", "web1"]);
}

#[tokio::test(start_paused = true)]
async fn an_authorised_job_stays_with_the_minions_that_were_allowed() {
    let (fleet, runs) = fleet(&["db1", "web1"], |master| master).await;
    let rules = Rules::new(json!(["sys.*", {"web*": [{"work": {"args": ["web9"]}}]}])).unwrap();
    let (ada, master) = (User::new("ada", rules), fleet.master());
    let job = |target| Job::new(target, "work").arg("web9");
    for (refused, why) in [
        (job(Target::glob("*")), Denied::NoRule),
        (job(Target::glob("nobody")), Denied::NoRule),
        (work().arg("db1"), Denied::NoRule),
        (Job::new(Target::glob("*"), "test.ping"), Denied::NoRule),
    ] {
        assert_eq!(ada.authorize(refused, master).await, Err(why));
    }
    let listing = Job::new(Target::glob("*"), "sys.list_functions");
    for odd in [
        listing.clone().jid(master.new_jid()),
        listing.clone().field("module_executors", "sudo"),
        listing.clone().hold_for(MINUTE),
    ] {
        assert!(matches!(ada.authorize(odd, master).await, Err(Denied::Field(_))));
    }
    assert_eq!(ada.authorize(listing.clone().user("root"), master).await, Ok(listing.user("ada")));

    let allowed = ada.authorize(job(Target::grain("role:web")).batch(1), master).await.unwrap();
    fleet.minion("db1").unwrap().set_grains(Map::new().with("role", "web"));
    sleep(MINUTE).await;
    assert_eq!((run(&fleet, allowed).await, runs.ids()), ("ok".into(), vec!["web1".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_batch_outwaits_a_store_that_fails_for_a_while() {
    struct Flaky(usize);
    impl Service for Flaky {
        async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
            let failures = Arc::new(AtomicUsize::new(0));
            setup.store_jobs(async move |it| {
                let fails =
                    it.kind == JobKind::Batch && failures.fetch_add(1, Ordering::SeqCst) < self.0;
                if fails { Err("the disk is full".into()) } else { Ok(()) }
            });
            Ok(())
        }
    }
    let (brief, _) = fleet(&WEB[..2], |master| master.service(Flaky(20))).await;
    assert_eq!(run(&brief, work().batch(1)).await, "ok ok");

    let (lasting, _) = fleet(&WEB[..2], |master| master.service(Flaky(usize::MAX))).await;
    let mut outcomes = lasting.master().publish(work().batch(1)).await.unwrap();
    assert_eq!(words(&mut outcomes).await, "NotSent NotSent");
    assert!(matches!(outcomes.rollout().halted(), Some(Halt::Failed(_))));
}

#[tokio::test(start_paused = true)]
async fn no_character_in_a_target_takes_an_authorised_job_to_another_minion() {
    let (fleet, runs) = fleet(&["db1", "web1"], |master| master).await;
    let ada = User::new("ada", Rules::new(json!([{"web*": ["work"]}])).unwrap());
    let spaces = [" ", "\t", "\u{1c}", "\u{1f}", "\u{85}", "\u{a0}", "\u{2028}"];
    for space in spaces {
        let pattern = "id:web1$|zzz or L@z( ) or * or ( L@z)".replace(' ', space);
        let job =
            ada.authorize(Job::new(Target::grain_pcre(pattern), "work"), fleet.master()).await;
        assert_eq!(run(&fleet, job.unwrap()).await, "ok", "{space:?}");
    }
    assert_eq!(runs.ids(), spaces.map(|_| "web1"));
}
