//! [`Value`] to Rust types.

use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, IntoDeserializer, Unexpected, Visitor};

use super::serde_impls::VALUE;
use super::{Map, Value, ValueError};
use crate::Excerpt;

impl de::Error for ValueError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::new(message)
    }

    // Errors reach logs, and text may be a secret or megabytes long: name its kind only.
    fn invalid_type(found: Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        let found = match found {
            Unexpected::Str(_) => Unexpected::Other("text"),
            Unexpected::Unit => Unexpected::Other("null"),
            Unexpected::Seq => Unexpected::Other("a list"),
            Unexpected::Map => Unexpected::Other("a map"),
            other => other,
        };
        Self::new(format_args!("expected {expected}, found {found}"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format_args!("expected one of {known:?}, found {}", Excerpt::of(name)))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format_args!("unknown field {}, expected one of {known:?}", Excerpt::of(name)))
    }
}

impl Value {
    pub(super) fn unexpected(&self) -> Unexpected<'_> {
        match self {
            Self::Nil => Unexpected::Unit,
            Self::Bool(flag) => Unexpected::Bool(*flag),
            Self::Int(number) => Unexpected::Signed(*number),
            Self::UInt(number) => Unexpected::Unsigned(*number),
            Self::Float(number) => Unexpected::Float(*number),
            Self::String(text) => Unexpected::Str(text),
            Self::Bytes(bytes) | Self::Ext(_, bytes) => Unexpected::Bytes(bytes),
            Self::List(_) => Unexpected::Seq,
            Self::Map(_) => Unexpected::Map,
        }
    }
}

impl IntoDeserializer<'_, ValueError> for Value {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

type Visited<'de, V> = Result<<V as Visitor<'de>>::Value, ValueError>;

impl<'de> de::Deserializer<'de> for Value {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        // Its visitor takes neither bytes nor keys other than text.
        #[cfg(feature = "json")]
        if typeid::of::<V::Value>() == typeid::of::<serde_json::Value>() {
            return serde_json::Value::from(self).deserialize_any(visitor).map_err(ValueError::new);
        }
        match self {
            Self::Nil => visitor.visit_unit(),
            Self::Bool(flag) => visitor.visit_bool(flag),
            Self::Int(number) => visitor.visit_i64(number),
            Self::UInt(number) => visitor.visit_u64(number),
            Self::Float(number) => visitor.visit_f64(number),
            Self::String(text) => visitor.visit_string(text),
            Self::Bytes(bytes) => visitor.visit_byte_buf(bytes),
            Self::List(items) => SeqDeserializer::new(items.into_iter()).deserialize_any(visitor),
            Self::Map(map) => visitor.visit_map(Entries::new(map)),
            Self::Ext(_, data) => Self::from_raw(data).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        match self {
            Self::Nil => visitor.visit_none(),
            other => visitor.visit_some(other),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        match self {
            Self::Int(_) | Self::UInt(_) | Self::Float(_) => visitor.visit_string(self.to_string()),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        self.deserialize_string(visitor)
    }

    // Otherwise serde would take an integer key for the field at that position.
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        self.deserialize_string(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        match self {
            Self::String(text) => visitor.visit_byte_buf(text.into_bytes()),
            Self::Ext(_, data) => visitor.visit_byte_buf(data),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        self.deserialize_byte_buf(visitor)
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        match self.as_str().and_then(|digits| digits.parse().ok()) {
            Some(number) => visitor.visit_i128(number),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        match self.as_str().and_then(|digits| digits.parse().ok()) {
            Some(number) => visitor.visit_u128(number),
            None => self.deserialize_any(visitor),
        }
    }

    // A flat command with no fields arrives as a map, which may hold fields that it does not know.
    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Visited<'de, V> {
        match self {
            Self::Map(_) => visitor.visit_unit(),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Visited<'de, V> {
        match self {
            Self::Ext(code, data) if name == VALUE => {
                let entry = Map::new().with(i32::from(code), Self::Bytes(data));
                visitor.visit_enum(MapAccessDeserializer::new(Entries::new(entry)))
            }
            other => visitor.visit_newtype_struct(other),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Visited<'de, V> {
        match self {
            Self::String(variant) => visitor.visit_enum(variant.into_deserializer()),
            Self::Map(map) if map.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries::new(map)))
            }
            other => Err(de::Error::invalid_type(other.unexpected(), &visitor)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char unit seq tuple tuple_struct map struct
    }
}

/// A map's entries, which put the key into the path of a value's error.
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
        seed.deserialize(value).map_err(|error| match key.as_bytes() {
            Some(name) => error.within(Excerpt::of(name).unquoted()),
            None => error,
        })
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}
