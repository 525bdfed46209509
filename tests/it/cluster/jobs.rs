use futures_util::future::join_all;
use saltstack_sdk::commands::{
    GetPeerReturns, JobReturn, MineDelete, MineEntry, MineGet, MineUpdate,
};
use saltstack_sdk::minion::MinionEvent;
use saltstack_sdk::services::{Mine, Peers};
use saltstack_sdk::{Jid, Session};

use super::*;
use crate::stored::Stored;

async fn full(nats: &Nats, stored: &Stored) -> Master {
    let mut config = config(nats.port());
    config.options.set("peer", Map::new().with(".*", vec!["echo"]));
    let builder = peer::builder(config.clone()).service(Peers::from_config(&config).unwrap());
    builder.service(Mine::new()).service(stored.clone()).start().await.unwrap()
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn jobs_from_every_member_reach_minions_on_every_member_in_one_order() {
    let nats = Nats::start("").await;
    let members = join_all([(); 3].map(|()| member(config(nats.port())))).await;
    let minions = [
        minion("m0", &members[0], &members[1]).await,
        minion("m1", &members[1], &members[2]).await,
    ];
    let mut seen_by_minions = minions.each_ref().map(Minion::events);
    let mut events: Vec<_> = members.iter().map(Master::events).collect();
    let run = async |number: usize| {
        let outcomes = members[number % 3].publish(echo("*", number as u64)).await.unwrap();
        assert_eq!(
            returns(outcomes).await,
            ["m0", "m1"].map(|name| (name.to_owned(), (number as u64).into()))
        );
    };
    join_all((0..60).map(run)).await;

    let mut orders = Vec::new();
    for events in &mut events {
        let mut order = Vec::new();
        while order.len() < 60 * 3 {
            order.push(
                next(events, |event| match event {
                    MasterEvent::Published(published) => Some((published.job.jid.clone(), None)),
                    MasterEvent::Returned(r) => {
                        Some((r.result.jid.clone(), Some(r.minion.clone())))
                    }
                    _ => None,
                })
                .await,
            );
        }
        orders.push(order);
    }
    assert!(orders.iter().all(|order| *order == orders[0]));
    for events in &mut seen_by_minions {
        use futures_util::FutureExt;
        while let Some(Some(event)) = tokio::task::coop::unconstrained(events.next()).now_or_never()
        {
            assert!(!matches!(event, MinionEvent::PublishRefused { .. }), "{event:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_recorded_publish_is_refused_by_a_minion_that_has_moved_to_a_new_member() {
    use testkit::{Direction::Down, Relay};
    let nats = Nats::start("").await;
    let first = member(config(nats.port())).await;
    let relay = Relay::start(first.ports()[0].publishes.port()).await;
    let mut settings = minion_config("web1", &first, &first);
    settings.publish_port = Some(relay.port());
    let builder = Minion::builder(settings).key_pair(key(1));
    let mut events = builder.events();
    let _minion =
        builder.function("echo", async |_: Context, value: Value| Ok(value)).start().await.unwrap();
    let mut wait_for = async |wanted: fn(&MinionEvent) -> bool| loop {
        let event = within("the minion's event", events.next()).await.unwrap();
        if wanted(&event) {
            return event;
        }
    };
    wait_for(|event| matches!(event, MinionEvent::Connected { .. })).await;
    assert_echoes(&first, "web1").await;
    let recording = relay.take_recorded(Down);

    let second = member(config(nats.port())).await;
    relay.set_upstream(second.ports()[0].publishes.port());
    relay.cut();
    wait_for(|event| matches!(event, MinionEvent::Connected { .. })).await;
    assert_echoes(&second, "web1").await;
    relay.inject(Down, &recording);
    let refused = wait_for(|event| matches!(event, MinionEvent::PublishRefused { .. })).await;
    assert_has(format!("{refused:?}"), "serial");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn records_over_the_payload_limit_arrive_and_a_new_member_catches_up_on_them() {
    let nats = Nats::start("max_payload: 64KB").await;
    let stored = [(); 3].map(|()| Stored::default());
    let (a, b) = (full(&nats, &stored[0]).await, full(&nats, &stored[1]).await);
    let minion = minion("web1", &b, &b).await;
    let large = Value::Bytes((0..3_000_000).map(|number| (number % 251) as u8).collect());
    let outcomes = a.publish(echo("web1", large.clone())).await.unwrap();
    let jid = outcomes.jid().clone();
    assert!(returns(outcomes).await == [("web1".to_owned(), large.clone())]);
    let session = minion.session().unwrap();
    session.call(MineUpdate::new("large", MineEntry::new(large.clone()))).await.unwrap();

    // The same return again, through the other member.
    let again = Session::connect_with_key(minion_config("web1", &a, &a), key(1)).await.unwrap();
    again.call(JobReturn::new(jid.clone(), "again")).await.unwrap();
    let late = full(&nats, &stored[2]).await;
    for stored in &stored {
        let has = |kind| stored.of_kind(kind).contains(&jid);
        eventually("the job and its return", async || has("job") && has("return")).await;
    }
    assert_eq!(["job", "return"].map(|kind| stored[0].of_kind(kind).len()), [1, 1]);
    let reader =
        Session::connect_with_key(minion_config("web2", &late, &late), key(1)).await.unwrap();
    let mine = reader.call(MineGet::new(&Target::glob("*"), "large")).await.unwrap();
    assert!(mine.get("web1") == Some(&large));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_job_waits_for_room_on_a_member_whose_subscribers_are_all_slow() {
    let (nats, log) = (Nats::start("").await, Log::capture());
    let mut limits = saltstack_sdk::master::ServerLimits::default();
    (limits.publish_backlog, limits.publish_patience) = (1 << 20, Duration::from_millis(20));
    let master = peer::builder(config(nats.port())).limits(limits).start().await.unwrap();
    let web1 = peer::Peer::join(&master, "web1").await;
    let mut jobs = web1.subscribe(&master).await;
    let is_full = || log.has("the job waits");
    let publish = async {
        let mut jids = Vec::new();
        while !is_full() {
            let outcomes = master.publish(echo("web1", "x".repeat(1 << 20))).await.unwrap();
            jids.push(outcomes.jid().clone());
        }
        jids
    };
    let mut arrived = Vec::new();
    let read = async {
        log.wait_for("the job waits").await;
        loop {
            arrived.push(web1.open(&jobs.next().await).unwrap().jid);
        }
    };
    let sent = tokio::select! {
        sent = publish => sent,
        () = read => unreachable!(),
    };
    while arrived.len() < sent.len() {
        arrived.push(web1.open(&jobs.next().await).unwrap().jid);
    }
    assert_eq!(arrived, sent);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn events_presence_grains_the_mine_and_peers_work_across_members() {
    let (nats, stored) = (Nats::start("").await, Stored::default());
    let (a, b, c) =
        (full(&nats, &stored).await, full(&nats, &stored).await, full(&nats, &stored).await);
    let mut events = c.events();
    let web1 = minion("web1", &a, &b).await;
    next(&mut events, |event| matches!(event, MasterEvent::SignIn { .. }).then_some(())).await;
    next(&mut events, |event| matches!(event, MasterEvent::MinionStarted(_)).then_some(())).await;
    let on_a = web1.session().unwrap();
    on_a.fire_event("shop/sold", &Map::new().with("count", 3)).await.unwrap();
    let fired = next(&mut events, |event| match event {
        MasterEvent::Fired(fired) if fired.tag == "shop/sold" => Some(fired),
        _ => None,
    });
    assert_eq!(fired.await.data.get("count"), Some(&3.into()));

    let late = full(&nats, &stored).await;
    for member in [&a, &c, &late] {
        let matched =
            async || member.select(&Target::compound("G@role:web1")).await.unwrap().matched;
        eventually("its grains", async || matched().await == [id("web1")]).await;
        eventually("its link", async || member.presence(web1.id()) == Presence::Connected).await;
    }

    let on_c = Session::connect_with_key(minion_config("web1", &c, &c), key(1)).await.unwrap();
    let set = |number: usize| {
        [&on_a, &on_c][number % 2]
            .call(MineUpdate::new(&format!("f{number}"), MineEntry::new(true)))
    };
    join_all((0..10).map(set)).await.into_iter().for_each(|stored| assert!(stored.unwrap()));
    on_c.call(MineDelete::new("f0")).await.unwrap();
    for number in 0..10 {
        let mine = on_c.call(MineGet::new(&Target::glob("*"), format!("f{number}"))).await.unwrap();
        assert_eq!(mine.len(), usize::from(number > 0), "f{number}");
    }

    let ask =
        Map::new().with("fun", "echo").with("arg", vec!["hi"]).with("tgt", "web1").with("ret", "");
    let job = on_a.call_raw("minion_pub", ask).await.unwrap();
    let jid: Jid = job.get("jid").unwrap().clone().decode().unwrap();
    let poll = async || on_c.call(GetPeerReturns::new(jid.clone())).await.unwrap().remove("web1");
    assert_eq!(eventually_some("the peer's return", poll).await.value, "hi".into());
    let other = Session::connect_with_key(minion_config("web2", &c, &c), key(1)).await.unwrap();
    assert!(other.call(GetPeerReturns::new(jid)).await.unwrap().is_empty());

    drop(b);
    eventually("the link to end with its member", async || {
        matches!(c.presence(web1.id()), Presence::LastSeen(_))
    })
    .await;

    // The same key, accepted again, starts from nothing.
    web1.shutdown(Duration::ZERO).await;
    a.keys().delete(&id("web1")).await.unwrap();
    a.keys().put(record("web1", KeyState::Accepted)).await.unwrap();
    assert_eq!(full(&nats, &stored).await.minion_data(&id("web1")), None);
}
