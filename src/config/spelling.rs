//! Options as they were typed, so that the type that is asked for decides how one is read.
//!
//! YAML makes the number 7 of the password `007`, and templates leave numbers in quotes.

use salt_proto::{Map, Value, ValueError};
use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Error, IntoDeserializer, Visitor};

use crate::yaml::parse_yaml_word;

/// The code of a [`Value::Ext`] that holds a number's text where printing the number would give
/// different text, as for `007`. Salt uses no such extension, and it never leaves `config`.
const NUMBER_AS_TYPED: i8 = 127;

/// A number that YAML made of `text`, in a form that keeps the text.
pub(super) fn keep(number: Value, text: &str) -> Value {
    if number.to_string() == text { number } else { Value::Ext(NUMBER_AS_TYPED, text.into()) }
}

/// The value as Salt reads it.
pub(super) fn forget(typed: Value) -> Value {
    match typed {
        Value::Ext(NUMBER_AS_TYPED, text) => {
            parse_yaml_word(&String::from_utf8_lossy(&text)).unwrap_or_default()
        }
        Value::List(items) => items.into_iter().map(forget).collect(),
        Value::Map(map) => Value::Map(map.into_iter().map(|(k, v)| (k, forget(v))).collect()),
        other => other,
    }
}

/// Deserializes text as it was typed, and a number with or without quotes.
pub(super) struct AsTyped(pub(super) Value);

type Visited<'de, V> = Result<<V as Visitor<'de>>::Value, ValueError>;

macro_rules! numbers {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
            match self.0.as_str().and_then(|text| text.trim().parse().ok()) {
                Some(number) => visitor.$visit(number),
                None => forget(self.0).$method(visitor),
            }
        }
    )*};
}

macro_rules! texts {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
            match self.0 {
                Value::Bool(_) => Err(Error::custom("expected text; put it in quotes")),
                other => other.$method(visitor),
            }
        }
    )*};
}

impl<'de> de::Deserializer<'de> for AsTyped {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        match self.0 {
            Value::List(items) => {
                SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor)
            }
            Value::Map(map) => visitor.visit_map(Entries::new(map)),
            other => forget(other).deserialize_any(visitor),
        }
    }

    numbers! {
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32
        deserialize_i64 visit_i64 deserialize_i128 visit_i128 deserialize_f32 visit_f32
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32
        deserialize_u64 visit_u64 deserialize_u128 visit_u128 deserialize_f64 visit_f64
    }

    texts! { deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        if self.0.is_nil() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Visited<'de, V> {
        match self.0 {
            Value::Ext(code, _) if code != NUMBER_AS_TYPED => {
                self.0.deserialize_newtype_struct(name, visitor)
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Visited<'de, V> {
        match self.0 {
            Value::Map(map) if map.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries::new(map)))
            }
            other => forget(other).deserialize_enum(name, variants, visitor),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Visited<'de, V> {
        self.0.deserialize_unit_struct(name, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool char unit seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, ValueError> for AsTyped {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A map's entries. An error in a value gains the name of its key.
struct Entries {
    rest: <Map as IntoIterator>::IntoIter,
    current: (Value, Value),
}

impl Entries {
    fn new(map: Map) -> Self {
        Self { rest: map.into_iter(), current: Default::default() }
    }
}

impl<'de> de::MapAccess<'de> for Entries {
    type Error = ValueError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, ValueError> {
        let Some(entry) = self.rest.next() else { return Ok(None) };
        self.current = entry;
        seed.deserialize(self.current.0.clone()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, ValueError> {
        let (key, value) = std::mem::take(&mut self.current);
        seed.deserialize(AsTyped(value)).map_err(|error| match key.as_str() {
            Some(name) => Error::custom(format!("{}: {error}", name.escape_debug())),
            None => error,
        })
    }
}
