use std::fs;

use saltstack_sdk::keys::{self, FingerprintForm, KeyRecord, KeyState, PublicKey};
use saltstack_sdk::master::MasterEvent;

use super::rig::*;

pub(super) fn pinned(pki_dir: &std::path::Path) -> PublicKey {
    PublicKey::from_pem(&fs::read_to_string(pki_dir.join("minion_master.pub")).unwrap()).unwrap()
}

/// A master with this key pair, signed by the last of the shared keys.
pub(super) async fn signed_master(
    pki_dir: &std::path::Path,
    own: usize,
    precomputed: bool,
) -> Master {
    fs::write(pki_dir.join("master.pem"), key(own).to_pem().as_bytes()).unwrap();
    fs::write(pki_dir.join("master_sign.pem"), key(3).to_pem().as_bytes()).unwrap();
    let mut config = master_config(Transport::ZeroMq);
    config.pki_dir = Some(pki_dir.into());
    (config.master_sign_pubkey, config.master_use_pubkey_signature) = (true, precomputed);
    if precomputed {
        keys::sign_master_key(&config, &key(3)).await.unwrap();
    }
    Master::builder(config).start().await.unwrap()
}

pub(super) fn verifying(mut config: MinionConfig, pki_dir: &std::path::Path) -> MinionConfig {
    fs::write(pki_dir.join("master_sign.pub"), key(3).public_key().to_pem()).unwrap();
    (config.pki_dir, config.verify_master_pubkey_sign) = (Some(pki_dir.into()), true);
    config
}

async fn impostor(transport: Transport) -> Master {
    Master::builder(master_config(transport)).key_pair(key(2)).start().await.unwrap()
}

fn record(id: &str, state: KeyState) -> KeyRecord {
    KeyRecord::new(id.parse().unwrap(), state, key(1).public_key().clone())
}

#[tokio::test]
async fn a_minion_that_started_unpinned_obeys_the_pin_that_another_then_wrote() {
    let mut settings = master_config(Transport::ZeroMq);
    settings.auto_accept = false;
    let (master, pki) =
        (Master::builder(settings).key_pair(key(2)).start().await.unwrap(), scratch());
    let mut config = config(&master);
    config.pki_dir = Some(pki.path().into());
    let mut web = Subject::start(config).await;
    web.failed_sign_in(SignInErrorKind::Pending).await;

    fs::write(pki.path().join("minion_master.pub"), key(0).public_key().to_pem()).unwrap();
    master.keys().accept(web.minion.id()).await.unwrap();
    web.failed_sign_in(SignInErrorKind::Untrusted).await;
    assert_eq!(pinned(pki.path()), *key(0).public_key());
}

#[tokio::test]
async fn a_changed_master_key_is_explained_and_the_remedy_needs_no_restart() {
    let (master, pki) = (impostor(Transport::ZeroMq).await, scratch());
    let pin = pki.path().join("minion_master.pub");
    fs::write(&pin, key(0).public_key().to_pem()).unwrap();
    let mut config = config(&master);
    config.pki_dir = Some(pki.path().into());
    let mut web = Subject::start(config).await;
    let error = web.failed_sign_in(SignInErrorKind::Untrusted).await;
    for key in [key(0), key(2)] {
        assert_has(&error, key.public_key().fingerprint(FingerprintForm::Body));
    }
    assert_has(&error, master.local_addr());
    assert_has(&error, "delete the pinned key");

    fs::remove_file(pin).unwrap();
    web.connected().await;
    assert_eq!(pinned(pki.path()), master.public_key());
}

#[tokio::test]
async fn a_pin_saved_another_way_is_the_same_key() {
    let (master, pki) = (master(Transport::Tcp).await, scratch());
    let saved = format!("\u{feff}{}\r\n", master.public_key().to_pem().replace('\n', "\r\n"));
    fs::write(pki.path().join("minion_master.pub"), saved).unwrap();
    let mut config = config(&master);
    config.pki_dir = Some(pki.path().into());
    Session::connect_with_key(config, key(1)).await.unwrap();
}

#[tokio::test]
async fn a_damaged_key_or_pin_stops_the_start_by_name_and_is_left_alone() {
    let master = master(Transport::ZeroMq).await;
    for file in ["minion.pem", "minion_master.pub", "master_sign.pub"] {
        let pki = scratch();
        let config = verifying(config(&master), pki.path());
        fs::write(pki.path().join("minion.pem"), key(1).to_pem().as_bytes()).unwrap();
        fs::write(pki.path().join(file), "-----BEGIN").unwrap();
        assert_has(Minion::builder(config).start().await.unwrap_err(), file);
        assert_eq!(fs::read(pki.path().join(file)).unwrap(), b"-----BEGIN");
    }
    let mut config = config(&master);
    config.options.set("sudo_user", "app");
    assert_has(Minion::builder(config).start().await.unwrap_err(), "sudo_user");
}

#[tokio::test]
async fn a_forged_rejection_is_ignored() {
    let (master, forger) = (master(Transport::Tcp).await, impostor(Transport::Tcp).await);
    forger.keys().put(record("web1", KeyState::Rejected)).await.unwrap();
    let (path, mut config) = Path::to(&master).await;
    // Were it believed, the next attempt would wait this long.
    config.acceptance_wait_time = NEVER;
    let mut web = Subject::join(config).await;

    path.requests.set_upstream(forger.local_addr().port());
    path.both(Relay::cut);
    assert_has(web.failed_sign_in(SignInErrorKind::BadReply).await, "it is forged");
    path.requests.set_upstream(master.local_addr().port());
    path.requests.cut();
    web.connected().await;
    assert_answers(&master).await;
}

#[tokio::test]
async fn a_true_rejection_slows_a_minion_and_does_not_stop_it() {
    let master = master(Transport::ZeroMq).await;
    master.keys().put(record("web1", KeyState::Rejected)).await.unwrap();
    let mut web = Subject::start(config(&master)).await;
    web.failed_sign_in(SignInErrorKind::Rejected).await;
    master.keys().put(record("web1", KeyState::Accepted)).await.unwrap();
    web.connected().await;
}

#[tokio::test]
async fn a_minion_whose_key_is_deleted_is_shut_out_until_it_is_accepted_again() {
    for transport in TRANSPORTS {
        let mut settings = master_config(transport);
        settings.auto_accept = false;
        let master = master_builder(settings).start().await.unwrap();
        master.keys().put(record("web1", KeyState::Accepted)).await.unwrap();
        let mut web = Subject::join(config(&master)).await;
        let session = web.minion.session().unwrap();

        master.keys().delete(web.minion.id()).await.unwrap();
        let error = session.fire_event("myco/hello", &()).await.unwrap_err();
        assert_eq!(error.sign_in().map(SignInError::kind), Some(SignInErrorKind::Pending));
        web.disconnected().await;
        master.keys().accept(web.minion.id()).await.unwrap();
        web.connected().await;
        assert_answers(&master).await;
    }
}

#[tokio::test]
async fn twenty_deleted_keys_cost_one_sign_in_and_no_job() {
    for transport in TRANSPORTS {
        let master = master(transport).await;
        let mut web = Subject::join(config(&master)).await;
        let mut earlier = master.publish(job("wait")).await.unwrap();
        web.has_run(1).await;
        for number in 0..20 {
            let other = record(&format!("old{number}"), KeyState::Accepted);
            master.keys().put(other.clone()).await.unwrap();
            master.keys().delete(other.id()).await.unwrap();
        }
        web.release(1);
        assert_eq!(answer(&mut earlier).await.value, "done".into());
        let mut burst = Vec::new();
        for number in 0..50 {
            burst.push(master.publish(job("echo").arg(number)).await.unwrap());
        }
        for (number, outcomes) in burst.iter_mut().enumerate() {
            assert_eq!(answer(outcomes).await.value, number.into());
        }
        assert_eq!(web.sign_ins(), 1);
    }
}

#[tokio::test]
async fn a_publish_that_a_new_key_overtook_still_runs() {
    let master = master(Transport::Tcp).await;
    let (tap, mut other) = Path::to(&master).await;
    other.id = "web2".parse().unwrap();
    let other = Subject::join(other).await;
    run(&master, job("count")).await;
    let overtaken = tap.publishes.take_recorded(Down);
    drop(other);

    let (path, config) = Path::to(&master).await;
    let mut web = Subject::join(config).await;
    master.rotate_session_keys().await.unwrap();
    assert_answers(&master).await;
    path.publishes.inject(Down, &overtaken);
    web.has_run(1).await;
    assert_eq!(web.sign_ins(), 1);
}

#[tokio::test]
async fn a_recorded_publish_is_refused_even_after_a_restart() {
    let (master, cache) = (master(Transport::Tcp).await, scratch());
    let (path, mut config) = Path::to(&master).await;
    config.cachedir = Some(cache.path().into());
    let mut web = Subject::join(config.clone()).await;
    let jid = run(&master, job("count")).await.jid;
    let recording = path.publishes.take_recorded(Down);
    path.publishes.inject(Down, &recording);
    assert_has(web.refused_publish().await, "already seen");
    assert_eq!(web.runs(), 1);
    drop(web);

    let mut web = Subject::join(config).await;
    path.publishes.inject(Down, &recording);
    assert_has(web.refused_publish().await, "already seen");
    master.publish(job("count").jid(jid)).await.unwrap();
    assert_eq!(run(&master, job("count")).await.value, 1.into());
    assert_eq!(web.runs(), 1);
}

#[tokio::test]
async fn publishes_under_a_strangers_keys_run_nothing_and_cause_few_sign_ins() {
    let stranger = impostor(Transport::Tcp).await;
    let (tap, config) = Path::to(&stranger).await;
    let _theirs = Subject::join(config).await;
    run(&stranger, job("count")).await;
    let forgery = tap.publishes.take_recorded(Down);

    let master = master(Transport::Tcp).await;
    let (path, mut config) = Path::to(&master).await;
    config.recon_default = NEVER;
    let mut web = Subject::join(config).await;
    path.publishes.inject(Down, &forgery);
    assert_has(web.refused_publish().await, "matches neither");
    path.publishes.inject(Down, &forgery.repeat(100));
    assert_answers(&master).await;
    assert_eq!((web.sign_ins(), web.runs()), (0, 0));
}

#[tokio::test]
async fn an_unsigned_publish_runs_only_if_the_minion_allows_it() {
    let mut settings = master_config(Transport::ZeroMq);
    settings.sign_pub_messages = false;
    let master = master_builder(settings).start().await.unwrap();
    let mut config = config(&master);
    let mut strict = Subject::join(config.clone()).await;
    (config.id, config.sign_pub_messages) = ("lax".parse().unwrap(), false);
    let lax = Subject::join(config).await;
    run(&master, job("count")).await;
    assert_has(strict.refused_publish().await, "sign_pub_messages");
    assert_eq!((strict.runs(), lax.runs()), (0, 1));
}

#[tokio::test]
async fn signed_returns_satisfy_a_master_that_demands_them() {
    let mut settings = master_config(Transport::ZeroMq);
    (settings.require_minion_sign_messages, settings.drop_messages_signature_fail) = (true, true);
    let master = master_builder(settings).start().await.unwrap();
    let mut config = config(&master);
    let mut unsigned = Subject::join(config.clone()).await;
    let refused = master.publish(job("count")).await.unwrap();
    let lost = unsigned.next(pick!(MinionEvent::Lost { jid, .. } => jid)).await;
    assert_eq!(lost.as_ref(), Some(refused.jid()));
    drop(unsigned);

    config.minion_sign_messages = true;
    let _signed = Subject::join(config).await;
    assert_answers(&master).await;
}

#[tokio::test]
async fn a_minion_follows_a_new_key_pair_under_the_same_signing_key() {
    for precomputed in [false, true] {
        let (theirs, ours) = (scratch(), scratch());
        let master = signed_master(theirs.path(), 0, precomputed).await;
        let web = Subject::join(verifying(config(&master), ours.path())).await;
        master.replace_key_pair(Some(key(2))).await.unwrap();
        assert_answers(&master).await;
        web.minion.session().unwrap().pillar::<Map>().await.unwrap();
        assert_eq!(pinned(ours.path()), *key(2).public_key());
    }
}

#[tokio::test]
async fn autosign_grains_are_shown_at_sign_in() {
    let dir = scratch();
    fs::write(dir.path().join("uuid"), "1234-abcd\n").unwrap();
    let mut settings = master_config(Transport::ZeroMq);
    (settings.auto_accept, settings.autosign_grains_dir) = (false, Some(dir.path().into()));
    let master = master_builder(settings).start().await.unwrap();
    let mut events = master.events();
    let mut config = config(&master);
    config.autosign_grains = vec!["uuid".into()];
    let mut web = Subject::start(config).await;
    web.failed_sign_in(SignInErrorKind::Pending).await;
    web.minion.set_grains(Map::new().with("uuid", "1234-abcd"));
    next_on_master(&mut events, pick!(MasterEvent::MinionStarted(_) => ())).await;
}
