use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::request::ReplyError;
use salt_proto::frame::tcp;
use salt_proto::{Envelope, Load, msgpack};
use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::master::{Next, Raw, Service, Setup};
use saltstack_sdk::{Command, Failure, Map, Request, Transport, Value};
use serde::{Deserialize, Serialize};
use testkit::{DEADLINE, Log, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::peer::*;

#[derive(Serialize, Deserialize)]
pub(super) struct Lease {
    pub(super) pool: String,
}

impl Command for Lease {
    const NAME: &'static str = "lease";
    type Reply = Ipv4Addr;
}

pub(super) fn lease(pool: &str) -> Map {
    command("lease").with("body", Map::new().with("pool", pool))
}

fn reply(key: &str, value: &str) -> Result<Value, ReplyError> {
    Ok(Map::new().with(key, value).into())
}

async fn allocate(request: Request<Lease>) -> Result<Ipv4Addr, Failure> {
    match request.pool.as_str() {
        "dmz" => Ok([10, 0, 0, 1].into()),
        "broken" => panic!("index out of range"),
        pool => Err(format!("{} may not use {pool}", request.minion()).into()),
    }
}

#[tokio::test]
async fn a_handler_that_fails_or_panics_costs_only_its_request() {
    for transport in TRANSPORTS {
        let master = builder(config(transport)).route(allocate).start().await.unwrap();
        let web1 = Peer::join(&master, "web1").await;
        assert_eq!(web1.call(lease("lab")).await, reply("error", "web1 may not use lab"));
        assert_eq!(
            web1.call(lease("broken")).await,
            reply("error", "panicked: index out of range")
        );
        let malformed = web1.call(command("lease").with("body", 5)).await.unwrap();
        assert!(malformed.get("error").unwrap().to_string().contains("malformed request"));
        assert_eq!(web1.call(lease("dmz")).await, reply("ok", "10.0.0.1"));
    }
}

#[tokio::test]
async fn a_command_without_a_handler_gets_an_unencrypted_error_and_a_log_line() {
    let log = Log::capture();
    let master = master(Transport::ZeroMq).await;
    let reply = Peer::join(&master, "web1").await.call(command("_serve_file")).await;
    assert!(matches!(reply, Err(ReplyError::Failed(_))), "{reply:?}");
    assert!(log.has(r#"request{minion=web1 command="_serve_file"}"#));
    assert!(log.has("no service handles this command"));
}

#[tokio::test]
async fn the_failure_of_a_stock_command_keeps_its_reason_off_the_wire() {
    let fail = async |_: Request<Raw>| Err::<Value, _>("the password is hunter2".into());
    let master = builder(config(Transport::Tcp)).fallback(fail).start().await.unwrap();
    let error = Peer::join(&master, "web1").await.call(command("_file_list")).await.unwrap_err();
    assert!(matches!(error, ReplyError::Failed(_)) && !error.to_string().contains("hunter2"));
}

#[tokio::test]
async fn layers_wrap_every_handler_and_the_builders_routes_beat_a_services() {
    struct Leases;
    impl Service for Leases {
        async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
            setup.route(async |_: Request<Lease>| Ok(Ipv4Addr::LOCALHOST));
            setup.pillar(async |_| Ok(Map::new().with("from", "service")));
            Ok(())
        }
    }
    let trail = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let layer = |name: &'static str| {
        let trail = Arc::clone(&trail);
        async move |request: Request<Raw>, next: Next| {
            trail.lock().push(format!("{name} {}", request.name()));
            if request.minion() == "banned" {
                Err("banned".into())
            } else {
                next.run(request).await
            }
        }
    };
    let master = builder(config(Transport::Tcp)).route(allocate).service(Leases);
    let master = master.layer(layer("outer")).layer(layer("inner")).start().await.unwrap();

    let web1 = Peer::join(&master, "web1").await;
    assert_eq!(web1.call(lease("dmz")).await, reply("ok", "10.0.0.1"));
    assert_eq!(web1.pillar(Map::new()).await, Map::new().with("from", "service"));
    let banned = Peer::join(&master, "banned").await;
    assert_eq!(banned.call(lease("dmz")).await, reply("error", "banned"));
    let expected = ["outer lease", "inner lease", "outer _pillar", "inner _pillar", "outer lease"];
    assert_eq!(*trail.lock(), expected);
}

#[tokio::test]
async fn a_failed_pillar_has_errors_that_do_not_quote_the_cause() {
    let source = async |_: Request<PillarRequest>| Err::<Map, _>("hunter2 is wrong".into());
    let master = builder(config(Transport::Tcp)).pillar(source).start().await.unwrap();
    let pillar = Peer::join(&master, "web1").await.pillar(Map::new()).await;
    assert_eq!(pillar.len(), 1);
    assert!(!pillar.get("_errors").unwrap().to_string().contains("hunter2"));
}

#[tokio::test]
async fn one_minions_waiting_requests_are_capped_and_hold_up_nobody() {
    let (entered, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let (count, wait) = (Arc::clone(&entered), Arc::clone(&gate));
    let slow = async move |_: Request<Lease>| {
        count.add_permits(1);
        Ok(wait.acquire().await.map(|_| Ipv4Addr::LOCALHOST)?)
    };
    let master = builder(config(Transport::Tcp)).route(slow).start().await.unwrap();
    let greedy = Peer::join(&master, "greedy").await;
    let call = |peer: Peer| tokio::spawn(async move { peer.call(lease("dmz")).await });
    let calls: Vec<_> = (0..256).map(|_| call(greedy.clone())).collect();
    eventually("the handlers to wait", async || entered.available_permits() == 256).await;

    let refused = Peer::join(&master, "greedy").await.call(event("a")).await.unwrap_err();
    assert!(refused.to_string().contains("too many requests"), "{refused}");
    assert_eq!(Peer::join(&master, "web1").await.call(event("a")).await, Ok(Value::Nil));
    gate.add_permits(1);
    for call in calls {
        assert_eq!(call.await.unwrap(), reply("ok", "127.0.0.1"));
    }
    assert_eq!(greedy.call(event("a")).await, Ok(Value::Nil));
}

#[tokio::test]
async fn replies_that_a_minion_does_not_read_count_against_its_cap() {
    let (entered, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let (count, wait) = (Arc::clone(&entered), Arc::clone(&gate));
    let large = async move |_: Request<Raw>| {
        count.add_permits(1);
        wait.acquire().await?.forget();
        Ok("x".repeat(200_000).into())
    };
    let master = builder(config(Transport::Tcp)).fallback(large).start().await.unwrap();
    let (log, greedy) = (Log::capture(), Peer::join(&master, "greedy").await);
    let ask_on_a_new_link = async || {
        let mut link = TcpStream::connect(master.local_addr()).await.unwrap();
        for id in 0..256 {
            let frame = tcp::encode(&tcp::request_route(id), &greedy.seal(command("large")).0);
            link.write_all(&frame.unwrap().concat()).await.unwrap();
        }
        link
    };
    let first = ask_on_a_new_link().await;
    eventually("the handlers to wait", async || entered.available_permits() == 256).await;
    gate.add_permits(256);
    // Each handler that ends queues its reply before anything else runs on this thread.
    assert_eq!(Peer::join(&master, "web1").await.call(event("a")).await, Ok(Value::Nil));

    let _second = ask_on_a_new_link().await;
    log.wait_for("the minion has 256 under way").await;
    drop(first);
    eventually("a free place", async || greedy.call(event("a")).await.is_ok()).await;
}

/// `is_deleted` says whether the key goes while some of them wait.
async fn served_of_36_large(is_deleted: bool) -> usize {
    let (entered, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let (count, wait) = (Arc::clone(&entered), Arc::clone(&gate));
    let slow = async move |_: Request<Lease>| {
        count.add_permits(1);
        Ok(wait.acquire().await.map(|_| Ipv4Addr::LOCALHOST)?)
    };
    let master = builder(config(Transport::Tcp)).route(slow).start().await.unwrap();
    let (greedy, pool) = (Peer::join(&master, "greedy").await, "x".repeat(250_000));
    let large = futures_util::future::join_all((0..36).map(|_| greedy.call(lease(&pool))));
    let (replies, ()) = tokio::join!(large, async {
        eventually("the handlers to wait", async || entered.available_permits() >= 33).await;
        // This follows the large ones on their link.
        assert_eq!(greedy.call(event("a")).await, Ok(Value::Nil));
        assert_eq!(entered.available_permits(), 33);
        let mut forged = Envelope::unpack(&greedy.seal(event("a")).0).unwrap();
        forged.load = Load::Sealed(vec![0xff; 1 << 20].into());
        let refusal = greedy.send(forged.pack().unwrap()).await;
        assert_eq!(msgpack::unpack(&refusal), Ok("bad load".into()), "it takes no place in line");
        if is_deleted {
            master.keys().delete(&"greedy".parse().unwrap()).await.unwrap();
        }
        gate.add_permits(1);
    });
    replies.into_iter().filter(|it| *it == reply("ok", "127.0.0.1")).count()
}

#[tokio::test]
async fn one_minions_large_requests_are_opened_a_few_at_a_time_and_only_while_it_has_its_key() {
    assert_eq!((served_of_36_large(false).await, served_of_36_large(true).await), (36, 33));
}

#[tokio::test]
async fn a_batch_of_events_cannot_flood_the_readers() {
    let master = master(Transport::ZeroMq).await;
    let (web, mut events) = (Peer::join(&master, "web1").await, master.events());
    let batch = vec![Map::new().with("tag", "myco/tick"); 10_001];
    assert!(web.call(command("_minion_event").with("events", batch)).await.is_err());
    assert!(
        !drain(&mut events)
            .iter()
            .any(|event| matches!(event, saltstack_sdk::master::MasterEvent::Fired(_)))
    );
}

#[tokio::test]
async fn the_list_of_clear_commands_is_closed() {
    let master = builder(config(Transport::ZeroMq)).fallback(async |_| Ok("served".into()));
    let master = master.start().await.unwrap();
    let client = client(&master.ports()[0]);
    let ask = async |name: &str| {
        let mut envelope = Envelope::new(Load::Clear(command(name).with("id", "web1")));
        envelope.version = Some(3);
        msgpack::unpack(&client.request(envelope.pack().unwrap(), DEADLINE).await.unwrap()).unwrap()
    };
    assert_eq!(ask("ping").await, command("ping").into());
    for name in [
        "_pillar",
        "_return",
        "_serve_file",
        "_send_pub",
        "_prep_auth_info",
        "lease",
        "",
        "publish",
    ] {
        assert!(ask(name).await.get("error").is_some(), "{name}");
    }
}

#[tokio::test]
async fn hanging_logins_tokens_and_wheel_calls_delay_neither_each_other_nor_a_job() {
    use saltstack_sdk::master::{Service, Setup};

    /// Tells of each request, and answers only jobs.
    struct Hanging(tokio::sync::mpsc::UnboundedSender<&'static str>);

    impl Service for Hanging {
        async fn start(self, setup: &mut Setup) -> Result<(), saltstack_sdk::Failure> {
            for name in ["mk_token", "get_token", "wheel"] {
                let began = self.0.clone();
                setup.clear_route(name, async move |_| {
                    began.send(name)?;
                    std::future::pending().await
                });
            }
            setup.clear_route("publish", async |_| Ok("sent".into()));
            Ok(())
        }
    }

    let (began, mut running) = tokio::sync::mpsc::unbounded_channel();
    let master = builder(config(Transport::ZeroMq)).service(Hanging(began)).start().await.unwrap();
    let ask = |load: Map| {
        let (client, envelope) = (client(&master.ports()[0]), Envelope::new(Load::Clear(load)));
        tokio::spawn(async move { client.request(envelope.pack().unwrap(), DEADLINE).await })
    };
    for load in [command("mk_token"), command("get_token").with("token", "a"), command("wheel")] {
        // As many as one queue serves at once.
        for _ in 0..32 {
            ask(load.clone());
            let name = testkit::within("a request to be served", running.recv()).await;
            assert_eq!(name, load["cmd"].as_str());
        }
    }
    let reply = ask(command("publish")).await.unwrap().unwrap();
    assert_eq!(msgpack::unpack(&reply), Ok("sent".into()));
}

#[tokio::test]
async fn bad_bytes_cost_only_their_link_and_the_log_names_the_cause() {
    for transport in TRANSPORTS {
        let log = Log::capture();
        let master = master(transport).await;
        let (ports, web1) = (master.ports()[0], Peer::join(&master, "web1").await);
        for address in [ports.requests, ports.publishes] {
            let mut stranger = TcpStream::connect(address).await.unwrap();
            stranger.write_all(b"GET / HTTP/1.1\r\nHost: salt\r\n\r\n").await.unwrap();
            let _ =
                testkit::within("the link to close", stranger.read_to_end(&mut Vec::new())).await;
            log.wait_for(&stranger.local_addr().unwrap().to_string()).await;
        }
        let refusal = web1.send(Bytes::from_static(b"\x81\xa3enc\xa3aes")).await;
        assert_eq!(msgpack::unpack(&refusal), Ok("bad load".into()));
        assert!(log.has("expected an envelope with a clear or an encrypted load"));
        assert_eq!(web1.call(event("a")).await, Ok(Value::Nil));
    }
}

#[tokio::test]
async fn a_message_over_the_limit_fails_alone_in_either_direction() {
    for transport in TRANSPORTS {
        let log = Log::capture();
        let mut config = config(transport);
        config.max_message_size = 100_000;
        let master = builder(config).fallback(async |_| Ok("x".repeat(100_000).into()));
        let master = master.start().await.unwrap();
        let web1 = Peer::join(&master, "web1").await;
        for load in [event("a").with("data", "x".repeat(100_000)), command("large")] {
            let error = web1.call(load).await.unwrap_err();
            assert!(error.to_string().contains("max_message_size"), "{error}");
        }
        assert!(log.has("discarded a request"));
        assert_eq!(web1.call(event("a")).await, Ok(Value::Nil));
    }
}

#[tokio::test]
async fn odd_values_are_kept_and_one_that_cannot_be_sent_fails_alone() {
    let echo = async |request: Request<Raw>| match request.fields().get("data") {
        Some(data) => Ok(data.clone()),
        None => Ok((0..200).fold(Value::Nil, |inner, _| vec![inner].into())),
    };
    let master = builder(config(Transport::Tcp)).fallback(echo).start().await.unwrap();
    let web1 = Peer::join(&master, "web1").await;
    assert!(matches!(web1.call(command("deep")).await, Err(ReplyError::Failed(_))));
    let odd = Map::new()
        .with(&b"\xff\xfe"[..], &b"\x80binary"[..])
        .with(7, Value::Ext(78, b"20260101T00:00:00.000000".into()))
        .with("constant", Value::Ext(79, vec![0x92, 0xa1, b'a', 1]))
        .with("unknown", Value::Ext(5, vec![1, 2, 3]));
    assert_eq!(web1.call(command("echo").with("data", odd.clone())).await, Ok(odd.into()));
}
