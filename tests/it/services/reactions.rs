use std::sync::Arc;

use saltstack_sdk::commands::{FireEvents, JobReturn};
use saltstack_sdk::services::{Reaction, Reactor};
use tokio::io::AsyncWriteExt;
use tokio::sync::{Semaphore, mpsc};

use super::*;

#[tokio::test]
async fn a_reaction_sees_the_events_of_minions_of_the_master_and_of_local_programs() {
    let (dir, (seen, mut heard)) = (dir(json!({})), mpsc::unbounded_channel());
    let note = async move |event: Reaction| {
        Ok(seen.send(json!([event.tag, event.minion, event.data["data"], event.data["return"]]))?)
    };
    let answer = async |event: Reaction| {
        let job =
            Job::new(Target::list(event.minion), "test.arg").arg(&event.data["data"]).jid(7.into());
        lines(event.master.publish(job).await?).await;
        event.master.fire_event("myco/done", Map::new()).await;
        Ok(())
    };
    let reactor = Reactor::new()
        .on("myco/*", async |_| panic!("a bug"))
        .on("myco/*", note.clone())
        .on("salt/job/*/ret/*", note);
    let tools = SaltTools::from_config(&load(&dir)).unwrap();
    let master = builder(load(&dir))
        .service(reactor)
        .react("myco/full", answer)
        .service(tools)
        .start()
        .await
        .unwrap();
    let web = minion(&master, "web1").await;
    let mut next = async || within("a reaction", heard.recv()).await.unwrap();

    web.session().unwrap().fire_event("other/full", &0).await.unwrap();
    web.session().unwrap().fire_event("myco/full", &"/var").await.unwrap();
    let mut three = [next().await, next().await, next().await];
    three.sort_by_key(ToString::to_string);
    assert_eq!(
        json!(three),
        json!([
            ["myco/done", null, null, null],
            ["myco/full", "web1", "/var", null],
            ["salt/job/7/ret/web1", "web1", null, ["/var"]]
        ])
    );

    let body = salt_proto::frame::event::pack("myco/local", &Map::new().with("data", 1)).unwrap();
    let mut writer = tokio::net::UnixStream::connect(dir.sock_dir().join("master_event_pull.ipc"))
        .await
        .unwrap();
    writer.write_all(&salt_proto::frame::event::encode(&body, true).unwrap()).await.unwrap();
    assert_eq!(next().await, json!(["myco/local", null, 1, null]));
}

#[tokio::test]
async fn a_reaction_that_is_held_up_loses_nothing_and_begins_its_calls_in_order() {
    const COUNT: u64 = 3000;
    let (gate, (seen, mut heard)) = (Arc::new(Semaphore::new(0)), mpsc::unbounded_channel());
    let opened = Arc::clone(&gate);
    let slow = async move |event: Reaction| {
        seen.send(event.data["return"].as_u64().or(event.data["data"].as_u64()))?;
        Ok(opened.acquire().await.map(drop)?)
    };
    let master = builder(load(&dir(json!({})))).react("*[0-9]", slow).start().await.unwrap();
    let web = session(&master, "web").await;
    for number in 0..COUNT {
        master
            .report_return("far1".parse().unwrap(), JobReturn::new(master.new_jid(), number))
            .await
            .unwrap();
    }
    web.call(FireEvents::one("myco/1", COUNT)).await.unwrap();
    gate.add_permits(1);
    for number in 0..=COUNT {
        assert_eq!(within("a reaction", heard.recv()).await, Some(Some(number)));
    }
}
