//! An envelope means what Python would read from it, and it and its job survive repacking.
#![no_main]

use bytes::Bytes;
use salt_crypto::{request, sign_in};
use salt_proto::{Envelope, Load, Map, Publication, Value, msgpack};

/// Compared when packed, because NaN does not equal itself.
fn packed(value: impl Into<Value>) -> Result<Vec<u8>, msgpack::Error> {
    msgpack::pack(&value.into())
}

fn check_job(load: Map) {
    let Ok(job) = Publication::from_load(load) else { return };
    let again = Publication::from_load(job.to_load()).unwrap();
    assert_eq!((&again.jid, &again.target), (&job.jid, &job.target));
    assert_eq!(again.calls.fun(), job.calls.fun());
    assert_eq!(packed(again.calls.arg()), packed(job.calls.arg()));
}

fn check_envelope(input: Bytes) {
    let Ok(envelope) = Envelope::unpack(&input) else { return };
    if let Ok(plain) = msgpack::unpack(&input) {
        let text = |name| plain.get(name).and_then(Value::as_str);
        assert_eq!(envelope.id.as_deref(), text("id"));
        assert_eq!(envelope.sig_algo.as_deref(), text("sig_algo"));
        assert_eq!(envelope.sig.as_deref(), plain.get("sig").and_then(Value::as_bytes));
        let (enc, load) = match &envelope.load {
            Load::Clear(map) => ("clear", packed(map.clone())),
            Load::Packed(bytes) => ("clear", packed(&bytes[..])),
            Load::Sealed(bytes) => ("aes", packed(&bytes[..])),
            other => unreachable!("a new kind of load: {other:?}"),
        };
        assert_eq!((Some(enc), load), (text("enc"), packed(plain.get("load").cloned())));
    }
    if let Ok(again) = envelope.pack() {
        assert_eq!(Envelope::unpack(&again).unwrap().pack(), Ok(again));
    }
    if let Err(error) = request::Sealed::parse(envelope.clone()) {
        assert!(!error.to_string().contains(char::is_control));
    }
    _ = sign_in::Request::parse(envelope);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_envelope(Bytes::copy_from_slice(input));
    // Any map also serves as changes to a good job and a good sign-in, which are hard to guess.
    let Ok(Value::Map(changes)) = msgpack::unpack(input) else { return };
    let changed = |load: Map| load.into_iter().chain(changes.clone()).collect();
    check_job(changed(
        Map::new().with("jid", "1").with("fun", "f").with("arg", ()).with("tgt", "*"),
    ));
    let load = Map::new().with("cmd", "_auth").with("id", "a").with("nonce", "0".repeat(32));
    let mut envelope = Envelope::new(Load::Clear(changed(load)));
    envelope.version = Some(3);
    if let Ok(packed) = envelope.pack() {
        check_envelope(packed);
    }
});
