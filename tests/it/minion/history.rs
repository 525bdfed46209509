//! Each job runs once and in order, through probes, rotations and lost links.

use std::fs;
use std::sync::{Arc, Mutex};

use saltstack_sdk::Publication;
use tokio::sync::{Semaphore, mpsc};

use super::rig::*;

#[tokio::test]
async fn ping_and_find_job_neither_write_the_history_nor_push_a_job_out_of_it() {
    let (master, cache) = (master(Transport::Tcp).await, scratch());
    let mut config = config(&master);
    config.cachedir = Some(cache.path().into());
    let web = Subject::join(config).await;
    let jid = run(&master, job("count")).await.jid.clone();
    let history = cache.path().join("sdk/web1/history");
    fs::remove_file(&history).unwrap();

    // More than the 1,024 jobs that are remembered.
    for _ in 0..520 {
        assert_answers(&master).await;
        run(&master, job("saltutil.find_job").arg(&jid)).await;
    }
    assert!(!history.exists());
    master.publish(job("count").jid(jid)).await.unwrap();
    assert_eq!(run(&master, job("count")).await.value, 2.into());
    assert!(web.runs() == 2 && history.exists());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn jobs_that_await_a_key_outlast_their_link_and_begin_once_and_in_order() {
    let (master, begun) = (master(Transport::ZeroMq).await, Arc::new(Mutex::new(Vec::new())));
    let notes = Arc::clone(&begun);
    let note = async move |_: Context, number: u32| {
        notes.lock().unwrap().push(number);
        Ok(())
    };
    let (path, config) = Path::to(&master).await;
    let mut web = Subject::start_with(config, |builder| builder.function("note", note)).await;
    web.connected().await;
    let first = run(&master, job("note").arg(0)).await.jid.clone();

    path.requests.refuse();
    master.rotate_session_keys().await.unwrap();
    master.publish(job("note").arg(1)).await.unwrap();
    web.failed_sign_in(SignInErrorKind::Unreachable).await;
    path.publishes.cut();
    web.disconnected().await;
    path.requests.restore();
    web.connected().await;

    path.requests.refuse();
    master.rotate_session_keys().await.unwrap();
    // A copy under a new key and with a narrower target, as a master sends after a rotation.
    master.publish(Job::new(Target::list(["web1"]), "note").arg(0).jid(first)).await.unwrap();
    let mut jobs = Vec::new();
    for number in 2..50 {
        jobs.push(master.publish(job("note").arg(number)).await.unwrap());
    }
    path.requests.restore();
    for outcomes in &mut jobs {
        answer(outcomes).await;
    }
    assert_eq!(*begun.lock().unwrap(), Vec::from_iter(0..50));
}

#[tokio::test]
async fn a_busy_link_misses_no_key_that_a_sign_in_gave() {
    let master = master(Transport::ZeroMq).await;
    let ((taken, mut relayed), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
    let opened = Arc::clone(&gate);
    let relay = async move |_: Session, job: Publication| {
        taken.send(job.jid)?;
        Ok(opened.acquire().await.map(drop)?)
    };
    let mut web = Subject::start_with(config(&master), |builder| builder.relay(relay)).await;
    web.connected().await;
    master.publish(job("count")).await.unwrap();
    within("the job that holds the link up", relayed.recv()).await;

    let mut jids = Vec::new();
    for _ in 0..3 {
        master.rotate_session_keys().await.unwrap();
        jids.push(master.publish(job("count")).await.unwrap().jid().clone());
        web.minion.session().unwrap().sign_in_again().await.unwrap();
    }
    gate.add_permits(1);
    for jid in jids {
        assert_eq!(within("a job", relayed.recv()).await, Some(jid));
    }
}
