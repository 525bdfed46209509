//! What the master does whatever routes the application adds.

use saltstack_sdk::commands::{Ack, FireEvents, JobReturn, TaggedData};
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::master::{MasterEvent, Outcome, Service, Setup};
use saltstack_sdk::{Failure, Job, Map, Master, Request, Session, Target, Transport, Value};
use testkit::{json, within};
use tokio::sync::mpsc;

use super::peer::{Peer, builder, config, drain, event, key, master};

async fn session(master: &Master) -> Session {
    let mut config = MinionConfig::new("web1".parse().unwrap(), master.local_addr().into());
    config.transport = Transport::Tcp;
    Session::connect_with_key(config, key(1)).await.unwrap()
}

fn fired(events: Vec<MasterEvent>) -> Vec<Map> {
    let fired = events.into_iter().filter_map(|event| match event {
        MasterEvent::Fired(fired) => Some(fired.to_bus_data()),
        _ => None,
    });
    fired.collect()
}

#[tokio::test]
async fn a_route_for_returns_leaves_jobs_tracked() {
    let (seen, mut routed) = mpsc::channel(1);
    let builder =
        builder(config(Transport::Tcp)).route(async move |request: Request<JobReturn>| {
            seen.send(request.into_body().value).await?;
            Ok(Ack)
        });
    let master = builder.start().await.unwrap();
    let web1 = Peer::join(&master, "web1").await;
    let mut outcomes = master.publish(Job::new(Target::glob("*"), "test.ping")).await.unwrap();
    web1.answer(outcomes.jid(), 7).await;
    let outcome = within("the outcome", outcomes.next()).await;
    assert!(
        matches!(outcome, Some(Outcome::Returned(returned)) if returned.result.value == 7.into())
    );
    assert_eq!(routed.try_recv(), Ok(7.into()));
}

#[tokio::test]
async fn a_route_for_events_gets_none_with_a_reserved_tag_and_the_others_are_still_announced() {
    let (seen, mut routed) = mpsc::channel(8);
    let builder =
        builder(config(Transport::Tcp)).route(async move |request: Request<FireEvents>| {
            let FireEvents { tag, events, .. } = request.into_body();
            for tag in events.into_iter().flatten().map(|event| event.tag).chain(tag) {
                seen.send(tag).await?;
            }
            Ok(Ack)
        });
    let master = builder.start().await.unwrap();
    let (web1, mut events) = (session(&master).await, master.events());
    web1.fire_event("myco/one", &Map::new()).await.unwrap();
    web1.fire_event("salt/auth", &Map::new()).await.unwrap_err();
    let mut batch = FireEvents::default();
    batch.tag = Some("salt/key".into());
    batch.events =
        Some(["salt/key", "myco/two"].map(|tag| TaggedData::new(tag, Map::new())).into());
    web1.call(batch).await.unwrap_err();

    let routed: Vec<_> = std::iter::from_fn(|| routed.try_recv().ok()).collect();
    assert_eq!(routed, ["myco/one", "myco/two"]);
    assert_eq!(fired(drain(&mut events)).len(), 2);
}

#[tokio::test]
async fn fields_beside_an_events_data_arrive_but_cannot_make_it_a_return() {
    let master = master(Transport::Tcp).await;
    let (web1, mut events) = (Peer::join(&master, "web1").await, master.events());
    assert_eq!(web1.call(event("myco/built").with("a", 1)).await, Ok(Value::Nil));
    for field in ["return", "minions", "error", "syndic"] {
        let forged = event("salt/job/20260101000000000000/prog/web1/0").with(field, vec!["db1"]);
        assert_eq!(web1.call(forged).await, Ok(false.into()), "{field}");
    }
    let expected =
        json!([{"id": "web1", "cmd": "_minion_event", "tag": "myco/built", "data": {}, "a": 1}]);
    assert_eq!(json!(fired(drain(&mut events))), expected);
}

#[tokio::test]
async fn a_clear_route_that_no_request_could_reach_keeps_the_master_from_starting() {
    struct Other;
    impl Service for Other {
        async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
            setup.clear_route("other", async |_| Ok(Value::Nil));
            Ok(())
        }
    }
    let error = builder(config(Transport::Tcp)).service(Other).start().await.unwrap_err();
    assert!(error.to_string().contains(r#"`clear_route` cannot serve "other""#), "{error}");
}
