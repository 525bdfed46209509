use bytes::Bytes;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use salt_proto::msgpack::{self, Error, Limits};
use salt_proto::{Envelope, Load, Map, Value};

use crate::support::*;

fn unpack(value: impl Into<Value>) -> Result<Envelope, Error> {
    Envelope::unpack(&msgpack::pack(&value.into()).unwrap().into())
}

fn envelopes() -> impl Strategy<Value = Envelope> {
    let bytes = || vec(any::<u8>(), 0..300).prop_map(Bytes::from);
    let load = prop_oneof![
        maps().prop_map(Load::Clear),
        bytes().prop_map(Load::Packed),
        bytes().prop_map(Load::Sealed),
    ];
    let parts = (load, any::<Option<u32>>(), option::of(bytes()), any::<[Option<String>; 3]>());
    parts.prop_map(|(load, version, sig, texts)| {
        let mut envelope = Envelope::new(load);
        (envelope.version, envelope.sig) = (version, sig);
        [envelope.id, envelope.enc_algo, envelope.sig_algo] = texts;
        envelope
    })
}

#[test]
fn unknown_fields_and_fields_of_another_type_count_as_absent() {
    let odd = value!({
        "new": [{"load": 1}], "load": "x", "enc": "aes", "id": 7, "sig": null, "version": "3",
    });
    assert_eq!(unpack(odd), Ok(Envelope::new(Load::Sealed("x".into()))));
}

#[test]
fn what_is_no_envelope_is_refused() {
    let others = [
        value!("bad load"),
        value!({}),
        value!({"enc": "aes"}),
        value!({"load": "x"}),
        value!({"enc": "aes", "load": {"cmd": "_return"}}),
        value!({"enc": "pub", "load": "x"}),
        value!({"enc": "clear", "load": [1]}),
    ];
    for other in others {
        assert!(matches!(unpack(other.clone()), Err(Error::Expected(_))), "{other}");
    }
}

#[test]
fn ciphertext_is_not_copied() {
    let packed = Envelope::new(Load::Sealed("secret".into())).pack().unwrap();
    let Load::Sealed(load) = Envelope::unpack(&packed).unwrap().load else { panic!("not sealed") };
    assert!(packed.as_ptr_range().contains(&load.as_ptr()));
}

#[test]
fn a_clear_load_has_the_tighter_limit() {
    let limit = Limits::CLEAR.max_values;
    let load = Map::new().with("tgt", vec![(); limit]);
    assert_eq!(unpack(map!("enc": "clear").with("load", load)), Err(Error::TooManyValues(limit)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_envelope_comes_back_whole_or_not_at_all(envelope in envelopes(), at: Index) {
        let packed = envelope.pack().unwrap();
        prop_assert_eq!(Envelope::unpack(&packed), Ok(envelope));
        prop_assert!(Envelope::unpack(&packed.slice(..at.index(packed.len()))).is_err());
        let longer = [&packed[..], &[0]].concat().into();
        prop_assert_eq!(Envelope::unpack(&longer), Err(Error::Trailing));
    }
}
