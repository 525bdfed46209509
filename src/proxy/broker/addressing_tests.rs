//! Proofs through brokers and device hosts, on the in-memory network and under a paused clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use salt_transport::memory::Network;
use salt_transport::{Backoff, Endpoint, LinkOptions, Subscriber, SubscriberEvent, Topics};
use tokio::time::{sleep, timeout};

use super::Broker;
use crate::Transport::{self, Tcp, ZeroMq};
use crate::config::Upstream;
use crate::keys::PrivateKey;
use crate::master::{MasterEvent, Presence};
use crate::proxy::DeviceHost;
use crate::proxy::rig::{answering, connected, master_config, minion, minion_config, ping};

use crate::minion::Context;
use crate::{Job, Master, Minion, Session, Target};

const SETTLE: Duration = Duration::from_mins(2);

async fn broker(
    network: &Network,
    host: &str,
    below: Transport,
    above: (&str, Transport),
) -> Broker {
    let upstream = Upstream { transport: above.1, ..Upstream::new(above.0.parse().unwrap()) };
    Broker::builder(master_config(network, host, below)).upstream(upstream).start().await.unwrap()
}

async fn eavesdropper(network: &Network, host: &str, transport: Transport) -> Subscriber {
    let endpoint = Endpoint::new(transport, host, 4505).via(network.host("eavesdropper"));
    let mut link =
        Subscriber::start(endpoint, LinkOptions::default(), Topics::all(), Backoff::default());
    assert!(matches!(link.next().await, SubscriberEvent::Connected(_)));
    link
}

async fn overheard(link: &mut Subscriber) -> usize {
    let mut count = 0;
    while let Ok(event) = timeout(Duration::from_secs(1), link.next()).await {
        assert!(matches!(event, SubscriberEvent::Publish(_)), "{event:?}");
        count += 1;
    }
    count
}

#[tokio::test(start_paused = true)]
async fn a_job_for_a_device_below_two_brokers_reaches_no_anonymous_subscriber_on_its_way() {
    let pairings = [
        [ZeroMq, ZeroMq, ZeroMq],
        #[cfg(feature = "ws")]
        [Transport::WebSocket, ZeroMq, Transport::WebSocket],
    ];
    for [top, middle, bottom] in pairings {
        let network = &Network::new();
        let master = Master::builder(master_config(network, "master", top)).start().await.unwrap();
        let _upper = broker(network, "upper", middle, ("master", top)).await;
        let _lower = broker(network, "lower", bottom, ("upper", middle)).await;
        let host = DeviceHost::new(minion_config(network, "host", "lower", bottom));
        for name in ["lamp1", "lamp2"] {
            connected(host.add(name.parse().unwrap(), |it| it).await.unwrap()).await;
        }
        let _web1 = minion(network, "web1", "upper", middle).await;
        let mut links = Vec::new();
        for (host, transport) in [("master", top), ("upper", middle), ("lower", bottom)] {
            links.push(eavesdropper(network, host, transport).await);
        }
        assert_eq!(answering(&master, ping("lamp1")).await, ["lamp1"]);
        assert_eq!(answering(&master, ping("*")).await, ["lamp1", "lamp2", "web1"]);
        for link in &mut links {
            assert_eq!(overheard(link).await, 0);
        }

        // A minion that has left may come back as an anonymous one, at any of the three.
        let lamp2 = "lamp2".parse().unwrap();
        host.remove(&lamp2, Duration::ZERO).await;
        sleep(Duration::from_secs(1)).await;
        assert_ne!(master.presence(&lamp2), Presence::Connected);
        let job = ping("lamp*").deadline(Duration::from_secs(1));
        assert_eq!(answering(&master, job).await, ["lamp1"]);
        for link in &mut links {
            assert_eq!(overheard(link).await, 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tcp_minion_below_a_broker_gets_its_jobs_beside_proven_ones() {
    let network = &Network::new();
    let master = Master::builder(master_config(network, "master", ZeroMq)).start().await.unwrap();
    let _upper = broker(network, "upper", ZeroMq, ("master", ZeroMq)).await;
    let _lower = broker(network, "lower", Tcp, ("upper", ZeroMq)).await;
    let _minions = [
        minion(network, "near", "upper", ZeroMq).await,
        minion(network, "far", "lower", Tcp).await,
    ];
    for (target, expected) in [("far", &["far"][..]), ("near", &["near"]), ("*", &["far", "near"])]
    {
        assert_eq!(answering(&master, ping(target)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_minion_proves_itself_again_after_a_restart_of_its_master_or_a_removal_of_its_key() {
    let (network, key) = (&Network::new(), PrivateKey::generate(2048).unwrap());
    let start =
        || Master::builder(master_config(network, "master", ZeroMq)).key_pair(key.clone()).start();
    let first = start().await.unwrap();
    let _broker = broker(network, "broker", ZeroMq, ("master", ZeroMq)).await;
    let host = DeviceHost::new(minion_config(network, "host", "broker", ZeroMq));
    for name in ["lamp1", "lamp2"] {
        connected(host.add(name.parse().unwrap(), |it| it).await.unwrap()).await;
    }
    let web1 = minion(network, "web1", "master", ZeroMq).await;
    first.shutdown(Duration::ZERO).await;
    let master = start().await.unwrap();
    for deleted in [None, Some("lamp1".parse().unwrap()), Some(web1.id().clone())] {
        if let Some(id) = deleted {
            master.keys().delete(&id).await.unwrap();
        }
        sleep(SETTLE).await;
        let mut link = eavesdropper(network, "broker", ZeroMq).await;
        assert_eq!(answering(&master, ping("*")).await, ["lamp1", "lamp2", "web1"]);
        assert_eq!(overheard(&mut link).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_minion_whose_key_has_expired_proves_itself_at_once_on_its_next_link() {
    let network = &Network::new();
    let master = Master::builder(master_config(network, "master", ZeroMq)).start().await.unwrap();
    let first = broker(network, "broker", ZeroMq, ("master", ZeroMq)).await;
    let mut config = minion_config(network, "host", "broker", ZeroMq);
    config.random_reauth_delay = Duration::from_hours(10_000);
    let (host, lamp) = (DeviceHost::new(config), "lamp".parse().unwrap());
    connected(host.add("lamp".parse().unwrap(), |it| it).await.unwrap()).await;
    for _ in 0..2 {
        master.rotate_session_keys().await.unwrap();
    }
    drop(first);
    sleep(SETTLE).await;
    assert_ne!(master.presence(&lamp), Presence::Connected);
    let _second = broker(network, "broker", ZeroMq, ("master", ZeroMq)).await;
    sleep(SETTLE).await;
    assert_eq!(master.presence(&lamp), Presence::Connected);
}

/// A daemon with the id `web1`, which counts its runs of the function `count`.
async fn web1(network: &Network, key: &PrivateKey, below: (&str, Transport)) -> Counting {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&runs);
    let count = async move |_: Context, (): ()| Ok(counter.fetch_add(1, Ordering::Relaxed));
    let builder = Minion::builder(minion_config(network, "web1", below.0, below.1));
    let minion = builder.key_pair(key.clone()).function("count", count).start().await.unwrap();
    Counting { _minion: connected(minion).await, runs }
}

struct Counting {
    _minion: Minion,
    runs: Arc<AtomicUsize>,
}

/// Sends `web1` a job, and says whether an anonymous subscriber got it.
async fn is_overheard(network: &Network, master: &Master) -> bool {
    let mut link = eavesdropper(network, "master", ZeroMq).await;
    assert_eq!(answering(master, Job::new(Target::glob("web1"), "count")).await, ["web1"]);
    overheard(&mut link).await > 0
}

#[tokio::test(start_paused = true)]
async fn a_namesake_gets_every_job_while_it_runs_and_jobs_are_private_again_once_it_has_stopped() {
    for overlaps in [false, true] {
        let (network, key) = (&Network::new(), &PrivateKey::generate(2048).unwrap());
        let master = Master::builder(master_config(network, "master", ZeroMq));
        let master = &master.start().await.unwrap();
        // Below a TCP broker, a minion is as anonymous as a stock one.
        let _broker = broker(network, "broker", Tcp, ("master", ZeroMq)).await;
        let namesake = web1(network, key, ("broker", Tcp)).await;
        let ours = web1(network, key, ("master", ZeroMq)).await;
        let pauses = [Duration::ZERO, SETTLE, Duration::from_hours(2)];
        for (runs, pause) in (1..).zip(pauses).filter(|_| overlaps) {
            sleep(pause).await;
            assert!(is_overheard(network, master).await);
            assert_eq!([&namesake, &ours].map(|it| it.runs.load(Ordering::Relaxed)), [runs; 2]);
        }
        drop(namesake);
        sleep(if overlaps { Duration::from_hours(1) + SETTLE } else { SETTLE }).await;
        // The second job shows that our minion's return is not taken for a namesake's.
        for _ in 0..2 {
            assert!(!is_overheard(network, master).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_fetches_the_pillar_of_a_proven_minion_shows_anonymous_subscribers_nothing() {
    let (network, key) = (&Network::new(), PrivateKey::generate(2048).unwrap());
    let master = Master::builder(master_config(network, "master", ZeroMq)).start().await.unwrap();
    let _ours = web1(network, &key, ("master", ZeroMq)).await;
    let mut link = eavesdropper(network, "master", ZeroMq).await;
    let config = minion_config(network, "web1", "master", ZeroMq);
    let _: crate::Map =
        Session::connect_with_key(config, key).await.unwrap().pillar().await.unwrap();
    assert_eq!(overheard(&mut link).await, 0);
    assert!(!is_overheard(network, &master).await);
}

#[tokio::test(start_paused = true)]
async fn a_return_that_outlasts_its_minion_in_the_outbox_is_not_taken_for_a_namesakes() {
    let (network, key) = (&Network::new(), PrivateKey::generate(2048).unwrap());
    let master = Master::builder(master_config(network, "master", ZeroMq)).start().await.unwrap();
    let (cache, mut events) = (tempfile::tempdir().unwrap(), master.events());
    let start = async || {
        let mut config = minion_config(network, "web1", "master", ZeroMq);
        config.cachedir = Some(cache.path().into());
        // The outbox does not wait for this.
        config.options.set("random_startup_delay", 30);
        let slow = async |_: Context, (): ()| {
            sleep(Duration::from_secs(2)).await;
            Ok(true)
        };
        let builder = Minion::builder(config).key_pair(key.clone()).function("count", slow);
        connected(builder.start().await.unwrap()).await
    };
    let first = start().await;
    master.publish(Job::new(Target::glob("web1"), "count")).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    network.partition("web1", "master");
    first.shutdown(Duration::from_secs(5)).await;
    sleep(SETTLE).await;
    network.heal("web1", "master");

    let _second = start().await;
    let returned =
        async { while !matches!(events.next().await, Some(MasterEvent::Returned(_))) {} };
    timeout(SETTLE, returned).await.unwrap();
    assert!(!is_overheard(network, &master).await);
}
