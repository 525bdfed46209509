//! The real libzmq, through the pyzmq that stock Salt brings.

use std::time::Duration;

use salt_proto::Transport;
use salt_transport::{
    Audience, Backoff, Capacity, LinkOptions, Publisher, RequestClient, Subscriber, Topics,
};
use testkit::{Process, Relay, Version, free_port};

use crate::support::*;

fn python(version: Version, scene: &str, ports: &[u16]) -> Process {
    let mut command = version.command("python");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/libzmq.py")).arg(scene);
    Process::spawn(command.args(ports.iter().map(u16::to_string)))
}

fn quick() -> LinkOptions {
    options(|options| options.heartbeat_interval = Duration::from_millis(5))
}

/// Waits until each side has answered the other's pings.
async fn heartbeats_cross(relay: &Relay) {
    for way in [testkit::Direction::Up, testkit::Direction::Down] {
        let pongs = || relay.recorded(way).windows(5).filter(|bytes| bytes == b"\x04PONG").count();
        testkit::eventually("pongs", async || pongs() > 5).await;
    }
}

async fn req_dealer_and_a_relay_reach_our_router(version: Version) {
    let (listener, _) = listen(Transport::ZeroMq);
    let relay = Relay::start(listener.local_addr().port()).await;
    let _server = echo(listener, quick(), Capacity::default());
    let script = python(version, "ask", &[relay.port()]);
    script.wait_for_line("answered").await;
    heartbeats_cross(&relay).await;
    assert_eq!(relay.accepted(), 3, "a socket had to reconnect");
}

async fn our_client_reaches_a_router(version: Version) {
    let port = free_port();
    let script = python(version, "answer", &[port]);
    script.wait_for_line("listening").await;
    let relay = Relay::start(port).await;
    let client = RequestClient::new(loopback(Transport::ZeroMq, relay.port()), quick());
    for size in [9, 255, 256, 3 << 20] {
        assert!(client.request(blob(7, size), testkit::DEADLINE).await.unwrap() == blob(7, size));
    }
    relay.take_recorded(testkit::Direction::Up);
    relay.take_recorded(testkit::Direction::Down);
    heartbeats_cross(&relay).await;
    assert_echoes(&client).await;
    assert_eq!(relay.accepted(), 1);
}

async fn publishes_cross_an_xsub_xpub_relay_by_topic(version: Version) {
    let (listener, _) = listen(Transport::ZeroMq);
    let (upstream, downstream) = (Relay::start(listener.local_addr().port()).await, free_port());
    let publisher = Publisher::start(listener, quick(), Capacity::default(), true, identify);
    let script = python(version, "relay", &[upstream.port(), downstream]);
    let endpoint = loopback(Transport::ZeroMq, downstream);
    let backoff = Backoff::new(Duration::ZERO, Duration::from_millis(50));
    let mut web1 = Subscriber::start(endpoint, quick(), Topics::minion(&id("web1"), true), backoff);
    connected(&mut web1, "").await;
    let topic = salt_proto::frame::zmtp::minion_topic(&id("web1"));
    let sent_up = || upstream.recorded(testkit::Direction::Up);
    script
        .wait_until("the subscription", || sent_up().windows(40).any(|bytes| topic == bytes))
        .await;
    upstream.take_recorded(testkit::Direction::Down);
    heartbeats_cross(&upstream).await;

    for name in ["db1", "web1"] {
        publisher.reserve(packed(name)).await.unwrap().send(Audience::Minions(&[id(name)]));
    }
    publish(&publisher, blob(1, 1 << 20)).await;
    assert_eq!(received(&mut web1).await, packed("web1"));
    assert!(received(&mut web1).await == blob(1, 1 << 20));
    let sent_down = upstream.recorded(testkit::Direction::Down);
    assert!(!sent_down.windows(4).any(|bytes| packed("db1") == bytes), "nobody asked for db1's");
}

async fn sub_and_pub_sockets_work_with_ours(version: Version) {
    let (listener, _) = listen(Transport::ZeroMq);
    let ports = [listener.local_addr().port(), free_port()];
    let publisher = publisher(listener, Capacity::default());
    let _script = python(version, "republish", &ports);
    let mut subscriber = subscribe(&loopback(Transport::ZeroMq, ports[1]), "").await;
    // Nothing tells a publisher that a subscription has arrived.
    let repeat = async {
        loop {
            publish(&publisher, packed("job")).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        envelope = received(&mut subscriber) => assert_eq!(envelope, packed("job")),
        () = repeat => {}
    }
}

testkit::versions!(
    req_dealer_and_a_relay_reach_our_router,
    our_client_reaches_a_router,
    publishes_cross_an_xsub_xpub_relay_by_topic,
    sub_and_pub_sockets_work_with_ours,
);
