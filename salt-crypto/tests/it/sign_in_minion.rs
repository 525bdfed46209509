use salt_crypto::sign_in::{Attempt, Error, Outcome, Refusal, Trust};
use salt_crypto::*;
use salt_proto::{Excerpt, Map, Value};

use crate::fixture::*;

fn pinned() -> Trust {
    Trust::new().pinned(public("master"))
}

fn print(key: &PublicKey) -> Fingerprint {
    key.fingerprint(FingerprintForm::Body)
}

fn signed(key: PrivateKey, signing_key: &PrivateKey) -> Master {
    Master::with(MasterIdentity::signed_by(key, signing_key).unwrap())
}

fn refused(trust: &Trust, signer: PrivateKey, refusal: Refusal) -> Result<(Refusal, bool), Error> {
    let (packed, attempt) = Attempt::start(&web1(), trust).unwrap();
    match attempt.finish(&parse(&packed).refuse(&MasterIdentity::new(signer), refusal).unwrap())? {
        Outcome::Refused { refusal, verified, .. } => Ok((refusal, verified)),
        Outcome::Accepted(_) => panic!("accepted"),
    }
}

#[test]
fn a_new_or_a_pinned_master_is_trusted() {
    let master = Master::new();
    for trust in [Trust::new(), pinned(), pinned().master_finger(print(&public("master")))] {
        let accepted = accepted(master.judged_by(&trust));
        assert_eq!(accepted.master_key(), &public("master"));
        assert_eq!(accepted.publish_key(), &master.publish_key);
    }
}

#[test]
fn another_key_is_refused_with_both_fingerprints() {
    let impostor = Master::with(MasterIdentity::new(stranger()));
    let (ours, presented) = (print(&public("master")), print(stranger().public_key()));
    let changed = Error::KeyChanged { pinned: ours.clone(), presented: presented.clone() };
    let mismatch = Error::FingerMismatch { expected: ours.clone(), presented: presented.clone() };
    for (trust, error) in
        [(pinned(), changed), (Trust::new().master_finger(ours.clone()), mismatch)]
    {
        assert_eq!(impostor.judged_by(&trust).unwrap_err(), error);
        let message = error.to_string();
        assert!(message.contains(&ours.to_string()) && message.contains(&presented.to_string()));
    }
}

#[test]
fn a_master_may_replace_its_key_under_the_signing_key() {
    let trust = pinned().signing_key(public("master_sign"));
    let accepted = accepted(signed(stranger(), &key("master_sign")).judged_by(&trust));
    assert_eq!(accepted.master_key(), stranger().public_key());
}

#[test]
fn a_signing_key_demands_its_own_signature() {
    let trust = Trust::new().signing_key(public("master_sign"));
    assert!(matches!(Master::new().judged_by(&trust), Err(Error::KeyNotSigned { .. })));

    let master = signed(key("master"), &stranger());
    let mismatch =
        |trust| matches!(master.judged_by(&trust), Err(Error::KeySignatureMismatch { .. }));
    assert!(mismatch(trust.clone()));
    let trust = trust.pinned(public("master"));
    accepted(master.judged_by(&trust));
    assert!(mismatch(trust.always_verify_signature(true)));
}

#[test]
fn a_signature_does_not_override_a_pin_or_a_fingerprint_by_itself() {
    let master = signed(stranger(), &key("master_sign"));
    assert!(matches!(master.judged_by(&pinned()), Err(Error::KeyChanged { .. })));
    let trust = pinned().signing_key(public("master_sign")).master_finger(print(&public("master")));
    assert!(matches!(master.judged_by(&trust), Err(Error::FingerMismatch { .. })));
}

#[test]
fn a_refusal_is_verified_when_the_master_is_known() {
    for refusal in [Refusal::Pending, Refusal::Rejected, Refusal::Full] {
        assert_eq!(refused(&Trust::new(), key("master"), refusal), Ok((refusal, false)));
        assert_eq!(refused(&pinned(), key("master"), refusal), Ok((refusal, true)));
    }
}

#[test]
fn a_forged_rejection_is_not_a_rejection() {
    let error = Error::ForgedRefusal(Refusal::Rejected);
    assert_eq!(refused(&pinned(), stranger(), Refusal::Rejected), Err(error));

    let unsigned = Map::new().with("enc", "clear").with("load", Map::new().with("ret", false));
    let (_, attempt) = Attempt::start(&web1(), &pinned()).unwrap();
    assert_eq!(attempt.finish(&pack(unsigned)).unwrap_err(), Error::Field("sig"));
}

#[test]
fn a_recorded_reply_is_refused() {
    let master = Master::new();
    let (_, recorded) = master.attempt(&web1(), &pinned());
    let (attempt, _) = master.attempt(&web1(), &pinned());
    assert_eq!(attempt.finish(&recorded).unwrap_err(), Error::WrongNonce);
}

#[test]
fn naming_the_masters_key_is_not_enough() {
    let (attempt, reply) = Master::new().attempt(&web1(), &pinned());
    let forged = signed_reply(signed_load(&reply), &stranger(), SHA1);
    assert_eq!(attempt.finish(&forged).unwrap_err(), Error::BadSignature);
}

#[test]
fn each_field_of_an_acceptance_is_checked() {
    let wrapped_for = |key: &PublicKey| {
        let secret = SymmetricKey::generate().export();
        Value::Bytes(key.encrypt(EncryptionAlgorithm::default(), secret.as_bytes()).unwrap())
    };
    for (field, value, error) in [
        ("aes", wrapped_for(&public("minion")), Error::BadSignature),
        ("aes", wrapped_for(stranger().public_key()), Error::Undecryptable("aes")),
        ("session", wrapped_for(stranger().public_key()), Error::Undecryptable("session")),
        ("session", Value::Nil, Error::Field("session")),
        ("token", wrapped_for(&public("minion")), Error::TokenMismatch),
        ("token", Value::Nil, Error::TokenMismatch),
        ("sig", Value::Nil, Error::Field("sig")),
        ("pub_key", "".into(), Error::MasterKey(InvalidKey::Empty)),
        ("publish_port", 65536.into(), Error::Field("publish_port")),
        ("ret", "maybe".into(), Error::Field("ret")),
    ] {
        let outcome = Master::new().edited(&pinned(), |load| _ = load.insert(field, value));
        assert_eq!(outcome.unwrap_err(), error);
    }
}

#[test]
fn a_quoted_publish_port_is_read() {
    let outcome = Master::new().edited(&pinned(), |load| _ = load.insert("publish_port", "14505"));
    assert_eq!(accepted(outcome).publish_port(), 14505);
}

#[test]
fn protocol_2_needs_the_setting() {
    let old = |trust| Master::new().edited(&trust, |load| _ = load.remove("session"));
    let message = old(Trust::new()).unwrap_err().to_string();
    assert!(message.contains("protocol 2") && message.contains("minimum_auth_version is 3"));
    assert_eq!(accepted(old(Trust::new().minimum_auth_version(2))).protocol(), 2);
}

#[test]
fn unsigned_errors_are_named() {
    let ret = |text| Map::new().with("enc", "clear").with("load", Map::new().with("ret", text));
    for (reply, error) in [
        (pack("bad load"), Error::Failed(Excerpt::of("bad load"))),
        (request::plain_error("busy"), Error::Failed(Excerpt::of("busy"))),
        (pack(ret("bad sig algo")), Error::UnsupportedSigning(SHA1)),
        (pack(ret("bad enc algo")), Error::UnsupportedEncryption(EncryptionAlgorithm::OaepSha1)),
    ] {
        let (_, attempt) = Attempt::start(&web1(), &pinned()).unwrap();
        assert_eq!(attempt.finish(&reply).unwrap_err(), error);
    }
}
