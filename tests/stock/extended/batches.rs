use std::sync::Arc;

use saltstack_sdk::Minion;
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::minion::Context;
use tokio::sync::{Semaphore, mpsc};

use super::*;

/// Salt's earlier releases ignore `--async` beside `-b`.
async fn salt_async_runs_every_batch() {
    let _log = Log::capture();
    let dir = MasterDir::new(Transport::ZeroMq).with(json!({"timeout": 60}));
    let (master, tools) = (master(&dir, |all| all).await, dir.tools(Version::V3008));
    let (slots, finish, (began, mut begun)) =
        (Arc::new(Semaphore::new(2)), Arc::new(Semaphore::new(0)), mpsc::unbounded_channel());
    let mut minions = Vec::new();
    for number in 1..=6 {
        let (slots, finish, began) = (Arc::clone(&slots), Arc::clone(&finish), began.clone());
        let work = async move |job: Context, (text,): (String,)| {
            began.send(job.jid().clone())?;
            let _slot = slots.try_acquire()?;
            finish.acquire().await?.forget();
            if text == "fail" { Err("as told".into()) } else { Ok(text) }
        };
        let config =
            MinionConfig::new(format!("web{number}").parse().unwrap(), master.local_addr().into());
        let minion = Minion::builder(config).function("test.work", work).start().await.unwrap();
        within("a minion to connect", minion.connected()).await;
        minions.push(minion);
    }
    let status = async |jid: &str| tools.salt_run(&["batch.status", jid]).await;

    tools.run("salt", &["--async", "-b", "2", "web*", "test.work", "done"]).await.success();
    let jid = within("the first batch", begun.recv()).await.unwrap();
    let first = status(jid.as_str()).await;
    assert_eq!(json!([first["active"], first["pending"]]), json!([2, 4]));
    finish.add_permits(6);
    eventually("every batch", async || status(jid.as_str()).await["completed"] == 6).await;
    let all: Value = minions.iter().map(|minion| (minion.id().as_str(), "done")).collect();
    assert_eq!(tools.salt_run(&["jobs.lookup_jid", jid.as_str()]).await, all);

    while begun.try_recv().is_ok() {}
    finish.add_permits(6);
    tools
        .run("salt", &["--async", "-b", "1", "--failhard", "web*", "test.work", "fail"])
        .await
        .success();
    let jid = within("the first batch", begun.recv()).await.unwrap();
    eventually("the job to be halted", async || {
        status(jid.as_str()).await["halted_reason"] == "failhard"
    })
    .await;
    assert!(begun.try_recv().is_err());
}

testkit::stock_test!(salt_async_runs_every_batch_v3008, salt_async_runs_every_batch());
