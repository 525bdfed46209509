use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use saltstack_sdk::commands::FileRecv;
use saltstack_sdk::{Command, Request};
use serde::{Deserialize, Serialize};

use super::rig::*;

/// Answered with how many leases there have been.
#[derive(Serialize, Deserialize)]
struct Lease(String);

impl Command for Lease {
    const NAME: &'static str = "lease";
    type Reply = (String, usize);
}

fn lease(pool: &str) -> Lease {
    Lease(pool.into())
}

async fn leasing(config: MasterConfig) -> Master {
    let leases = Arc::new(AtomicUsize::new(0));
    let allocate = async move |request: Request<Lease>| match request.into_body().0 {
        pool if pool.is_empty() => Err("no such pool".into()),
        pool => Ok((pool, leases.fetch_add(1, Ordering::SeqCst) + 1)),
    };
    master_builder(config).route(allocate).start().await.unwrap()
}

async fn connect(config: MinionConfig) -> Session {
    Session::connect_with_key(config, key(1)).await.unwrap()
}

async fn has_carried(relay: &Relay, direction: testkit::Direction) {
    eventually("bytes on the relay", async || !relay.recorded(direction).is_empty()).await;
}

#[tokio::test]
async fn a_retry_gets_its_own_answer_and_the_handler_runs_once() {
    for transport in TRANSPORTS {
        let (log, master) = (Log::capture(), leasing(master_config(transport)).await);
        let (path, config) = Path::to(&master).await;
        let session = connect(config).await;
        path.requests.hold(Down);
        let hasty = session.with_timeout(Duration::from_millis(500)).with_tries(100);
        let (reply, ()) = tokio::join!(hasty.call(lease("dmz")), async {
            log.wait_for("timed out waiting for the reply; trying again").await;
            path.requests.release(Down);
        });
        assert_eq!(reply.unwrap(), ("dmz".into(), 1));
        assert_eq!(session.call(lease("lab")).await.unwrap(), ("lab".into(), 2));
    }
}

#[tokio::test]
async fn an_error_says_whether_the_request_may_have_been_carried_out() {
    use CallErrorKind::*;
    let master = leasing(master_config(Transport::ZeroMq)).await;
    let (path, mut config) = Path::to(&master).await;
    config.max_message_size = 10_000;
    let session = connect(config).await;
    let fate = async |session: &Session, pool: &str| {
        let error = session.call(lease(pool)).await.unwrap_err();
        (error.kind(), error.may_have_been_carried_out())
    };
    assert_has(session.call(lease("")).await.unwrap_err(), "no such pool");
    assert_eq!(fate(&session, "").await, (Failed, true));
    assert_eq!(fate(&session, &"x".repeat(10_000)).await, (Unsendable, false));

    // The first attempt arrives, and the later ones find nobody.
    path.requests.hold(Down);
    path.requests.take_recorded(Up);
    let (lost, ()) = tokio::join!(fate(&session, "dmz"), async {
        has_carried(&path.requests, Up).await;
        path.requests.refuse();
    });
    assert_eq!(lost, (Unreachable, true));
    assert_eq!(fate(&session, "dmz").await, (Unreachable, false));
}

#[tokio::test]
async fn a_sign_in_does_not_wait_behind_requests_that_take_every_turn() {
    for (transport, turns) in [(Transport::ZeroMq, 8), (Transport::Tcp, 254)] {
        let entered = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&entered);
        let stuck = async move |_: Request<Lease>| {
            counter.fetch_add(1, Ordering::SeqCst);
            std::future::pending().await
        };
        let master = master_builder(master_config(transport)).route(stuck).start().await.unwrap();
        let session = connect(config(&master)).await.with_timeout(NEVER);
        let sign_in = async {
            eventually("the handlers", async || entered.load(Ordering::SeqCst) >= turns).await;
            session.sign_in_again().await.unwrap();
        };
        tokio::select! {
            _ = join_all((0..300).map(|_| session.call(lease("dmz")))) => panic!("the calls ended"),
            () = sign_in => {}
        }
    }
}

#[tokio::test]
async fn a_recorded_reply_or_pillar_is_refused() {
    let master = leasing(master_config(Transport::ZeroMq)).await;
    let (Path { requests, .. }, config) = Path::to(&master).await;
    let session = connect(config).await.with_tries(1);
    let ask = async |for_pillar| match for_pillar {
        true => session.pillar::<Map>().await.map(drop),
        false => session.call(lease("dmz")).await.map(drop),
    };
    for for_pillar in [false, true] {
        requests.release(Up);
        ask(for_pillar).await.unwrap();
        requests.take_recorded(Down);
        ask(for_pillar).await.unwrap();
        let recording = requests.take_recorded(Down);
        requests.take_recorded(Up);
        requests.hold(Up);
        let (replayed, ()) = tokio::join!(ask(for_pillar), async {
            has_carried(&requests, Up).await;
            requests.inject(Down, &recording);
        });
        assert_has(replayed.unwrap_err(), "belongs to another request");
    }
}

#[tokio::test]
async fn after_a_restart_concurrent_callers_share_one_sign_in() {
    for transport in TRANSPORTS {
        let master = leasing(restartable(transport)).await;
        let session = connect(config(&master)).await;
        master.shutdown(SOON).await;
        let master = leasing(same_ports(&master)).await;
        let mut events = master.events();
        let replies = join_all((0..30).map(|_| session.call(lease("dmz")))).await;
        assert_eq!(replies.into_iter().map(|reply| reply.unwrap().1).max(), Some(30));
        let events = crate::master::peer::drain(&mut events);
        let is_sign_in =
            |event: &_| matches!(event, saltstack_sdk::master::MasterEvent::SignIn { .. });
        assert_eq!(events.into_iter().filter(is_sign_in).count(), 1);
    }
}

#[tokio::test]
async fn a_retry_that_has_outlived_the_masters_ttl_is_sealed_anew() {
    let mut config = master_config(Transport::Tcp);
    config.request_server_ttl = Some(Duration::from_secs(2));
    let master = leasing(config).await;
    let (path, config) = Path::to(&master).await;
    let session = connect(config).await.with_timeout(Duration::from_secs(4)).with_tries(2);
    path.requests.silence();
    assert_eq!(session.call(lease("dmz")).await.unwrap().1, 1);
}

#[tokio::test]
async fn a_session_takes_the_first_master_that_accepts_and_explains_if_none_does() {
    let mut closed = master_config(Transport::ZeroMq);
    closed.auto_accept = false;
    let master = leasing(closed).await;
    let mut config = config(&master);
    config.master.insert(0, loopback(testkit::free_port()));
    config.master.push(loopback(testkit::free_port()));
    let error = Session::connect_with_key(config.clone(), key(1)).await.unwrap_err();
    assert!(matches!(&error, StartError::SignIn(e) if e.kind() == SignInErrorKind::Pending));

    master.keys().accept(&config.id).await.unwrap();
    assert_eq!(*connect(config).await.master(), master.local_addr().into());
}

#[tokio::test]
async fn an_upload_repeats_only_its_first_chunk() {
    let folder = scratch();
    let source = folder.path().join("two chunks");
    std::fs::write(&source, vec![7; 300 << 10]).unwrap();
    for (is_first_cut, expected) in [(true, Ok(())), (false, Err(CallErrorKind::NoReply))] {
        let relay = Arc::new(OnceLock::<Relay>::new());
        let cutter = relay.clone();
        let receive = async move |chunk: Request<FileRecv>| {
            if (chunk.loc == 0) == is_first_cut {
                cutter.get().unwrap().cut_after(Down, 1);
            }
            Ok(true)
        };
        let master = master_builder(master_config(Transport::Tcp)).route(receive);
        let master = master.start().await.unwrap();
        let (path, config) = Path::to(&master).await;
        relay.get_or_init(|| path.requests);
        let outcome = connect(config).await.files("base").upload(&source, "a").await;
        let kind = |error| match error {
            FileError::Call(error) => error.kind(),
            other => panic!("{other}"),
        };
        assert_eq!(outcome.map_err(kind), expected);
    }
}
