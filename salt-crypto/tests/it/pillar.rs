use bytes::Bytes;
use salt_crypto::pillar::Error;
use salt_crypto::request::{Checks, Pending, ReplyError, ReplySealer};
use salt_crypto::*;
use salt_proto::{Excerpt, Map, Value};

use crate::fixture::*;

fn secrets() -> Map {
    Map::new().with("password", "hunter2").with("serial", 0)
}

fn ask(master: &Master) -> (Pending, ReplySealer) {
    let load = Map::new().with("cmd", "_pillar");
    let (packed, pending) = request::seal(&master.sign_in(&web1()), load, now()).unwrap();
    (pending, master.open(&packed, Checks::new()).unwrap().sealer)
}

fn fetch(master: &Master) -> (Pending, Bytes) {
    let (pending, sealer) = ask(master);
    (pending, pillar::seal(&sealer, secrets(), &master.identity, &master.cache).unwrap())
}

fn wrapped_key(reply: &[u8]) -> Vec<u8> {
    bytes_of(&unpack_map(reply), "key").to_vec()
}

#[test]
fn a_pillar_opens_for_its_own_request_only() {
    let master = Master::new();
    let ((first, recorded), (second, reply)) = (fetch(&master), fetch(&master));
    assert_eq!(pillar::open(&first, &recorded), Ok(secrets()));
    assert_eq!(pillar::open(&second, &reply), Ok(secrets()));
    assert_eq!(pillar::open(&second, &recorded), Err(Error::WrongNonce));
}

#[test]
fn the_pillar_key_is_reused_within_an_epoch() {
    let mut master = Master::new();
    let first = wrapped_key(&fetch(&master).1);
    assert_eq!(wrapped_key(&fetch(&master).1), first);
    master.epoch = EpochSecret::generate();
    let unwrap = |wrapped: &[u8]| key("minion").decrypt_key(Default::default(), wrapped).unwrap();
    assert_ne!(unwrap(&wrapped_key(&fetch(&master).1)), unwrap(&first));
}

#[test]
fn each_masters_pillar_is_checked_against_its_own_key() {
    let (a, b) = (Master::new(), Master::with(MasterIdentity::new(stranger())));
    for (pending, reply) in [fetch(&a), fetch(&b)] {
        assert_eq!(pillar::open(&pending, &reply), Ok(secrets()));
    }
    let (pending, sealer) = ask(&a);
    let from_b = pillar::seal(&sealer, secrets(), &b.identity, &b.cache).unwrap();
    assert_eq!(pillar::open(&pending, &from_b), Err(Error::BadSignature));
}

#[test]
fn a_pillar_whose_key_is_wrapped_again_is_refused() {
    let (pending, reply) = fetch(&Master::new());
    let algorithm = EncryptionAlgorithm::default();
    let pillar_key = key("minion").decrypt_key(algorithm, &wrapped_key(&reply)).unwrap().export();
    for (recipient, error) in [("minion", Error::KeyMismatch), ("master", Error::Undecryptable)] {
        let wrapped = public(recipient).encrypt(algorithm, pillar_key.as_bytes()).unwrap();
        let reply = pack(unpack_map(&reply).with("key", Value::Bytes(wrapped)));
        assert_eq!(pillar::open(&pending, &reply), Err(error));
    }
}

#[test]
fn another_reply_is_never_an_empty_pillar() {
    let (pending, sealer) = ask(&Master::new());
    let sealed = sealer.seal(&Map::new().into()).unwrap();
    assert_eq!(pillar::open(&pending, &sealed), Err(Error::NotPillar(Excerpt::of("{}"))));
    assert_eq!(pillar::open(&pending, &pack(Map::new())), Err(ReplyError::Garbage.into()));
    assert!(pillar::open(&pending, &request::bad_load()).unwrap_err().needs_sign_in());
}

#[test]
fn a_stock_masters_sealed_failure_is_named_as_one() {
    let (pending, reply) = fetch(&Master::new());
    let pillar_key = key("minion").decrypt_key(Default::default(), &wrapped_key(&reply)).unwrap();
    let reply = unpack_map(&reply);
    let signed = pillar_key.open(bytes_of(&reply, "pillar"), None).unwrap().into_map().unwrap();
    let data = pack(unpack_map(bytes_of(&signed, "data")).with("pillar", false));
    let signature = key("master").sign(SHA1, &data).unwrap();
    let signed =
        signed.with("data", Value::Bytes(data.into())).with("sig", Value::Bytes(signature));
    let reply = reply.with("pillar", Value::Bytes(pillar_key.seal(&signed.into(), None).unwrap()));
    assert_eq!(pillar::open(&pending, &pack(reply)), Err(Error::NotPillar(Excerpt::of("false"))));
}
