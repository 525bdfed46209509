//! Jobs on ZeroMQ and WebSocket, where a subscriber is anonymous unless it proves its id.
//!
//! A link gets its publishes in order. So if the first that it gets is a later job, it was not sent
//! the earlier one.

use salt_transport::SubscriberEvent;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::keys::{KeyRecord, KeyState};
use saltstack_sdk::master::Presence;
use saltstack_sdk::{Jid, Job, Map, Master, Target, Transport};
use testkit::{MasterDir, eventually, within};

use super::peer::{Jobs, Peer, builder, config, event, key, master};

const TRANSPORTS: &[Transport] = &[
    Transport::ZeroMq,
    #[cfg(feature = "ws")]
    Transport::WebSocket,
];

async fn send(master: &Master, target: Target) -> Jid {
    master.publish(Job::new(target, "test.ping")).await.unwrap().jid().clone()
}

async fn next(peer: &Peer, jobs: &mut Jobs) -> Jid {
    peer.open(&jobs.next().await).unwrap().jid
}

#[tokio::test]
async fn a_job_reaches_anonymous_subscribers_only_if_a_target_has_no_proven_link() {
    for (&transport, zmq_filtering) in TRANSPORTS.iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut config = config(transport);
        config.zmq_filtering = zmq_filtering;
        let master = builder(config).start().await.unwrap();
        let (web1, web2) = (Peer::join(&master, "web1").await, Peer::join(&master, "web2").await);
        let (mut first, mut second) =
            (web1.subscribe_proven(&master).await, web2.subscribe_proven(&master).await);
        // Its topic is that of `web1`.
        let mut eavesdropper = web1.subscribe(&master).await;

        let secret = send(&master, Target::glob("web1")).await;
        let for_all = send(&master, Target::compound("not G@role:db")).await;
        let stock = Peer::join(&master, "stock").await;
        let mut anonymous = stock.subscribe(&master).await;
        let mixed = send(&master, Target::list(["web1", "stock"])).await;
        let last = send(&master, Target::compound("not G@role:db")).await;

        for jid in [&secret, &for_all, &mixed, &last] {
            assert_eq!(next(&web1, &mut first).await, *jid, "{transport}");
        }
        for jid in [&for_all, &last] {
            assert_eq!(next(&web2, &mut second).await, *jid, "{transport}");
        }
        for jid in [&mixed, &last] {
            assert_eq!(next(&stock, &mut anonymous).await, *jid, "{transport}");
            assert_eq!(next(&web1, &mut eavesdropper).await, *jid, "{transport}");
        }
    }
}

#[tokio::test]
async fn a_recorded_or_borrowed_proof_is_refused() {
    for &transport in TRANSPORTS {
        let master = master(transport).await;
        let (web1, web2) = (Peer::join(&master, "web1").await, Peer::join(&master, "web2").await);
        let ((mut own, greeter), (mut other, thief)) =
            (web1.link(&master).await, web2.link(&master).await);
        let recorded = web1.proof(&greeter);
        let (mut moved, mut renamed) = (recorded.clone(), web2.proof(&thief));
        moved.challenge = thief.challenge().unwrap().clone();
        renamed.id = recorded.id.clone();
        for forged in [recorded.clone(), moved, renamed] {
            assert!(!other.prove(&thief, forged).await);
        }
        assert_ne!(master.presence(&recorded.id), Presence::Connected);
        assert!(own.prove(&greeter, recorded).await);
    }
}

#[tokio::test]
async fn a_proven_minion_is_present_by_its_id_and_not_by_its_address() {
    let master = master(Transport::ZeroMq).await;
    let (web1, stock) = (Peer::join(&master, "web1").await, Peer::join(&master, "stock").await);
    web1.call(event("a")).await.unwrap();
    stock.call(event("a")).await.unwrap();
    let link = web1.subscribe_proven(&master).await;
    assert_eq!(master.present_minions().await, ["web1"]);
    let _anonymous = stock.subscribe(&master).await;
    drop(link);
    eventually("it to be lost", async || master.present_minions().await == ["stock"]).await;
}

#[tokio::test]
async fn a_daemon_without_a_proof_gets_its_jobs_though_a_proven_link_of_its_id_remains() {
    let master = master(Transport::ZeroMq).await;
    let web1 = Peer::join(&master, "web1").await;
    let (_dead, mut anonymous) =
        (web1.subscribe_proven(&master).await, web1.subscribe(&master).await);
    web1.call(event("salt/minion/web1/start").with("_proves_id", true)).await.unwrap();
    send(&master, Target::glob("web1")).await;
    web1.call(event("salt/minion/web1/start")).await.unwrap();
    let jid = send(&master, Target::glob("web1")).await;
    assert_eq!(next(&web1, &mut anonymous).await, jid);
}

#[tokio::test]
async fn a_daemon_without_a_proof_gets_its_jobs_from_its_first_request_on() {
    let master = master(Transport::ZeroMq).await;
    let web1 = Peer::join(&master, "web1").await;
    let (_dead, mut anonymous) =
        (web1.subscribe_proven(&master).await, web1.subscribe(&master).await);
    // Anyone can send a sign-in, so it changes nothing.
    Peer::join(&master, "web1").await;
    send(&master, Target::glob("web1")).await;
    web1.pillar(Map::new()).await;
    let jid = send(&master, Target::glob("web1")).await;
    assert_eq!(next(&web1, &mut anonymous).await, jid);
}

#[tokio::test]
async fn a_namesake_that_has_returned_a_job_gets_later_ones_beside_a_proof_and_after_a_restart() {
    let dir = MasterDir::new(testkit::Transport::ZeroMq);
    for is_first_run in [true, false] {
        let master = builder(MasterConfig::load(dir.path()).unwrap()).start().await.unwrap();
        let web1 = Peer::join(&master, "web1").await;
        let mut anonymous = web1.subscribe(&master).await;
        if is_first_run {
            web1.answer(&Jid::from(1), true).await;
        }
        let _proven = web1.subscribe_proven(&master).await;
        let jid = send(&master, Target::glob("web1")).await;
        assert_eq!(next(&web1, &mut anonymous).await, jid);
        eventually("the file", async || dir.cachedir().join("sdk-namesakes").exists()).await;
        master.shutdown(std::time::Duration::ZERO).await;
    }
}

/// The sample never changes: it is what a master of the first release with proofs stored.
#[tokio::test]
async fn the_sample_of_namesakes_in_format_1_opens() {
    let dir = MasterDir::new(testkit::Transport::ZeroMq);
    dir.write("pki/minions/web1", key(1).public_key().to_pem());
    dir.write(dir.cachedir().join("sdk-namesakes"), include_bytes!("samples/namesakes-1"));
    let master = builder(MasterConfig::load(dir.path()).unwrap()).start().await.unwrap();
    let web1 = Peer::join(&master, "web1").await;
    let (_proven, mut anonymous) =
        (web1.subscribe_proven(&master).await, web1.subscribe(&master).await);
    let jid = send(&master, Target::glob("web1")).await;
    assert_eq!(next(&web1, &mut anonymous).await, jid);
}

#[tokio::test]
async fn a_syndic_gets_every_job_though_a_minion_has_proved_its_id() {
    let mut config = config(Transport::ZeroMq);
    config.order_masters = true;
    let master = builder(config).start().await.unwrap();
    let paris = Peer::join(&master, "paris").await;
    let (_minion, mut syndic) =
        (paris.subscribe_proven(&master).await, paris.subscribe(&master).await);
    let jid = send(&master, Target::glob("*")).await;
    assert_eq!(next(&paris, &mut syndic).await, jid);
}

#[tokio::test]
async fn deleting_a_key_revokes_its_proof() {
    let master = master(Transport::ZeroMq).await;
    let web1 = Peer::join(&master, "web1").await;
    let mut jobs = web1.subscribe_proven(&master).await;
    master.keys().delete(&"web1".parse().unwrap()).await.unwrap();
    assert!(matches!(within("a verdict", jobs.0.next()).await, SubscriberEvent::Verdict(_, false)));

    let heir = Peer::apply(&master, "web1", key(2)).await.unwrap();
    let mut anonymous = heir.subscribe(&master).await;
    let jid = send(&master, Target::glob("web1")).await;
    // The removal has rotated the publish key.
    let heir = Peer::apply(&master, "web1", key(2)).await.unwrap();
    assert_eq!(next(&heir, &mut anonymous).await, jid);
}

#[tokio::test]
async fn a_long_list_shows_proven_minions_their_part_and_anonymous_ones_only_the_rest() {
    let master = master(Transport::ZeroMq).await;
    let ids: Vec<_> = (0..600).map(|number| format!("web{number:03}")).collect();
    for id in &ids {
        let key = key(1).public_key().clone();
        master
            .keys()
            .put(KeyRecord::new(id.parse().unwrap(), KeyState::Accepted, key))
            .await
            .unwrap();
    }
    let (ours, stock) = (Peer::join(&master, "web007").await, Peer::join(&master, "web500").await);
    let (mut proven, mut anonymous) =
        (ours.subscribe_proven(&master).await, stock.subscribe(&master).await);
    send(&master, Target::list(&ids)).await;
    assert_eq!(ours.open(&proven.next().await).unwrap().target.listed().unwrap(), ["web007"]);
    let rest: Vec<_> = ids.into_iter().filter(|id| id != "web007").collect();
    assert_eq!(stock.open(&anonymous.next().await).unwrap().target.listed().unwrap(), rest);
}
