use saltstack_sdk::master::Arrival;
use testkit::DEADLINE;

use super::*;
use crate::master::run;

async fn arrival(master: &Master) {
    let ready = within("the minion's arrival", master.arrivals().next()).await;
    assert_eq!(ready, Some(Arrival::Ready("web1".parse().unwrap())));
}

async fn a_minion_that_is_back_gets_the_next_job_and_its_held_one_once(
    version: Version,
    transport: Transport,
) {
    let (_log, dir) = (Log::capture(), MasterDir::new(transport));
    let start = async || master(&dir, |all| all).await;
    let master = start().await;
    // Once reconnected, Salt 3007 on ZeroMQ looks for its link on 4505, and starts over without end.
    let options = json!({"publish_port": dir.publish_port(), "grains": {"role": "web"}});
    let mut minion = StockMinion::start(version, dir.minion("web1").with(options)).await;
    let (file, echo) =
        (dir.path().join("runs"), Job::new(Target::glob("web1"), "test.echo").arg("hi"));

    minion.sit_out(master.shutdown(DEADLINE)).await;
    let master = start().await;
    arrival(&master).await;
    assert_eq!(run(&master, echo.clone()).await, "hi");

    minion.stop().await;
    let append = Job::new(Target::grain("role:web"), "cmd.shell")
        .arg(format!("echo ran >> {}", file.display()));
    let jid = master.publish(append.hold_for(DEADLINE * 10)).await.unwrap().jid().clone();
    master.shutdown(DEADLINE).await;
    let master = start().await;
    minion.restart().await;
    eventually("its return", async || master.jobs().returned_by(&jid).await.unwrap() == ["web1"])
        .await;

    // Having restarted, it would run the same jid again.
    minion.restart().await;
    arrival(&master).await;
    assert_eq!(run(&master, echo).await, "hi");
    assert!(master.held_jobs().is_empty() && minion.process().lines_with(jid.as_str()).is_empty());
    assert_eq!(std::fs::read_to_string(file).unwrap(), "ran\n");
}

testkit::matrix!(a_minion_that_is_back_gets_the_next_job_and_its_held_one_once);
