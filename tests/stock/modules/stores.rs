//! A site's own returner and file back end.

use saltstack_sdk::master::JobQuery;
use saltstack_sdk::{Job, Target};
use testkit::Log;

use super::*;

async fn a_returner_keeps_jobs_and_loses_no_return(version: Version) {
    let (log, dir) = (Log::capture(), site(version).with(json!({"master_job_cache": "shelf"})));
    let master = master(version, &dir).await;
    let (_minion, tools) = (answering_minion(&dir).await, dir.tools(version));
    assert_eq!(tools.salt(&["web1", "test.echo", "hi"]).await, json!({"web1": "answered"}));
    let jobs = master.jobs().list(JobQuery::new().function("test.echo")).await.unwrap().jobs;
    let [job] = jobs.as_slice() else { panic!("{jobs:?}") };
    assert_eq!(json!([job.minions, job.job.user()]), json!([["web1"], job.job.user().unwrap()]));
    let found = tools.salt_run(&["jobs.lookup_jid", &format!("jid='{}'", job.job.jid)]).await;
    assert_eq!(found, json!({"web1": "answered"}));
    lines(dir.path().join("cleaned"), 1).await;
    assert!(!dir.cachedir().join("jobs").exists());

    let broken = dir.write("broken", "");
    let jid =
        master.publish(Job::new(Target::glob("web1"), "test.version")).await.unwrap().jid().clone();
    eventually("the returner to fail", async || log.has("cannot store a return yet")).await;
    assert!(log.has("returner shelf"));
    fs::remove_file(broken).unwrap();
    let (history, web1) = (master.jobs(), "web1".parse().unwrap());
    let stored =
        eventually_some("the return", async || history.return_of(&jid, &web1).await.unwrap()).await;
    assert_eq!(stored.result.value.as_str(), Some("answered"));
}

async fn an_external_job_cache_and_a_back_end_are_used(version: Version) {
    let options =
        json!({"ext_job_cache": "shelf", "fileserver_backend": ["shout"], "file_buffer_size": 5});
    let dir = site(version).with(options);
    let master = master(version, &dir).await;
    let minion = answering_minion(&dir).await;
    let jid = master.publish(Job::new(Target::glob("*"), "test.echo")).await.unwrap().jid().clone();
    let load = fs::read(dir.path().join(format!("shelf/{jid}/load"))).unwrap();
    let load: Value = serde_json::from_slice(&load).unwrap();
    assert_eq!(json!([load["fun"], load["Minions"]]), json!(["test.echo", ["web1"]]));

    let files = minion.session().unwrap().files("base");
    assert_eq!(files.list("").await.unwrap(), ["shout.txt"]);
    assert_eq!(files.read("shout.txt", 99).await.unwrap(), b"MADE UP\n".repeat(3));
    assert!(files.hash("both.txt").await.unwrap().is_none());
}

testkit::versions!(
    a_returner_keeps_jobs_and_loses_no_return,
    an_external_job_cache_and_a_back_end_are_used
);
