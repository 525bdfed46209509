//! Held jobs and reactions, each of which must take effect once in a cluster.

use std::sync::Arc;

use parking_lot::Mutex;
use saltstack_sdk::master::JobKind;
use saltstack_sdk::services::{Reaction, Reactor};

use super::*;

fn held(master: &Master) -> Vec<MinionId> {
    master.held_jobs().into_iter().flat_map(|job| job.minions).collect()
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_held_job_outlives_its_member_and_goes_out_once_though_every_member_sees_the_minion() {
    let nats = Nats::start("").await;
    let first = member(config(nats.port())).await;
    let names = ["web1", "web2", "web3", "web4", "web5", "web6"];
    for name in names {
        first.keys().put(record(name, KeyState::Accepted)).await.unwrap();
    }
    let job = |value| echo("web*", value).hold_for(DEADLINE * 10);
    let jid = first.publish(job("kept")).await.unwrap().jid().clone();
    let cancelled = first.publish(job("cancelled")).await.unwrap().jid().clone();
    first.shutdown(DEADLINE).await;

    let (a, b) = (member(config(nats.port())).await, member(config(nats.port())).await);
    assert_eq!(b.cancel_held(&cancelled).await.unwrap(), names);
    b.keys().delete(&id("web6")).await.unwrap();
    eventually("both members to agree", async || held(&a) == names[..5] && held(&b) == names[..5])
        .await;

    let mut events = a.events();
    let mut minions = Vec::new();
    for (name, links) in names.into_iter().zip([(&a, &a), (&a, &b), (&b, &a), (&b, &b)]) {
        minions.push(minion(name, links.0, links.1).await);
    }
    let (mut sent, mut returned) = (Vec::new(), 0);
    while returned < minions.len() {
        match within("an event", events.next()).await.unwrap() {
            MasterEvent::Published(it) => {
                assert_eq!(
                    (&it.job.jid, it.kind, &it.job.target),
                    (&jid, JobKind::Held, &Target::glob("web*"))
                );
                sent.extend(it.selection.matched.clone());
            }
            MasterEvent::Returned(it) => returned += usize::from(it.result.value == "kept".into()),
            _ => {}
        }
    }
    // Whatever else either member had queued is ahead of these jobs in the log.
    for member in [&a, &b] {
        assert_echoes(member, "web1").await;
    }
    let is_held =
        |event: &_| matches!(event, MasterEvent::Published(it) if it.kind == JobKind::Held);
    assert!(!drain(&mut events).iter().any(is_held));
    sent.sort();
    assert_eq!(sent, names[..4]);
    eventually("one minion to be left", async || held(&a) == ["web5"] && held(&b) == ["web5"])
        .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_reaction_runs_on_the_member_that_its_event_came_in_through() {
    let (nats, seen) = (Nats::start("").await, Arc::new(Mutex::new(Vec::new())));
    let reactor = |name: &'static str| {
        let seen = Arc::clone(&seen);
        let note = async move |event: Reaction| {
            seen.lock().push(format!("{name} {}", event.tag));
            Ok(())
        };
        Reactor::new()
            .on("myco/*", note.clone())
            .on("salt/job/*/new", note.clone())
            .on("salt/job/*/ret/*", note)
    };
    let a = peer::builder(config(nats.port())).service(reactor("a")).start().await.unwrap();
    let b = peer::builder(config(nats.port()))
        .service(reactor("b"))
        .service(reactor("all").hear_other_members());
    let b = b.start().await.unwrap();
    let web = minion("web1", &a, &b).await;
    returns(b.publish(echo("web1", 1).jid(7.into())).await.unwrap()).await;
    web.session().unwrap().fire_event("myco/full", &1).await.unwrap();

    eventually("six reactions", async || seen.lock().len() >= 6).await;
    tokio::join!(a.shutdown(DEADLINE), b.shutdown(DEADLINE));
    seen.lock().sort();
    let expected = [
        "a myco/full",
        "a salt/job/7/ret/web1",
        "all myco/full",
        "all salt/job/7/new",
        "all salt/job/7/ret/web1",
        "b salt/job/7/new",
    ];
    assert_eq!(*seen.lock(), expected);
}
