//! An accepted id is one visible file name, an accepted key survives saving, and a refusal is safe
//! to log.
#![no_main]

use std::path::{Component, Path};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use salt_crypto::{Fingerprint, FingerprintForm, PrivateKey, PublicKey};
use salt_proto::{Jid, MinionId};

fn safe_to_log(error: impl ToString) {
    let text = error.to_string();
    assert!(text.len() < 2048 && !text.contains(char::is_control), "{text:?}");
}

fn check_name(name: &str, typed: &str) {
    assert_eq!(name, typed);
    assert!(Path::new(name).components().eq([Component::Normal(name.as_ref())]));
    assert!(name.len() <= 255 && !name.starts_with('.') && !name.contains(char::is_control));
}

fn check_keys(text: &str) {
    PublicKey::from_pem(text).map_or_else(safe_to_log, |key| {
        for saved in [key.to_pem(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            assert_eq!(PublicKey::from_pem(&saved).unwrap(), key);
        }
        let printed = key.fingerprint(FingerprintForm::Body).to_string();
        assert!(printed.parse::<Fingerprint>().unwrap().matches(&key));
    });
    PrivateKey::from_pem(text).map_or_else(safe_to_log, |key| {
        assert_eq!(PrivateKey::from_pem(&key.to_pem()).unwrap().public_key(), key.public_key());
    });
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64.encode(der))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    MinionId::new(&text).map_or_else(safe_to_log, |id| check_name(id.as_str(), &text));
    Jid::new(&text).map_or_else(safe_to_log, |jid| check_name(jid.as_str(), &text));
    text.parse::<Fingerprint>().map_or_else(safe_to_log, drop);
    check_keys(&text);

    // Base64 hides the structure from the fuzzer, so the input is tried as DER too: whole, and laid
    // over the end of a good 2,048-bit key.
    check_keys(&pem("PUBLIC KEY", input));
    check_keys(&pem("PRIVATE KEY", input));
    let mut der =
        [&b"\x30\x82\x01\x0a\x02\x82\x01\x01\0"[..], &[0xff; 256], b"\x02\x03\x01\0\x01"].concat();
    der.iter_mut().rev().zip(input).for_each(|(byte, change)| *byte ^= change);
    check_keys(&pem("RSA PUBLIC KEY", &der));
});
