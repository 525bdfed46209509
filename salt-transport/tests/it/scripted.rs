//! Peers that are played byte by byte.

use std::net::Ipv4Addr;
use std::time::Duration;

use salt_proto::Transport;
use salt_transport::{Capacity, LinkOptions, Publisher, Topics};
use testkit::within;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const UPGRADE: &[u8] = b"GET / HTTP/1.1\r\nHost: salt\r\nUpgrade: websocket\r\n\
    Connection: keep-alive, Upgrade\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";

struct Peer(TcpStream);

impl Peer {
    async fn connect(port: u16) -> Self {
        Self(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap())
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    async fn expect(&mut self, bytes: &[u8]) {
        let mut found = vec![0; bytes.len()];
        within("the expected bytes", self.0.read_exact(&mut found)).await.unwrap();
        assert_eq!(found.escape_ascii().to_string(), bytes.escape_ascii().to_string());
    }

    /// Gives what came before the close.
    async fn expect_close(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        let _ = within("the link to close", self.0.read_to_end(&mut rest)).await;
        rest
    }

    async fn shake_hands(&mut self, minor: u8, ours: &str, theirs: &str) {
        self.send(&[greeting(minor), ready(ours)].concat()).await;
        self.expect(&[greeting(1), ready(theirs)].concat()).await;
    }
}

fn greeting(minor: u8) -> Vec<u8> {
    [&b"\xff\0\0\0\0\0\0\0\x01\x7f\x03"[..], &[minor], b"NULL", &[0; 48]].concat()
}

fn ready(socket: &str) -> Vec<u8> {
    let len = socket.len() as u8;
    [&[4, 22 + len][..], b"\x05READY\x0bSocket-Type\0\0\0", &[len], socket.as_bytes()].concat()
}

/// A request port and a publish port.
fn serve(transport: Transport, options: &LinkOptions) -> (impl Sized + use<>, Publisher, [u16; 2]) {
    let [requests, publishes] = [(); 2].map(|()| listen(transport).0);
    let ports = [&requests, &publishes].map(|listener| listener.local_addr().port());
    let server = echo(requests, options.clone(), Capacity::default());
    (
        server,
        Publisher::start(publishes, options.clone(), Capacity::default(), false, identify),
        ports,
    )
}

fn opening(transport: Transport, socket: &str) -> Vec<u8> {
    match transport {
        Transport::ZeroMq => [greeting(1), ready(socket)].concat(),
        Transport::Tcp => Vec::new(),
        _ => UPGRADE.to_vec(),
    }
}

#[tokio::test]
async fn foreign_protocols_and_huge_lengths_close_only_their_own_link() {
    // No time-out comes to the rescue.
    let patient =
        options(|o| (o.handshake_timeout, o.stall_timeout, o.idle_timeout) = (LONG, LONG, LONG));
    for &transport in TRANSPORTS {
        let (_server, publisher, ports) = serve(transport, &patient);
        let client = client(&loopback(transport, ports[0]));
        let mut subscriber = subscribe(&loopback(transport, ports[1]), "web1").await;
        let four_gibibytes: &[u8] = match transport {
            Transport::ZeroMq => b"\x02\0\0\0\x01\0\0\0\0",
            Transport::Tcp => b"\x82\xa4head\x80\xa4body\xc6\xff\xff\xff\xff",
            _ => b"\x82\xff\0\0\0\x01\0\0\0\0mask",
        };
        for (port, socket) in ports.into_iter().zip(["REQ", "SUB"]) {
            for junk in [
                &b"GET / HTTP/1.1\r\nHost: salt\r\n\r\n"[..],
                b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
                b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff",
                &[&opening(transport, socket), four_gibibytes].concat(),
            ] {
                let mut peer = Peer::connect(port).await;
                peer.send(junk).await;
                peer.expect_close().await;
            }
        }
        assert_echoes(&client).await;
        publish(&publisher, packed("job")).await;
        assert_eq!(received(&mut subscriber).await, packed("job"));
    }
}

#[tokio::test]
async fn half_a_frame_is_closed_after_the_stall_timeout() {
    let tick = Duration::from_millis(10);
    let options = options(|o| {
        (o.heartbeat_interval, o.stall_timeout) = (tick, tick);
        (o.handshake_timeout, o.idle_timeout) = (LONG, LONG);
    });
    for &transport in TRANSPORTS {
        let (_server, _publisher, ports) = serve(transport, &options);
        for (port, socket) in ports.into_iter().zip(["REQ", "SUB"]) {
            let half: &[u8] =
                if transport == Transport::ZeroMq { b"\0\x05a" } else { b"\x82\xa4he" };
            let mut peer = Peer::connect(port).await;
            peer.send(&[&opening(transport, socket), half].concat()).await;
            peer.expect_close().await;
        }
    }
}

#[tokio::test]
async fn a_peer_that_says_nothing_is_closed_on_either_port() {
    let tick = Duration::from_millis(10);
    for &transport in TRANSPORTS {
        // A TCP request link has no handshake, and falls to the idle time-out.
        let idle = if transport == Transport::Tcp { tick } else { LONG };
        let options = options(|o| {
            (o.heartbeat_interval, o.handshake_timeout) = (tick, tick);
            (o.stall_timeout, o.idle_timeout) = (LONG, idle);
        });
        let (_server, _publisher, ports) = serve(transport, &options);
        for port in ports {
            Peer::connect(port).await.expect_close().await;
        }
    }
}

#[tokio::test]
async fn a_router_echoes_routing_frames_and_ping_contexts() {
    let (_server, _, [port, _]) =
        serve(Transport::ZeroMq, &options(|o| o.heartbeat_interval = LONG));
    let mut peer = Peer::connect(port).await;
    peer.shake_hands(1, "DEALER", "ROUTER").await;
    let request = b"\x01\x05\0abcd\x01\x02id\x01\0\0\x03\xa2hi";
    peer.send(request).await;
    peer.expect(request).await;
    peer.send(b"\x04\x0a\x04PING\0\x64ctx").await;
    peer.expect(b"\x04\x08\x04PONGctx").await;
}

#[tokio::test]
async fn a_subscriber_speaks_zmtp_3_0_to_an_old_publisher() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let endpoint = loopback(Transport::ZeroMq, listener.local_addr().unwrap().port());
    let mut subscriber = subscriber(&endpoint, Topics::syndic(true));
    let mut peer = Peer(listener.accept().await.unwrap().0);
    peer.shake_hands(0, "PUB", "SUB").await;
    peer.expect(b"\0\x0a\x01broadcast\0\x07\x01syndic").await;
    peer.send(b"\x01\x06syndic\0\x04\xa3job").await;
    connected(&mut subscriber, "").await;
    assert_eq!(received(&mut subscriber).await, packed("job"));
}

#[tokio::test]
async fn mixed_up_ports_and_transports_are_named() {
    let (_server, _publisher, [requests, publishes]) =
        serve(Transport::ZeroMq, &LinkOptions::default());
    let error = client(&loopback(Transport::ZeroMq, publishes)).request(packed(""), LONG).await;
    assert!(error.unwrap_err().to_string().contains("mixed up"));
    let error = client(&loopback(Transport::Tcp, requests)).request(packed(""), LONG).await;
    assert!(error.unwrap_err().to_string().contains("same `transport`"));
}

#[tokio::test]
async fn tcp_replies_are_matched_by_id_and_strays_are_ignored() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let client = client(&loopback(Transport::Tcp, listener.local_addr().unwrap().port()));
    let frame =
        |id, text| [&b"\x82\xa4head\x81\xa3mid"[..], &[id], b"\xa4body", &packed(text)].concat();
    let (a, b, _peer) =
        tokio::join!(client.request(packed("a"), LONG), client.request(packed("b"), LONG), async {
            let mut peer = Peer(listener.accept().await.unwrap().0);
            peer.expect(&[frame(1, "a"), frame(2, "b")].concat()).await;
            peer.send(
                &[frame(9, "stray"), frame(2, "B"), frame(2, "again"), frame(1, "A")].concat(),
            )
            .await;
            peer
        });
    assert_eq!([a.unwrap(), b.unwrap()], [packed("A"), packed("B")]);
}

#[tokio::test]
async fn a_tcp_subscriber_that_never_pings_is_never_pinged() {
    let tick = Duration::from_millis(1);
    let options = options(|o| (o.heartbeat_interval, o.stall_timeout) = (tick, LONG));
    let (_server, publisher, [_, port]) = serve(Transport::Tcp, &options);
    let (mut stock, mut ours) = (Peer::connect(port).await, Peer::connect(port).await);
    let hello = b"\x82\xa4head\x80\xa4body\xa4web1";
    stock.send(hello).await;
    ours.send(&[hello, salt_proto::frame::tcp::PING].concat()).await;
    ours.expect(&[salt_proto::frame::tcp::PONG, &salt_proto::frame::tcp::PING.repeat(10)].concat())
        .await;
    publish(&publisher, packed("job")).await;
    stock.expect(b"\x82\xa4head\x80\xa4body\xc4\x04\xa3job").await;
}
