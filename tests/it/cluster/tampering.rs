//! What somebody can do who has NATS, and not the secret.

use async_nats::jetstream;
use futures_util::StreamExt;
use saltstack_sdk::commands::{JobReturn, MineEntry, MineUpdate};
use saltstack_sdk::services::Mine;

use super::*;

#[tokio::test]
#[ignore = "needs nats-server"]
async fn nats_shows_no_name_or_content_and_recordings_do_nothing() {
    let (nats, log) = (Nats::start("").await, Log::capture());
    let client = async_nats::connect(nats.url()).await.unwrap();
    let mut tap = client.subscribe("salt.>").await.unwrap();
    client.flush().await.unwrap();
    let master = peer::builder(config(nats.port())).service(Mine::new()).start().await.unwrap();
    let minion = minion("telltale", &master, &master).await;
    let mine = MineUpdate::new("telltale", MineEntry::new("telltale"));
    minion.session().unwrap().call(mine).await.unwrap();
    master.keys().put(record("telltale2", KeyState::Accepted)).await.unwrap();
    returns(master.publish(echo("telltale", "telltale")).await.unwrap()).await;
    let mut events = master.events();
    for _ in 0..2 {
        let scheduled = JobReturn::new("nocache".parse().unwrap(), "telltale");
        minion.session().unwrap().call(scheduled).await.unwrap();
    }
    let is_return = |event: &&_| matches!(event, MasterEvent::Returned(_));
    assert_eq!(drain(&mut events).iter().filter(is_return).count(), 2);
    master.keys().delete(&id("telltale2")).await.unwrap();

    let mut recorded = Vec::new();
    client.publish("salt.end", "".into()).await.unwrap();
    while let Some(message) =
        tap.next().await.filter(|message| message.subject.as_str() != "salt.end")
    {
        let seen = format!("{} {}", message.subject, String::from_utf8_lossy(&message.payload));
        assert!(["telltale", "BEGIN", "minion"].iter().all(|word| !seen.contains(word)), "{seen}");
        recorded.push(message);
    }
    let on =
        |part: &'static str| recorded.iter().filter(move |message| message.subject.contains(part));
    assert!(on(".data.").count() > 0 && on(".log.job").count() == 1);

    // The accepted key that was since deleted, and then the whole log.
    let (context, mut events) = (jetstream::new(client.clone()), master.events());
    let accepted = on(".state.key.").nth(1).unwrap();
    for message in [accepted].into_iter().chain(on(".log.")) {
        context
            .publish(message.subject.clone(), message.payload.clone())
            .await
            .unwrap()
            .await
            .unwrap();
    }
    let forged = context.publish("salt.test.log.job.0", "echo".into());
    forged.await.unwrap().await.unwrap();
    for warning in ["no member wrote there", "repeats an earlier job", "no member sealed"] {
        log.wait_for(warning).await;
    }
    let is_echo = |event: &_| matches!(event, MasterEvent::Published(_) | MasterEvent::Returned(_));
    assert!(!drain(&mut events).iter().any(is_echo));
    assert_echoes(&master, "telltale").await;
    assert_eq!(state(&master, "telltale2"), None);
    assert_eq!(
        member(config(nats.port())).await.keys().list(),
        [record("telltale", KeyState::Accepted)]
    );
}
