use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use salt_crypto::*;
use salt_proto::{Map, MinionId, Value};

use crate::fixture::*;

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Nil),
        any::<i64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
        vec(any::<u8>(), 0..700).prop_map(Value::from_raw),
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::List),
            vec(("[a-z]{1,6}", inner), 0..4).prop_map(|entries| Map::from_iter(entries).into()),
        ]
    })
}

fn keys() -> impl Strategy<Value = SymmetricKey> {
    "[A-Za-z0-9+/]{74}[AEIM]=".prop_map(|text| SymmetricKey::import(text).unwrap())
}

fn nonces() -> impl Strategy<Value = Nonce> {
    "[0-9a-f]{32}".prop_map(|text| Nonce::parse(text).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4505),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_sealed_opens(key in keys(), value in values(), nonce in prop::option::of(nonces())) {
        let sealed = key.seal(&value, nonce.as_ref()).unwrap();
        prop_assert_ne!(&sealed, &key.seal(&value, nonce.as_ref()).unwrap());
        prop_assert_eq!(key.open(&sealed, nonce.as_ref()), Ok(value));
    }

    #[test]
    fn any_change_is_noticed(key in keys(), value in values(), at: Index, bit in 0..8u8) {
        let sealed = key.seal(&value, None).unwrap();
        let at = at.index(sealed.len());
        let mut flipped = sealed.clone();
        flipped[at] ^= 1 << bit;
        for changed in [&flipped, &sealed[..at], &[&sealed[..], &[bit]].concat()] {
            prop_assert_eq!(key.open(changed, None), Err(CrypticleError::WrongKey));
        }
    }

    #[test]
    fn only_its_key_and_nonce_open_it(
        (key, other_key) in (keys(), keys()),
        (nonce, other_nonce) in (nonces(), nonces()),
        value in values(),
    ) {
        let sealed = key.seal(&value, Some(&nonce)).unwrap();
        prop_assert_eq!(other_key.open(&sealed, Some(&nonce)), Err(CrypticleError::WrongKey));
        prop_assert_eq!(key.open(&sealed, Some(&other_nonce)), Err(CrypticleError::WrongNonce));
        prop_assert!(key.open(&sealed, None).is_err());
    }

    #[test]
    fn noise_under_a_valid_mac_is_malformed(key in keys(), noise in vec(any::<u8>(), 0..100)) {
        prop_assert_eq!(key.open(&with_mac(&key, &noise), None), Err(CrypticleError::Malformed));
    }
}

fn with_mac(key: &SymmetricKey, message: &[u8]) -> Vec<u8> {
    use base64::Engine;
    use hmac::{Hmac, KeyInit, Mac};

    let key = base64::engine::general_purpose::STANDARD.decode(key.export()).unwrap();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(&key[24..]).unwrap().chain_update(message);
    [message, mac.finalize().as_bytes()].concat()
}

#[test]
fn secrets_survive_export_and_import() {
    let (key, epoch) = (SymmetricKey::generate(), EpochSecret::generate());
    assert_eq!(key.id().to_string().parse(), Ok(key.id()));
    assert_eq!(SymmetricKey::import(key.export()), Ok(key));
    assert_eq!(EpochSecret::import(epoch.export()), Ok(epoch));
    for text in [String::new(), "A".repeat(72), "A".repeat(76), "A".repeat(80)] {
        assert!(SymmetricKey::import(&text).is_err() && EpochSecret::import(&text).is_err());
    }
}

#[test]
fn a_session_key_depends_on_the_epoch_the_id_and_the_key() {
    let derive =
        |epoch: &EpochSecret, id, key| epoch.session_key(&MinionId::new(id).unwrap(), &public(key));
    let epoch = EpochSecret::generate();
    let key = derive(&epoch, "web1", "minion");
    assert_eq!(key, derive(&EpochSecret::import(epoch.export()).unwrap(), "web1", "minion"));
    assert_ne!(key, derive(&EpochSecret::generate(), "web1", "minion"));
    assert_ne!(key, derive(&epoch, "web2", "minion"));
    assert_ne!(key, derive(&epoch, "web1", "master"));
}

/// Stored ids, and cluster members of other releases, depend on both. The expected values come
/// from Python's `hashlib` and `cryptography`.
#[test]
fn key_ids_and_session_keys_never_change() {
    let pem = format!(
        "-----BEGIN RSA PUBLIC KEY-----MIIBCgKCAQEA{}/wIDAQAB-----END RSA PUBLIC KEY-----",
        "/".repeat(340)
    );
    let (id, key) = (MinionId::new("web1").unwrap(), PublicKey::from_pem(&pem).unwrap());
    let session_key = EpochSecret::import("01".repeat(32)).unwrap().session_key(&id, &key);
    assert_eq!(
        &*session_key.export(),
        "x1KJuu5kGftyKVePjOyyx7SxulwpIujbz7XFN3qQpbnDHI2rOqvWFWTxc7QnJvNTWsNCdTrrm6Y="
    );
    assert_eq!(session_key.id().to_string(), "3bcce1c6d83d32bdf87ec792c89f2a9b");
}
