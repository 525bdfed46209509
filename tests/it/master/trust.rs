//! What an accepted minion, or someone who recorded its traffic, cannot do.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use salt_crypto::request::{self, ReplyError};
use salt_crypto::{Credentials, pillar};
use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::master::MasterEvent;
use saltstack_sdk::{Events, Map, Request, Target, Transport, Value};
use testkit::Log;

use super::peer::*;
use super::requests::{Lease, lease};

fn fired(events: &mut Events<MasterEvent>) -> Vec<String> {
    let tag =
        |event| if let MasterEvent::Fired(fired) = event { Some(fired.tag.clone()) } else { None };
    drain(events).into_iter().filter_map(tag).collect()
}

#[tokio::test]
async fn a_minion_cannot_name_another_in_a_return_an_event_or_a_pillar_request() {
    let source = async |request: Request<PillarRequest>| Ok(request.into_body().grains);
    let master = builder(config(Transport::ZeroMq)).pillar(source).start().await.unwrap();
    // Even with the same key pair.
    let (a, _b) = (Peer::join(&master, "a").await, Peer::join(&master, "b").await);
    let mut events = master.events();
    let job_return = command("_return").with("jid", "1").with("return", true);
    for load in [job_return, event("x"), command("_pillar")] {
        let inner = tampered(&a, load.clone(), |load, _| drop(load.insert("id", "b"))).await;
        let both = tampered(&a, load, |load, envelope| {
            load.insert("id", "b");
            envelope.id = Some("b".into());
        });
        assert_eq!([inner, both.await], ["bad load".into(), "bad load".into()]);
    }
    assert!(drain(&mut events).is_empty());

    let grains = Map::from_iter([("id", "a"), ("id", "b")]);
    assert_eq!(a.pillar(grains).await, Map::new().with("id", "a"));
    assert_eq!(master.select(&Target::grain("id:b")).await.unwrap().matched, [] as [&str; 0]);
}

#[tokio::test]
async fn events_with_reserved_tags_are_dropped_single_or_batched() {
    let master = master(Transport::Tcp).await;
    let (a, mut events) = (Peer::join(&master, "a").await, master.events());
    let own = [
        "salt/job/1/prog/a/0",
        "salt/job/1/start/a",
        "salt/minion/a/start",
        "salt/beacon/a/load/",
        "myco/done",
    ];
    let reserved = [
        "salt/job/1/ret/a",
        "salt/job/1/new",
        "salt/job/1/prog/b/0",
        "salt/auth",
        "salt/key",
        "salt/keys",
        "salt/minion/b/start",
        "salt/beacon/b/load/",
        "salt/run/1/ret",
        "20260101000000000000",
        "x\n\ny",
        "",
    ];
    let all = || reserved.iter().chain(&own).copied();
    for tag in all() {
        let reply = if own.contains(&tag) { Value::Nil } else { false.into() };
        assert_eq!(a.call(event(tag)).await, Ok(reply), "{tag}");
    }
    assert_eq!(fired(&mut events), own);

    let entry = |tag: &str, data: Map| Map::new().with("tag", tag).with("data", data);
    let batch = |entries: Value| command("_minion_event").with("events", entries);
    a.call(batch(all().map(|tag| entry(tag, Map::new())).collect())).await.unwrap();
    assert_eq!(fired(&mut events), own);

    let forged = [
        entry("myco/done", Map::new().with("id", "b")),
        entry("salt/job/1/prog/a/0", Map::new().with("return", true)),
        entry("1/ret/b", Map::new()),
    ];
    a.call(batch(forged.into_iter().collect()).with("pretag", "salt/job")).await.unwrap();
    assert_eq!(fired(&mut events), ["1/ret/b"]);
}

#[tokio::test]
async fn a_recorded_request_is_answered_without_running_its_handler_again() {
    let runs = Arc::new(AtomicU32::new(0));
    let count = Arc::clone(&runs);
    let allocate = async move |_: Request<Lease>| {
        tokio::task::yield_now().await;
        Ok(Ipv4Addr::from(count.fetch_add(1, Ordering::SeqCst)))
    };
    let master = builder(config(Transport::Tcp)).route(allocate).start().await.unwrap();
    let (web1, mut events) = (Peer::join(&master, "web1").await, master.events());

    let (packed, pending) = web1.seal(lease("dmz"));
    let (first, meanwhile) = tokio::join!(web1.send(packed.clone()), web1.send(packed.clone()));
    let (recorded, acknowledged) = web1.seal(event("once"));
    for _ in 0..2 {
        assert_eq!(acknowledged.open(&web1.send(recorded.clone()).await), Ok(Value::Nil));
    }
    assert_eq!(fired(&mut events), ["once"]);
    for _ in 0..254 {
        web1.call(event("filler")).await.unwrap();
    }
    for reply in [first, meanwhile, web1.send(packed.clone()).await] {
        assert_eq!(pending.open(&reply), Ok(Map::new().with("ok", "0.0.0.0").into()));
    }
    assert_eq!(runs.load(Ordering::SeqCst), 1);

    // The window holds 256 requests, as the documentation says.
    web1.call(event("filler")).await.unwrap();
    web1.send(packed).await;
    assert_eq!(runs.load(Ordering::SeqCst), 2);
}

#[tokio::test]
async fn neither_a_recording_nor_an_override_changes_what_targets_see() {
    let source = async |request: Request<PillarRequest>| Ok(request.into_body().pillar_override);
    let master = builder(config(Transport::Tcp)).pillar(source).start().await.unwrap();
    let web1 = Peer::join(&master, "web1").await;
    let role = |role: &str| Map::new().with("role", role);
    let (recorded, pending) = web1.seal(command("_pillar").with("grains", role("old")));
    web1.send(recorded.clone()).await;
    let forged = command("_pillar").with("grains", role("new")).with("pillar_override", role("ca"));
    web1.send(web1.seal(forged).0).await;
    assert!(pillar::open(&pending, &web1.send(recorded).await).is_ok());

    let data = master.minion_data(&"web1".parse().unwrap()).unwrap();
    assert_eq!((data.grains(), data.pillar()), (role("new").with("id", "web1"), Map::new()));
}

#[tokio::test]
async fn a_request_older_than_the_ttl_is_refused_and_the_log_gives_the_skew() {
    let log = Log::capture();
    let mut config = config(Transport::ZeroMq);
    config.request_server_ttl = Some(Duration::from_mins(5));
    let master = builder(config).start().await.unwrap();
    let web1 = Peer::join(&master, "web1").await;
    let two_hours_ago = SystemTime::now() - Duration::from_hours(2);
    let (packed, pending) = request::seal(&web1.accepted, event("a"), two_hours_ago).unwrap();
    assert_eq!(pending.open(&web1.send(packed).await), Err(ReplyError::BadLoad));
    assert!(log.has("dated 72") && log.has("request_server_ttl is 300 s"));
    assert_eq!(web1.call(event("a")).await, Ok(Value::Nil));
}

#[tokio::test]
async fn demanding_signed_returns_refuses_unsigned_and_altered_ones() {
    let mut config = config(Transport::ZeroMq);
    config.require_minion_sign_messages = true;
    let master = builder(config).start().await.unwrap();
    let job_return = command("_return").with("jid", "1").with("return", true);
    let plain = Peer::join(&master, "web1").await;
    assert_eq!(plain.call(job_return.clone()).await, Ok(false.into()));

    let credentials =
        Credentials::new("web1".parse().unwrap(), key(1)).unwrap().sign_messages(true);
    let signing = Peer::sign_in(master.ports()[0], &credentials).await.unwrap();
    let altered =
        tampered(&signing, job_return.clone(), |load, _| drop(load.insert("return", false)));
    assert_eq!(altered.await, false.into());
    assert_eq!(signing.call(job_return).await, Ok(Value::Nil));
}
