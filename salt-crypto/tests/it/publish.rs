use bytes::Bytes;
use salt_crypto::publish::{Error, SerialTracker, SignaturePolicy};
use salt_crypto::*;
use salt_proto::{Envelope, Load, Map, Value};

use crate::fixture::*;

fn job() -> Map {
    Map::new().with("fun", "test.ping")
}

fn seal(key: &SymmetricKey, serial: Option<u64>, signer: Option<PrivateKey>) -> Bytes {
    let identity = signer.map(MasterIdentity::new);
    publish::seal(job(), key, serial, identity.as_ref().map(|master| (master, SHA1))).unwrap()
}

fn open(packed: &Bytes, key: &SymmetricKey, tracker: &mut SerialTracker) -> Result<Map, Error> {
    publish::open(packed, key, &public("master"), SignaturePolicy::Required, tracker)
}

#[test]
fn a_wrong_signature_and_a_wrong_key_are_told_apart() {
    let (ours, other) = (SymmetricKey::generate(), SymmetricKey::generate());
    let mut tracker = SerialTracker::new();
    for (key, signer, error, needs_sign_in) in [
        (&ours, None, Error::Unsigned, false),
        (&ours, Some(stranger()), Error::BadSignature, false),
        (&other, Some(key("master")), Error::WrongKey, true),
        (&other, Some(stranger()), Error::UnknownKeys, true),
    ] {
        assert_eq!(error.needs_sign_in(), needs_sign_in);
        assert_eq!(open(&seal(key, Some(9), signer), &ours, &mut tracker), Err(error));
    }
    assert_eq!(tracker.position(), None);
}

#[test]
fn an_optional_signature_may_be_absent_but_not_wrong() {
    let (key, master) = (SymmetricKey::generate(), public("master"));
    let open = |packed| {
        publish::open(&packed, &key, &master, SignaturePolicy::Optional, &mut SerialTracker::new())
    };
    assert_eq!(open(seal(&key, None, None)), Ok(job()));
    assert_eq!(open(seal(&key, None, Some(stranger()))), Err(Error::BadSignature));
    assert_eq!(open(Envelope::new(Load::Clear(job())).pack().unwrap()), Err(Error::NotSealed));
}

#[test]
fn a_recorded_publish_is_refused_even_after_a_restart() {
    let (shared, mut tracker) = (SymmetricKey::generate(), SerialTracker::new());
    let [first, fifth] = [1, 5].map(|serial| seal(&shared, Some(serial), Some(key("master"))));
    assert_eq!(open(&first, &shared, &mut tracker), Ok(job()));
    assert_eq!(open(&fifth, &shared, &mut tracker), Ok(job()));

    let (id, serial) = tracker.position().unwrap();
    for mut tracker in [tracker, SerialTracker::resume(id.to_string().parse().unwrap(), serial)] {
        for (packed, serial) in [(&first, 1), (&fifth, 5)] {
            assert_eq!(
                open(packed, &shared, &mut tracker),
                Err(Error::Replayed { serial, last: 5 })
            );
        }
    }
}

#[test]
fn serials_start_again_under_a_new_key_and_may_be_absent() {
    let shared = SymmetricKey::generate();
    let mut tracker = SerialTracker::resume(SymmetricKey::generate().id(), 100);
    for serial in [Some(1), None, None] {
        let packed = seal(&shared, serial, Some(key("master")));
        assert_eq!(open(&packed, &shared, &mut tracker), Ok(job()));
    }
    assert_eq!(tracker.position(), Some((shared.id(), 1)));
}

#[test]
fn the_signature_of_a_sign_in_reply_or_a_pillar_does_not_sign_a_publish() {
    let master = Master::new();
    let (_, acceptance) = master.attempt(&web1(), &sign_in::Trust::new());
    let ending_in_nonce = |map: Map| pack(map.with("nonce", Nonce::generate())).to_vec();
    let pillar = |value| Map::new().with("key", "wrapped").with("pillar", value);
    for signed in [
        bytes_of(&unpack_map(&acceptance), "load").to_vec(),
        ending_in_nonce(Map::new().with("ret", true)),
        ending_in_nonce(pillar(Value::Nil)),
        ending_in_nonce(pillar(Value::List(vec![Value::Nil; 300_000]))),
    ] {
        let mut envelope = Envelope::new(Load::Sealed(signed.clone().into()));
        envelope.sig = Some(key("master").sign(SHA1, &signed).unwrap().into());
        let opened =
            open(&envelope.pack().unwrap(), &master.publish_key, &mut SerialTracker::new());
        assert_eq!(opened, Err(Error::BorrowedSignature));
    }
}
