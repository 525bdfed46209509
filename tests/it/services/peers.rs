use std::sync::Arc;

use futures_util::future::join_all;
use saltstack_sdk::commands::{GetPeerReturns, PeerPublish, PeerRun, RevokeKey};
use saltstack_sdk::master::MasterEvent;
use tokio::sync::{Semaphore, mpsc};

use super::*;
use crate::master::peer::next;

fn arguments(positional: &[&str]) -> Arguments {
    Arguments {
        positional: positional.iter().map(|&text| text.into()).collect(),
        ..Default::default()
    }
}

async fn is_allowed(from: &Session, target: Target, function: &str, positional: &[&str]) -> bool {
    let publish = PeerPublish::new(&target, function, &arguments(positional), DEADLINE);
    from.call(publish).await.unwrap().jid.is_some()
}

#[tokio::test]
async fn while_seventy_five_peers_wait_for_one_minion_a_bystander_is_served() {
    let dir = dir(json!({"peer": {"web.*": ["x509.sign"]}}));
    let master = start(&dir).await;
    let (gate, (entered, mut waiting)) = (Arc::new(Semaphore::new(0)), mpsc::channel(75));
    let opened = Arc::clone(&gate);
    let sign = async move |_: Context, (name,): (String,)| {
        entered.send(()).await?;
        let _turn = opened.acquire().await?;
        Ok(format!("signed {name}"))
    };
    let _ca = join(&master, minion_builder(&master, "ca").function("x509.sign", sign)).await;
    let bystander = minion(&master, "db1").await;

    let ask = async |number| {
        let (id, ca) = (format!("web{number}"), Target::glob("ca"));
        let (session, name) = (session(&master, &id).await, arguments(&[&id]));
        let returns = session.peer_call(&ca, "x509.sign", &name, DEADLINE).await.unwrap();
        assert_eq!(returns["ca"].as_ref().unwrap().value, format!("signed {id}").into());
    };
    let meanwhile = async {
        for _ in 0..75 {
            within("a peer's job", waiting.recv()).await;
        }
        bystander.session().unwrap().pillar::<Map>().await.unwrap();
        let ping = master.publish(Job::new(Target::glob("db1"), "test.ping")).await.unwrap();
        assert_eq!(lines(ping).await, ["db1: true"]);
        gate.add_permits(1);
    };
    tokio::join!(join_all((0..75).map(ask)), meanwhile);
}

#[tokio::test]
async fn text_arguments_arrive_as_they_were_given() {
    let dir = dir(json!({"peer": {".*": [".*"]}}));
    let master = start(&dir).await;
    let (_db, web) = (minion(&master, "db1").await, session(&master, "web1").await);
    let mut sent = arguments(&[
        "1",
        "it's",
        "[a]",
        "a=b",
        "",
        "None",
        "a # b",
        "a\nb",
        "1 # b",
        "a=1 # b",
        "'#'",
        "a=b\n",
        "\"\\\t\u{85}",
    ]);
    sent.positional.push("long ".repeat(250_000).into());
    sent.positional.push(7.into());
    sent.keywords.insert("count", "2");
    let returns = web.peer_call(&Target::glob("db1"), "test.arg", &sent, DEADLINE).await.unwrap();
    assert_eq!(returns["db1"].as_ref().unwrap().value, sent.to_wire());
}

#[tokio::test]
async fn a_call_that_would_swell_is_refused_before_it_is_parsed() {
    let dir = dir(json!({"peer": {".*": [".*"]}}));
    let master = start(&dir).await;
    let (log, web) = (testkit::Log::capture(), session(&master, "web1").await.with_tries(1));
    let everyone = Target::glob("*");
    for (function, word, limit) in [
        (",".repeat(5000), "a".into(), "bytes of names"),
        ("a,b".into(), "a ".repeat(20_000), "10000 arguments"),
        ("a".into(), "a\n".repeat(3 << 20), "MiB of arguments"),
    ] {
        let publish = PeerPublish::new(&everyone, function, &arguments(&[&word]), DEADLINE);
        assert!(web.call(publish).await.is_err());
        log.wait_for(limit).await;
    }
    assert!(web.mine_get::<Value>(&everyone, &",".repeat(1023)).await.is_ok());
    assert!(web.mine_get::<Value>(&everyone, &",".repeat(1024)).await.is_err());
}

#[tokio::test]
async fn a_minion_cannot_poll_anothers_peer_job() {
    let dir = dir(json!({"peer": {".*": [".*"]}}));
    let master = start(&dir).await;
    let _db = minion(&master, "db1").await;
    let (owner, other) = (session(&master, "web1").await, session(&master, "web2").await);
    let publish = PeerPublish::new(&Target::glob("db1"), "test.ping", &arguments(&[]), DEADLINE);
    let poll = GetPeerReturns::new(owner.call(publish).await.unwrap().jid.unwrap());
    eventually("the return", async || owner.call(poll.clone()).await.unwrap().len() == 1).await;
    assert!(other.call(poll).await.unwrap().is_empty());

    let masters = master.publish(Job::new(Target::glob("db1"), "test.ping")).await.unwrap();
    let poll = GetPeerReturns::new(masters.jid().clone());
    assert_eq!(lines(masters).await.len(), 1);
    assert!(owner.call(poll).await.unwrap().is_empty());
}

#[tokio::test]
async fn rules_limit_senders_functions_arguments_and_targets() {
    let rules = json!({"web1": [
        "test.ping",
        "publish.publish",
        {"db*": ["db.query", {"db.dump": {"args": ["public$"]}}]},
    ]});
    let dir = dir(json!({"peer": rules}));
    let master = start(&dir).await;
    let _db = minion(&master, "db1").await;
    let (web1, web10) = (session(&master, "web1").await, session(&master, "web10").await);
    let glob = Target::glob;

    assert!(is_allowed(&web1, glob("*"), "test.ping", &[]).await);
    assert!(is_allowed(&web1, glob("db1"), "db.query", &[]).await);
    assert!(is_allowed(&web1, glob("db1"), "db.dump", &["public"]).await);
    assert!(!is_allowed(&web10, glob("*"), "test.ping", &[]).await, "a longer id");
    assert!(!is_allowed(&web1, glob("*"), "db.query", &[]).await, "a wider target");
    assert!(!is_allowed(&web1, glob("db1"), "db.dump", &["private"]).await);
    assert!(!is_allowed(&web1, glob("db1"), "db.dump", &[]).await);
    assert!(!is_allowed(&web1, glob("db1"), "test.ping,cmd.run", &[]).await, "a second function");
    assert!(!is_allowed(&web1, glob("db1"), "publish.publish", &[]).await, "a job through a third");
    assert!(!is_allowed(&web1, glob("db1"), "saltutil.find_job", &[]).await, "free to users only");
}

#[tokio::test]
async fn the_blacklist_of_functions_holds_for_peers_too() {
    let blacklist = json!({"modules": [r"cmd\.|file\..*", "*.kill"]});
    let dir = dir(json!({"peer": {".*": [".*"]}, "publisher_acl_blacklist": blacklist}));
    let master = start(&dir).await;
    let web = session(&master, "web1").await;
    for (function, allowed) in
        [("test.ping", true), ("cmd.run", false), ("test.ping,cmd.run", false)]
    {
        assert_eq!(is_allowed(&web, Target::glob("*"), function, &[]).await, allowed, "{function}");
    }
}

#[tokio::test]
async fn a_limited_rule_never_covers_a_target_that_matches_nobody_and_sends_a_list() {
    let dir = dir(json!({"peer": {"web1": [{"db*": ["db.query"]}]}}));
    let master = start(&dir).await;
    let _db = minion(&master, "db1").await;
    // The master has not seen the grains of this one, which may well have either role.
    let web = session(&master, "web1").await;
    let mut events = master.events();

    assert!(!is_allowed(&web, Target::grain("role:web"), "db.query", &[]).await);
    assert!(is_allowed(&web, Target::grain("role:db"), "db.query", &[]).await);
    let first = next(&mut events, |event| match event {
        MasterEvent::Published(published) => Some(published.job.target.clone()),
        _ => None,
    });
    assert_eq!(first.await, Target::list(["db1"]));
}

#[tokio::test]
async fn a_peer_cannot_guess_at_pillar_with_patterns() {
    let dir = dir(json!({"peer": {".*": [".*"]}}));
    let master = start(&dir).await;
    let (_db, web) = (minion(&master, "db1").await, session(&master, "web1").await);
    assert!(is_allowed(&web, Target::pillar("secret:of-db1"), "test.ping", &[]).await);
    for guess in [Target::pillar("secret:of-*"), Target::compound("J@secret:of-.*")] {
        assert!(!is_allowed(&web, guess, "test.ping", &[]).await);
    }
}

#[tokio::test]
async fn runners_need_a_rule_and_a_minion_may_withdraw_its_key() {
    let dir = dir(json!({"peer_run": {"web1": ["vault.token"]}}));
    let master = start(&dir).await;
    let (web1, web2) = (session(&master, "web1").await, session(&master, "web2").await);
    let run =
        async |from: &Session, name| from.call(PeerRun::new(name, &arguments(&[]))).await.unwrap();
    assert_eq!(run(&web1, "vault.token").await, "vault.token by web1".into());
    assert_eq!(run(&web1, "vault.root").await, Map::new().into());
    assert_eq!(run(&web2, "vault.token").await, Map::new().into());

    web2.call(RevokeKey::default()).await.unwrap();
    assert_eq!(master.select(&Target::glob("*")).await.unwrap().matched, ["web1"]);
}

#[test]
fn a_faulty_rule_names_its_option() {
    for rules in
        [json!({"(": [".*"]}), json!({".*": ["*"]}), json!({".*": "test.ping"}), json!({".*": [1]})]
    {
        let error = Peers::from_config(&load(&dir(json!({"peer": rules})))).unwrap_err();
        assert_eq!(error.option(), Some("peer"), "{error}");
    }
}
