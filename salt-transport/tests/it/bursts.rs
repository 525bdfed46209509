//! The soft limit on large requests, with the default limits and a paused clock.

use std::time::Duration;

use salt_proto::Transport;
use salt_transport::memory::Network;
use salt_transport::{Capacity, Incoming, RequestClient, ServerLimits};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::support::*;

const HIGHSTATE: usize = 280_000;

fn send(calls: &mut JoinSet<()>, client: RequestClient, tag: u32, size: usize) {
    calls.spawn(async move { drop(client.request(blob(tag, size), LONG).await.unwrap()) });
}

/// The requests that the server has read, once it can read no more.
async fn read(requests: &mut UnboundedReceiver<Incoming>) -> Vec<Incoming> {
    settle().await;
    std::iter::from_fn(|| requests.try_recv().ok()).collect()
}

fn size(incoming: &Incoming) -> usize {
    incoming.envelope.as_ref().unwrap().len()
}

fn acknowledge(incoming: Incoming) {
    incoming.responder.authenticate();
    incoming.responder.send(packed("ok"));
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_read_within_the_budget_and_small_requests_pass_it() {
    let budget = ServerLimits::default().burst_budget;
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let (_server, mut requests) = manual(listener, Capacity::default());
        let clients: Vec<_> = (0..200).map(|_| client(&endpoint)).collect();
        // The links are anonymous in the first round, and authenticated in the second.
        for _ in 0..2 {
            let (mut calls, mut left) = (JoinSet::new(), clients.len());
            clients.iter().for_each(|client| send(&mut calls, client.clone(), 0, HIGHSTATE));
            while left > 0 {
                let held = read(&mut requests).await;
                let bytes: usize = held.iter().map(size).sum();
                assert!(bytes <= budget, "{transport}: {bytes}");
                assert!(bytes > budget * 9 / 10 || held.len() == left, "{transport}: {bytes}");

                send(&mut calls, client(&endpoint), 0, 2000);
                let [small] = read(&mut requests).await.try_into().unwrap();
                left -= held.len();
                held.into_iter().chain([small]).for_each(acknowledge);
            }
            calls.join_all().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_that_many_minions_share_fills_the_budget_and_stays_within_it() {
    let budget = ServerLimits::default().burst_budget;
    let (listener, endpoint) = listen_in(&Network::new(), Transport::Tcp);
    let (_server, mut requests) = manual(listener, Capacity::default());
    let (broker, mut calls, mut left) = (client(&endpoint), JoinSet::new(), 250);
    send(&mut calls, broker.clone(), 0, 100);
    acknowledge(requests.recv().await.unwrap());
    (0..left).for_each(|_| send(&mut calls, broker.clone(), 0, HIGHSTATE));
    while left > 0 {
        let held = read(&mut requests).await;
        let bytes: usize = held.iter().map(size).sum();
        assert!(bytes <= budget && (bytes > budget * 9 / 10 || held.len() == left), "{bytes}");
        left -= held.len();
        held.into_iter().for_each(acknowledge);
    }
    calls.join_all().await;
}

#[tokio::test(start_paused = true)]
async fn requests_are_read_in_order_and_one_over_the_budget_goes_alone() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let (_server, mut requests) = manual(listener, capacity(|c| c.burst_budget = 1 << 20));
        let (mut calls, sizes) = (JoinSet::new(), [100_000, 3 << 20, 200_000]);
        for size in sizes {
            send(&mut calls, client(&endpoint), 0, size);
            settle().await;
        }
        for expected in sizes {
            let [only] = read(&mut requests).await.try_into().unwrap();
            assert_eq!(size(&only), expected, "{transport}");
            acknowledge(only);
        }
        calls.join_all().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_sender_holds_up_the_others_for_one_second() {
    let network = Network::new();
    let (listener, endpoint) = listen_in(&network, Transport::Tcp);
    let _server = plain_echo(listener);
    let (stalled, mut calls) = (endpoint.clone().via(network.host("stalled")), JoinSet::new());
    network.set_delay("stalled", "master", Duration::from_millis(100));
    send(&mut calls, client(&stalled), 0, 30 << 20);
    sleep(Duration::from_millis(350)).await;
    network.partition("stalled", "master");

    let since = Instant::now();
    client(&endpoint).request(blob(0, HIGHSTATE), LONG).await.unwrap();
    assert!((seconds(1) / 2..=seconds(1)).contains(&since.elapsed()), "{:?}", since.elapsed());
}

#[tokio::test(start_paused = true)]
async fn slow_handlers_hold_up_the_others_for_five_seconds_and_no_waiting_link_is_closed() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let (_server, mut requests) = manual(listener, capacity(|c| c.burst_budget = HIGHSTATE));
        let (mut calls, mut held, since) = (JoinSet::new(), Vec::new(), Instant::now());
        (0..30).for_each(|tag| send(&mut calls, client(&endpoint), tag, HIGHSTATE * 2));
        for round in 0..30 {
            held.push(requests.recv().await.unwrap());
            assert_eq!(since.elapsed().as_secs(), round * 5, "{transport}");
        }
        held.into_iter().for_each(acknowledge);
        calls.join_all().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_link_that_does_not_read_its_replies_holds_up_nobody() {
    let network = Network::new();
    let (listener, endpoint) = listen_in(&network, Transport::Tcp);
    let (_server, mut requests) = manual(listener, capacity(|c| c.burst_budget = HIGHSTATE));
    let (deaf, mut calls) = (client(&endpoint.clone().via(network.host("deaf"))), JoinSet::new());
    (0..2).for_each(|tag| send(&mut calls, deaf.clone(), tag, HIGHSTATE));
    let [first] = read(&mut requests).await.try_into().unwrap();
    network.partition("deaf", "master");
    first.responder.send(blob(0, 1 << 20));

    let since = Instant::now();
    send(&mut calls, client(&endpoint), 0, HIGHSTATE);
    requests.recv().await.unwrap();
    assert_eq!(since.elapsed().as_secs(), 1);
}
