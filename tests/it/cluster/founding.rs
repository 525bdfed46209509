use std::fs;
use std::path::Path;
use std::process::Command;

use futures_util::future::join_all;
use saltstack_sdk::keys::{DirectoryKeyStore, Keys, MemoryKeyStore};
use saltstack_sdk::master::{MasterKeys, StartError};
use testkit::{MasterDir, Process, free_port, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

async fn take_snapshot(nats: &mut Nats, snapshot: &Path) {
    nats.process().terminate().await;
    assert!(
        Command::new("cp").arg("-a").arg(nats.store()).arg(snapshot).status().unwrap().success()
    );
    nats.restart().await;
}

async fn go_back_to(nats: &mut Nats, snapshot: &Path) {
    nats.process().kill().await;
    fs::remove_dir_all(nats.store()).unwrap();
    fs::rename(snapshot, nats.store()).unwrap();
    nats.restart().await;
}

async fn seed(folder: &Path, records: &[KeyRecord]) {
    let keys = Keys::open(DirectoryKeyStore::open(folder).await.unwrap()).await.unwrap();
    for record in records {
        keys.put(record.clone()).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn founders_that_race_end_with_one_identity_and_only_the_winners_keys() {
    let (nats, log) = (Nats::start("").await, Log::capture());
    let folders = [(); 3].map(|()| scratch());
    for (number, folder) in folders.iter().enumerate() {
        let kinds =
            [("a", KeyState::Accepted), ("p", KeyState::Pending), ("r", KeyState::Rejected)];
        seed(folder.path(), &kinds.map(|(name, state)| record(&format!("{name}{number}"), state)))
            .await;
        fs::write(folder.path().join("master.pem"), key(number).to_pem()).unwrap();
    }
    let start = |folder: &tempfile::TempDir| {
        Master::builder(in_folder(config(nats.port()), folder.path())).start()
    };
    let members: Vec<_> =
        join_all(folders.iter().map(start)).await.into_iter().map(Result::unwrap).collect();

    let winner =
        (0..3).find(|number| *key(*number).public_key() == members[0].public_key()).unwrap();
    let imported = [
        record(&format!("a{winner}"), KeyState::Accepted),
        record(&format!("r{winner}"), KeyState::Rejected),
    ];
    for (number, member) in members.iter().enumerate() {
        assert_eq!(member.public_key(), *key(winner).public_key());
        assert_eq!(member.keys().list(), imported);
        let saved = folders[number].path().join(format!("not_in_cluster/minions/a{number}"));
        assert_eq!(saved.exists(), number != winner);
    }
    assert_eq!(log.text().matches("own master key is not the cluster's").count(), 2);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_founder_imports_a_stock_clusters_key_and_its_minions_keys() {
    let (nats, own, shared) = (Nats::start("").await, scratch(), scratch());
    fs::write(own.path().join("master.pem"), key(0).to_pem()).unwrap();
    seed(shared.path(), &[record("web1", KeyState::Accepted)]).await;
    let config = with(in_folder(config(nats.port()), own.path()), |c| {
        c.cluster_pki_dir = Some(shared.path().into())
    });
    let lacking = Master::builder(config.clone()).start().await.unwrap_err();
    assert_has(lacking, "cluster.pem is missing");

    fs::write(shared.path().join("cluster.pem"), key(2).to_pem()).unwrap();
    let founder = Master::builder(config).start().await.unwrap();
    assert_eq!(founder.public_key(), *key(2).public_key());
    assert_eq!(founder.keys().list(), [record("web1", KeyState::Accepted)]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_that_cannot_serve_says_why_and_opens_no_port() {
    let (nats, folder) = (Nats::start("").await, scratch());
    let mut waiting = with(config(nats.port()), |cluster| cluster.found = false);
    waiting.ret_port = free_port();
    let hasty = with(waiting.clone(), |cluster| cluster.timeout = Duration::from_secs(3));
    let is_open =
        async || tokio::net::TcpStream::connect(("127.0.0.1", waiting.ret_port)).await.is_ok();
    let patient = tokio::spawn(member(waiting.clone()));
    let early = peer::builder(hasty).start().await.unwrap_err();
    assert!(matches!(early, StartError::ClusterUnavailable(_)), "{early}");
    assert_has(early, "`found: true`");
    assert!(!is_open().await);

    let founder = member(config(nats.port())).await;
    let _joined = patient.await.unwrap();
    assert!(is_open().await);

    let stranger =
        with(config(nats.port()), |cluster| cluster.secret = "ab".repeat(32).parse().unwrap());
    assert_has(refusal(stranger).await, "`nats_cluster.secret` is not the one");
    let own_store = peer::builder(config(nats.port())).key_store(MemoryKeyStore::new());
    assert_has(own_store.start().await.unwrap_err(), "no key store");

    let mut signing = in_folder(config(nats.port()), folder.path());
    signing.master_sign_pubkey = true;
    assert_has(refusal(signing.clone()).await, "the same signing key");
    fs::write(folder.path().join("master_sign.pem"), key(2).to_pem()).unwrap();
    assert_has(refusal(signing).await, "minions would refuse this member");
    assert_has(founder.replace_key_pair(None).await.unwrap_err(), "founded with");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_founder_without_a_folder_finishes_the_work_that_it_was_interrupted_in() {
    let nats = Nats::start("").await;
    let keyless = || Master::builder(config(nats.port())).start();
    let key = keyless().await.unwrap().public_key();
    let context = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    let name = context.stream_by_subject("salt.test.state.secrets").await.unwrap();
    let state = context.get_stream(&name).await.unwrap();
    let identity = state.get_raw_message(1).await.unwrap();
    context.delete_stream(&name).await.unwrap();
    context.create_stream(state.cached_info().config.clone()).await.unwrap();
    context.publish(identity.subject, identity.payload).await.unwrap().await.unwrap();
    assert_eq!(keyless().await.unwrap().public_key(), key);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_later_format_is_refused_and_left_as_it_is() {
    let (nats, folder) = (Nats::start("").await, scratch());
    let (memo, later) = (folder.path().join("nats_cluster"), "3 test f00d key 1 1 @0 0\n");
    fs::write(&memo, later).unwrap();
    assert_has(refusal(in_folder(config(nats.port()), folder.path())).await, "not in format 1");
    assert_eq!(fs::read_to_string(memo).unwrap(), later);

    drop(member(config(nats.port())).await);
    let context = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    context.publish("salt.test.state.identity", "\x02later".into()).await.unwrap().await.unwrap();
    assert_has(refusal(config(nats.port())).await, "in format 2");
}

#[tokio::test]
async fn a_server_before_2_10_is_refused() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = config(listener.local_addr().unwrap().port());
    let server = async {
        let (mut link, _) = listener.accept().await.unwrap();
        let info = r#"INFO {"version":"2.9.10","proto":1,"headers":true,"max_payload":1048576}"#;
        link.write_all(format!("{info}\r\n").as_bytes()).await.unwrap();
        assert_ne!(link.read(&mut [0; 4096]).await.unwrap(), 0);
        link.write_all(b"PONG\r\n").await.unwrap();
        link
    };
    let (refusal, _link) = tokio::join!(refusal(config), server);
    assert_has(refusal, r#"version "2.9.10"; 2.10 or newer"#);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_older_empty_or_different_store_is_refused_and_an_export_restores_the_cluster() {
    let (mut nats, folder, spare) = (Nats::start("").await, scratch(), scratch());
    let own = in_folder(config(nats.port()), folder.path());
    let (snapshot, backup) = (spare.path().join("snapshot"), spare.path().join("backup"));
    let first = member(own.clone()).await;
    for name in ["kept", "gone"] {
        first.keys().put(record(name, KeyState::Accepted)).await.unwrap();
    }
    take_snapshot(&mut nats, &snapshot).await;
    first.keys().delete(&id("gone")).await.unwrap();
    drop(first);
    drop(member(own.clone()).await);
    MasterKeys::open(&own).await.unwrap().export(&backup).await.unwrap();

    go_back_to(&mut nats, &snapshot).await;
    assert_has(refusal(own.clone()).await, "gone back to an older state");

    // A new member knows no better, and makes the older state grow.
    let running = member(config(nats.port())).await;
    for name in ["a", "b", "c"] {
        running.keys().put(record(name, KeyState::Pending)).await.unwrap();
    }
    assert_has(refusal(own.clone()).await, "gone back to an older state");
    nats.process().kill().await;
    fs::remove_dir_all(nats.store()).unwrap();
    nats.restart().await;
    assert_has(refusal(own.clone()).await, "NATS is empty");

    let restored = Master::builder(in_folder(config(nats.port()), &backup)).start().await.unwrap();
    assert_eq!(restored.public_key(), *key(0).public_key());
    assert_eq!(restored.keys().list(), [record("kept", KeyState::Accepted)]);
    assert_has(refusal(own.clone()).await, "a different cluster");
    assert_has(running.rotate_session_keys().await.unwrap_err(), "the cluster");

    fs::remove_file(folder.path().join("nats_cluster")).unwrap();
    assert_eq!(member(own).await.keys().list(), restored.keys().list());
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_older_store_is_refused_even_if_it_never_knew_the_last_key_that_was_deleted() {
    let (mut nats, folder, spare) = (Nats::start("").await, scratch(), scratch());
    let (own, snapshot) = (in_folder(config(nats.port()), folder.path()), spare.path().join("old"));
    let first = member(own.clone()).await;
    first.keys().put(record("gone", KeyState::Accepted)).await.unwrap();
    take_snapshot(&mut nats, &snapshot).await;
    first.keys().put(record("brief", KeyState::Accepted)).await.unwrap();
    for name in ["gone", "brief"] {
        first.keys().delete(&id(name)).await.unwrap();
    }
    drop(first);
    drop(member(own.clone()).await);

    go_back_to(&mut nats, &snapshot).await;
    let newcomer = member(config(nats.port())).await;
    for name in ["a", "b", "c", "d", "e"] {
        newcomer.keys().put(record(name, KeyState::Pending)).await.unwrap();
    }
    assert_has(refusal(own).await, "gone back to an older state");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_older_store_is_refused_even_if_the_last_deleted_id_is_deleted_in_it_again() {
    // At the same place in the stream as the first time, and at a later one.
    for others in [&["a"][..], &["a", "b"]] {
        let (mut nats, folder, spare) = (Nats::start("").await, scratch(), scratch());
        let own = in_folder(config(nats.port()), folder.path());
        let (first, snapshot) = (member(own.clone()).await, spare.path().join("old"));
        for name in ["gone", "last"] {
            first.keys().put(record(name, KeyState::Accepted)).await.unwrap();
        }
        take_snapshot(&mut nats, &snapshot).await;
        for name in ["gone", "last"] {
            first.keys().delete(&id(name)).await.unwrap();
        }
        drop(first);
        drop(member(own.clone()).await);

        go_back_to(&mut nats, &snapshot).await;
        let newcomer = member(config(nats.port())).await;
        for name in others {
            newcomer.keys().put(record(name, KeyState::Pending)).await.unwrap();
        }
        newcomer.keys().delete(&id("last")).await.unwrap();
        assert_has(refusal(own).await, "gone back to an older state");
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_starts_from_the_folder_of_an_earlier_release_and_after_later_revocations() {
    let (nats, folder) = (Nats::start("").await, scratch());
    let (own, other) =
        (in_folder(config(nats.port()), folder.path()), member(config(nats.port())).await);
    let revoke = async || {
        other.keys().put(record("gone", KeyState::Accepted)).await.unwrap();
        other.keys().delete(&id("gone")).await.unwrap();
    };
    revoke().await;
    member(own.clone()).await.shutdown(DEADLINE).await;
    let memo = folder.path().join("nats_cluster");
    let line = fs::read_to_string(&memo).unwrap();
    let (without_nonce, _) = line.strip_prefix('2').unwrap().rsplit_once(' ').unwrap();
    fs::write(&memo, format!("1{without_nonce}\n")).unwrap();
    fs::remove_file(folder.path().join("nats_cluster_keys")).unwrap();
    seed(folder.path(), &[record("gone", KeyState::Accepted)]).await;
    for _ in 0..2 {
        revoke().await;
        let back = member(own.clone()).await;
        assert_eq!(back.keys().list(), []);
        back.shutdown(DEADLINE).await;
    }
    assert!(!folder.path().join("minions/gone").exists());
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn credentials_and_tls_are_used_and_checked() {
    let dir = MasterDir::new(testkit::Transport::Tcp);
    let [server, client] = ["server", "client"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = dir.write(format!("{name}.key"), made.signing_key.serialize_pem());
        (dir.write(format!("{name}.crt"), made.cert.pem()), key)
    });
    let nats = Nats::start(&format!(
        "tls {{ cert_file: {:?}, key_file: {:?}, ca_file: {:?}, verify: true }}\n\
         authorization {{ user: salt, password: right }}",
        server.0, server.1, client.0
    ))
    .await;
    let load = |password: &str, authority: &Path, timeout: u32| {
        dir.set(json!({"nats_cluster": {
            "name": "prod", "servers": [nats.url()], "secret": SECRET, "replicas": 1, "found": true,
            "user": "salt", "password": password, "timeout": timeout,
            "ca_certs": authority, "certfile": client.0, "keyfile": client.1,
        }}));
        MasterConfig::load(dir.path()).unwrap()
    };
    assert_has(refusal(load("wrong", &server.0, 90)).await, "authorization violation");
    assert_has(refusal(load("right", &client.0, 3)).await, "certificate");
    let from_windows =
        format!("\u{feff}{}", fs::read_to_string(&server.0).unwrap().replace('\n', "\r\n"));
    let utf16: Vec<_> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    member(load("right", &dir.write("windows.crt", utf16), 90))
        .await
        .rotate_session_keys()
        .await
        .unwrap();
}

#[tokio::test]
async fn bad_settings_are_named_and_secrets_are_not_shown() {
    let dir = MasterDir::new(testkit::Transport::Tcp);
    let good = json!({"name": "prod", "servers": ["nats://127.0.0.1:1"], "secret": SECRET});
    for (option, value) in [
        ("secret", json!("5ec2e7")),
        ("name", json!("a.b")),
        ("servers", json!([])),
        ("servers", json!(["nats://salt:5ec2e7@127.0.0.1:1"])),
        ("replicas", json!(9)),
        ("found", json!("yes please")),
        ("user", json!("salt")),
        ("cafile", json!("ca.pem")),
        ("outage_limit", json!(1)),
    ] {
        let mut bad = good.clone();
        bad[option] = value;
        dir.set(json!({"nats_cluster": bad}));
        let error = MasterConfig::load(dir.path()).unwrap_err();
        assert_eq!(error.option(), Some(&*format!("nats_cluster.{option}")));
        assert!(!error.to_string().contains("5ec2e7"), "{error}");
    }
    dir.set(json!({"nats_cluster": good, "cluster_id": "old"}));
    let config = MasterConfig::load(dir.path()).unwrap();
    assert!(!format!("{config:?}").contains("5ec2e7"));
    assert_has(refusal(config).await, "Migration in docs/cluster.md");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn saltd_keys_manages_a_folder_and_a_cluster_alike() {
    let nats = Nats::start("").await;
    let cluster = json!({"name": "prod", "servers": nats.url(), "secret": SECRET, "replicas": 1, "found": true});
    for options in [json!({}), json!({"nats_cluster": cluster})] {
        let (dir, spare) = (MasterDir::new(testkit::Transport::Tcp).with(options), scratch());
        dir.write("pki/master.pem", key(0).to_pem());
        let master =
            Master::builder(MasterConfig::load(dir.path()).unwrap()).start().await.unwrap();
        let run = async |args: &[&str]| {
            Process::spawn(testkit::saltd(&dir, &["keys"]).args(args)).output().await
        };
        let becomes = async |name, wanted| {
            eventually("the change", async || state(&master, name) == wanted).await
        };
        let finger = |number| key(number).public_key().fingerprint(Default::default()).to_string();
        master.keys().put(record("web1", KeyState::Pending)).await.unwrap();
        assert_eq!(run(&["list"]).await.success().stdout, format!("pending  web1 {}\n", finger(1)));
        assert_eq!(run(&["fingerprint"]).await.success().stdout.trim(), finger(0));
        assert_eq!(run(&["fingerprint", "web1"]).await.success().stdout.trim(), finger(1));

        run(&["accept", "web1"]).await.success();
        becomes("web1", Some(KeyState::Accepted)).await;
        let backup = spare.path().to_str().unwrap();
        run(&["export", backup]).await.success();
        assert_has(run(&["export", backup]).await.stderr, "not empty");
        run(&["reject", "web1"]).await.success();
        becomes("web1", Some(KeyState::Rejected)).await;
        assert_has(run(&["import", backup]).await.stderr, "kept other decisions");
        run(&["delete", "web1"]).await.success();
        becomes("web1", None).await;
        assert!(!run(&["accept", "web1"]).await.status.success());
        assert_has(run(&["import", "/no/such/folder"]).await.stderr, "/no/such/folder");
        assert_eq!(run(&["import", backup]).await.success().stdout, "imported 1 keys\n");
        becomes("web1", Some(KeyState::Accepted)).await;
    }
}
