//! Proofs through brokers and device hosts, on the in-memory network and under a paused clock.

use std::time::Duration;

use salt_transport::memory::Network;
use salt_transport::{Backoff, Endpoint, LinkOptions, Subscriber, SubscriberEvent, Topics};
use tokio::time::{sleep, timeout};

use super::Broker;
use crate::Master;
use crate::Transport::{self, Tcp, ZeroMq};
use crate::config::Upstream;
use crate::keys::PrivateKey;
use crate::master::Presence;
use crate::proxy::DeviceHost;
use crate::proxy::rig::{answering, connected, master_config, minion, minion_config, ping};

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
