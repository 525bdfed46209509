//! A fleet's highstate returns on the event socket.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use salt_proto::frame::event;
use salt_transport::EventReader;
use saltstack_sdk::operator::Operator;

use super::tools::hear;
use super::*;
use crate::master::peer::Peer;

/// Each minion returns several jobs, so that the test needs few descriptors.
const MINIONS: usize = 200;
const JOBS: usize = 5;
const RETURNS: usize = MINIONS * JOBS;
const RETURN_BYTES: usize = 280_000;

async fn read_every_return(mut reader: EventReader) {
    let mut tags = BTreeSet::new();
    while tags.len() < RETURNS {
        let body = within("an event", reader.next()).await.unwrap();
        let (tag, data) = event::unpack_load(&body).unwrap();
        if tag.contains("/ret/") {
            assert!(data.packed_len() > RETURN_BYTES && tags.insert(tag));
        }
    }
}

#[tokio::test]
async fn a_thousand_highstate_returns_reach_quick_and_slow_readers_of_the_event_socket() {
    let dir = dir(json!({"timeout": 3600}));
    let tools = SaltTools::from_config(&load(&dir)).unwrap();
    let master = builder(load(&dir)).service(tools).start().await.unwrap();
    let mut peers = Vec::new();
    for number in 0..MINIONS {
        peers.push(Peer::join(&master, &format!("web{number}")).await);
    }
    let connect = async || EventReader::connect(&dir.sock_dir(), 1 << 20).await.unwrap();
    let (quick, slow) = (connect().await, connect().await);
    let operator = Operator::connect(load(&dir)).await.unwrap();
    let (mut events, mut jobs) = (operator.subscribe(), Vec::new());
    for _ in 0..JOBS {
        jobs.push(operator.publish(Job::new(Target::glob("*"), "state.apply")).await.unwrap());
    }

    let jids: Vec<_> = jobs.iter().map(|job| job.jid().clone()).collect();
    let state = Map::new().with("result", true).with("comment", "x".repeat(RETURN_BYTES / 20));
    let states: Map = (0..20).map(|number| (format!("state{number}"), state.clone())).collect();
    let answer = async |peer: &Peer| {
        for jid in &jids {
            peer.answer(jid, states.clone()).await;
        }
    };
    let follow = async |mut job: Outcomes| {
        for _ in 0..MINIONS {
            assert!(matches!(within("a return", job.next()).await, Some(Outcome::Returned(_))));
        }
    };
    let subscriber = async {
        for _ in 0..RETURNS {
            hear(&mut events, "/ret/").await;
        }
    };
    tokio::join!(
        join_all(peers.iter().map(answer)),
        join_all(jobs.into_iter().map(follow)),
        read_every_return(quick),
        subscriber,
    );
    // This one begins only now that every return has been acknowledged.
    read_every_return(slow).await;
}
