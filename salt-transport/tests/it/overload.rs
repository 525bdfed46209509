use salt_proto::Transport;
use salt_transport::memory::Network;
use salt_transport::{LinkOptions, RequestClient};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::*;

fn send(calls: &mut JoinSet<bool>, client: RequestClient, size: usize) {
    calls.spawn(async move { client.request(blob(0, size), LONG).await.is_ok() });
}

#[tokio::test(start_paused = true)]
async fn links_beyond_the_cap_are_closed_until_one_leaves() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let _server = echo(listener, LinkOptions::default(), capacity(|c| c.max_connections = 2));
        let [first, second, third] = [(); 3].map(|()| client(&endpoint));
        assert_echoes(&first).await;
        assert_echoes(&second).await;
        assert!(third.request(packed("x"), LONG).await.is_err());
        assert_echoes(&first).await;
        drop(second);
        settle().await;
        assert_echoes(&third).await;
    }
}

#[tokio::test(start_paused = true)]
async fn strangers_share_one_buffer_and_hold_up_neither_sign_ins_nor_known_links() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let (_server, mut requests) = manual(listener, capacity(|c| c.anonymous_buffer = 1 << 20));
        let (known, mut calls) = (client(&endpoint), JoinSet::new());
        send(&mut calls, known.clone(), 100);
        let incoming = requests.recv().await.unwrap();
        incoming.responder.authenticate();
        answer(incoming);

        (0..10).for_each(|_| send(&mut calls, client(&endpoint), 400_000));
        sleep(seconds(1)).await;
        let held: Vec<_> = std::iter::from_fn(|| requests.try_recv().ok()).collect();
        assert_eq!(held.len(), 2, "{transport}");

        for (client, size) in [(client(&endpoint), 2000), (known, 400_000)] {
            send(&mut calls, client, size);
            settle().await;
            answer(requests.try_recv().unwrap());
        }
        held.into_iter().for_each(answer);
        for _ in 0..8 {
            answer(requests.recv().await.unwrap());
        }
        assert_eq!(calls.join_all().await, [true; 13]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_larger_than_the_strangers_buffer_may_be_the_first_on_its_link() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let _server =
            echo(listener, LinkOptions::default(), capacity(|c| c.anonymous_buffer = 1 << 20));
        assert_eq!(client(&endpoint).request(blob(0, 3 << 20), LONG).await.unwrap().len(), 3 << 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stranger_that_trickles_a_message_is_closed_after_five_minutes() {
    let network = Network::new();
    let (listener, endpoint) = listen_in(&network, Transport::Tcp);
    let _server = plain_echo(listener);
    network.set_delay("minion", "master", seconds(10));
    let since = tokio::time::Instant::now();
    assert!(client(&endpoint).request(blob(0, 20 << 20), LONG).await.is_err());
    assert!((seconds(300)..seconds(400)).contains(&since.elapsed()), "{:?}", since.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_known_link_has_longer_over_a_message_but_not_for_ever() {
    let network = Network::new();
    let (listener, endpoint) = listen_in(&network, Transport::Tcp);
    let limits = capacity(|c| c.authenticated_message_timeout = seconds(500));
    let ((_server, mut requests), client) = (manual(listener, limits), client(&endpoint));
    let mut calls = JoinSet::new();
    send(&mut calls, client.clone(), 100);
    let incoming = requests.recv().await.unwrap();
    incoming.responder.authenticate();
    answer(incoming);
    calls.join_all().await;

    network.set_delay("minion", "master", seconds(10));
    let since = tokio::time::Instant::now();
    assert!(client.request(blob(0, 20 << 20), LONG).await.is_err());
    assert!((seconds(500)..seconds(600)).contains(&since.elapsed()), "{:?}", since.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_link_is_not_read_while_it_has_too_many_requests_under_way() {
    let (listener, endpoint) = listen_in(&Network::new(), Transport::Tcp);
    let (_server, mut requests) = manual(listener, capacity(|c| c.max_requests_per_link = 3));
    let (client, mut calls) = (client(&endpoint), JoinSet::new());
    (0..10).for_each(|_| send(&mut calls, client.clone(), 100));
    sleep(seconds(100)).await;
    assert_eq!(requests.len(), 3);
    for _ in 0..10 {
        answer(requests.recv().await.unwrap());
    }
    assert_eq!(calls.join_all().await, [true; 10]);
}
