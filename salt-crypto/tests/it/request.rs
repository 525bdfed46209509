use std::time::Duration;

use bytes::Bytes;
use salt_crypto::hello::Hello;
use salt_crypto::request::{Checks, OpenError, Opened, ReplyError, Sealed, SignatureState};
use salt_crypto::sign_in::Trust;
use salt_crypto::*;
use salt_proto::msgpack::{self, Style};
use salt_proto::{Excerpt, Load, Map, MinionId, Value};

use crate::fixture::*;

fn load() -> Map {
    Map::new().with("cmd", "_return").with("return", b"bytes that are text".as_slice())
}

fn decrypt(packed: &Bytes, key: &SymmetricKey) -> Map {
    let Load::Sealed(sealed) = envelope(packed).load else { panic!("not sealed") };
    key.open(&sealed, None).unwrap().into_map().unwrap()
}

/// What the master makes of a request that its minion changed before sealing.
fn edited(
    minion: &Credentials,
    checks: Checks,
    edit: impl FnOnce(Map) -> Map,
) -> Result<Opened, OpenError> {
    let master = Master::new();
    let accepted = master.sign_in(minion);
    let (packed, _) = request::seal(&accepted, load(), now()).unwrap();
    // An honest request comes first, so that the cache is warm.
    master.open(&packed, Checks::new()).unwrap();
    let (key, mut envelope) = (accepted.session_key().unwrap(), envelope(&packed));
    envelope.load =
        Load::Sealed(key.seal(&edit(decrypt(&packed, key)).into(), None).unwrap().into());
    master.open(&envelope.pack().unwrap(), checks)
}

#[test]
fn a_reply_of_any_size_opens_for_its_own_request_only() {
    let master = Master::new();
    let accepted = master.sign_in(&web1());
    let (_, other) = request::seal(&accepted, load(), now()).unwrap();
    let (packed, pending) = request::seal(&accepted, load(), now()).unwrap();
    let opened = master.open(&packed, Checks::new()).unwrap();
    assert_eq!((opened.id.as_str(), opened.cmd.as_str()), ("web1", "_return"));
    assert_eq!(opened.ts, Some(1_800_000_000));
    assert_eq!(opened.load.fields(), &Map::new().with("id", "web1"));
    assert_eq!(opened.load.packed("return").unwrap().as_str(), Some("bytes that are text"));

    for len in [1, 65_400, 65_500, 1 << 20] {
        let value = Value::Bytes(vec![0xff; len]);
        let reply = opened.sealer.seal(&value).unwrap();
        let mut as_bin = Vec::new();
        msgpack::pack_into(&mut as_bin, &msgpack::unpack(&reply).unwrap(), Style::Bin).unwrap();
        assert_eq!(pack(msgpack::unpack(&reply).unwrap()), reply);
        assert_eq!(pending.open(&reply).as_ref(), Ok(&value));
        assert_eq!(pending.open(&as_bin), Ok(value));
        assert_eq!(other.open(&reply), Err(CrypticleError::WrongNonce.into()));
    }
}

#[test]
fn replies_that_are_not_sealed_are_told_apart() {
    let (_, pending) = request::seal(&Master::new().sign_in(&web1()), load(), now()).unwrap();
    let exception = "Some exception handling minion payload";
    let retry = Map::new().with("ret", false).with("cluster_retry", true);
    let foreign = Value::Bytes(SymmetricKey::generate().seal(&Value::Nil, None).unwrap());
    for (reply, error, needs_sign_in) in [
        (request::bad_load(), ReplyError::BadLoad, true),
        (pack(exception), ReplyError::Exception(Excerpt::of(exception)), true),
        (pack(foreign), CrypticleError::WrongKey.into(), true),
        (request::too_large("too long"), ReplyError::TooLarge(Excerpt::of("too long")), false),
        (request::plain_error("no files"), ReplyError::Failed(Excerpt::of("no files")), false),
        (
            pack(Map::new().with("enc", "clear").with("load", retry)),
            ReplyError::ClusterRetry,
            false,
        ),
        (pack(()), ReplyError::PlainNil, false),
        (pack(Map::new()), ReplyError::Garbage, false),
        (Bytes::from_static(b"HTTP/1.1 400"), ReplyError::Garbage, false),
        (Bytes::new(), ReplyError::Garbage, false),
    ] {
        assert_eq!(error.needs_sign_in(), needs_sign_in);
        assert_eq!(pending.open(&reply), Err(error));
    }
}

#[test]
fn a_request_opens_only_under_its_own_epoch_and_id() {
    let master = Master::new();
    let (packed, _) = request::seal(&master.sign_in(&web1()), load(), now()).unwrap();
    assert_eq!(Master::new().open(&packed, Checks::new()).unwrap_err(), OpenError::WrongKey);
    let mut renamed = envelope(&packed);
    renamed.id = Some("db1".into());
    let error = master.open(&renamed.pack().unwrap(), Checks::new()).unwrap_err();
    assert_eq!(error, OpenError::WrongKey);
}

#[test]
fn each_field_of_a_request_is_checked() {
    for (field, value, error) in [
        ("id", "db1".into(), OpenError::IdMismatch(Excerpt::of("db1"))),
        ("tok", Value::Bytes(stranger().sign_x931(b"salt").unwrap()), OpenError::BadTok),
        ("tok", Value::Nil, OpenError::Field("tok")),
        ("nonce", "short".into(), OpenError::Field("nonce")),
        ("cmd", 7.into(), OpenError::Field("cmd")),
    ] {
        let opened = edited(&web1(), Checks::new(), |load| load.with(field, value));
        assert_eq!(opened.unwrap_err(), error);
    }
}

#[test]
fn a_second_id_cannot_hide_behind_the_checked_one() {
    let prefixed = |load| [("id".into(), "db1".into())].into_iter().chain(load).collect();
    let opened = edited(&web1(), Checks::new(), prefixed).unwrap();
    assert!(opened.load.fields().iter().all(|(_, value)| value.as_str() != Some("db1")));
}

#[test]
fn a_cached_tok_does_not_pass_for_a_new_key() {
    let master = Master::new();
    let accepted = master.sign_in(&web1());
    let (packed, _) = request::seal(&accepted, load(), now()).unwrap();
    master.open(&packed, Checks::new()).unwrap();
    let (sealed, key) =
        (Sealed::parse(envelope(&packed)).unwrap(), accepted.session_key().unwrap());
    let opened = sealed.open(key, stranger().public_key(), &master.cache, Checks::new());
    assert_eq!(opened.unwrap_err(), OpenError::BadTok);
}

#[test]
fn an_old_request_is_refused_with_the_skew() {
    let aged = |ttl, age| {
        let checks = Checks::new().ttl(Duration::from_secs(ttl), now() + Duration::from_secs(age));
        edited(&web1(), checks, |load| load).map(drop)
    };
    assert_eq!(aged(60, 60), Ok(()));
    assert_eq!(aged(0, 7200), Ok(()));
    assert_eq!(aged(60, 7200), Err(OpenError::Expired { skew: 7200, ttl: 60 }));

    let checks = Checks::new().ttl(Duration::from_secs(60), now());
    assert!(edited(&web1(), checks, |load| load.with("ts", i64::MAX)).is_ok());
    for ts in [Value::Nil, i64::MIN.into()] {
        let error = edited(&web1(), checks, |load| load.with("ts", ts)).unwrap_err();
        assert_eq!(error, OpenError::Field("ts"));
    }
}

#[test]
fn a_minions_signature_is_reported() {
    let (signing, verify) = (web1().sign_messages(true), Checks::new().verify_signature(true));
    let signature = |opened: Result<Opened, OpenError>| opened.unwrap().signature;
    assert_eq!(signature(edited(&web1(), verify, |load| load)), SignatureState::Absent);
    assert_eq!(signature(edited(&signing, Checks::new(), |load| load)), SignatureState::Unchecked);
    assert_eq!(signature(edited(&signing, verify, |load| load)), SignatureState::Valid);
    for field in ["return", "sig"] {
        assert_eq!(
            signature(edited(&signing, verify, |load| load.with(field, 1))),
            SignatureState::Invalid
        );
    }
}

#[test]
fn a_top_level_serial_is_refused_in_both_directions() {
    let sealed = request::seal(&Master::new().sign_in(&web1()), load().with("serial", 1), now());
    assert_eq!(sealed.unwrap_err(), SealError::ReservedSerial);
    let sealer = edited(&web1(), Checks::new(), |load| load).unwrap().sealer;
    let reply = Value::from(Map::new().with("serial", "ABC123"));
    assert_eq!(sealer.seal(&reply), Err(SealError::ReservedSerial));
    assert!(sealer.seal(&Map::new().with("ok", reply).into()).is_ok());
}

#[test]
fn protocol_2_requests_carry_only_what_their_command_takes() {
    let master = Master::new();
    let trust = Trust::new().minimum_auth_version(2);
    let accepted = accepted(master.edited(&trust, |load| _ = load.remove("session")));
    for (cmd, expected) in [
        ("_file_envs", &["cmd", "nonce"][..]),
        ("_return", &["cmd", "id", "nonce"]),
        ("_mine", &["cmd", "id", "tok", "nonce"]),
    ] {
        let (packed, _) = request::seal(&accepted, Map::new().with("cmd", cmd), now()).unwrap();
        let load = decrypt(&packed, &master.publish_key);
        assert_eq!(load.iter().map(|(key, _)| key.as_str().unwrap()).collect::<Vec<_>>(), expected);
        assert!(matches!(master.open(&packed, Checks::new()), Err(OpenError::OldProtocol(_))));
    }
}

#[test]
fn a_hello_needs_the_publish_key_and_the_minions_tok() {
    let master = Master::new();
    let sent = envelope(&hello::seal(&master.sign_in(&web1())).unwrap());
    let verify = |key| Hello::open(&sent, &master.publish_key)?.verify(&public(key), &master.cache);
    assert_eq!(verify("minion"), Ok(MinionId::new("web1").unwrap()));
    assert_eq!(verify("master"), Err(OpenError::BadTok));
    assert_eq!(Hello::open(&sent, &SymmetricKey::generate()).unwrap_err(), OpenError::WrongKey);
}

#[test]
fn replies_of_any_sizes_that_are_sealed_together_each_open_under_their_own_key() {
    let lengths = [0, 9, 70_000, 70_001, 63, 200_000, 64, 5000, 4999, 70_000, 130];
    let (mut prepared, mut expected) = (Vec::new(), Vec::new());
    for (number, len) in (0_u8..).zip(lengths) {
        let master = Master::new();
        let (packed, pending) = request::seal(&master.sign_in(&web1()), load(), now()).unwrap();
        let sealer = master.open(&packed, Checks::new()).unwrap().sealer;
        let value = Value::Bytes((0..=len).map(|at| 0x80 | (at as u8 % 61 + number)).collect());
        prepared.push(sealer.prepare(&value, b"what the buffer held".to_vec()).unwrap());
        expected.push((pending, value));
    }
    let sealed = request::PreparedReply::seal_all(prepared);
    assert_eq!(sealed.len(), lengths.len());
    for (reply, (pending, value)) in sealed.into_iter().zip(expected) {
        assert_eq!(pending.open(&reply.unwrap()), Ok(value));
    }
}
