//! Events on Salt's bus that a stock master fires too, and what a minion cannot do with them.

use saltstack_sdk::Events;
use saltstack_sdk::master::PublishError;
use saltstack_sdk::operator::{Operator, OperatorEvent};

use super::tools::{clear, hear, publish};
use super::*;

async fn listen(dir: &MasterDir) -> (Operator, Events<OperatorEvent>) {
    let operator = Operator::connect(load(dir)).await.unwrap();
    let events = operator.events();
    // The master takes in its listeners before it handles a job.
    operator.publish(Job::new(Target::list(["nobody"]), "test.ping")).await.unwrap_err();
    (operator, events)
}

#[tokio::test]
async fn a_key_that_is_changed_in_code_is_announced_as_salt_key_would() {
    for (release, actions) in
        [(3007, ["reject", "accept", "delete"]), (3008, ["rejected", "accepted", "delete"])]
    {
        let dir = dir(json!({"salt_release": release}));
        let master = start(&dir).await;
        let (_operator, mut events) = listen(&dir).await;
        // A key that is accepted as it signs in is announced by `salt/auth` alone.
        session(&master, "web1").await;
        let (keys, id) = (master.keys(), "web1".parse().unwrap());
        keys.reject(&id).await.unwrap();
        keys.accept(&id).await.unwrap();
        keys.accept(&id).await.unwrap();
        keys.delete(&id).await.unwrap();
        for action in actions {
            let mut data = hear(&mut events, "salt/key").await.data.clone();
            data.remove("_stamp").unwrap();
            assert_eq!(json!(data), json!({"result": true, "act": action, "id": "web1"}));
        }
    }
}

#[tokio::test]
async fn a_failed_state_cannot_choose_its_events_tag_or_sender() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (web, (_operator, mut events)) = (session(&master, "web1").await, listen(&dir).await);
    let failed = json!({"result": false, "id": "db1", "minions": ["db1"]});
    let states = json!({"salt/auth_|-a_|-a_|-x": failed, "pkg_|-b_|-b_|-installed": failed});
    let fields = json!({
        "jid": "1",
        "fun": ["test.ping", "state.highstate"],
        "return": {"test.ping": true, "state.highstate": states},
        "retcode": {"test.ping": 0, "state.highstate": 2},
    });
    web.call_raw("_return", Value::encode(&fields).unwrap().into_map().unwrap()).await.unwrap();

    hear(&mut events, "salt/job/1/ret/web1").await;
    for (tag, id) in
        [("pkg.installed", None), ("salt/job/1/sub/web1/error/state.highstate", Some("web1"))]
    {
        let event = hear(&mut events, "").await;
        let seen = json!([event.tag, event.data.get("id"), event.data.get("minions")]);
        assert_eq!(seen, json!([tag, id, null]));
    }
}

#[tokio::test]
async fn a_refused_job_is_announced_without_its_credentials_or_a_forged_return() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (_operator, mut events) = listen(&dir).await;
    let request = publish(&dir, "root", "*", "test.ping").with("jid", "1").with("key", "hunter2");
    let request = request.with("return", true).with("id", "db1");
    let password = Map::new().with("eauth", "pam").with("password", "hunter2");
    for request in [request.clone(), request.with("kwargs", password)] {
        clear(&master, request).await;
        let event = json!(hear(&mut events, "salt/job/1/error").await.data);
        assert_eq!(
            json!([event["fun"], event["error"]["name"]]),
            json!(["test.ping", "AuthenticationError"])
        );
        assert!(event.get("return").or(event.get("id")).is_none(), "{event}");
        assert!(!event.to_string().contains("hunter2"), "{event}");
    }
}

#[tokio::test]
async fn an_operator_is_told_why_a_job_did_not_go_out() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (_web, (operator, mut events)) = (session(&master, "web1").await, listen(&dir).await);
    let fail = async |target| operator.publish(Job::new(target, "test.ping")).await.unwrap_err();
    let invalid = saltstack_sdk::Failure::from(fail(Target::compound("a and")).await).to_string();
    assert!(invalid.contains("operand"), "{invalid}");

    std::fs::remove_dir(dir.cachedir().join("jobs")).unwrap();
    dir.write("cache/jobs", "");
    let error = fail(Target::glob("*")).await;
    assert!(matches!(error, PublishError::Unavailable(_)), "{error}");
    assert!(error.to_string().contains("could not be stored"), "{error}");
    let announced = json!(hear(&mut events, "/error").await.data);
    assert!(announced["error"]["message"].as_str().unwrap().contains("cannot create"));
}
