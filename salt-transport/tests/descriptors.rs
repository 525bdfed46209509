//! Counts and exhausts the process's descriptors, so it has a process to itself.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "tests")]

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use bytes::Bytes;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use salt_proto::Transport;
use salt_transport::{Capacity, Endpoint, LinkOptions, Listener, RequestClient, RequestServer};
use testkit::{DEADLINE, eventually, free_port};

/// Each test sees the whole process, so they take turns.
static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

fn echo(transport: Transport) -> (RequestServer, u16) {
    let listener = Listener::bind(transport, (Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let port = listener.local_addr().port();
    let server = RequestServer::start(listener, LinkOptions::default(), Capacity::default(), |r| {
        r.responder.send(r.envelope.unwrap());
    });
    (server, port)
}

fn usage() -> (usize, usize) {
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    (std::fs::read_dir("/proc/self/fd").unwrap().count(), tasks)
}

#[test]
fn a_thousand_failed_or_cancelled_connects_leave_no_descriptor_or_task() {
    let _turn = TURN.lock();
    testkit::block_on(async {
        for transport in [Transport::ZeroMq, Transport::Tcp] {
            let (_server, open) = echo(transport);
            let [working, refused] = [open, free_port()].map(|port| {
                let endpoint = Endpoint::new(transport, "127.0.0.1", port);
                RequestClient::new(endpoint, LinkOptions::default())
            });
            let before = usage();
            for round in 0..1000 {
                refused.request(Bytes::from("1"), DEADLINE).await.unwrap_err();
                // Gives up at a different step each time.
                let patience = async {
                    for _ in 0..round % 8 {
                        tokio::task::yield_now().await;
                    }
                };
                tokio::select! {
                    biased;
                    reply = working.request(Bytes::from("1"), DEADLINE) => drop(reply.unwrap()),
                    () = patience => {}
                }
            }
            // One link that was answered may still be in use: two sockets, and a task for each.
            let flat = |(files, tasks)| files <= before.0 + 2 && tasks <= before.1 + 2;
            eventually("descriptors and tasks to be freed", async || flat(usage())).await;
        }
    });
}

#[test]
fn running_out_of_descriptors_neither_ends_nor_spins_the_accept_loop() {
    const FRAME: &[u8] = b"\x82\xa4head\x80\xa4body\x01";
    let _turn = TURN.lock();
    let (done, outcome) = mpsc::channel();
    let scene = async || {
        let (_server, port) = echo(Transport::Tcp);
        let mut peer = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        peer.write_all(FRAME).unwrap();
        peer.set_nonblocking(true).unwrap();
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..limit }).unwrap();
        let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();

        // A paused clock moves only while every task waits, so a spinning loop would stop it.
        tokio::time::pause();
        tokio::time::sleep(Duration::from_secs(60)).await;
        tokio::time::resume();
        let mut reply = [0; FRAME.len()];
        assert!(peer.read(&mut reply).is_err(), "the link was accepted without a descriptor");

        drop(hoard);
        setrlimit(Resource::Nofile, limit).unwrap();
        eventually("the reply", async || peer.read(&mut reply).is_ok()).await;
        reply
    };
    let thread =
        std::thread::spawn(move || testkit::block_on(async { done.send(scene().await).unwrap() }));
    assert_eq!(outcome.recv_timeout(DEADLINE).unwrap(), FRAME);
    thread.join().unwrap();
}
