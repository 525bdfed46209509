use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use salt_crypto::sign_in::{Attempt, BadRequest, Flaw, Outcome, Refusal, Request, Trust};
use salt_crypto::*;
use salt_proto::{Load, Map, Value};

use crate::fixture::*;

fn with_field(field: &str, value: impl Into<Value>) -> (Attempt, BadRequest) {
    let (packed, attempt) =
        Attempt::start(&web1(), &Trust::new().pinned(public("master"))).unwrap();
    let mut envelope = envelope(&packed);
    let Load::Clear(load) = &mut envelope.load else { panic!("not clear") };
    load.insert(field, value);
    (attempt, Request::parse(envelope).unwrap_err())
}

#[test]
fn nothing_is_signed_for_an_odd_nonce() {
    let texts = ["a".repeat(31), "a".repeat(33), "g".repeat(32), "é".repeat(16), String::new()];
    for nonce in texts.map(Value::from).into_iter().chain([Value::Nil, 7.into()]) {
        let (_, bad) = with_field("nonce", nonce);
        assert_eq!((bad.flaw(), bad.reply_is_signed()), (&Flaw::Nonce, false));
        assert_eq!(bad.reply(&Master::new().identity), pack("bad load"));
    }
}

#[test]
fn an_odd_id_or_key_gets_a_signed_rejection() {
    let ids = ["w\0e\0b\0", "\u{feff}web1", "web1\n", "../web1", &"x".repeat(5000)];
    let ids = ids.map(Value::from).into_iter().chain([7.into(), Value::Nil]).map(|id| ("id", id));
    for (field, value) in ids.chain([("pub", "nonsense".into()), ("pub", Value::Nil)]) {
        let (attempt, bad) = with_field(field, value);
        assert!(matches!((field, bad.flaw()), ("id", Flaw::Id(_)) | ("pub", Flaw::Key(_))));
        let logged = bad.to_string();
        assert!(logged.len() < 700 && !logged.contains(['\0', '\n', '\u{feff}']), "{logged}");
        let outcome = attempt.finish(&bad.reply(&Master::new().identity)).unwrap();
        assert!(matches!(
            outcome,
            Outcome::Refused { refusal: Refusal::Rejected, verified: true, .. }
        ));
    }
}

#[test]
fn an_unknown_algorithm_gets_salts_plain_answer() {
    for (field, ret) in [("sig_algo", "bad sig algo"), ("enc_algo", "bad enc algo")] {
        let expected = Map::new().with("enc", "clear").with("load", Map::new().with("ret", ret));
        assert_eq!(with_field(field, "ROT13").1.reply(&Master::new().identity), pack(expected));
    }
}

#[test]
fn an_old_protocol_is_refused_naming_the_release_needed() {
    for version in [None, Some(2)] {
        let mut envelope = envelope(&Attempt::start(&web1(), &Trust::new()).unwrap().0);
        envelope.version = version;
        let bad = Request::parse(envelope).unwrap_err();
        let logged = bad.to_string();
        assert!(logged.contains("web1") && logged.contains("3006.12"), "{logged}");
        assert_eq!(bad.reply(&Master::new().identity), pack("bad load"));
    }
}

#[test]
fn another_clear_command_is_no_sign_in() {
    assert_eq!(with_field("cmd", "publish").1.flaw(), &Flaw::NotSignIn);
}

#[test]
fn a_precomputed_signature_works_with_or_without_the_final_newline() {
    let (signer, signing_key) = (key("master_sign"), public("master_sign"));
    let with_newline = signer.sign(SHA1, (public("master").to_pem() + "\n").as_bytes()).unwrap();
    let without = sign_master_key(&signer, &public("master"), SHA1).unwrap();
    for file in [format!("{without}\r\n"), BASE64.encode(with_newline)] {
        let identity = MasterIdentity::with_signature(key("master"), &file, Some(&signing_key));
        let trust = Trust::new().signing_key(signing_key.clone());
        accepted(Master::with(identity.unwrap()).judged_by(&trust));
    }
}

#[test]
fn a_precomputed_signature_that_minions_would_refuse_is_an_error() {
    let check = |file: &str, signing_key: Option<PublicKey>| {
        MasterIdentity::with_signature(key("master"), file, signing_key.as_ref()).unwrap_err()
    };
    let of_other_key = sign_master_key(&key("master_sign"), &public("minion"), SHA1).unwrap();
    assert_eq!(check(&of_other_key, Some(public("master_sign"))), KeySignatureError::Mismatch);
    for file in ["", "not base64!", of_other_key.split_at(200).0] {
        assert_eq!(check(file, None), KeySignatureError::Malformed);
    }
}

/// OAEP is random, so equal bytes show that no RSA operation ran.
#[test]
fn wrapped_keys_are_reused_until_what_they_came_from_changes() {
    let wraps = |master: &Master, minion: &Credentials| {
        let (attempt, reply) = master.attempt(minion, &Trust::new());
        let accepted = accepted(attempt.finish(&reply));
        assert_eq!(accepted.publish_key(), &master.publish_key);
        let session_key = master.epoch.session_key(minion.id(), minion.key().public_key());
        assert_eq!(accepted.session_key(), Some(&session_key));
        ["aes", "session"].map(|field| bytes_of(&signed_load(&reply), field).to_vec())
    };
    let mut master = Master::new();
    let mut last = wraps(&master, &web1());
    let mut reused = |master: &Master, minion: Credentials| {
        let before = std::mem::replace(&mut last, wraps(master, &minion));
        [before[0] == last[0], before[1] == last[1]]
    };
    assert_eq!(reused(&master, web1()), [true, true]);
    master.publish_key = SymmetricKey::generate();
    assert_eq!(reused(&master, web1()), [false, true]);
    master.epoch = EpochSecret::generate();
    assert_eq!(reused(&master, web1()), [true, false]);
    let rekeyed = Credentials::new(web1().id().clone(), stranger()).unwrap();
    assert_eq!(reused(&master, rekeyed.clone()), [false, false]);
    let sha224 = rekeyed.algorithms(EncryptionAlgorithm::OaepSha224, SHA1);
    assert_eq!(reused(&master, sha224), [false, false]);
}
