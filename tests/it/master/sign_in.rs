use std::fs;
use std::path::Path;

use salt_crypto::Credentials;
use salt_crypto::sign_in::{Attempt, Outcome, Refusal, Trust};
use salt_proto::{Envelope, Load, msgpack};
use saltstack_sdk::keys::{Applicant, KeyState, Verdict};
use saltstack_sdk::master::{MasterEvent, Presence, SignInOutcome};
use saltstack_sdk::{Master, Transport, Value};
use testkit::{DEADLINE, Log, eventually, scratch};

use super::peer::*;

/// Sends an honest sign-in after `change` has had its way with it.
async fn altered(master: &Master, change: impl FnOnce(&mut Envelope)) -> (bytes::Bytes, Attempt) {
    let credentials = Credentials::new("web1".parse().unwrap(), key(1)).unwrap();
    let (packed, attempt) = Attempt::start(&credentials, &Trust::new()).unwrap();
    let mut envelope = Envelope::unpack(&packed).unwrap();
    change(&mut envelope);
    let client = client(&master.ports()[0]);
    (client.request(envelope.pack().unwrap(), DEADLINE).await.unwrap(), attempt)
}

fn set(field: &str, value: impl Into<Value>) -> impl FnOnce(&mut Envelope) {
    move |envelope| {
        let Load::Clear(load) = &mut envelope.load else { unreachable!() };
        load.insert(field, value);
    }
}

fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[tokio::test]
async fn an_odd_id_is_refused_answered_and_logged_and_touches_no_file() {
    let (log, dir) = (Log::capture(), scratch());
    let mut config = config(Transport::ZeroMq);
    config.pki_dir = Some(dir.path().join("pki"));
    let master = builder(config).start().await.unwrap();
    let odd: [(Value, &str); 8] = [
        ("w\0e\0b\0".into(), r#""w\0e\0b\0""#),
        ("\u{feff}web1".into(), r#""\u{feff}web1""#),
        ("web1\n".into(), r#""web1\n""#),
        ("../web1".into(), r#""../web1""#),
        ("..".into(), r#""..""#),
        ("x".repeat(5000).into(), "(5000 bytes)"),
        (Value::Bytes(b"\xff\xfew\0".into()), r"\xff\xfew"),
        (4711.into(), "4711"),
    ];
    for (id, shown) in odd {
        let (reply, attempt) = altered(&master, set("id", id)).await;
        assert!(matches!(
            attempt.finish(&reply),
            Ok(Outcome::Refused { refusal: Refusal::Rejected, .. })
        ));
        let text = log.text();
        let line = text.lines().rfind(|line| line.contains("refused: invalid minion id")).unwrap();
        assert!(line.contains(shown), "{line}");
    }
    assert!(!log.has("\0") && !log.has("\u{feff}"));
    assert_eq!(files_in(dir.path()), [] as [&Path; 0]);

    for id in ["žluťoučký", "服务器-1", "Web1.example.org"] {
        assert_eq!(Peer::join(&master, id).await.call(event("a")).await, Ok(Value::Nil));
        assert!(dir.path().join("pki/minions").join(id).is_file());
    }
}

#[tokio::test]
async fn nothing_is_signed_for_a_nonce_of_the_senders_making() {
    let master = master(Transport::Tcp).await;
    for nonce in ["", "short", &"g".repeat(32), &"0".repeat(33)] {
        let (reply, _) = altered(&master, set("nonce", nonce)).await;
        assert_eq!(msgpack::unpack(&reply), Ok("bad load".into()));
    }
    assert!(master.keys().list().is_empty());
}

#[tokio::test]
async fn protocol_2_is_refused_and_the_log_names_the_release_needed() {
    let log = Log::capture();
    let master = master(Transport::ZeroMq).await;
    let (reply, _) = altered(&master, |envelope| envelope.version = Some(2)).await;
    assert_eq!(msgpack::unpack(&reply), Ok("bad load".into()));
    for part in ["protocol 2", "3006.12", "3007.4", "minimum_auth_version"] {
        assert!(log.has(part), "{part}");
    }
}

#[tokio::test]
async fn a_key_goes_from_pending_to_accepted_and_an_impostors_is_denied() {
    let mut config = config(Transport::Tcp);
    config.auto_accept = false;
    let builder = builder(config);
    let mut events = builder.events();
    let (master, id) = (builder.start().await.unwrap(), "web1".parse().unwrap());

    assert_eq!(Peer::apply(&master, "web1", key(1)).await.err(), Some(Refusal::Pending));
    master.keys().accept(&id).await.unwrap();
    let web1 = Peer::join(&master, "web1").await;
    assert_eq!(master.presence(&id), Presence::Unknown, "a sign-in proves nothing");
    assert_eq!(Peer::apply(&master, "web1", key(2)).await.err(), Some(Refusal::Rejected));
    assert_eq!(master.keys().get_denied("web1").unwrap().key(), Some(key(2).public_key()));
    assert_eq!(web1.call(event("a")).await, Ok(Value::Nil));
    master.keys().reject(&id).await.unwrap();
    assert_eq!(Peer::apply(&master, "web1", key(1)).await.err(), Some(Refusal::Rejected));

    let outcomes = drain(&mut events).into_iter().filter_map(|event| match event {
        MasterEvent::SignIn { outcome, .. } => Some(outcome),
        _ => None,
    });
    use SignInOutcome::*;
    assert_eq!(outcomes.collect::<Vec<_>>(), [Pending, Accepted, Denied, Rejected]);
}

#[tokio::test]
async fn a_hook_decides_on_keys_and_a_slow_one_holds_up_no_other() {
    let mut config = config(Transport::Tcp);
    (config.auto_accept, config.max_minions) = (false, Some(1));
    let inventory = async |applicant: Applicant| match applicant.id().as_str() {
        "slow" => std::future::pending().await,
        "retired" => Ok(Verdict::Reject),
        _ => Ok(Verdict::Accept),
    };
    let master = builder(config).decide_keys(inventory).start().await.unwrap();
    let others = async {
        assert_eq!(Peer::apply(&master, "retired", key(1)).await.err(), Some(Refusal::Rejected));
        Peer::join(&master, "web1").await;
        assert_eq!(Peer::apply(&master, "web2", key(1)).await.err(), Some(Refusal::Full));
    };
    tokio::select! {
        biased;
        _ = Peer::apply(&master, "slow", key(1)) => panic!("the others waited for it"),
        () = others => {}
    }
}

#[tokio::test]
async fn a_damaged_key_file_keeps_out_only_its_minion_and_the_log_names_it() {
    let (log, dir) = (Log::capture(), scratch());
    let mut config = config(Transport::Tcp);
    (config.auto_accept, config.pki_dir) = (false, Some(dir.path().into()));
    let (folder, pem) = (dir.path().join("minions"), key(1).public_key().to_pem());
    fs::create_dir(&folder).unwrap();
    let windows = format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n"));
    for (id, text) in
        [("empty", ""), ("cut", pem.split_at(200).0), ("gone", &pem), ("whole", &windows)]
    {
        fs::write(folder.join(id), text).unwrap();
    }
    let master = builder(config).start().await.unwrap();
    for id in ["empty", "cut"] {
        assert!(Peer::apply(&master, id, key(1)).await.is_err());
        assert!(log.has(folder.join(id).to_str().unwrap()));
    }
    let gone = Peer::join(&master, "gone").await;
    fs::remove_file(folder.join("gone")).unwrap();
    eventually("the removal to be noticed", async || gone.call(event("a")).await.is_err()).await;
    assert_eq!(Peer::apply(&master, "gone", key(1)).await.err(), Some(Refusal::Pending));
    assert_eq!(master.keys().get("gone").unwrap().state(), KeyState::Pending);
    assert_eq!(Peer::join(&master, "whole").await.call(event("a")).await, Ok(Value::Nil));
}

#[tokio::test]
async fn a_storm_of_sign_ins_holds_up_no_minion_that_is_signed_in() {
    const STORM: usize = 2000;
    let master = master(Transport::Tcp).await;
    let web = Peer::join(&master, "web1").await;
    let mut jobs = web.subscribe(&master).await;
    let credentials = salt_crypto::Credentials::new("crowd".parse().unwrap(), key(2)).unwrap();
    let trust = salt_crypto::sign_in::Trust::new();
    let (sign_in, _) = salt_crypto::sign_in::Attempt::start(&credentials, &trust).unwrap();
    let (clients, mut storm) =
        ([(); 10].map(|()| client(&master.ports()[0])), tokio::task::JoinSet::new());
    for client in clients.iter().cycle().take(STORM) {
        let (client, sign_in) = (client.clone(), sign_in.clone());
        storm.spawn(async move { client.request(sign_in, testkit::DEADLINE).await.unwrap() });
    }
    // By now all have arrived, so one queue for everything would serve them first.
    for _ in 0..STORM / 10 {
        storm.join_next().await.unwrap().unwrap();
    }
    web.pillar(saltstack_sdk::Map::new()).await;
    let job = saltstack_sdk::Job::new(saltstack_sdk::Target::glob("web1"), "test.ping");
    master.publish(job).await.unwrap();
    web.answer(&web.open(&jobs.next().await).unwrap().jid, true).await;
    while storm.try_join_next().is_some() {}
    assert!(!storm.is_empty(), "the minion waited for the whole storm");
}
