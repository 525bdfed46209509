use saltstack_sdk::master::Silence;

use super::*;

/// Closing a TCP link in the middle of a request would wedge the minion.
async fn an_oversize_return_is_drained_and_reported(version: Version, transport: Transport) {
    const LIMIT: usize = 100_000;
    let log = Log::capture();
    let dir = MasterDir::new(transport).with(json!({"max_message_size": LIMIT}));
    let master = builder(&dir).start().await.unwrap();
    let _minion = StockMinion::start(version, dir.minion("web1")).await;
    wait_for_minion(&master, "web1").await;

    // The return holds the argument twice.
    let echo = |size| Job::new(Target::glob("web1"), "test.echo").arg("x".repeat(size));
    let mut outcomes = master.publish(echo(LIMIT / 2).deadline(Duration::ZERO)).await.unwrap();
    log.wait_for("bytes is over `max_message_size` (100000)").await;
    let outcome = outcomes.next().await.unwrap();
    assert!(matches!(outcome, Outcome::NoAnswer { reason: Silence::Deadline, .. }), "{outcome:?}");
    assert!(run(&master, echo(LIMIT / 2 - 1000)).await == "x".repeat(LIMIT / 2 - 1000));
    assert_eq!(run(&master, ping("web1")).await, true);
}

mod an_oversize_return_is_drained_and_reported {
    use testkit::Transport::{Tcp, ZeroMq};
    use testkit::Version::{V3006, V3007, V3008};

    use super::an_oversize_return_is_drained_and_reported as test;

    testkit::stock_test!(v3006_zeromq, test(V3006, ZeroMq));
    testkit::stock_test!(v3007_tcp, test(V3007, Tcp));
    testkit::stock_test!(v3008_tcp, test(V3008, Tcp));
}

/// A minion with the setting and one without, under a master without and then with it.
async fn zmq_filtering_in_all_four_settings() {
    let dir = MasterDir::new(Transport::ZeroMq);
    let minions = [("plain", false), ("filtering", true)];
    let mut daemons = Vec::new();
    for on_master in [false, true] {
        dir.set(json!({"zmq_filtering": on_master}));
        let master = builder(&dir).start().await.unwrap();
        if daemons.is_empty() {
            daemons.extend(minions.map(|(id, on)| {
                StockMinion::spawn(
                    Version::V3008,
                    dir.minion(id).with(json!({"zmq_filtering": on})),
                )
            }));
        }
        for daemon in &daemons {
            daemon.ready().await;
        }
        // A minion that filters hears nothing from a master that sends no topics.
        let listening = if on_master { &minions[..] } else { &minions[..1] };
        for (id, _) in listening {
            wait_for_minion(&master, id).await;
        }
        let mut jids = Vec::new();
        for target in
            [Target::glob("*"), Target::list(["plain", "filtering"]), Target::grain("id:*")]
        {
            jids.push(master.publish(Job::new(target, "test.true")).await.unwrap().jid().clone());
        }
        // Jobs arrive in order, so any copy has come before these are answered.
        for (id, _) in listening {
            assert_eq!(run(&master, ping(id)).await, true);
        }
        for ((id, filters), daemon) in minions.into_iter().zip(&daemons) {
            for jid in &jids {
                let runs = daemon.process().lines_with(&format!("test.true with jid {jid}")).len();
                assert_eq!(runs, usize::from(on_master || !filters), "{id}, master {on_master}");
            }
        }
        master.shutdown(Duration::from_secs(5)).await;
    }
}

testkit::stock_test!(zmq_filtering_runs_a_job_at_most_once, zmq_filtering_in_all_four_settings());
