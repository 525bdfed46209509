use std::time::Duration;

use saltstack_sdk::Value;
use saltstack_sdk::minion::CallErrorKind;
use testkit::{Direction, Log, MasterDir, Relay, StockMaster, Transport, Version};
use testkit::{eventually, json};

use super::*;

fn file(name: &str) -> Map {
    Map::new().with("path", name).with("saltenv", "base").with("loc", 0)
}

fn content(reply: &Value) -> &str {
    reply.get("data").and_then(Value::as_str).unwrap()
}

/// A stock minion has taken the late reply for the retry's, and failed on its nonce.
async fn a_late_reply_reaches_no_later_attempt(transport: Transport) {
    let log = Log::capture();
    let dir = MasterDir::new(transport);
    for name in ["first", "second", "third"] {
        dir.write(format!("files/{name}"), name);
    }
    let master = StockMaster::start(Version::V3007, dir).await;
    let relay = Relay::start(master.dir().ret_port()).await;
    let dir = master.dir().minion("web1").with(json!({"master_port": relay.port()}));
    let (minion, mut events) = start(config(&dir)).await;
    connected(&mut events).await;
    let session = minion.session().unwrap();
    let hasty = session.with_timeout(Duration::from_secs(1));
    let has_replied = async |name: &str| {
        eventually(name, async || !relay.recorded(Direction::Down).is_empty()).await;
    };

    // The first attempt's reply is still on its way when the retry goes out.
    relay.delay(Direction::Down, Duration::from_millis(1500));
    relay.take_recorded(Direction::Down);
    let retried = hasty.with_tries(30);
    let (reply, ()) = tokio::join!(retried.call_raw("_serve_file", file("first")), async {
        has_replied("the reply that will be late").await;
        relay.delay(Direction::Down, Duration::from_millis(100));
    });
    assert_eq!(content(&reply.unwrap()), "first");
    assert!(log.has("timed out waiting for the reply; trying again"));

    // The reply of a request that timed out, or was dropped, arrives during the next one.
    relay.delay(Direction::Down, Duration::from_millis(1500));
    let error = hasty.with_tries(1).call_raw("_serve_file", file("first")).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_been_carried_out()), (CallErrorKind::NoReply, true));
    let once = session.with_tries(1);
    assert_eq!(content(&once.call_raw("_serve_file", file("second")).await.unwrap()), "second");
    relay.take_recorded(Direction::Down);
    tokio::select! {
        reply = once.call_raw("_serve_file", file("first")) => panic!("not delayed: {reply:?}"),
        () = has_replied("the reply that nobody will wait for") => {}
    }
    assert_eq!(content(&once.call_raw("_serve_file", file("third")).await.unwrap()), "third");

    relay.delay(Direction::Down, Duration::ZERO);
    assert_eq!(master.salt(&["web1", "test.ping"]).await, json!({"web1": true}));
    let news = news(&mut events);
    assert!(news.is_empty(), "{news:?}");
}

mod a_late_reply_reaches_no_later_attempt {
    testkit::stock_test!(
        zeromq,
        super::a_late_reply_reaches_no_later_attempt(testkit::Transport::ZeroMq)
    );
    testkit::stock_test!(
        tcp,
        super::a_late_reply_reaches_no_later_attempt(testkit::Transport::Tcp)
    );
}

/// A minion with the setting, one without, and a syndic's half that matches the master.
async fn zmq_filtering(on_master: bool) {
    let dir = MasterDir::new(Transport::ZeroMq).with(json!({"zmq_filtering": on_master}));
    // Only such a master sends the syndics' topic.
    let master = StockMaster::start(Version::V3007, dir.with(json!({"order_masters": true}))).await;
    let (mut minions, (seen, mut runs)) = (Vec::new(), tokio::sync::mpsc::unbounded_channel());
    for (id, filters) in [("plain", false), ("filtering", true), ("syndic", on_master)] {
        let dir = master.dir().minion(id).with(json!({"zmq_filtering": filters}));
        let (builder, seen) = (builder(config(&dir)), seen.clone());
        let builder = match id {
            "syndic" => builder.relay(async move |_, job| Ok(seen.send((id, job.jid))?)),
            _ => builder.function("note", async move |job: Context, ()| {
                Ok(seen.send((id, job.jid().clone()))?)
            }),
        };
        minions.push(builder.start().await.unwrap());
        within(id, minions.last().unwrap().connected()).await.unwrap();
    }
    let mut expected = Vec::new();
    for target in [&["[pf]*"][..], &["-L", "plain,filtering"], &["-G", "id:[pf]*"]] {
        let sent = master.run("salt", &[&["--async"], target, &["note"]].concat()).await.success();
        let jid = sent.stdout.split_whitespace().last().unwrap().to_owned();
        let ids = ["filtering", "plain", "syndic"].into_iter().skip(usize::from(!on_master));
        expected.extend(ids.map(|id| (id, jid.clone())));
    }
    let mut found = Vec::new();
    while found.len() < expected.len() || !runs.is_empty() {
        let (id, jid) = within("a job to arrive", runs.recv()).await.unwrap();
        found.push((id, jid.to_string()));
    }
    found.sort_by(|a, b| (&a.1, a.0).cmp(&(&b.1, b.0)));
    assert_eq!(found, expected);
}

mod zmq_filtering_runs_a_job_at_most_once {
    testkit::stock_test!(on_at_the_master, super::zmq_filtering(true));
    testkit::stock_test!(off_at_the_master, super::zmq_filtering(false));
}
