use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use salt_proto::msgpack::{self, Style};
use salt_proto::{Map, Value};
use serde::de::DeserializeOwned;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(4506),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// What stock Salt packed for `scripts/make_vectors.py`, in the style `raw` or `bin`.
pub(crate) fn recorded(name: &str, style: &str) -> Vec<u8> {
    static VECTORS: LazyLock<serde_json::Value> =
        LazyLock::new(|| serde_json::from_str(include_str!("vectors.json")).unwrap());
    hex::decode(VECTORS["msgpack"][name][style].as_str().unwrap()).unwrap()
}

/// A value written as JSON.
macro_rules! value {
    ($($json:tt)+) => { salt_proto::Value::encode(&serde_json::json!($($json)+)).unwrap() };
}
pub(crate) use value;

/// A map written as JSON.
macro_rules! map {
    ($($json:tt)*) => { crate::support::value!({$($json)*}).into_map().unwrap() };
}
pub(crate) use map;

pub(crate) fn pack_as(value: &Value, style: Style) -> Vec<u8> {
    let mut packed = Vec::new();
    msgpack::pack_into(&mut packed, value, style).unwrap();
    packed
}

pub(crate) fn nested(depth: usize) -> Value {
    (0..depth).fold(Value::Nil, |inner, _| Value::List(vec![inner]))
}

/// Why a value is no `T`.
pub(crate) fn mismatch<T: DeserializeOwned>(value: Value) -> String {
    value.decode::<T>().map(drop).unwrap_err().to_string()
}

/// Integers of every width, lengths around each change of header, and every float but NaN.
fn scalars() -> impl Strategy<Value = Value> {
    let bytes = || {
        let len = prop_oneof![0..34usize, 254..258usize];
        (any::<[u8; 3]>(), len).prop_map(|(seed, len)| seed.into_iter().cycle().take(len).collect())
    };
    prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        (any::<i64>(), 0..64).prop_map(|(number, shift)| Value::from(number >> shift)),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
        bytes().prop_map(Value::from_raw),
        (any::<i8>(), bytes()).prop_map(|(code, data)| Value::Ext(code, data)),
    ]
}

pub(crate) fn values() -> impl Strategy<Value = Value> {
    scalars().prop_recursive(3, 32, 16, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..18).prop_map(Value::List),
            vec((scalars(), inner), 0..6).prop_map(|entries| Map::from_iter(entries).into()),
        ]
    })
}

/// Maps whose keys no load gives a meaning.
pub(crate) fn maps() -> impl Strategy<Value = Map> {
    vec(("x[a-z]{0,4}", values()), 0..4).prop_map(Map::from_iter)
}
