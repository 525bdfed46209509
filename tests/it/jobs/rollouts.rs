use saltstack_sdk::master::Halt;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_batched_job_runs_to_its_end_though_nobody_reads_its_outcomes() {
    let (fleet, runs) = fleet(&WEB, |master| master).await;
    let jid = fleet.master().publish(work().batch(2)).await.unwrap().jid().clone();
    assert!(fleet.master().rollout(&jid).is_some());
    sleep(MINUTE * 10).await;
    assert_eq!(
        (runs.ids(), runs.minutes()),
        (WEB.map(String::from).into(), vec![0, 0, 1, 1, 2, 2])
    );
    assert!(fleet.master().rollout(&jid).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_share_counts_the_minions_that_are_up_and_a_pause_follows_each() {
    let (mut fleet, runs) = fleet(&WEB, |master| master).await;
    fleet.take_offline("web1").await.unwrap();
    let job = work().batch_percent(50.0).batch_wait(MINUTE * 2).max_failures(0);
    assert_eq!(run(&fleet, job).await, "Unresponsive ok ok ok ok ok");
    assert_eq!(runs.minutes(), [0, 0, 3, 3, 6]);
}

#[tokio::test(start_paused = true)]
async fn one_failure_over_the_limit_halts_the_batches() {
    let (fleet, runs) = fleet(&WEB, |master| master).await;
    let job = work().arg("web2").arg("web4").batch(1).max_failures(1);
    let mut outcomes = fleet.master().publish(job).await.unwrap();
    assert_eq!(words(&mut outcomes).await, "ok failed ok failed NotSent NotSent");
    assert!(matches!(outcomes.rollout().halted(), Some(Halt::TooManyFailures)));
    assert_eq!(runs.ids(), WEB[..4]);
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_dies_at_its_work_counts_as_a_failure() {
    let (mut fleet, _) = fleet(&WEB[..2], |master| master).await;
    let mut outcomes = fleet.master().publish(work().batch(1).max_failures(0)).await.unwrap();
    sleep(MINUTE / 2).await;
    fleet.take_offline("web1").await.unwrap();
    assert_eq!(words(&mut outcomes).await, "Unresponsive NotSent");
}

#[tokio::test(start_paused = true)]
async fn after_a_stop_the_outcomes_of_those_under_way_still_arrive() {
    let (mut fleet, runs) = fleet(&WEB, |master| master).await;
    let mut outcomes = fleet.master().publish(work().batch(2)).await.unwrap();
    sleep(MINUTE * 3 / 2).await;
    fleet.master().rollout(outcomes.jid()).unwrap().stop();
    assert_eq!(words(&mut outcomes).await, "ok ok ok ok NotSent NotSent");
    assert!(matches!(outcomes.rollout().halted(), Some(Halt::Stopped)));

    // The ping is still waiting for this one.
    fleet.take_offline("web6").await.unwrap();
    let mut outcomes = fleet.master().publish(work().batch(2)).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    outcomes.stop();
    assert_eq!(words(&mut outcomes).await, ["NotSent"; 6].join(" "));
    assert_eq!(runs.ids(), WEB[..4]);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_or_a_shutdown_tells_those_that_have_the_job_from_those_that_do_not() {
    let (fleet, _) = fleet(&WEB[..3], |master| master).await;
    assert_eq!(run(&fleet, work().batch(1).deadline(MINUTE * 3 / 2)).await, "ok Deadline NotSent");
    sleep(MINUTE).await;

    let mut outcomes = fleet.master().publish(work().batch(1)).await.unwrap();
    sleep(MINUTE / 2).await;
    fleet.master().shutdown(Duration::ZERO).await;
    assert_eq!(words(&mut outcomes).await, "MasterStopped NotSent NotSent");
}

#[tokio::test(start_paused = true)]
async fn a_job_is_resumed_with_the_minions_that_have_it_counted_in() {
    let (fleet, runs) = fleet(&WEB[..4], |master| master).await;
    let job = work().jid(fleet.master().new_jid());
    fleet.master().publish(job.clone().only([id("web1"), id("web2")])).await.unwrap();
    let (running, queued) = (vec![id("web1"), id("web2")], vec![id("web3"), id("web4")]);
    let mut outcomes = fleet.master().resume(job.batch(3), running, queued);
    assert_eq!(words(&mut outcomes).await, "ok ok ok ok");
    assert_eq!(runs.minutes(), [0, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_large_fleet_rolls_out_in_shares() {
    let fleet = Fleet::start(300, |master| master, |_, minion| minion).await.unwrap();
    let job = Job::new(Target::glob("minion*"), "test.ping").batch_percent(10.0);
    let outcomes = fleet.run(job).await.unwrap();
    assert_eq!(outcomes.values().filter(|outcome| outcome.is_success()).count(), 300);
}

#[tokio::test(start_paused = true)]
async fn a_resumed_job_stays_within_its_minions() {
    let (fleet, runs) = fleet(&WEB[..2], |master| master).await;
    let job = work().batch(1).only([id("web2")]);
    let mut outcomes = fleet.master().resume(job, Vec::new(), vec![id("web1"), id("web2")]);
    assert_eq!(words(&mut outcomes).await, "NotSent ok");
    assert_eq!(runs.ids(), ["web2"]);
}

#[tokio::test(start_paused = true)]
async fn a_minion_cannot_join_a_rollout_by_answering_its_ping() {
    let (mut fleet, runs) = fleet(&["db1", "web1", "web2"], |master| master).await;
    // The ping stays open while it waits for this one.
    fleet.take_offline("web2").await.unwrap();
    let mut events = fleet.master().events();
    let mut outcomes = fleet.master().publish(work().batch(1)).await.unwrap();
    let ping = loop {
        if let Some(saltstack_sdk::master::MasterEvent::Published(ping)) = events.next().await {
            break ping.job.jid.clone();
        }
    };
    let answer = saltstack_sdk::commands::JobReturn::new(ping, true);
    fleet.minion("db1").unwrap().session().unwrap().call(answer).await.unwrap();
    assert_eq!(words(&mut outcomes).await, "ok Unresponsive");
    assert_eq!(runs.ids(), ["web1"]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_cannot_be_kept_is_refused() {
    let (fleet, runs) = fleet(&WEB[..1], |master| master).await;
    for (job, why) in [
        (work().max_failures(0), "need `batch`"),
        (work().batch_wait(MINUTE), "need `batch`"),
        (work().batch_percent(150.0), "0 to 100"),
        (work().batch_percent(f64::NAN), "0 to 100"),
    ] {
        let error = saltstack_sdk::Failure::from(fleet.master().publish(job).await.unwrap_err());
        assert!(error.to_string().contains(why), "{error}");
    }
    assert!(runs.ids().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_long_list_is_not_repeated_with_each_batch_or_for_each_absent_minion() {
    let (mut fleet, runs) = fleet(&WEB[..3], |master| master).await;
    fleet.take_offline("web3").await.unwrap();
    let (mut events, ids) = (fleet.master().events(), (1..=300).map(|it| format!("web{it}")));
    let job = Job::new(Target::list(ids), "work").batch(1).hold_for(MINUTE * 60);
    assert_eq!(
        run(&fleet, job).await.replace("NotAccepted ", "").replace(" NotAccepted", ""),
        "ok ok Held"
    );
    fleet.bring_online("web3").await.unwrap();
    sleep(MINUTE * 3).await;
    let shown =
        crate::master::peer::drain(&mut events).into_iter().filter_map(|event| match event {
            saltstack_sdk::master::MasterEvent::Published(it)
                if it.job.calls.fun() == "work".into() =>
            {
                Some(it.job.target.clone())
            }
            _ => None,
        });
    assert_eq!(Vec::from_iter(shown), ["web1", "web2", "web3"].map(|id| Target::list([id])));
    assert_eq!(runs.ids(), WEB[..3]);
}
