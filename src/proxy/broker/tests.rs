//! Brokers on the in-memory network, under a paused clock.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use salt_proto::{Envelope, Load, Map, Transport, Value, msgpack};
use salt_transport::lock::Mutex;
use salt_transport::memory::Network;
use salt_transport::{
    Audience, Backoff, Capacity, Endpoint, Incoming, LinkOptions, Publisher, RequestClient,
    RequestServer, Subscriber, SubscriberEvent, Topics,
};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::requests::{MAX_QUEUED, MAX_UNREAD_BYTES};
use super::{Broker, BrokerBuilder, BrokerError, SignInAttempt};
use crate::Master;
use crate::config::{TransportOpts, Upstream};
use crate::proxy::rig::{LONG, answering, master_config, minion, ping};

use Transport::{Tcp, ZeroMq};

fn upstream(host: &str, transport: Transport) -> Upstream {
    Upstream { transport, ..Upstream::new(host.parse().unwrap()) }
}

fn broker(
    network: &Network,
    host: &str,
    below: Transport,
    above: (&str, Transport),
) -> BrokerBuilder {
    Broker::builder(master_config(network, host, below)).upstream(upstream(above.0, above.1))
}

/// A keyless ZeroMQ master on the default ports, whose requests the test answers.
struct Fake {
    publisher: Publisher,
    requests: mpsc::UnboundedReceiver<Incoming>,
    _server: RequestServer,
}

impl Fake {
    fn start(network: &Network, host: &str) -> Self {
        Self::with_limits(network, host, Default::default())
    }

    /// The limits are the request port's.
    fn with_limits(network: &Network, host: &str, limits: salt_transport::ServerLimits) -> Self {
        let listen = |port| network.host(host).listen(ZeroMq, port).unwrap();
        let (options, capacity) = (LinkOptions::default, Capacity::default);
        let (sender, requests) = mpsc::unbounded_channel();
        let forward = move |incoming| drop(sender.send(incoming));
        Self {
            publisher: Publisher::start(listen(4505), options(), capacity(), true, |_, _| None),
            _server: RequestServer::start(listen(4506), options(), Capacity::new(limits), forward),
            requests,
        }
    }

    /// Echoes requests until none has come for a minute, and counts them.
    async fn echo(&mut self) -> usize {
        let mut count = 0;
        while let Ok(Some(request)) = timeout(Duration::from_mins(1), self.requests.recv()).await {
            request.responder.send(request.envelope.unwrap());
            count += 1;
        }
        count
    }
}

fn endpoint(network: &Network, transport: Transport, host: &str, port: u16) -> Endpoint {
    Endpoint::new(transport, host, port).via(network.host("site"))
}

fn client(network: &Network, transport: Transport) -> RequestClient {
    RequestClient::new(endpoint(network, transport, "broker", 4506), LinkOptions::default())
}

async fn subscribe(endpoint: Endpoint) -> Subscriber {
    let (options, backoff) = (LinkOptions::default(), Backoff::default());
    let mut subscriber = Subscriber::start(endpoint, options, Topics::all(), backoff);
    let SubscriberEvent::Connected(greeter) = subscriber.next().await else { panic!("no link") };
    greeter.greet(sealed()).unwrap();
    subscriber
}

fn sealed() -> Bytes {
    Envelope::new(Load::Sealed("ciphertext".into())).pack().unwrap()
}

fn clear(cmd: impl Into<Value>, id: &str) -> Bytes {
    Envelope::new(Load::Clear(Map::new().with("cmd", cmd).with("id", id))).pack().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_tcp_subscriber_that_never_says_hello_gets_no_job_through_a_broker() {
    for above in [ZeroMq, Tcp] {
        let network = &Network::new();
        let master =
            Master::builder(master_config(network, "master", above)).start().await.unwrap();
        let _broker = broker(network, "broker", Tcp, ("master", above)).start().await.unwrap();
        let _web1 = minion(network, "web1", "broker", Tcp).await;
        let publishes = endpoint(network, Tcp, "broker", 4505);
        let mut silent =
            Subscriber::start(publishes, LinkOptions::default(), Topics::all(), Backoff::default());
        assert!(matches!(silent.next().await, SubscriberEvent::Connected(_)));
        sleep(Duration::from_secs(1)).await;
        assert_eq!(answering(&master, ping("web1")).await, ["web1"]);
        assert!(matches!(silent.next().await, SubscriberEvent::Disconnected(_)), "{above}");
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_cross_two_brokers_and_each_heals_after_a_restart() {
    let pairings = [
        [ZeroMq, ZeroMq, Tcp],
        [ZeroMq, Tcp, Tcp],
        [Tcp, Tcp, Tcp],
        #[cfg(feature = "ws")]
        [Transport::WebSocket, ZeroMq, Transport::WebSocket],
    ];
    for [top, middle, bottom] in pairings {
        let network = &Network::new();
        let master = Master::builder(master_config(network, "master", top)).start().await.unwrap();
        let start_upper = || broker(network, "upper", middle, ("master", top)).start();
        let start_lower = || broker(network, "lower", bottom, ("upper", middle)).start();
        let (upper, lower) = (start_upper().await.unwrap(), start_lower().await.unwrap());
        let web1 = minion(network, "web1", "lower", bottom).await;
        let _web2 = minion(network, "web2", "upper", middle).await;
        assert_eq!(
            (
                answering(&master, ping("*")).await.len(),
                answering(&master, ping("web1")).await.len()
            ),
            (2, 1)
        );

        drop(upper);
        sleep(Duration::from_secs(30)).await;
        assert!(lower.upstream().is_none() && timeout(LONG, web1.connected()).await.is_err());
        let _upper = start_upper().await.unwrap();
        sleep(Duration::from_mins(2)).await;
        assert_eq!(answering(&master, ping("*")).await.len(), 2, "{top}, {middle}, {bottom}");

        lower.shutdown(Duration::ZERO).await;
        sleep(Duration::from_secs(30)).await;
        let _lower = start_lower().await.unwrap();
        sleep(Duration::from_mins(2)).await;
        assert_eq!(answering(&master, ping("*")).await.len(), 2, "{top}, {middle}, {bottom}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_site_shares_one_publish_link_and_one_leaver_costs_the_others_nothing() {
    let network = &Network::new();
    let master = Fake::start(network, "master");
    let upper = broker(network, "upper", ZeroMq, ("master", ZeroMq)).start().await.unwrap();
    upper.connected().await.unwrap();
    let mut both = master_config(network, "lower", ZeroMq);
    both.transport_opts.push(TransportOpts::new(Tcp, both.interface, 5506, 5505));
    let lower = Broker::builder(both).upstream(upstream("upper", ZeroMq)).start().await.unwrap();
    lower.connected().await.unwrap();
    let mut site = Vec::new();
    for (transport, port) in [(ZeroMq, 4505), (Tcp, 5505)].repeat(5) {
        site.push(subscribe(endpoint(network, transport, "lower", port)).await);
    }
    assert_eq!(network.links(), site.len() + 2);

    let ids = ["web1", "web2"].map(|id| id.parse().unwrap());
    while site.pop().is_some() {
        let job = Bytes::from(format!("job {}", site.len()));
        // The master filters, so the job comes under three topics.
        master.publisher.reserve(job.clone()).await.unwrap().send(Audience::Minions(&ids));
        for subscriber in &mut site {
            assert!(matches!(subscriber.next().await, SubscriberEvent::Publish(got) if got == job));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn requests_expire_while_the_upstream_is_down_and_do_not_flood_it_later() {
    let network = &Network::new();
    let _broker = broker(network, "broker", Tcp, ("master", ZeroMq)).start().await.unwrap();
    let (minions, mut calls) = ([(); 100].map(|()| client(network, Tcp)), JoinSet::new());
    for _retry in 0..30 {
        for minion in minions.clone() {
            calls.spawn(async move { minion.request(sealed(), LONG).await.is_ok() });
        }
        sleep(Duration::from_secs(4)).await;
    }
    let mut master = Fake::start(network, "master");
    let mut held = Vec::new();
    while let Ok(request) = timeout(Duration::from_secs(6), master.requests.recv()).await {
        held.push(request.unwrap());
    }
    assert_eq!(held.len(), 32, "more are under way than the pool has links");
    held.into_iter().for_each(|request| request.responder.send(sealed()));
    assert!(32 + master.echo().await <= 200, "only the last ten seconds' may arrive");
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_and_a_storm_of_sign_ins_leaves_room_for_returns() {
    let network = &Network::new();
    let mut master = Fake::start(network, "master");
    let _broker = broker(network, "broker", Tcp, ("master", ZeroMq)).start().await.unwrap();
    let mut calls = JoinSet::new();
    for minion in [(); 20].map(|()| client(network, Tcp)) {
        for minion in std::iter::repeat_n(minion, 250) {
            calls.spawn(async move { minion.request(clear("_auth", "web1"), LONG).await.is_ok() });
        }
    }
    sleep(Duration::from_secs(1)).await;
    let storm: Vec<_> = std::iter::from_fn(|| master.requests.try_recv().ok()).collect();
    let returning = client(network, Tcp);
    let (reply, ()) = tokio::join!(returning.request(sealed(), Duration::from_secs(1)), async {
        master.requests.recv().await.unwrap().responder.send(sealed());
    });
    assert_eq!(reply.unwrap(), sealed());
    let first = storm.into_iter().map(|request| request.responder.send(sealed())).count();
    assert_eq!(first + master.echo().await, MAX_QUEUED);
}

#[tokio::test(start_paused = true)]
async fn a_silent_upstream_is_left_for_the_next_and_minions_find_out() {
    let network = &Network::new();
    let (_first, mut second) = (Fake::start(network, "first"), Fake::start(network, "second"));
    let builder = broker(network, "broker", ZeroMq, ("first", ZeroMq));
    let broker = builder.upstream(upstream("second", ZeroMq)).start().await.unwrap();
    assert_eq!(broker.connected().await.unwrap().master.host, "first");
    let mut subscriber = subscribe(endpoint(network, ZeroMq, "broker", 4505)).await;

    network.partition("broker", "first");
    let event = timeout(Duration::from_secs(41), subscriber.next()).await.unwrap();
    assert!(matches!(event, SubscriberEvent::Disconnected(_)));
    assert_eq!(broker.connected().await.unwrap().master.host, "second");
    let minion = client(network, ZeroMq);
    assert_eq!(tokio::join!(minion.request(sealed(), LONG), second.echo()).0.unwrap(), sealed());
}

#[tokio::test(start_paused = true)]
async fn an_upstream_whose_request_port_is_closed_is_left_too() {
    let network = &Network::new();
    let (first, _second) = (Fake::start(network, "first"), Fake::start(network, "second"));
    let builder = broker(network, "broker", ZeroMq, ("first", ZeroMq));
    let broker = builder.upstream(upstream("second", ZeroMq)).start().await.unwrap();
    first._server.shutdown(Duration::ZERO).await;
    client(network, ZeroMq).request(sealed(), LONG).await.unwrap_err();
    sleep(Duration::from_secs(2)).await;
    assert_eq!(broker.upstream().unwrap().master.host, "second");
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_replies_is_kept_when_it_takes_no_more_links() {
    let network = &Network::new();
    let mut limits = salt_transport::ServerLimits::default();
    limits.max_connections = 1;
    let mut master = Fake::with_limits(network, "master", limits);
    let _broker = broker(network, "broker", ZeroMq, ("master", ZeroMq)).start().await.unwrap();
    let mut jobs = subscribe(endpoint(network, ZeroMq, "broker", 4505)).await;
    let minion = client(network, ZeroMq);
    let (reply, ()) = tokio::join!(minion.request(sealed(), LONG), async {
        master.requests.recv().await.unwrap().responder.send(sealed());
    });
    reply.unwrap();
    let (first, second) =
        tokio::join!(minion.request(sealed(), LONG), minion.request(sealed(), LONG));
    assert!(first.is_err() && second.is_err() && master.requests.len() == 1);
    assert!(timeout(LONG, jobs.next()).await.is_err(), "the publish link stays");
}

#[tokio::test(start_paused = true)]
async fn replies_that_nobody_reads_are_bounded() {
    let (network, log) = (&Network::new(), crate::test_support::Log::capture());
    let mut master = Fake::start(network, "master");
    let _broker = broker(network, "broker", Tcp, ("master", ZeroMq)).start().await.unwrap();
    let (minion, mut requests) = (client(network, Tcp), JoinSet::new());
    for minion in std::iter::repeat_n(minion, 5) {
        requests.spawn(async move { minion.request(sealed(), Duration::from_mins(1)).await });
    }
    sleep(Duration::from_secs(1)).await;
    network.silence("site", "broker");
    let reply = Value::Bytes(vec![0xff; MAX_UNREAD_BYTES / 4 - 100]);
    let reply = Bytes::from(msgpack::pack(&reply).unwrap());
    for count in 1..=5 {
        master.requests.recv().await.unwrap().responder.send(reply.clone());
        sleep(Duration::from_secs(1)).await;
        assert_eq!(log.has("too many replies are unread"), count == 5);
    }
}

#[tokio::test(start_paused = true)]
async fn the_hook_sees_every_sign_in_and_refuses_by_id() {
    let network = &Network::new();
    let (mut master, seen) = (Fake::start(network, "master"), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&seen);
    let screen = async move |SignInAttempt { minion, .. }| {
        log.lock().push(minion.to_string());
        assert_ne!(minion, "panic");
        Ok(minion == "lab1")
    };
    let builder = broker(network, "broker", ZeroMq, ("master", ZeroMq));
    let _broker = builder.screen_sign_ins(screen).start().await.unwrap();
    let minion = client(network, ZeroMq);
    let disguised = clear(Value::Ext(1, b"_auth".to_vec()), "web1");
    let refused = ["web1", "panic", "../lab1"].map(|id| clear("_auth", id));
    let unhashable = msgpack::unpack(&sealed()).unwrap().into_map().unwrap();
    let unhashable = unhashable.with("z", Map::new().with(vec![1], 0));
    let unhashable = msgpack::pack(&unhashable.into()).unwrap().into();
    for request in refused.into_iter().chain([disguised, unhashable, "junk".into()]) {
        let reply = msgpack::unpack(&minion.request(request, LONG).await.unwrap()).unwrap();
        assert!(reply.get("error").is_some(), "{reply}");
    }
    let (reply, arrived) =
        tokio::join!(minion.request(clear("_auth", "lab1"), LONG), master.echo());
    assert_eq!((reply.unwrap(), arrived), (clear("_auth", "lab1"), 1));
    assert_eq!(*seen.lock(), ["web1", "panic", "lab1"]);
}

#[tokio::test]
async fn a_pairing_that_cannot_work_is_refused_at_start() {
    let error =
        broker(&Network::new(), "broker", ZeroMq, ("master", Tcp)).start().await.unwrap_err();
    assert!(matches!(error, BrokerError::Pairing(ZeroMq)), "{error}");
}

#[test]
fn the_upstream_option_takes_lists_and_names_its_faults() {
    let read = |yaml: &str| {
        let mut options = crate::config::Options::default();
        options.set("upstream", crate::config::parse_yaml(yaml).unwrap());
        Upstream::all_in(&options).map_err(|error| error.to_string())
    };
    let expected = [
        upstream("a", Tcp),
        upstream("b:1", Tcp),
        Upstream { publish_port: 2, ..upstream("c", ZeroMq) },
    ];
    let found = read("[{master: [a, 'b:1'], transport: tcp}, {master: c, publish_port: 2}]");
    assert_eq!(found.unwrap(), expected);
    for (yaml, fault) in [
        ("salt.example.org", "`upstream`: expected a map"),
        ("{master_port: 1}", "`upstream.master`: expected at least one"),
        ("{master: a, ret_port: 1}", "`upstream.ret_port`: expected one of master, master_port"),
        ("{master: a, ssl: {cert_reqs: 2}}", "`upstream.ssl.cert_reqs`: expected `CERT_NONE`"),
    ] {
        assert!(read(yaml).unwrap_err().contains(fault), "{:?}", read(yaml));
    }
}
