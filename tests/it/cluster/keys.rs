use futures_util::future::join_all;
use saltstack_sdk::Session;
use testkit::Relay;

use super::*;

fn rotations(events: &mut saltstack_sdk::Events<MasterEvent>) -> usize {
    drain(events).iter().filter(|event| matches!(event, MasterEvent::PublishKeyRotated)).count()
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_decision_on_one_member_is_in_force_on_all() {
    let nats = Nats::start("").await;
    let mut config = config(nats.port());
    config.auto_accept = false;
    let (a, b) = (member(config.clone()).await, member(config).await);
    let connect = || Session::connect_with_key(minion_config("web1", &a, &a), key(1));
    assert_has(connect().await.unwrap_err(), "pending");
    eventually("a pending key", async || state(&b, "web1") == Some(KeyState::Pending)).await;
    b.keys().accept(&id("web1")).await.unwrap();
    eventually("the acceptance", async || state(&a, "web1") == Some(KeyState::Accepted)).await;
    let session = connect().await.unwrap().with_tries(1);
    session.pillar::<Map>().await.unwrap();

    b.keys().reject(&id("web1")).await.unwrap();
    eventually("the rejection", async || state(&a, "web1") == Some(KeyState::Rejected)).await;
    session.pillar::<Map>().await.unwrap_err();
    a.keys().delete(&id("web1")).await.unwrap();
    eventually("the deletion", async || state(&b, "web1").is_none()).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn of_two_keys_that_claim_an_id_on_different_members_one_wins() {
    let nats = Nats::start("").await;
    let members = [member(config(nats.port())).await, member(config(nats.port())).await];
    let keys = [key(1), key(2)];
    let race = async |number| {
        let name = format!("web{number}");
        let claim = |at: usize| {
            Session::connect_with_key(
                minion_config(&name, &members[at], &members[at]),
                keys[at].clone(),
            )
        };
        let (first, second) = tokio::join!(claim(0), claim(1));
        assert_ne!(first.is_ok(), second.is_ok());
        let winner = keys[usize::from(second.is_ok())].public_key();
        for member in &members {
            eventually("both keys", async || member.keys().get_denied(&name).is_some()).await;
            assert_eq!(member.keys().get(&name).unwrap().key(), Some(winner));
        }
    };
    within("the races", join_all((0..10).map(race))).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_that_was_away_cannot_bring_a_deleted_key_back() {
    let (nats, folder) = (Nats::start("").await, scratch());
    let relay = Relay::start(nats.port()).await;
    let mut own = config(relay.port());
    own.pki_dir = Some(folder.path().into());
    let (away, other) = (member(own.clone()).await, member(config(nats.port())).await);
    away.keys().put(record("cut", KeyState::Pending)).await.unwrap();
    away.keys().put(record("stopped", KeyState::Accepted)).await.unwrap();
    let file = folder.path().join("minions/stopped");
    eventually("the copy on disk", async || file.exists()).await;

    relay.refuse();
    relay.cut();
    other.keys().delete(&id("cut")).await.unwrap();
    assert_eq!(state(&away, "cut"), Some(KeyState::Pending));
    let cut = id("cut");
    let (accepted, ()) = tokio::join!(away.keys().accept(&cut), async { relay.restore() });
    assert_has(accepted.unwrap_err(), "no such key");

    away.shutdown(DEADLINE).await;
    other.keys().delete(&id("stopped")).await.unwrap();
    assert!(file.exists());
    let back = member(own).await;
    assert_eq!((back.keys().list(), other.keys().list()), (vec![], vec![]));
    eventually("the copy to go", async || !file.exists()).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn twenty_deletions_cost_the_whole_cluster_one_rotation_before_its_next_job() {
    let nats = Nats::start("").await;
    let (a, b) = (member(config(nats.port())).await, member(config(nats.port())).await);
    let _minion = minion("web1", &a, &b).await;
    let mut events = [a.events(), b.events()];
    for number in 0..20 {
        let name = format!("old{number}");
        a.keys().put(record(&name, KeyState::Accepted)).await.unwrap();
        [&a, &b][number % 2].keys().delete(&id(&name)).await.unwrap();
    }
    tokio::join!(assert_echoes(&a, "web1"), assert_echoes(&b, "web1"));
    for events in &mut events {
        let is_relevant =
            |event: &_| matches!(event, MasterEvent::PublishKeyRotated | MasterEvent::Published(_));
        let events: Vec<_> = drain(events).into_iter().filter(is_relevant).collect();
        let [MasterEvent::PublishKeyRotated, rest @ ..] = &events[..] else { panic!("{events:?}") };
        assert!(rest.iter().all(|event| matches!(event, MasterEvent::Published(_))), "{events:?}");
    }

    b.rotate_session_keys().await.unwrap();
    assert_echoes(&a, "web1").await;
    assert_eq!(events.each_mut().map(rotations), [1, 1]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_rotation_that_is_due_on_every_member_happens_once() {
    let (nats, lifetime) = (Nats::start("").await, Duration::from_secs(2));
    let began = std::time::Instant::now();
    let mut config = config(nats.port());
    config.publish_session = Some(lifetime);
    let members = join_all([(); 3].map(|()| member(config.clone()))).await;
    let mut events = members[0].events();
    for _ in 0..2 {
        next(&mut events, |event| matches!(event, MasterEvent::PublishKeyRotated).then_some(()))
            .await;
    }
    assert!(began.elapsed() >= lifetime * 2);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_deletion_is_in_force_everywhere_long_before_a_crowd_has_enrolled() {
    const CROWD: usize = 200;
    let nats = Nats::start("").await;
    let members = join_all([(); 3].map(|()| member(config(nats.port())))).await;
    let quiet = member(config(nats.port())).await;
    quiet.keys().put(record("old", KeyState::Accepted)).await.unwrap();
    let enrol = |number: usize| {
        members[number % 3].keys().put(record(&format!("web{number}"), KeyState::Accepted))
    };
    let delete = async {
        eventually("the key", async || members.iter().all(|m| state(m, "old").is_some())).await;
        quiet.keys().delete(&id("old")).await.unwrap();
        let deleted_at = quiet.keys().list().len();
        eventually("its end", async || members.iter().all(|m| state(m, "old").is_none())).await;
        quiet.keys().list().len() - deleted_at
    };
    let (written, overtaken_by) = tokio::join!(join_all((0..3 * CROWD).map(enrol)), delete);
    assert!(written.iter().all(Result::is_ok) && overtaken_by < CROWD, "{overtaken_by}");
    for member in &members {
        eventually("every key", async || member.keys().list().len() == 3 * CROWD).await;
    }
}
