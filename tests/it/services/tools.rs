use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::{Envelope, Load, msgpack};
use saltstack_sdk::Events;
use saltstack_sdk::master::MasterEvent;
use saltstack_sdk::operator::{BusEvent, ConnectError, EventKind, Operator, OperatorEvent};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use super::*;
use crate::master::peer::{client, command, drain};

pub(super) async fn clear(master: &Master, load: Map) -> testkit::Value {
    let mut envelope = Envelope::new(Load::Clear(load));
    envelope.version = Some(3);
    let reply = client(&master.ports()[0]).request(envelope.pack().unwrap(), DEADLINE).await;
    json!(msgpack::unpack(&reply.unwrap()).unwrap())
}

pub(super) fn publish(dir: &MasterDir, owner: &str, target: &str, function: &str) -> Map {
    let key = fs::read_to_string(dir.cachedir().join(format!(".{owner}_key"))).unwrap();
    let load = command("publish").with("key", key).with("user", owner).with("fun", function);
    load.with("tgt", target).with("tgt_type", "compound").with("arg", Value::List(Vec::new()))
}

pub(super) async fn hear(events: &mut Events<OperatorEvent>, tag: &str) -> Arc<BusEvent> {
    loop {
        match within(tag, events.next()).await.unwrap() {
            OperatorEvent::Bus(event) if event.tag.contains(tag) => return event,
            _ => {}
        }
    }
}

#[tokio::test]
async fn only_the_holder_of_a_key_file_sends_jobs() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let _web = minion(&master, "web1").await;
    let mode = fs::metadata(dir.cachedir().join(".root_key")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    let ping = publish(&dir, "root", "*", "test.ping");
    assert_eq!(clear(&master, ping.clone()).await["load"]["minions"], json!(["web1"]));
    for key in [Value::from("guess"), "".into(), Value::Nil, true.into()] {
        let reply = clear(&master, ping.clone().with("key", key)).await;
        assert_eq!(reply["error"]["name"], "AuthenticationError");
    }
    for name in ["wheel", "runner"] {
        let reply = clear(&master, command(name).with("fun", "key.list_all").with("key", "")).await;
        assert_eq!(reply["error"]["name"], "UserAuthenticationError");
    }
}

#[tokio::test]
async fn a_user_in_publisher_acl_is_held_to_its_rules_and_everyone_to_the_blacklist() {
    let dir = dir(json!({
        "publisher_acl": {"nobody": ["test.ping", {"web*": ["pkg.*"]}]},
        "publisher_acl_blacklist": {"modules": ["cmd.*"], "users": ["sudo_eve"]},
    }));
    let master = start(&dir).await;
    let _minions = (minion(&master, "web1").await, minion(&master, "db1").await);
    let mut events = master.events();
    let as_nobody = |target, function| publish(&dir, "nobody", target, function);
    let executors = Map::new().with("module_executors", vec!["sudo"]);

    for refused in [
        as_nobody("*", "pkg.install"),
        as_nobody("G@role:none", "pkg.install"),
        as_nobody("web1", "state.apply"),
        as_nobody("web1", "state.apply").with("user", "root"),
        as_nobody("web1", "test.ping").with("kwargs", executors),
        publish(&dir, "root", "*", "cmd.run"),
        publish(&dir, "root", "*", "test.ping").with("user", "sudo_eve"),
    ] {
        assert_eq!(
            clear(&master, refused.clone()).await["error"]["name"],
            "AuthorizationError",
            "{refused}"
        );
    }
    clear(&master, as_nobody("*", "test.ping")).await;
    clear(&master, as_nobody("G@role:web", "pkg.install")).await;
    let sent = drain(&mut events).into_iter().filter_map(|event| match event {
        MasterEvent::Published(published) => Some(published.sent_target().clone()),
        _ => None,
    });
    assert_eq!(
        sent.collect::<Vec<_>>(),
        [Target::compound("*"), Target::compound("( G@role:web ) and L@web1")]
    );
}

#[tokio::test]
async fn a_job_from_a_stock_syndic_is_held_to_the_rules_of_the_user_above() {
    let dir = dir(json!({"publisher_acl": {"nobody": ["test.ping"]}}));
    let master = start(&dir).await;
    let _sessions = (session(&master, "web1").await, session(&master, "db1").await);
    let relay = async |owner, target, rules| {
        let options = Value::encode(&json!({"auth_list": rules})).unwrap();
        clear(&master, publish(&dir, owner, target, "pkg.install").with("kwargs", options)).await
    };
    let limited = json!([{"web*": ["pkg.*"]}]);

    assert_eq!(relay("root", "*", limited.clone()).await["error"]["name"], "AuthorizationError");
    assert_eq!(relay("root", "web*", limited).await["load"]["minions"], json!(["web1"]));
    assert_eq!(relay("root", "*", json!([])).await["load"]["minions"], json!(["db1", "web1"]));
    assert_eq!(relay("root", "*", json!(["@runner"])).await["error"]["name"], "AuthorizationError");
    assert!(relay("root", "*", json!([1])).await["reason"].to_string().contains("auth_list"));
    assert_eq!(relay("nobody", "*", json!([".*"])).await["error"]["name"], "AuthorizationError");
}

#[tokio::test]
async fn presence_events_call_a_minion_lost_only_when_its_link_ends() {
    let dir = dir(json!({"presence_events": true}));
    let master = start(&dir).await;
    let operator = Operator::connect(load(&dir)).await.unwrap();
    let mut events = operator.events();
    // A request without a link, as a minion's first one can be.
    session(&master, "db1").await.pillar::<Map>().await.unwrap();
    drop(minion(&master, "web1").await);
    for expected in [json!([["web1"], []]), json!([[], ["web1"]])] {
        let change = hear(&mut events, "salt/presence/change").await;
        assert_eq!(json!([change.data.get("new"), change.data.get("lost")]), expected);
    }
}

#[tokio::test]
async fn a_return_cannot_speak_for_the_master_on_the_bus() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let operator = Operator::connect(load(&dir)).await.unwrap();
    let (mut events, web) = (operator.events(), session(&master, "web1").await);
    let fields =
        Map::new().with("jid", &master.new_jid()).with("return", 1).with("minions", vec!["db1"]);
    web.call_raw("_return", fields.with("_stamp", "forged")).await.unwrap();
    let event = hear(&mut events, "/ret/web1").await;
    assert!(matches!(event.kind(), EventKind::Returned { minion, .. } if minion == "web1"));
    assert_eq!(event.data.get("minions"), None);
    assert_ne!(event.data.get("_stamp"), Some(&"forged".into()));
}

#[tokio::test]
async fn written_events_reach_readers_in_either_framing_and_bad_bytes_cost_one_writer() {
    for (release, first_byte) in [(3006, 0), (3008, 0x82)] {
        let dir = dir(json!({"salt_release": release}));
        let _master = start(&dir).await;
        let connect = async |name| UnixStream::connect(dir.sock_dir().join(name)).await.unwrap();
        let mut raw = connect("master_event_pub.ipc").await;
        let operator = Operator::connect(load(&dir)).await.unwrap();
        let mut events = operator.events();

        let mut garbage = connect("master_event_pull.ipc").await;
        garbage.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        let _ = within("the end of that link", garbage.read_to_end(&mut Vec::new())).await;
        let body = salt_proto::frame::event::pack("myco/built", &Map::new().with("n", 7)).unwrap();
        let frame = salt_proto::frame::event::encode(&body, true).unwrap();
        let mut writer = connect("master_event_pull.ipc").await;
        for byte in frame {
            writer.write_all(&[byte]).await.unwrap();
        }
        assert_eq!(hear(&mut events, "myco/built").await.data, Map::new().with("n", 7));
        assert_eq!(raw.read_u8().await.unwrap(), first_byte);
    }
}

#[tokio::test]
async fn an_operator_explains_failures_and_follows_its_master_through_a_restart() {
    let dir = dir(json!({}));
    assert!(matches!(Operator::connect(load(&dir)).await, Err(ConnectError::Bus { .. })));
    let master = start(&dir).await;
    let operator = Operator::connect(load(&dir)).await.unwrap();
    let (mut events, ping) = (operator.events(), Job::new(Target::glob("*"), "test.ping"));
    assert!(matches!(
        operator.publish(ping.clone()).await,
        Err(saltstack_sdk::master::PublishError::NoMatch)
    ));

    session(&master, "web1").await;
    let unanswered = operator.publish(ping.clone()).await.unwrap();
    master.shutdown(Duration::from_secs(5)).await;
    assert_eq!(lines(unanswered).await, ["web1: the master stopped"]);

    let master = start(&dir).await;
    while !matches!(within("the bus", events.next()).await.unwrap(), OperatorEvent::Reconnected) {}
    let _web = minion(&master, "web1").await;
    assert_eq!(lines(operator.publish(ping).await.unwrap()).await, ["web1: true"]);
}

#[tokio::test]
async fn a_batch_runs_on_no_more_minions_than_its_size_under_one_jid() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (slots, mut minions) = (Arc::new(Semaphore::new(2)), Vec::new());
    for id in ["web1", "web2", "web3", "web4", "web5"] {
        let slots = Arc::clone(&slots);
        let work = async move |job: Context, ()| {
            let _slot = slots.try_acquire()?;
            job.session().pillar::<Map>().await?;
            Ok(job.jid().clone())
        };
        minions.push(join(&master, minion_builder(&master, id).function("work", work)).await);
    }
    let mut events = master.events();
    let outcomes =
        master.publish(Job::new(Target::grain("role:web"), "work").batch(2)).await.unwrap();
    let expected = minions.iter().map(|minion| format!("{}: \"{}\"", minion.id(), outcomes.jid()));
    let (expected, mut lines): (Vec<_>, _) = (expected.collect(), lines(outcomes).await);
    lines.sort();
    assert_eq!(lines, expected);
    let sizes = drain(&mut events).into_iter().filter_map(|event| match event {
        MasterEvent::Published(published) => Some(published.sent_target().listed()?.len()),
        _ => None,
    });
    let sizes = Vec::from_iter(sizes);
    assert_eq!((sizes[0], sizes.iter().sum()), (2, 5));
}

#[tokio::test]
async fn an_operators_batches_are_judged_and_stored_as_one_job() {
    let dir = dir(json!({"publisher_acl_blacklist": {"modules": ["test.ping", "cmd.*"]}}));
    let master = start(&dir).await;
    let _minions = (
        minion(&master, "web1").await,
        minion(&master, "web2").await,
        minion(&master, "db1").await,
    );
    let (operator, mut events) = (Operator::connect(load(&dir)).await.unwrap(), master.events());
    let job =
        |function| Job::new(Target::grain("role:web"), function).field("metadata", "ticket 7");

    let refused = operator.publish(job("cmd.run").batch(1)).await.unwrap_err();
    assert!(matches!(refused, saltstack_sdk::master::PublishError::Refused(_)));
    let outcomes = operator.publish(job("test.arg").batch(1)).await.unwrap();
    let jid = outcomes.jid().clone();
    assert_eq!(lines(outcomes).await, ["web1: []", "web2: []"]);
    let seen = drain(&mut events).into_iter().filter_map(|event| match event {
        MasterEvent::Published(it) => {
            Some(json!([it.kind, it.job.target.tgt(), it.selection.matched]))
        }
        _ => None,
    });
    let expected = json!([
        ["probe", "role:web", ["web1", "web2"]],
        ["batch", "role:web", ["web1"]],
        ["batch", "role:web", ["web2"]]
    ]);
    assert_eq!(json!(Vec::from_iter(seen)), expected);
    let stored = operator.jobs().job(&jid).await.unwrap().unwrap();
    assert_eq!(
        (&stored.job.target, &stored.job.fields["metadata"]),
        (&Target::grain("role:web"), &"ticket 7".into())
    );

    let narrowed = job("test.arg").only(["web2", "db1"].map(|id| id.parse().unwrap()));
    assert_eq!(lines(operator.publish(narrowed).await.unwrap()).await, ["web2: []"]);
    assert!(operator.publish(job("test.arg").hold_for(DEADLINE)).await.is_err());
}

#[tokio::test]
async fn the_options_of_an_operators_batches_open_no_way_around_the_rules() {
    let dir = dir(json!({"publisher_acl": {"nobody": [{"web*": ["pkg.install"]}]}}));
    let master = start(&dir).await;
    let _sessions = (session(&master, "web1").await, session(&master, "db1").await);
    let ask = |target, function| publish(&dir, "nobody", target, function);
    let with =
        |request: Map, name, value: Map| request.with("kwargs", Map::new().with(name, value));
    let mut events = master.events();

    let ping = with(ask("*", "cmd.run"), "ping_for", ask("web*", "pkg.install"));
    assert_eq!(clear(&master, ping).await["load"]["minions"], json!(["web1"]));
    let batch = ask("", "pkg.install").with("tgt", vec!["db1", "web1"]).with("tgt_type", "list");
    let batch = with(batch, "batch_of", Map::new().with("tgt", "web*"));
    assert_eq!(clear(&master, batch).await["load"]["minions"], json!(["web1"]));
    let only = Value::from(json!([{"tgt": "*"}, ["db1", "web1"]]));
    let widened = ask("web*", "pkg.install").with("kwargs", Map::new().with("only", only));
    assert_eq!(clear(&master, widened).await["error"]["name"], "AuthorizationError");
    let wide = with(ask("web*", "test.ping"), "ping_for", ask("*", "pkg.install"));
    assert_eq!(clear(&master, wide).await["error"]["name"], "AuthorizationError");

    let sent = drain(&mut events).into_iter().filter_map(|event| match event {
        MasterEvent::Published(it) => Some(json!([it.job.calls.fun(), it.selection.matched])),
        _ => None,
    });
    assert_eq!(
        json!(Vec::from_iter(sent)),
        json!([["test.ping", ["web1"]], ["pkg.install", ["web1"]]])
    );
}
