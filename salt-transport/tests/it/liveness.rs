//! Silent, idle and missing peers, with the default options and a paused clock.

use std::time::Duration;

use salt_transport::memory::Network;
use salt_transport::{
    Backoff, Capacity, LinkOptions, Publisher, Subscriber, SubscriberEvent, Topics,
};
use testkit::{Relay, eventually};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_silent_publish_link_is_noticed_on_both_sides_within_40_seconds() {
    for (&transport, age) in TRANSPORTS.iter().flat_map(|t| [(t, 0), (t, 95)]) {
        let network = Network::new();
        let (listener, endpoint) = listen_in(&network, transport);
        let publisher = publisher(listener, Capacity::default());
        let mut subscriber = subscribe(&endpoint, "web1").await;
        sleep(seconds(age) + Duration::from_millis(1)).await;

        network.partition("minion", "master");
        let since = Instant::now();
        disconnected(&mut subscriber).await;
        assert!(since.elapsed() >= seconds(30));
        tokio::time::sleep_until(since + seconds(40) + Duration::from_millis(10)).await;
        assert_eq!(network.links(), 0, "{transport}: an end is still open");

        network.heal("minion", "master");
        connected(&mut subscriber, "web1").await;
        publish(&publisher, packed("job")).await;
        assert_eq!(received(&mut subscriber).await, packed("job"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_request_link_is_freed_on_both_sides_within_60_seconds() {
    for &transport in TRANSPORTS {
        let network = Network::new();
        let (listener, endpoint) = listen_in(&network, transport);
        let (_server, mut requests) = manual(listener, Capacity::default());
        let client = client(&endpoint);
        let (reply, ()) = tokio::join!(client.request(packed("a"), LONG), async {
            let incoming = requests.recv().await.unwrap();
            incoming.responder.authenticate();
            network.partition("minion", "master");
            answer(incoming);
            sleep(seconds(60) + Duration::from_millis(10)).await;
            assert_eq!(network.links(), 0, "{transport}");
        });
        assert!(reply.unwrap_err().may_have_arrived());
    }
}

#[tokio::test(start_paused = true)]
async fn a_publish_link_stays_up_through_an_idle_hour_and_a_busy_caller() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let publisher = publisher(listener, Capacity::default());
        let mut subscriber = subscribe(&endpoint, "web1").await;
        assert!(timeout(seconds(3600), subscriber.next()).await.is_err(), "{transport}");
        for tag in 0..20 {
            publish(&publisher, blob(tag, 100)).await;
        }
        sleep(seconds(600)).await;
        publish(&publisher, blob(20, 100)).await;
        for tag in 0..=20 {
            assert_eq!(received(&mut subscriber).await, blob(tag, 100));
        }
    }
}

#[tokio::test]
async fn an_idle_publish_link_carries_heartbeats_for_a_balancer_to_see() {
    let quick = options(|options| options.heartbeat_interval = Duration::from_millis(5));
    for &transport in TRANSPORTS {
        let (listener, _) = listen(transport);
        let relay = Relay::start(listener.local_addr().port()).await;
        let options = LinkOptions::default();
        let _publisher = Publisher::start(listener, options, Capacity::default(), false, identify);
        let endpoint = loopback(transport, relay.port());
        let mut subscriber =
            Subscriber::start(endpoint, quick.clone(), Topics::all(), Backoff::default());
        connected(&mut subscriber, "web1").await;
        for way in [testkit::Direction::Up, testkit::Direction::Down].repeat(5) {
            relay.take_recorded(way);
            eventually("more traffic", async || !relay.recorded(way).is_empty()).await;
        }
        assert_eq!(relay.accepted(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unused_request_link_is_closed_before_a_nat_would_forget_it() {
    for &transport in TRANSPORTS {
        let network = Network::new();
        let (listener, endpoint) = listen_in(&network, transport);
        let (_server, client) = (plain_echo(listener), client(&endpoint));
        assert_echoes(&client).await;
        sleep(seconds(29)).await;
        assert_eq!(network.links(), 1);
        sleep(seconds(22)).await;
        assert_eq!(network.links(), 0);
        assert_echoes(&client).await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_master_for_an_hour_the_retries_go_on_capped_and_jittered() {
    let network = Network::new();
    let (listener, endpoint) = listen_in(&network, salt_proto::Transport::ZeroMq);
    let port = listener.local_addr().port();
    drop(listener);
    let mut subscriber =
        Subscriber::start(endpoint, LinkOptions::default(), Topics::all(), Backoff::default());
    let (start, mut gaps) = (Instant::now(), Vec::new());
    while start.elapsed() < seconds(3600) {
        let before = Instant::now();
        assert!(matches!(subscriber.next().await, SubscriberEvent::Disconnected(_)));
        gaps.push(before.elapsed());
    }
    let settled = &gaps[10..];
    assert!(
        settled
            .iter()
            .all(|gap| (seconds(5)..=seconds(10) + Duration::from_millis(1)).contains(gap))
    );
    assert!(
        settled.iter().any(|gap| *gap < seconds(6)) && settled.iter().any(|gap| *gap > seconds(9))
    );

    let listener = network.host("master").listen(salt_proto::Transport::ZeroMq, port).unwrap();
    let _publisher = publisher(listener, Capacity::default());
    connected(&mut subscriber, "web1").await;
}
