//! Against bytes that `scripts/make_vectors.py` recorded from stock Salt.

use salt_crypto::hello::Hello;
use salt_crypto::publish::{SerialTracker, SignaturePolicy};
use salt_crypto::request::{Checks, Sealed, SignatureState};
use salt_crypto::sign_in::{Attempt, Refusal, Trust};
use salt_crypto::*;
use salt_proto::{Load, Map, Value};

use crate::fixture::*;

const NONCE: &str = "0123456789abcdef0123456789abcdef";

fn job() -> Map {
    let job = Map::new().with("fun", "test.echo").with("arg", vec!["žluť"]);
    job.with("tgt", "*").with("tgt_type", "glob")
}

fn exchanges() -> [(&'static serde_json::Value, EncryptionAlgorithm, SigningAlgorithm); 2] {
    [0, 1].map(|index| {
        let stock = &VECTORS["exchanges"][index];
        let (encryption, signing) = (text(&stock["encryption"]), text(&stock["signing"]));
        (stock, encryption.parse().unwrap(), signing.parse().unwrap())
    })
}

fn symmetric(vector: &serde_json::Value) -> SymmetricKey {
    SymmetricKey::import(text(vector)).unwrap()
}

#[test]
fn keys_are_written_as_salt_writes_them() {
    let stock = &VECTORS["keys"]["minion"];
    assert_eq!(key("minion").to_pem().trim_end(), text(&stock["private"]).trim_end());
    assert_eq!(key("minion").public_key().to_pem(), text(&stock["public"]).trim_end());
}

#[test]
fn fingerprints_are_those_that_salt_prints() {
    let (stock, key) = (&VECTORS["primitives"], public("minion"));
    let body = &stock["finger_body"];
    assert_eq!(key.fingerprint(FingerprintForm::Body).to_string(), text(&body["sha256"]));
    assert_eq!(key.fingerprint(FingerprintForm::Pem).to_string(), text(&stock["finger_pem"]));

    let hashes = ["sha1", "sha224", "sha256", "sha384", "sha512"].map(|hash| &body[hash]);
    for printed in hashes.into_iter().chain([&stock["finger_pem"], &stock["finger_file"]]) {
        let finger: Fingerprint = text(printed).parse().unwrap();
        assert!(finger.matches(&key) && !finger.matches(&public("master")), "{finger}");
    }
    assert!(text(&body["md5"]).parse::<Fingerprint>().unwrap_err().to_string().contains("MD5"));
}

#[test]
fn rsa_gives_the_same_results_as_in_salt() {
    let (stock, key) = (&VECTORS["primitives"], key("minion"));
    for (_, encryption, signing) in exchanges() {
        let unwrapped = key.decrypt_key(encryption, &unhex(&stock["wrapped"][encryption.as_str()]));
        assert_eq!(&*unwrapped.unwrap().export(), text(&stock["key_string"]));
        let signature = unhex(&stock["signed"][signing.as_str()]);
        assert_eq!(key.sign(signing, b"message").unwrap(), signature);
        assert_eq!(key.public_key().verify(signing, b"message", &signature), Ok(()));
    }
    for (message, signature) in stock["x931"].as_object().unwrap() {
        let (message, signature) = (message.as_bytes(), unhex(signature));
        assert_eq!(key.sign_x931(message).unwrap(), signature);
        assert_eq!(key.public_key().verify_x931(message, &signature), Ok(()));
        assert_eq!(key.public_key().verify_x931(b"other", &signature), Err(RsaError::Verify));
    }
}

#[test]
fn stock_crypticles_open() {
    let stock = &VECTORS["primitives"];
    let (key, nonce) = (symmetric(&stock["key_string"]), Nonce::parse(NONCE));
    assert_eq!(key.open(&unhex(&stock["crypticle"]), None), Ok(job().into()));
    assert_eq!(key.open(&unhex(&stock["crypticle_with_nonce"]), nonce.as_ref()), Ok(job().into()));
}

#[test]
fn a_stock_sign_in_gets_the_answers_that_a_stock_master_gives() {
    let identity = MasterIdentity::signed_by(key("master"), &key("master_sign")).unwrap();
    for (stock, encryption, _) in exchanges() {
        let request = parse(&unhex(&stock["sign_in"]));
        assert_eq!((request.claimed_id().as_str(), request.key()), ("web1", &public("minion")));
        assert_eq!(request.autosign_grains(), Some(&Map::new().with("uuid", "1234")));
        for (refusal, name) in [(Refusal::Pending, "pending"), (Refusal::Rejected, "rejected")] {
            assert_eq!(request.refuse(&identity, refusal).unwrap(), unhex(&stock[name]));
        }

        let mut master = Master::with(identity.clone());
        master.publish_key = symmetric(&stock["publish_key"]);
        let ours = signed_load(&master.accept(&request, 4505));
        let theirs = signed_load(&unhex(&stock["accepted"]));
        assert_eq!(ours.len(), theirs.len());
        for field in ["enc", "pub_key", "sig", "nonce"] {
            assert_eq!(bytes_of(&ours, field), bytes_of(&theirs, field), "{field}");
        }
        assert_eq!(bytes_of(&ours, "pub_sig"), bytes_of(&theirs, "pub_sig").trim_ascii_end());
        let unwrap = |field| key("minion").decrypt_key(encryption, bytes_of(&ours, field)).unwrap();
        assert_eq!(unwrap("aes"), master.publish_key);
        assert_eq!(unwrap("token"), symmetric(&stock["token"]));
    }
}

#[test]
fn a_stock_acceptance_gives_its_keys() {
    for (stock, encryption, signing) in exchanges() {
        let trust = Trust::new().signing_key(public("master_sign"));
        let (packed, attempt) =
            Attempt::start(&web1().algorithms(encryption, signing), &trust).unwrap();
        let Load::Clear(sent) = envelope(&packed).load else { panic!("not clear") };
        // The recording answers another nonce, so it is signed again.
        let load =
            signed_load(&unhex(&stock["accepted"])).with("nonce", sent.get("nonce").cloned());
        let accepted = accepted(attempt.finish(&signed_reply(load, &key("master"), signing)));
        assert_eq!(accepted.publish_key(), &symmetric(&stock["publish_key"]));
        assert_eq!(accepted.session_key(), Some(&symmetric(&stock["session_key"])));
        assert_eq!((accepted.publish_port(), accepted.protocol()), (4505, 3));
    }
}

#[test]
fn a_signed_stock_return_opens() {
    for (stock, ..) in exchanges() {
        let sealed = Sealed::parse(envelope(&unhex(&stock["request"]))).unwrap();
        let (key, checks) =
            (symmetric(&stock["session_key"]), Checks::new().verify_signature(true));
        let opened = sealed.open(&key, &public("minion"), &MinionCache::new(), checks).unwrap();
        assert_eq!((opened.cmd.as_str(), opened.nonce.as_str()), ("_return", NONCE));
        assert_eq!(opened.signature, SignatureState::Valid);
        let returned = vec!["ž".repeat(20).into(), Value::Bytes(vec![0xff]), 1.5.into()];
        let load = Map::new().with("jid", "20260101000000000000").with("return", returned);
        assert_eq!(opened.load.into_map(), load.with("id", "web1"));
    }
}

#[test]
fn a_stock_hello_names_its_minion() {
    let (stock, ..) = exchanges()[0];
    let hello = Hello::open(&envelope(&unhex(&stock["hello"])), &symmetric(&stock["publish_key"]));
    let id = hello.unwrap().verify(&public("minion"), &MinionCache::new());
    assert_eq!(id.unwrap().as_str(), "web1");
}

#[test]
fn a_recorded_stock_pillar_passes_every_check_but_the_nonce() {
    for (stock, encryption, signing) in exchanges() {
        let accepted = Master::new().sign_in(&web1().algorithms(encryption, signing));
        let (_, pending) = request::seal(&accepted, Map::new(), now()).unwrap();
        assert_eq!(
            pillar::open(&pending, &unhex(&stock["pillar"])),
            Err(pillar::Error::WrongNonce)
        );
    }
}

#[test]
fn stock_publishes_open_in_order() {
    let mut tracker = SerialTracker::new();
    for ((stock, ..), serial) in exchanges().into_iter().zip(1..) {
        let (packed, key) = (unhex(&stock["publish"]), symmetric(&stock["publish_key"]));
        let load = publish::open(
            &packed,
            &key,
            &public("master"),
            SignaturePolicy::Required,
            &mut tracker,
        );
        assert_eq!(load, Ok(job()));
        assert_eq!(tracker.position(), Some((key.id(), serial)));
    }
}
