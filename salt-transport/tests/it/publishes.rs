use bytes::Bytes;
use salt_proto::Transport;
use salt_transport::memory::Network;
use salt_transport::{
    Audience, Backoff, Capacity, Endpoint, Error, Greeter, LinkOptions, Publisher, Subscriber,
    SubscriberEvent, Topics,
};
use testkit::{Direction, Relay};
use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test]
async fn a_thousand_small_publishes_mixed_with_large_ones_all_arrive_in_order() {
    let envelope = |tag| blob(tag, if tag % 250 == 0 { 10 << 20 } else { 200 });
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen(transport);
        let publisher = publisher(listener, Capacity::default());
        let mut subscriber = subscribe(&endpoint, "web1").await;
        for tag in 0..1004 {
            publish(&publisher, envelope(tag)).await;
        }
        for tag in 0..1004 {
            assert!(received(&mut subscriber).await == envelope(tag), "{transport}: {tag}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_never_reads_is_dropped_and_the_other_49_get_everything() {
    const PUBLISHES: u32 = 60;
    for &transport in TRANSPORTS {
        let network = Network::new();
        let (listener, endpoint) = listen_in(&network, transport);
        let publisher = publisher(listener, capacity(|limits| limits.publish_backlog = 512 << 10));
        let mut stuck = subscribe(&endpoint, "stuck").await;
        let mut readers = JoinSet::new();
        for index in 0..49 {
            let mut subscriber = subscribe(&endpoint, &format!("web{index}")).await;
            readers.spawn(async move {
                for tag in 0..PUBLISHES {
                    assert!(received(&mut subscriber).await == blob(tag, 32 << 10));
                }
            });
        }
        for tag in 0..PUBLISHES {
            publish(&publisher, blob(tag, 32 << 10)).await;
        }
        readers.join_all().await;

        let mut got = 0;
        while let SubscriberEvent::Publish(envelope) = stuck.next().await {
            assert!(envelope == blob(got, 32 << 10));
            got += 1;
        }
        assert!(got < PUBLISHES / 2, "{transport}: {got}");
    }
}

#[tokio::test(start_paused = true)]
async fn reservations_that_fill_the_backlog_by_themselves_end_in_an_error() {
    let (listener, _) = listen_in(&Network::new(), salt_proto::Transport::Tcp);
    let publisher = publisher(listener, capacity(|limits| limits.publish_backlog = 1 << 20));
    let _held = publisher.reserve(blob(0, 600_000)).await.unwrap();
    let second = tokio::time::timeout(seconds(60), publisher.reserve(blob(1, 600_000))).await;
    assert!(matches!(second, Ok(Err(Error::Overloaded(_)))));
}

#[tokio::test(start_paused = true)]
async fn a_publisher_that_outruns_every_subscriber_gets_an_error_and_nothing_is_lost() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let publisher = publisher(listener, capacity(|limits| limits.publish_backlog = 1 << 20));
        let mut subscriber = subscribe(&endpoint, "web1").await;
        let mut sent = 0;
        let error = loop {
            match publisher.reserve(blob(sent, 200_000)).await {
                Ok(room) => room.send(Audience::Everyone),
                Err(error) => break error,
            }
            sent += 1;
            assert!(sent < 20, "the backlog is not bounded");
        };
        assert!(matches!(error, Error::Overloaded(_)), "{error}");
        for tag in 0..sent {
            assert!(received(&mut subscriber).await == blob(tag, 200_000));
        }
    }
}

#[tokio::test]
async fn after_a_publish_is_cut_at_any_byte_the_next_one_decodes() {
    for &transport in TRANSPORTS {
        let (listener, _) = listen(transport);
        let relay = Relay::start(listener.local_addr().port()).await;
        let publisher = publisher(listener, Capacity::default());
        let mut subscriber = subscribe(&loopback(transport, relay.port()), "web1").await;
        for at in 0..=20 {
            publish(&publisher, blob(at, 20)).await;
            assert_eq!(received(&mut subscriber).await, blob(at, 20));
            relay.cut_after(Direction::Down, at as usize);
            publish(&publisher, blob(99, 20)).await;
            disconnected(&mut subscriber).await;
            connected(&mut subscriber, "web1").await;
        }
    }
}

/// What arrives before the publish `end`.
async fn until_end(subscriber: &mut Subscriber) -> Vec<Bytes> {
    let mut found = Vec::new();
    loop {
        match received(subscriber).await {
            envelope if envelope == packed("end") => return found,
            envelope => found.push(envelope),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_publish_arrives_at_most_once_whichever_side_has_zmq_filtering() {
    for (at_master, at_minion) in [(false, false), (true, true), (true, false), (false, true)] {
        let (listener, endpoint) = listen_in(&Network::new(), Transport::ZeroMq);
        let options = LinkOptions::default();
        let publisher =
            Publisher::start(listener, options, Capacity::default(), at_master, identify);
        let mut subscribers = [
            Topics::minion(&id("web1"), at_minion),
            Topics::syndic(at_minion),
            Topics::minion(&id("db1"), at_minion),
            Topics::all(),
        ]
        .map(|topics| subscriber(&endpoint, topics));
        for subscriber in &mut subscribers {
            connected(subscriber, "").await;
        }
        let targeted = [id("web1"), id("web2")];
        publisher.reserve(packed("job")).await.unwrap().send(Audience::Minions(&targeted));
        publish(&publisher, packed("end")).await;

        let [web1, syndic, db1, relay] = &mut subscribers;
        assert_eq!(until_end(relay).await, [packed("job")]);
        if at_minion && !at_master {
            // As in Salt: the minion asks for topics, and the master sends none.
            assert!(tokio::time::timeout(seconds(60), web1.next()).await.is_err());
            continue;
        }
        assert_eq!(until_end(web1).await, [packed("job")]);
        assert_eq!(until_end(syndic).await, [packed("job")]);
        assert_eq!(until_end(db1).await.len(), usize::from(!at_master));
    }
}

#[tokio::test(start_paused = true)]
async fn tcp_publishes_follow_the_hello() {
    let (listener, endpoint) = listen_in(&Network::new(), Transport::Tcp);
    let publisher = publisher(listener, Capacity::default());
    let (mut web1, mut db1) =
        (subscribe(&endpoint, "web1").await, subscribe(&endpoint, "db1").await);
    let mut impostor = subscribe(&endpoint, "not/an/id").await;
    disconnected(&mut impostor).await;
    publisher.reserve(packed("job")).await.unwrap().send(Audience::Minions(&[id("web1")]));
    publish(&publisher, packed("end")).await;
    assert_eq!(until_end(&mut web1).await, [packed("job")]);
    assert!(until_end(&mut db1).await.is_empty());
    publisher.disconnect(&id("db1"));
    disconnected(&mut db1).await;
}

/// A TCP subscriber that is connected, and has not said hello.
async fn silent(endpoint: &Endpoint) -> (Subscriber, Greeter) {
    let mut subscriber = subscriber(endpoint, Topics::all());
    let SubscriberEvent::Connected(greeter) = subscriber.next().await else { panic!() };
    (subscriber, greeter)
}

async fn publish_to(publisher: &Publisher, names: &[&str], envelope: Bytes) {
    let ids: Vec<_> = names.iter().copied().map(id).collect();
    publisher.reserve(envelope).await.unwrap().send(Audience::Minions(&ids));
}

#[tokio::test(start_paused = true)]
async fn a_tcp_subscriber_gets_no_job_without_a_valid_hello() {
    let (listener, endpoint) = listen_in(&Network::new(), Transport::Tcp);
    let publisher = publisher(listener, Capacity::default());
    let ((mut mute, _), (mut refused, greeter)) =
        (silent(&endpoint).await, silent(&endpoint).await);
    publish_to(&publisher, &["web1"], packed("secret")).await;
    publish(&publisher, packed("for all")).await;
    greeter.greet(packed("not/an/id")).unwrap();
    // The end of its link is what makes a minion sign in again.
    disconnected(&mut refused).await;
    disconnected(&mut mute).await;
}

#[tokio::test(start_paused = true)]
async fn a_late_hello_brings_its_minions_jobs_since_it_connected_in_order_and_no_others() {
    let (listener, endpoint) = listen_in(&Network::new(), Transport::Tcp);
    let publisher = publisher(listener, Capacity::default());
    let (mut db1, db1_greeter) = silent(&endpoint).await;
    publish_to(&publisher, &["web1", "db1"], packed("early")).await;
    let (mut web1, web1_greeter) = silent(&endpoint).await;
    publish_to(&publisher, &["web2", "web1", "app1"], packed("first")).await;
    publish(&publisher, packed("second")).await;
    publish_to(&publisher, &["db1"], packed("secret")).await;
    publish_to(&publisher, &["web1"], packed("third")).await;
    web1_greeter.greet(packed("web1")).unwrap();
    settle().await;
    publish(&publisher, packed("end")).await;
    db1_greeter.greet(packed("db1")).unwrap();
    assert_eq!(until_end(&mut web1).await, ["first", "second", "third"].map(packed));
    assert_eq!(until_end(&mut db1).await, ["early", "second", "secret"].map(packed));
}

#[tokio::test(start_paused = true)]
async fn a_silent_tcp_subscriber_that_fills_the_backlog_is_dropped_and_holds_nobody_up() {
    let (listener, endpoint) = listen_in(&Network::new(), Transport::Tcp);
    let capacity =
        capacity(|limits| (limits.publish_backlog, limits.publish_patience) = (1 << 20, LONG));
    let options = options(|options| options.handshake_timeout = LONG);
    let publisher = Publisher::start(listener, options, capacity, false, identify);
    let ((mut mute, _), mut web1) = (silent(&endpoint).await, subscribe(&endpoint, "web1").await);
    for tag in 0..20 {
        testkit::within("room", publish_to(&publisher, &["web1"], blob(tag, 200_000))).await;
        assert!(received(&mut web1).await == blob(tag, 200_000));
    }
    disconnected(&mut mute).await;
}

#[tokio::test(start_paused = true)]
async fn a_publish_over_the_subscribers_limit_is_skipped_and_the_next_arrives() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let publisher = publisher(listener, Capacity::default());
        let small = options(|options| options.max_message_size = 70_000);
        let mut subscriber = Subscriber::start(endpoint, small, Topics::all(), Backoff::default());
        connected(&mut subscriber, "web1").await;
        publish(&publisher, blob(1, 70_001)).await;
        publish(&publisher, blob(2, 70_000)).await;
        assert!(matches!(
            subscriber.next().await,
            SubscriberEvent::Skipped(Error::TooLarge { .. })
        ));
        assert!(received(&mut subscriber).await == blob(2, 70_000));
    }
}
