//! Stock TCP minions whose hello is held up on its way to our master.

use saltstack_sdk::master::{Outcome, Presence};
use testkit::Direction::{Down, Up};
use testkit::Transport::Tcp;
use testkit::{DEADLINE, Log, MasterDir, Relay, StockMinion, Version, eventually, json, within};
use tokio::net::TcpStream;

use crate::master::{builder, ping, run};

const READY: &str = "Minion is ready to receive requests";

testkit::versions!(a_late_hello_costs_no_job_and_an_outdated_one_leads_to_a_new_sign_in);

async fn a_late_hello_costs_no_job_and_an_outdated_one_leads_to_a_new_sign_in(version: Version) {
    let (log, dir) = (Log::capture(), MasterDir::new(Tcp));
    let master = builder(&dir).start().await.unwrap();
    let (relay, id) = (Relay::start(dir.publish_port()).await, "web1".parse().unwrap());
    let port = relay.port();
    let minion =
        StockMinion::start(version, dir.minion("web1").with(json!({"publish_port": port}))).await;
    let reopen = async || {
        let is_closed = async || TcpStream::connect(("127.0.0.1", port)).await.is_err();
        eventually("the port to close", is_closed).await;
        eventually("the link to end", async || master.presence(&id) != Presence::Connected).await;
        Relay::start_on(port, dir.publish_port()).await
    };
    // A minion that reconnects drops jobs until it has loaded its modules again.
    let readiness = || minion.process().lines_with(READY).len();
    let reconnect_without_hello = async |old: Relay| {
        let before = readiness();
        minion.sit_out(async { drop(old) }).await;
        let relay = reopen().await;
        relay.hold(Up);
        minion.process().wait_for_lines(READY, before + 1).await;
        eventually("a hello on its way", async || !relay.recorded(Up).is_empty()).await;
        relay
    };

    let relay = reconnect_without_hello(relay).await;
    let mut outcomes = master.publish(ping("web1").timeout(DEADLINE)).await.unwrap();
    assert_ne!(master.presence(&id), Presence::Connected);
    assert!(relay.recorded(Down).is_empty());
    relay.release(Up);
    assert!(matches!(within("the return", outcomes.next()).await, Some(Outcome::Returned(_))));

    let relay = reconnect_without_hello(relay).await;
    for _ in 0..2 {
        master.rotate_session_keys().await.unwrap();
    }
    let refusal = async {
        // The link ends together with the port, which `sit_out` needs.
        relay.hold(Down);
        relay.release(Up);
        log.wait_for("refused a subscriber").await;
        drop(relay);
    };
    let before = readiness();
    minion.sit_out(refusal).await;
    let _relay = reopen().await;
    minion.process().wait_for_lines(READY, before + 1).await;
    eventually("a valid hello", async || master.presence(&id) == Presence::Connected).await;
    assert_eq!(run(&master, ping("web1")).await, true);
}
