//! `Serialize` and `Deserialize` for [`Value`] and [`Map`], in any format.

use std::fmt;

use serde::de::{self, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Map, Value};

/// Serde's model has no extensions. Our own serializer and deserializer know these names and keep
/// an extension whole; other binary formats see `{"ext": content}`.
pub(super) const EXT: &str = "$salt::Ext";
pub(super) const VALUE: &str = "$salt::Value";
/// Asks our own serializer, which otherwise counts as a text format, to keep a value as it is.
pub(super) const EXACT: &str = "$salt::Exact";

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Nil => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Int(number) => serializer.serialize_i64(*number),
            Self::UInt(number) => serializer.serialize_u64(*number),
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::String(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(map) => map.serialize(serializer),
            Self::Bytes(_) | Self::Ext(..) => {
                serializer.serialize_newtype_struct(EXACT, &AsText(self))
            }
        }
    }
}

impl Value {
    /// The text that stands for bytes, or for a key that is not text.
    pub(super) fn to_json_text(&self) -> std::borrow::Cow<'_, str> {
        match self {
            Self::String(text) => text.into(),
            Self::Bytes(bytes) | Self::Ext(_, bytes) => String::from_utf8_lossy(bytes),
            // Writing a key as JSON would double the escapes at each level of keys within keys.
            other => other.to_string().into(),
        }
    }
}

/// What JSON lacks: text formats get text for it, and binary formats the value itself.
struct AsText<'a>(&'a Value);

impl Serialize for AsText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            value if serializer.is_human_readable() => {
                serializer.serialize_str(&value.to_json_text())
            }
            Value::Bytes(bytes) => serializer.serialize_bytes(bytes),
            Value::Ext(code, data) => {
                let content = Value::from_raw(data.clone());
                serializer.serialize_newtype_variant(EXT, (*code as u8).into(), "ext", &content)
            }
            key => key.serialize(serializer),
        }
    }
}

struct MapKey<'a>(&'a Value);

impl Serialize for MapKey<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(_) | Value::Int(_) => self.0.serialize(serializer),
            other => serializer.serialize_newtype_struct(EXACT, &AsText(other)),
        }
    }
}

impl Serialize for Map {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, value)| (MapKey(key), value)))
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(VALUE, ValueVisitor)
    }
}

impl<'de> Deserialize<'de> for Map {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_map(ValueVisitor)? {
            Value::Map(map) => Ok(map),
            other => Err(de::Error::invalid_type(other.unexpected(), &"a map")),
        }
    }
}

struct ValueVisitor;

macro_rules! visit_scalars {
    ($($method:ident($source:ty)),*) => {$(
        fn $method<E>(self, scalar: $source) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));
    visit_scalars!(visit_str(&str), visit_string(String), visit_bytes(&[u8]));

    fn visit_byte_buf<E>(self, bytes: Vec<u8>) -> Result<Value, E> {
        Ok(Value::Bytes(bytes))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Nil)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Nil)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element::<Value>().transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry::<Value, Value>().transpose());
        entries.collect::<Result<_, _>>().map(Value::Map)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, extension: A) -> Result<Value, A::Error> {
        let (code, content) = extension.variant()?;
        match content.newtype_variant()? {
            Value::Bytes(data) => Ok(Value::Ext(code, data)),
            other => Err(de::Error::invalid_type(other.unexpected(), &"an extension's bytes")),
        }
    }
}
