//! Jobs for minions that are away, and how a master learns that they are back.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use saltstack_sdk::Transport;
use saltstack_sdk::master::{Arrival, JobKind, MasterEvent, PublishError, Published};

use super::*;
use crate::master::peer::drain;

const DAY: Duration = Duration::from_hours(24);

fn held(fleet: &Fleet) -> Vec<Vec<MinionId>> {
    fleet.master().held_jobs().into_iter().map(|job| job.minions).collect()
}

async fn restart(fleet: &mut Fleet, minion: &str) {
    let _ = fleet.take_offline(minion).await;
    fleet.bring_online(minion).await.unwrap();
    sleep(MINUTE * 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_held_job_goes_to_each_minion_once_when_it_is_back() {
    let (mut fleet, runs) = fleet(&WEB[..3], |master| master).await;
    for away in ["web2", "web3"] {
        fleet.take_offline(away).await.unwrap();
    }
    let mut events = fleet.master().events();
    assert_eq!(run(&fleet, work().hold_for(DAY)).await, "ok Held Held");
    assert_eq!(held(&fleet), [[id("web2"), id("web3")]]);

    for minion in ["web2", "web2", "web1"] {
        restart(&mut fleet, minion).await;
    }
    assert_eq!(
        (runs.ids(), held(&fleet)),
        (vec!["web1".into(), "web2".into()], vec![vec![id("web3")]])
    );
    let shown = drain(&mut events).into_iter().filter_map(|event| match event {
        MasterEvent::Published(it) if it.kind == JobKind::Held => {
            Some(format!("sent {}", it.job.target))
        }
        MasterEvent::Returned(it) if it.result.function() != Some("saltutil.find_job") => {
            Some(format!("{} returned {}", it.minion, it.result.fields["fun"]))
        }
        _ => None,
    });
    let expected = [
        "sent glob \"web*\"",
        "web1 returned \"work\"",
        "sent glob \"web*\"",
        "web2 returned \"work\"",
    ];
    assert_eq!(Vec::from_iter(shown), expected);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_cancelled_or_expired_or_whose_key_is_gone_is_never_sent() {
    let (mut fleet, runs) = fleet(&WEB[..3], |master| master).await;
    let (master, mut jids) = (fleet.master().clone(), Vec::new());
    for (minion, time) in [("web1", DAY), ("web2", MINUTE * 5), ("web3", DAY)] {
        fleet.take_offline(minion).await.unwrap();
        let job = Job::new(Target::glob(minion), "work").hold_for(time);
        jids.push(master.publish(job).await.unwrap().jid().clone());
    }
    assert_eq!(master.cancel_held(&jids[0]).await.unwrap(), ["web1"]);
    assert!(master.cancel_held(&jids[0]).await.unwrap().is_empty());
    master.keys().delete(&id("web3")).await.unwrap();
    sleep(MINUTE * 4).await;
    assert_eq!(held(&fleet), [[id("web2")]]);
    sleep(MINUTE).await;
    for minion in &WEB[..3] {
        restart(&mut fleet, minion).await;
    }
    assert!(runs.ids().is_empty() && held(&fleet).is_empty());
}

#[tokio::test(start_paused = true)]
async fn held_jobs_wait_in_order_while_a_hook_refuses_the_first() {
    let is_open = Arc::new(AtomicBool::new(false));
    let window = Arc::clone(&is_open);
    let hook = async move |it: Arc<Published>| {
        let must_wait =
            it.kind == JobKind::Held && it.job.user().is_some() && !window.load(Ordering::SeqCst);
        if must_wait { Err("not now".into()) } else { Ok(()) }
    };
    let (mut fleet, runs) = fleet(&WEB[..1], |master| master.before_publish(hook)).await;
    fleet.take_offline("web1").await.unwrap();
    let (mut events, mut jids) = (fleet.master().events(), Vec::new());
    for job in [work().user("ada"), work()] {
        jids.push(fleet.master().publish(job.hold_for(DAY)).await.unwrap().jid().clone());
    }
    restart(&mut fleet, "web1").await;
    assert!(runs.ids().is_empty());

    is_open.store(true, Ordering::SeqCst);
    sleep(MINUTE * 3).await;
    let sent = drain(&mut events).into_iter().filter_map(|event| match event {
        MasterEvent::Published(it) => Some(it.job.jid.clone()),
        _ => None,
    });
    assert_eq!((Vec::from_iter(sent), runs.ids().len()), (jids, 2));
}

#[tokio::test(start_paused = true)]
async fn a_rollout_is_held_for_the_absent_only_if_nothing_halted_it() {
    let (mut fleet, runs) = fleet(&WEB[..3], |master| master).await;
    fleet.take_offline("web1").await.unwrap();
    let rollout = |job: Job| job.batch(1).max_failures(0).hold_for(DAY);
    assert_eq!(run(&fleet, rollout(work().arg("web3"))).await, "NotSent ok failed");
    assert!(held(&fleet).is_empty());
    assert_eq!(run(&fleet, rollout(work())).await, "Held ok ok");
    restart(&mut fleet, "web1").await;
    assert_eq!(runs.ids(), ["web1", "web2", "web2", "web3", "web3"]);
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_comes_back_with_other_grains_is_not_sent_the_job() {
    let (mut fleet, runs) = fleet(&["web1"], |master| master).await;
    fleet.minion("web1").unwrap().set_grains(Map::new().with("role", "canary"));
    sleep(MINUTE).await;
    fleet.take_offline("web1").await.unwrap();
    assert_eq!(
        run(&fleet, Job::new(Target::grain("role:canary"), "work").hold_for(DAY)).await,
        "Held"
    );
    restart(&mut fleet, "web1").await;
    assert!(runs.ids().is_empty() && held(&fleet).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_job_that_cannot_be_held_says_why() {
    let (mut fleet, _) = fleet(&["web1"], |master| master).await;
    fleet.take_offline("web1").await.unwrap();
    let (master, job) = (fleet.master(), work().hold_for(DAY));
    let jid = master.publish(job.clone()).await.unwrap().jid().clone();
    let roll_call = format!("{}_0", master.new_jid()).parse().unwrap();
    for (job, why) in [
        (job.clone().jid(jid), "held already"),
        (job.clone().arg("x".repeat(5 << 20)), "can be held for web1"),
        (job.jid(roll_call), "the master's own"),
    ] {
        let error = master.publish(job).await.unwrap_err();
        assert!(
            matches!(&error, PublishError::Unsendable(it) if it.to_string().contains(why)),
            "{error:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn arrivals_are_those_who_are_there_and_then_each_that_comes_back() {
    for transport in [Transport::ZeroMq, Transport::Tcp] {
        let mut config = MasterConfig::new();
        config.transport = transport;
        let mut fleet =
            Fleet::start_with(config, &WEB[..2], |master| master, |_, it| it).await.unwrap();
        fleet.take_offline("web2").await.unwrap();
        let (mut arrivals, mut events) = (fleet.master().arrivals(), fleet.master().events());
        assert_eq!(arrivals.next().await, Some(Arrival::Ready(id("web1"))));
        fleet.master().rotate_session_keys().await.unwrap();
        sleep(MINUTE * 5).await;
        assert_eq!(arrivals.next().now_or_never(), None);

        for minion in ["web2", "web1"] {
            restart(&mut fleet, minion).await;
            assert_eq!(arrivals.next().now_or_never(), Some(Some(Arrival::Ready(id(minion)))));
            while let Some(repeat) = arrivals.next().now_or_never() {
                assert_eq!(repeat, Some(Arrival::Ready(id(minion))));
            }
        }
        let is_of_a_job =
            |event: &_| matches!(event, MasterEvent::Published(_) | MasterEvent::Returned(_));
        assert!(!drain(&mut events).iter().any(is_of_a_job));
    }
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_is_there_is_waited_for_while_its_held_job_is_slow_to_go_out() {
    for (delay, expected) in [(MINUTE / 2, "ok Held"), (MINUTE * 4, "Held Held")] {
        let hook = async move |it: Arc<Published>| {
            sleep(if it.kind == JobKind::Held { delay } else { Duration::ZERO }).await;
            Ok(())
        };
        let (mut fleet, _) = fleet(&WEB[..2], |master| master.before_publish(hook)).await;
        fleet.take_offline("web2").await.unwrap();
        assert_eq!(run(&fleet, work().hold_for(DAY)).await, expected);
    }
}
