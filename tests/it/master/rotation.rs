use std::time::Duration;

use salt_crypto::publish;
use salt_crypto::request::ReplyError;
use salt_transport::SubscriberEvent;
use saltstack_sdk::master::{MasterEvent, ReplaceKeyError};
use saltstack_sdk::{Events, Job, Master, Target, Transport, Value};
use testkit::{eventually, scratch};

use super::peer::*;

async fn ping_all(master: &Master) {
    master.publish(Job::new(Target::glob("*"), "test.ping")).await.unwrap();
}

fn rotations(events: &mut Events<MasterEvent>) -> usize {
    drain(events).iter().filter(|event| matches!(event, MasterEvent::PublishKeyRotated)).count()
}

async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_deleted_key_is_refused_at_once_and_cannot_read_the_next_job() {
    for transport in TRANSPORTS {
        let master = master(transport).await;
        let (mut stays, leaves) =
            (Peer::join(&master, "stays").await, Peer::join(&master, "leaves").await);
        let (mut jobs, mut lost) =
            (stays.subscribe(&master).await, leaves.subscribe(&master).await);
        master.keys().delete(&"leaves".parse().unwrap()).await.unwrap();
        assert_eq!(leaves.call(event("a")).await, Err(ReplyError::BadLoad));
        if transport == Transport::Tcp {
            assert!(matches!(lost.0.next().await, SubscriberEvent::Disconnected(_)));
        }

        ping_all(&master).await;
        let packed = jobs.next().await;
        assert_eq!(leaves.open(&packed), Err(publish::Error::WrongKey));
        assert_eq!(stays.call(event("a")).await, Ok(Value::Nil));
        stays.sign_in_again().await;
        assert!(stays.open(&packed).is_ok());
    }
}

#[tokio::test]
async fn an_id_accepted_with_a_new_key_shares_nothing_with_the_old_one() {
    let master = master(Transport::ZeroMq).await;
    let old = Peer::join(&master, "web1").await;
    master.keys().delete(&"web1".parse().unwrap()).await.unwrap();
    let mut new = Peer::apply(&master, "web1", key(2)).await.unwrap();
    let mut jobs = new.subscribe(&master).await;

    assert_ne!(old.accepted.session_key(), new.accepted.session_key());
    assert_eq!(old.call(event("a")).await, Err(ReplyError::BadLoad));
    ping_all(&master).await;
    let packed = jobs.next().await;
    assert_eq!(old.open(&packed), Err(publish::Error::WrongKey));
    new.sign_in_again().await;
    assert!(new.open(&packed).is_ok());
}

#[tokio::test]
async fn session_keys_outlive_a_rotation_by_five_minutes() {
    let master = master(Transport::ZeroMq).await;
    let mut web1 = Peer::join(&master, "web1").await;
    let before = web1.clone();
    master.rotate_session_keys().await.unwrap();
    web1.sign_in_again().await;
    assert_ne!(before.accepted.session_key(), web1.accepted.session_key());
    assert_ne!(before.accepted.publish_key(), web1.accepted.publish_key());
    assert_eq!(before.call(event("a")).await, Ok(Value::Nil));

    skip(Duration::from_secs(301)).await;
    let ports = master.ports()[0];
    let on_a_new_link = |mut peer: Peer| {
        peer.client = client(&ports);
        peer
    };
    assert_eq!(on_a_new_link(before).call(event("a")).await, Err(ReplyError::BadLoad));
    assert_eq!(on_a_new_link(web1).call(event("a")).await, Ok(Value::Nil));
}

#[tokio::test(start_paused = true)]
async fn keys_rotate_each_publish_session() {
    let master = master(Transport::Tcp).await;
    let mut events = master.events();
    tokio::time::sleep(Duration::from_hours(23)).await;
    assert_eq!(rotations(&mut events), 0);
    tokio::time::sleep(Duration::from_hours(50)).await;
    assert_eq!(rotations(&mut events), 3);
}

#[cfg(unix)]
#[tokio::test]
async fn a_drop_file_rotates_the_publish_key_unless_its_removal_has() {
    use std::os::unix::fs::PermissionsExt;

    let (dir, mut config) = (scratch(), config(Transport::Tcp));
    config.cachedir = Some(dir.path().into());
    let master = builder(config).start().await.unwrap();
    Peer::join(&master, "web1").await;
    let mut events = master.events();
    let leave_drop_file = || {
        let staged = dir.path().join(".dfn-next");
        std::fs::write(&staged, &master.config().id).unwrap();
        std::fs::set_permissions(&staged, PermissionsExt::from_mode(0o400)).unwrap();
        std::fs::rename(staged, dir.path().join(".dfn")).unwrap();
    };
    leave_drop_file();
    eventually("a rotation", async || {
        ping_all(&master).await;
        rotations(&mut events) == 1
    })
    .await;
    assert!(!dir.path().join(".dfn").exists());

    let log = testkit::Log::capture();
    Peer::join(&master, "web2").await;
    master.keys().delete(&"web2".parse().unwrap()).await.unwrap();
    ping_all(&master).await;
    leave_drop_file();
    log.wait_for("has caused the rotation").await;
    ping_all(&master).await;
    assert_eq!(rotations(&mut events), 1);
}

#[tokio::test]
async fn a_key_pair_that_minions_could_not_verify_is_not_put_in_place() {
    let master = master(Transport::Tcp).await;
    assert!(matches!(master.replace_key_pair(None).await, Err(ReplaceKeyError::NotSigned)));
    assert_eq!(master.public_key(), *key(0).public_key());
}

#[tokio::test]
async fn a_key_deleted_during_its_sign_in_cannot_read_the_next_job() {
    let master = master(Transport::ZeroMq).await;
    let mut bystander = Peer::join(&master, "bystander").await;
    let mut jobs = bystander.subscribe(&master).await;
    for turns in 0..40 {
        let id = format!("web{turns}").parse().unwrap();
        let credentials = salt_crypto::Credentials::new(id, key(1)).unwrap();
        let id = credentials.id();
        // The deletion lands at a different stage each time, but always after the acceptance.
        let delete = async {
            while master.keys().get(id).is_none() {
                tokio::task::yield_now().await;
            }
            for _ in 0..turns * turns {
                tokio::task::yield_now().await;
            }
            master.keys().delete(id).await.unwrap();
        };
        let (signed_in, ()) = tokio::join!(Peer::sign_in(master.ports()[0], &credentials), delete);
        ping_all(&master).await;
        let job = jobs.next().await;
        // Otherwise this job would be sent again after the next rotation, ahead of the next job.
        bystander.sign_in_again().await;
        assert!(bystander.open(&job).is_ok());
        if let Ok(deleted) = signed_in {
            assert_eq!(deleted.open(&job), Err(publish::Error::WrongKey));
            assert_eq!(deleted.call(event("a")).await, Err(ReplyError::BadLoad));
        }
    }
}

#[tokio::test]
async fn without_rotate_aes_key_a_deleted_key_is_refused_but_still_reads_jobs() {
    let mut config = config(Transport::ZeroMq);
    config.rotate_aes_key = false;
    let master = builder(config).start().await.unwrap();
    let (stays, leaves) = (Peer::join(&master, "stays").await, Peer::join(&master, "leaves").await);
    let mut jobs = stays.subscribe(&master).await;
    master.keys().delete(&"leaves".parse().unwrap()).await.unwrap();
    assert_eq!(leaves.call(event("a")).await, Err(ReplyError::BadLoad));
    ping_all(&master).await;
    assert!(leaves.open(&jobs.next().await).is_ok());
}

#[cfg(unix)]
#[tokio::test]
async fn a_job_sent_right_after_salt_key_has_deleted_a_key_is_under_a_new_publish_key() {
    use std::os::unix::fs::PermissionsExt;

    let dir = testkit::MasterDir::new(testkit::Transport::ZeroMq);
    let config = saltstack_sdk::config::MasterConfig::load(dir.path()).unwrap();
    let master = builder(config).start().await.unwrap();
    let (gone, kept) = (Peer::join(&master, "gone").await, Peer::join(&master, "kept").await);
    let mut jobs = kept.subscribe(&master).await;
    // Nothing is awaited from here to the job, so on this thread the master has seen none of it.
    std::fs::remove_file(dir.pki_dir().join("minions/gone")).unwrap();
    let request = dir.write("cache/.dfn", "");
    std::fs::set_permissions(request, std::fs::Permissions::from_mode(0o400)).unwrap();
    let outcomes = master.publish(Job::new(Target::glob("*"), "test.ping")).await.unwrap();
    assert_eq!(outcomes.selection().matched, ["kept"]);
    assert!(gone.open(&jobs.next().await).is_err());
}
