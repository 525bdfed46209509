use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rsa::pkcs1::{RsaPrivateKeyRef, RsaPublicKeyRef, UintRef};
use rsa::pkcs8::der::{Decode, Encode};
use salt_crypto::*;

use crate::fixture::*;

fn form(name: &str) -> &'static str {
    text(&VECTORS["key_forms"][name])
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64.encode(der))
}

fn der(pem: &str) -> Vec<u8> {
    BASE64.decode(pem.lines().filter(|line| !line.starts_with('-')).collect::<String>()).unwrap()
}

fn from_numbers(modulus: &[u8], exponent: &[u8]) -> Result<PublicKey, InvalidKey> {
    let [modulus, public_exponent] = [modulus, exponent].map(|bytes| UintRef::new(bytes).unwrap());
    let der = RsaPublicKeyRef { modulus, public_exponent }.to_der().unwrap();
    PublicKey::from_pem(&pem("RSA PUBLIC KEY", &der))
}

fn as_people_save(pem: &str) -> [String; 9] {
    [
        pem.trim_end().to_owned(),
        pem.replace('\n', "\r\n"),
        pem.replace('\n', "\r"),
        pem.replace('\n', " \t\n\n  "),
        pem.replace('\n', " "),
        pem.replace('\n', ""),
        pem.replace(' ', "\u{a0}"),
        format!("\u{feff}{pem}"),
        format!("Key of web1:\n{pem}\n\n\u{1a}"),
    ]
}

#[test]
fn one_key_saved_in_different_ways_is_the_same_key() {
    let key = key("minion");
    let spki = key.public_key().to_pem();
    let mislabelled = spki.replace("PUBLIC", "RSA PUBLIC");
    for saved in [&spki, &mislabelled, form("pkcs1_public")].into_iter().flat_map(as_people_save) {
        assert_eq!(PublicKey::from_pem(&saved).as_ref(), Ok(key.public_key()), "{saved:?}");
    }
    for saved in [&key.to_pem(), form("pkcs8")].into_iter().flat_map(as_people_save) {
        assert_eq!(*PrivateKey::from_pem(&saved).unwrap().to_pem(), *key.to_pem());
    }
}

#[test]
fn text_that_is_no_usable_key_gets_a_named_error() {
    let (private, public) = (key("minion").to_pem(), public("minion").to_pem());
    let mut lines: Vec<_> = private.lines().collect();
    lines.remove(5);
    let ed25519 = [hex::decode("302e020100300506032b657004220420").unwrap(), vec![7; 32]].concat();
    for (text, error) in [
        ("", InvalidKey::Empty),
        (" \r\n", InvalidKey::Empty),
        ("ssh-rsa AAAA", InvalidKey::NotPem),
        (&lines.join("\n"), InvalidKey::Truncated),
        (&private.replacen("MII", "M!I", 1), InvalidKey::Damaged),
        (form("locked_pkcs1"), InvalidKey::Encrypted),
        (form("locked_pkcs8"), InvalidKey::Encrypted),
        (&pem("PRIVATE KEY", &ed25519), InvalidKey::NotRsa),
        (&pem("EC PRIVATE KEY", &[0]), InvalidKey::NotRsa),
        (&public, InvalidKey::NotPrivate),
        (&private.repeat(50), InvalidKey::TooLong),
    ] {
        assert_eq!(PrivateKey::from_pem(text).unwrap_err(), error);
    }
    assert_eq!(PublicKey::from_pem(&private), Err(InvalidKey::NotPublic));
    let ed25519 = [hex::decode("302a300506032b6570032100").unwrap(), vec![7; 32]].concat();
    assert_eq!(PublicKey::from_pem(&pem("PUBLIC KEY", &ed25519)), Err(InvalidKey::NotRsa));
    let error = PublicKey::from_pem(&pem("CERTIFICATE", &[0])).unwrap_err();
    assert!(error.to_string().contains("CERTIFICATE"));
}

#[test]
fn a_key_cut_anywhere_in_its_body_is_cut_short() {
    let pem = public("minion").to_pem();
    for len in "-----BEGIN".len()..pem.find("-----END").unwrap() {
        assert_eq!(PublicKey::from_pem(pem.split_at(len).0), Err(InvalidKey::Truncated));
    }
}

#[test]
fn keys_that_are_weak_or_costly_are_refused() {
    let usual = [1, 0, 1];
    assert_eq!(from_numbers(&[0xff; 256], &[1]), Err(InvalidKey::Degenerate));
    assert_eq!(from_numbers(&[0xff; 256], &[0]), Err(InvalidKey::Degenerate));
    assert_eq!(from_numbers(&[0xfe; 256], &usual), Err(InvalidKey::Degenerate));
    assert_eq!(from_numbers(&[0x7f; 256], &usual), Err(InvalidKey::TooSmall(2047)));
    assert_eq!(from_numbers(&[1; 1025], &usual), Err(InvalidKey::TooLarge(8193)));
    assert_eq!(from_numbers(&[0xff; 256], &[1; 5]), Err(InvalidKey::ExponentTooLarge));
    assert_eq!(PrivateKey::generate(1024).unwrap_err(), InvalidKey::TooSmall(1024));
    assert_eq!(PrivateKey::generate(2050).unwrap_err(), InvalidKey::Generation(2050));
}

#[test]
fn keys_at_the_limits_can_be_used() {
    for (len, exponent) in [(256, &[3][..]), (1024, &[0xff; 4])] {
        let key = from_numbers(&vec![0xff; len], exponent).unwrap();
        assert_eq!(key.encrypt(EncryptionAlgorithm::default(), b"key").unwrap().len(), len);
    }
}

#[test]
fn a_private_key_with_a_wrong_number_is_refused() {
    let der = der(&key("minion").to_pem());
    let good = RsaPrivateKeyRef::from_der(&der).unwrap();
    let error = |key: RsaPrivateKeyRef<'_>| {
        PrivateKey::from_pem(&pem("RSA PRIVATE KEY", &key.to_der().unwrap())).unwrap_err()
    };
    let public_exponent = UintRef::new(&[1]).unwrap();
    assert_eq!(error(RsaPrivateKeyRef { public_exponent, ..good.clone() }), InvalidKey::Degenerate);
    assert_eq!(error(RsaPrivateKeyRef { prime1: good.prime2, ..good }), InvalidKey::Damaged);
}

#[test]
fn a_fingerprint_is_read_as_people_type_it() {
    let finger = public("master").fingerprint(FingerprintForm::Body);
    let printed = finger.to_string();
    for typed in [printed.to_uppercase(), printed.replace(':', ""), format!(" {printed}\r\n")] {
        assert_eq!(typed.parse().as_ref(), Ok(&finger));
    }
    for typed in ["", "ab:cd", &format!("master.pub: {printed}")] {
        assert!(typed.parse::<Fingerprint>().is_err(), "{typed}");
    }
}

#[test]
fn debug_output_holds_no_secret() {
    let (key, epoch) = (SymmetricKey::generate(), EpochSecret::generate());
    let all = format!("{key:?} {epoch:?} {:?}", key.export());
    assert_eq!(all, "SymmetricKey(..) EpochSecret(..) Secret(..)");
    let public = public("minion");
    let expected = format!("PrivateKey {{ public: {public:?}, .. }}");
    assert_eq!(format!("{:?}", web1().key()), expected);
    assert!(!format!("{:?}", web1()).contains("tok"));

    let (master, secret) = (Master::new(), salt_proto::Map::new().with("uuid", "hunter2"));
    let load = secret.clone().with("cmd", "_return");
    let (request, _) = request::seal(&master.sign_in(&web1()), load, now()).unwrap();
    let offering = web1().autosign_grains(secret);
    let (sign_in, _) = sign_in::Attempt::start(&offering, &sign_in::Trust::new()).unwrap();
    let shown = (master.open(&request, request::Checks::new()).unwrap(), parse(&sign_in));
    assert!(shown.1.autosign_grains().is_some() && !format!("{shown:?}").contains("hunter2"));
}
