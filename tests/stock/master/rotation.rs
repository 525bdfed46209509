//! Rotations of the publish key that come faster than a minion signs in.

use saltstack_sdk::keys::{KeyRecord, KeyState};
use testkit::Direction::{Down, Up};
use testkit::Relay;

use super::*;

async fn delete_a_key_and_send(
    master: &Master,
    command: String,
) -> saltstack_sdk::master::Outcomes {
    let leaver = KeyRecord::new("old".parse().unwrap(), KeyState::Accepted, master.public_key());
    master.keys().put(leaver.clone()).await.unwrap();
    master.keys().delete(leaver.id()).await.unwrap();
    let job = Job::new(Target::glob("web*"), "cmd.shell").arg(command);
    master.publish(job.timeout(testkit::DEADLINE)).await.unwrap()
}

async fn stock_minions_run_both_jobs_across_two_close_rotations(
    version: Version,
    transport: Transport,
) {
    let (_log, dir) = (Log::capture(), MasterDir::new(transport));
    let master = builder(&dir).start().await.unwrap();
    let (relay, mut events) = (Relay::start(dir.ret_port()).await, master.events());
    let options = json!({
        "master_port": relay.port(),
        "publish_port": dir.publish_port(),
        "log_level": "info",
    });
    let minion = StockMinion::spawn(version, dir.minion("web1").with(options));
    started(&mut events, "web1").await;
    wait_for_minion(&master, "web1").await;

    // Held on its way up, the sign-in gets the second key. Held on its way down, it gets the first.
    for held in [Up, Down] {
        let runs = dir.path().join(format!("runs-{held:?}"));
        let append = |line| format!("echo {line} >> {}", runs.display());
        drop(relay.take_recorded(held));
        relay.hold(held);
        let first = delete_a_key_and_send(&master, append("first")).await;
        eventually("the sign-in", async || relay.recorded(held).len() > 500).await;
        let mut events = master.events();
        // The second job waits only briefly for a reply that is on its way, so that one goes on at once.
        let (second, ()) = tokio::join!(delete_a_key_and_send(&master, append("second")), async {
            if held == Down {
                let mut next = async || within("an event", events.next()).await.unwrap();
                while !matches!(next().await, MasterEvent::PublishKeyRotated) {}
                relay.release(Down);
            }
        });
        relay.release(held);

        let jids = [first.jid().to_string(), second.jid().to_string()];
        for mut outcomes in [first, second] {
            let outcome = within("a return", outcomes.next()).await.unwrap();
            assert!(matches!(outcome, Outcome::Returned(_)), "{held:?}: {outcome:?}");
        }
        assert_eq!(run(&master, ping("web1")).await, true);
        // Salt runs jobs side by side, so only its log tells in which order it took them.
        let taken = minion.process().lines_with("Executing command cmd.shell");
        let taken = taken.iter().filter_map(|line| jids.iter().find(|jid| line.contains(*jid)));
        assert_eq!(Vec::from_iter(taken), Vec::from_iter(&jids), "{held:?}");
        assert_eq!(std::fs::read_to_string(runs).unwrap().lines().count(), 2, "{held:?}");
    }
}

testkit::matrix!(stock_minions_run_both_jobs_across_two_close_rotations);
