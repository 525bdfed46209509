use std::net::Ipv6Addr;
use std::time::Duration;

use salt_proto::Transport;
use salt_transport::memory::Network;
use salt_transport::{
    Capacity, Endpoint, Error, LinkOptions, Listener, RequestClient, RequestServer,
};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::support::*;

#[tokio::test]
async fn concurrent_requests_of_any_size_get_their_own_replies() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen(transport);
        let (_server, client) = (plain_echo(listener), client(&endpoint));
        let mut calls = JoinSet::new();
        let sizes = [9, 125, 126, 255, 256, 16_383, 16_384, 16_385, 65_535, 65_536, 1 << 20];
        for (tag, size) in (0..100).zip(sizes.into_iter().cycle()) {
            let (client, request) = (client.clone(), blob(tag, size));
            calls.spawn(async move {
                let reply = client.request(request.clone(), testkit::DEADLINE).await.unwrap();
                // TCP may write a length in fewer bytes.
                assert!(reply.ends_with(&request[5..]), "{transport}: {size}");
            });
        }
        calls.join_all().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_reply_never_answers_the_retry() {
    for &transport in TRANSPORTS {
        let (listener, endpoint) = listen_in(&Network::new(), transport);
        let (_server, mut requests) = manual(listener, Capacity::default());
        let client = client(&endpoint);
        let error = client.request(packed("first"), seconds(5)).await.unwrap_err();
        assert!(error.may_have_arrived() && matches!(error.cause(), Error::TimedOut(_)));

        let (reply, ()) = tokio::join!(client.request(packed("retry"), seconds(5)), async {
            let (first, retry) = (requests.recv().await.unwrap(), requests.recv().await.unwrap());
            answer(first);
            settle().await;
            answer(retry);
        });
        assert_eq!(reply.unwrap(), packed("retry"));
    }
}

#[tokio::test(start_paused = true)]
async fn no_reply_reaches_the_wrong_caller_under_delay_cuts_and_cancellation() {
    let millis = |random: &mut fastrand::Rng| Duration::from_millis(random.u64(..400));
    for (&transport, seed) in TRANSPORTS.iter().cycle().zip(0..30) {
        let (network, mut random) = (Network::new(), fastrand::Rng::with_seed(seed));
        let (listener, endpoint) = listen_in(&network, transport);
        let (_server, mut requests) = manual(listener, Capacity::default());
        let mut delays = random.fork();
        tokio::spawn(async move {
            while let Some(incoming) = requests.recv().await {
                let delay = sleep(millis(&mut delays));
                tokio::spawn(async { (delay.await, answer(incoming)) });
            }
        });
        let (client, mut calls) = (client(&endpoint), JoinSet::new());
        for index in 0..100 {
            let (client, request) = (client.clone(), packed(&format!("call {index}")));
            let [limit, cancel] = [millis(&mut random) * 3, millis(&mut random) * 3];
            calls.spawn(async move {
                let reply = timeout(cancel, client.request(request.clone(), limit)).await;
                reply.ok()?.ok().map(|reply| assert_eq!(reply, request, "{transport}, seed {seed}"))
            });
            match random.u8(..20) {
                0 => network.cut("minion", "master"),
                1 => network.set_delay("minion", "master", millis(&mut random) / 10),
                _ => sleep(millis(&mut random) / 4).await,
            }
        }
        let answered = calls.join_all().await.into_iter().flatten().count();
        assert!((5..95).contains(&answered), "{transport}, seed {seed}: {answered}");
        assert_echoes(&client).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_says_whether_the_request_may_have_arrived() {
    for &transport in TRANSPORTS {
        let network = Network::new();
        let (listener, endpoint) = listen_in(&network, transport);
        let (server, mut requests) = manual(listener, Capacity::default());
        let client = client(&endpoint);
        let (cut, _held) = tokio::join!(client.request(packed("a"), LONG), async {
            (requests.recv().await, network.cut("minion", "master"))
        });
        assert!(cut.unwrap_err().may_have_arrived());
        server.shutdown(Duration::ZERO).await;
        assert!(!client.request(packed("b"), LONG).await.unwrap_err().may_have_arrived());
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_one_byte_over_the_limit_is_drained_and_answered_on_the_same_link() {
    const LIMIT: usize = 100_000;
    for &transport in TRANSPORTS {
        let network = Network::new();
        let (listener, endpoint) = listen_in(&network, transport);
        let small = options(|options| options.max_message_size = LIMIT);
        let (peers, mut seen) = tokio::sync::mpsc::unbounded_channel();
        let _server =
            RequestServer::start(listener, small.clone(), Capacity::default(), move |r| {
                peers.send(r.responder.peer()).unwrap();
                r.responder.send(r.envelope.unwrap_or_else(|_| packed("too large")));
            });
        let unlimited = client(&endpoint);
        for size in [LIMIT + 1, LIMIT * 3] {
            assert_eq!(unlimited.request(blob(0, size), LONG).await.unwrap(), packed("too large"));
        }
        assert_eq!(unlimited.request(blob(0, LIMIT), LONG).await.unwrap().len(), LIMIT);
        let peers = [seen.recv().await, seen.recv().await, seen.recv().await];
        assert_eq!(peers, [peers[0]; 3], "{transport}");
        assert!(unlimited.request(blob(0, LIMIT * 5), LONG).await.is_err());

        let error = RequestClient::new(endpoint, small).request(blob(0, LIMIT + 1), LONG).await;
        let error = error.unwrap_err();
        assert!(matches!(error.cause(), Error::TooLarge { .. }) && !error.may_have_arrived());
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_lets_requests_under_way_finish() {
    for &transport in TRANSPORTS {
        let network = Network::new();
        let (listener, endpoint) = listen_in(&network, transport);
        let (server, mut requests) = manual(listener, Capacity::default());
        let client = client(&endpoint);
        let (reply, ()) = tokio::join!(client.request(packed("slow"), LONG), async {
            let incoming = requests.recv().await.unwrap();
            tokio::join!(server.shutdown(LONG), async {
                (sleep(seconds(100)).await, answer(incoming))
            });
        });
        assert_eq!(reply.unwrap(), packed("slow"));
        settle().await;
        assert_eq!(network.links(), 0);
    }
}

#[tokio::test]
async fn ipv6_and_dual_stack_ports_work() {
    let listener = Listener::bind(Transport::Tcp, (Ipv6Addr::LOCALHOST, 0).into()).unwrap();
    let endpoint = Endpoint::new(Transport::Tcp, "::1", listener.local_addr().port());
    let _server = plain_echo(listener);
    assert_echoes(&client(&endpoint)).await;

    // The IPv6 spelling of 127.0.0.1 takes IPv4 clients only on a dual-stack socket.
    let mapped = std::net::Ipv4Addr::LOCALHOST.to_ipv6_mapped();
    let listener = Listener::bind(Transport::Tcp, (mapped, 0).into()).unwrap();
    let endpoint = loopback(Transport::Tcp, listener.local_addr().port());
    let _server =
        RequestServer::start(listener, LinkOptions::default(), Capacity::default(), |r| {
            let peer = r.responder.peer().ip().to_string();
            r.responder.send(packed(&peer));
        });
    assert_eq!(client(&endpoint).request(packed(""), LONG).await.unwrap(), packed("127.0.0.1"));
}

#[cfg(not(feature = "ws"))]
#[tokio::test]
async fn websocket_without_its_feature_is_a_clear_error() {
    let bound = Listener::bind(Transport::WebSocket, (std::net::Ipv4Addr::LOCALHOST, 0).into());
    assert!(bound.unwrap_err().to_string().contains("feature `ws`"));
    let endpoint = loopback(Transport::WebSocket, testkit::free_port());
    let error = client(&endpoint).request(packed(""), LONG).await.unwrap_err();
    assert!(error.to_string().contains("feature `ws`"));
}
