//! Stock minions under our master.

mod addressing;
mod example;
mod key_files;
mod links;
mod rotation;
mod trust;

use std::time::Duration;

use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::master::{MasterBuilder, MasterEvent, Outcome};
use saltstack_sdk::{Events, Job, Master, Request, Target};
use testkit::{Log, MasterDir, StockMinion, Transport, Value, Version};
use testkit::{eventually, json, within};

pub(crate) fn builder(dir: &MasterDir) -> MasterBuilder {
    let pillar = async |request: Request<PillarRequest>| {
        Ok(json!({"for": request.minion(), "role": request.grains.get("role")}))
    };
    Master::builder(MasterConfig::load(dir.path()).unwrap()).pillar(pillar)
}

/// The return of a job that one minion must answer. It is sent once.
pub(crate) async fn run(master: &Master, job: Job) -> Value {
    let mut outcomes = master.publish(job.timeout(testkit::DEADLINE)).await.unwrap();
    match within("a return", outcomes.next()).await.unwrap() {
        Outcome::Returned(returned) => returned.result.value.clone().decode().unwrap(),
        silent => panic!("{silent:?}"),
    }
}

pub(crate) fn ping(id: &str) -> Job {
    Job::new(Target::glob(id), "test.ping")
}

/// Pings until the minion answers, since jobs are lost while it reconnects.
pub(crate) async fn wait_for_minion(master: &Master, id: &str) {
    eventually("an answer to a ping", async || {
        let mut outcomes = master.publish(ping(id).deadline(Duration::from_secs(3))).await.unwrap();
        matches!(outcomes.next().await, Some(Outcome::Returned(_)))
    })
    .await;
}

async fn started(events: &mut Events<MasterEvent>, id: &str) {
    let start = async {
        while !matches!(events.next().await.unwrap(), MasterEvent::MinionStarted(minion) if minion == id)
        {
        }
    };
    within("the minion's start event", start).await;
}

async fn jobs_work_through_rotations_and_restarts(version: Version, transport: Transport) {
    let _log = Log::capture();
    let dir = MasterDir::new(transport).with(json!({"require_minion_sign_messages": true}));
    let master = builder(&dir).start().await.unwrap();
    let mut events = master.events();
    let options = json!({
        "grains": {"role": "web"},
        "sign_pub_messages": true,
        "minion_sign_messages": true,
        // Once reconnected, Salt 3007 on ZeroMQ looks for its link on 4505, and starts over without end.
        "publish_port": dir.publish_port(),
    });
    let mut minion = StockMinion::spawn(version, dir.minion("web1").with(options));
    started(&mut events, "web1").await;

    let echo = Job::new(Target::grain("role:web"), "test.arg").arg("žluť").kwarg("count", 2);
    let echoed = run(&master, echo).await;
    assert_eq!((&echoed["args"], &echoed["kwargs"]["count"]), (&json!(["žluť"]), &json!(2)));
    let pillar = Job::new(Target::pillar("for:web1"), "pillar.raw");
    assert_eq!(run(&master, pillar).await, json!({"for": "web1", "role": "web"}));

    master.rotate_session_keys().await.unwrap();
    assert_eq!(run(&master, ping("web1")).await, true, "after a rotation on demand");
    let other = "other".parse().unwrap();
    let record = saltstack_sdk::keys::KeyRecord::new(
        other,
        saltstack_sdk::keys::KeyState::Accepted,
        master.public_key(),
    );
    master.keys().put(record.clone()).await.unwrap();
    master.keys().delete(record.id()).await.unwrap();
    assert_eq!(run(&master, ping("web1")).await, true, "after a key's removal");

    minion.sit_out(master.shutdown(Duration::from_secs(5))).await;
    let master = builder(&dir).start().await.unwrap();
    wait_for_minion(&master, "web1").await;
    let mut events = master.events();
    minion.restart().await;
    started(&mut events, "web1").await;
    wait_for_minion(&master, "web1").await;
}

testkit::matrix!(jobs_work_through_rotations_and_restarts);
