//! Held jobs on a master's disk.

use std::fs;

use saltstack_sdk::keys::{KeyRecord, KeyState};
use saltstack_sdk::{Jid, MinionId};

use super::*;

const SAMPLE: &[u8] = include_bytes!("../master/samples/held-1");

fn held(master: &Master) -> Vec<MinionId> {
    master.held_jobs().into_iter().flat_map(|job| job.minions).collect()
}

async fn returned(master: &Master, jid: &Jid, minion: &str) {
    eventually("its return", async || {
        master.jobs().returned_by(jid).await.unwrap().iter().any(|id| id == minion)
    })
    .await;
}

#[tokio::test]
async fn a_held_job_and_who_has_had_it_outlive_a_restart() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    for id in ["web1", "web2", "web3", "web4"] {
        let record =
            KeyRecord::new(id.parse().unwrap(), KeyState::Accepted, key(1).public_key().clone());
        master.keys().put(record).await.unwrap();
    }
    let job = Job::new(Target::glob("web*"), "test.arg").hold_for(DEADLINE * 10);
    let jid = master.publish(job).await.unwrap().jid().clone();
    let web1 = minion(&master, "web1").await;
    returned(&master, &jid, "web1").await;
    drop(web1);
    master.shutdown(DEADLINE).await;

    fs::remove_file(dir.pki_dir().join("minions/web3")).unwrap();
    dir.write("pki/minions/web4", key(2).public_key().to_pem());
    let master = start(&dir).await;
    assert_eq!(held(&master), ["web2"]);
    let _web2 = minion(&master, "web2").await;
    returned(&master, &jid, "web2").await;
    assert_eq!(fs::read_dir(dir.cachedir().join("sdk-held")).unwrap().count(), 0);
}

#[tokio::test]
async fn format_1_opens_also_with_a_record_that_a_crash_has_cut_short() {
    for tail in [&b""[..], b"\x92\xa4web1\xa4we", b"\0\0\0\0"] {
        let dir = dir(json!({}));
        for id in ["web1", "web2", "web3"] {
            dir.write(format!("pki/minions/{id}"), key(1).public_key().to_pem());
        }
        dir.write(dir.cachedir().join("sdk-held/20260101000000000001"), [SAMPLE, tail].concat());
        dir.write(dir.cachedir().join("sdk-held/20260101000000000002"), b"damaged");
        let master = start(&dir).await;
        let job = master.held_jobs().remove(0);
        assert_eq!(
            json!([job.job.calls.fun(), job.job.user(), job.minions]),
            json!(["pkg.install", "ada", ["web1", "web3"]])
        );

        let web1 = minion(&master, "web1").await;
        returned(&master, &job.job.jid, "web1").await;
        drop(web1);
        master.shutdown(DEADLINE).await;
        assert_eq!(held(&start(&dir).await), ["web3"]);
    }
}

#[tokio::test]
async fn a_job_that_expires_while_its_release_cannot_be_stored_is_never_sent() {
    let (log, dir) = (testkit::Log::capture(), dir(json!({})));
    let master = start(&dir).await;
    for id in ["web1", "web2"] {
        let record =
            KeyRecord::new(id.parse().unwrap(), KeyState::Accepted, key(1).public_key().clone());
        master.keys().put(record).await.unwrap();
    }
    let (mut events, time) = (master.events(), std::time::Duration::from_hours(1));
    let job = Job::new(Target::glob("web*"), "test.arg").hold_for(time);
    let jid = master.publish(job).await.unwrap().jid().clone();
    let file = dir.cachedir().join("sdk-held").join(jid.as_str());
    fs::remove_file(&file).unwrap();
    fs::create_dir(&file).unwrap();
    let _web1 = minion(&master, "web1").await;
    eventually("the failure", async || log.has("cannot store a change of the held jobs")).await;

    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
    fs::remove_dir(&file).unwrap();
    eventually("the end", async || log.has("a held job expired")).await;
    let is_sent = |event: &_| matches!(event, saltstack_sdk::master::MasterEvent::Published(_));
    assert!(!crate::master::peer::drain(&mut events).iter().any(is_sent));
}

#[tokio::test]
async fn the_failures_that_are_stored_count_before_a_resumed_job_goes_on() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (jid, mut sessions) = (master.new_jid(), Vec::new());
    for (id, retcode) in [("web1", Some(0)), ("web2", Some(1)), ("web3", None)] {
        let session = session(&master, id).await;
        if let Some(retcode) = retcode {
            let mut result = saltstack_sdk::commands::JobReturn::new(jid.clone(), "done");
            result.fields.insert("retcode", retcode);
            session.call(result).await.unwrap();
        }
        sessions.push(session);
    }
    let job = Job::new(Target::glob("web*"), "test.arg").jid(jid).batch(2).max_failures(0);
    let ids = |names: &[&str]| names.iter().map(|it| it.parse().unwrap()).collect();
    let mut outcomes = master.resume(job, ids(&["web1", "web2"]), ids(&["web3"]));
    let mut last = None;
    while let Some(outcome) = outcomes.next().await {
        last = Some(json!(outcome));
    }
    assert_eq!(last, Some(json!({"outcome": "no_answer", "minion": "web3", "reason": "not_sent"})));
}
