use saltstack_sdk::Failure;
use saltstack_sdk::Session;
use saltstack_sdk::commands::JobReturn;
use saltstack_sdk::master::Readiness;
use testkit::{Relay, free_port, http_status};

use super::*;

#[tokio::test]
#[ignore = "needs nats-server"]
async fn without_nats_known_minions_are_served_for_a_time_and_the_member_catches_up() {
    let (nats, log) = (Nats::start("").await, Log::capture());
    let (connected, relay) = (member(config(nats.port())).await, Relay::start(nats.port()).await);
    let (timeout, ports) = (Duration::from_secs(4), [free_port(), free_port()]);
    let cut_off = |limit, port| {
        member(with(config(relay.port()), |c| {
            (c.timeout, c.outage_limit, c.health_port) = (timeout, limit, Some(port))
        }))
    };
    let (patient, strict) =
        (cut_off(DEADLINE * 5, ports[0]).await, cut_off(timeout, ports[1]).await);
    let connect =
        |name, master| Session::connect_with_key(minion_config(name, master, master), key(1));
    let (served, fenced) =
        (connect("web1", &patient).await.unwrap(), connect("web2", &strict).await.unwrap());
    let health = async |port| {
        [http_status(port, "/ready").await.unwrap(), http_status(port, "/serving").await.unwrap()]
    };
    let mut events = connected.events();
    assert_eq!(health(ports[0]).await, [200, 200]);

    relay.black_hole();
    eventually("one member to give up", async || health(ports[1]).await == [503, 503]).await;
    eventually("the other to notice", async || health(ports[0]).await == [503, 200]).await;
    assert_eq!(
        [patient.readiness(), strict.readiness()],
        [Readiness::Degraded, Readiness::Unavailable]
    );
    fenced.with_tries(1).pillar::<Map>().await.unwrap_err();
    log.wait_for("refusing every minion").await;
    connect("web1", &patient).await.unwrap().pillar::<Map>().await.unwrap();
    assert_has(patient.publish(echo("*", 1)).await.unwrap_err(), "the cluster is unavailable");
    let refused = patient.keys().delete(&id("web1")).await.unwrap_err();
    assert_has(Failure::from(refused), "the cluster is unavailable");

    let patient_session = served.with_timeout(DEADLINE);
    let held =
        tokio::spawn(
            async move { patient_session.call(JobReturn::new("1".parse().unwrap(), 7)).await },
        );
    served.fire_event("during/outage", &Map::new()).await.unwrap();
    connected.keys().put(record("new", KeyState::Accepted)).await.unwrap();
    assert!(!held.is_finished());

    relay.restore();
    relay.cut();
    within("the acknowledgement", held).await.unwrap().unwrap();
    let (mut has_return, mut has_event) = (false, false);
    next(&mut events, |event| {
        has_return |= matches!(&event, MasterEvent::Returned(r) if r.result.value == 7.into());
        has_event |= matches!(&event, MasterEvent::Fired(fired) if fired.tag == "during/outage");
        (has_return && has_event).then_some(())
    })
    .await;
    for (member, port) in [&patient, &strict].into_iter().zip(ports) {
        eventually("readiness", async || health(port).await == [200, 200]).await;
        assert_eq!(state(member, "new"), Some(KeyState::Accepted));
    }
    fenced.pillar::<Map>().await.unwrap();
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_job_whose_confirmation_is_lost_goes_out_once() {
    use testkit::Direction::Down;
    let nats = Nats::start("").await;
    let relay = Relay::start(nats.port()).await;
    let (sender, other) = (member(config(relay.port())).await, member(config(nats.port())).await);
    let _minion = minion("web1", &other, &other).await;
    let mut events = other.events();
    // The link is cut at each stage of a publish in turn.
    for bytes in (0..8000).step_by(1000) {
        relay.cut_after(Down, bytes);
        assert_echoes(&sender, "web1").await;
    }
    let published =
        drain(&mut events).into_iter().filter(|event| matches!(event, MasterEvent::Published(_)));
    assert_eq!(published.count(), 8);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_that_stops_leaves_no_task_and_no_link() {
    let nats = Nats::start("").await;
    let relay = Relay::start(nats.port()).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let stopped = member(config(relay.port())).await;
    within("the shutdown", stopped.shutdown(DEADLINE * 2)).await;
    eventually("the link to close", async || relay.links() == 0).await;
    drop((stopped, member(config(relay.port())).await));
    eventually("the tasks to end", async || relay.links() == 0 && tasks() == before).await;
}
