//! Salt's dynamic data: what Python holds as `None`, `dict`, `list` and scalars.

mod de;
mod display;
mod index;
#[cfg(feature = "json")]
mod json;
mod key;
mod map;
mod ser;
mod serde_impls;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use map::{Entries, IntoEntries, Map};

/// A dynamically typed value in a Salt message, such as a grain, an argument or a job's result.
///
/// Salt does not tell text from bytes on the wire: whatever is valid UTF-8 arrives as
/// [`String`](Value::String), the rest as [`Bytes`](Value::Bytes).
///
/// ```
/// # use salt_proto::{Map, Value};
/// let grains = Value::from(Map::new().with("role", "web").with("ports", vec![80, 443]));
/// assert_eq!(grains["role"].as_str(), Some("web"));
/// assert_eq!(grains.lookup("ports:0"), Some(&80.into()));
/// assert_eq!(grains.to_string(), r#"{"role": "web", "ports": [80, 443]}"#);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Python's `None`.
    #[default]
    Nil,
    /// A boolean.
    Bool(bool),
    /// An integer that fits `i64`.
    Int(i64),
    /// An integer above `i64::MAX`. The library makes every smaller one an [`Int`](Value::Int).
    UInt(u64),
    /// A floating-point number.
    Float(f64),
    /// Text.
    String(String),
    /// Bytes.
    Bytes(Vec<u8>),
    /// A list or tuple.
    List(Vec<Value>),
    /// A dictionary.
    Map(Map),
    /// A MessagePack extension, kept as it came. Salt uses 78 for datetimes and 79 for constants.
    Ext(i8, Vec<u8>),
}

/// A value did not fit a Rust type, or the other way round.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", if path.is_empty() { String::new() } else { format!("{path}: ") })]
pub struct ValueError {
    path: String,
    message: String,
}

impl ValueError {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self { path: String::new(), message: message.to_string() }
    }

    pub(crate) fn within(mut self, step: impl std::fmt::Display) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.path = format!("{step}{dot}{}", self.path);
        self
    }
}

impl Value {
    /// Converts a Rust value, which then looks to Python as its JSON would.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, ValueError> {
        value.serialize(ser::Serializer::default())
    }

    /// Converts to a Rust type.
    ///
    /// A `String` also takes a number, because Salt's command line and YAML make one of `1234`.
    pub fn decode<T: DeserializeOwned>(self) -> Result<T, ValueError> {
        T::deserialize(self)
    }

    /// Text if the bytes are UTF-8, else bytes: how Salt reads them.
    pub fn from_raw(raw: Vec<u8>) -> Self {
        String::from_utf8(raw).map_or_else(|e| Self::Bytes(e.into_bytes()), Self::String)
    }

    /// About how many bytes of memory the value takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::List(items) => items.iter().map(Self::weight).sum(),
                Self::Map(map) => map.weight(),
                Self::Ext(_, bytes) => bytes.len(),
                other => other.as_bytes().map_or(0, <[u8]>::len),
            }
    }

    /// The entry of a map.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_map()?.get(key)
    }

    /// Whether this is `None`.
    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    /// The boolean, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(flag) => Some(*flag),
            _ => None,
        }
    }

    /// The integer, if this is one that fits.
    pub fn as_i64(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::UInt(number) => i64::try_from(*number).ok(),
            _ => None,
        }
    }

    /// The integer, if this is one that is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        match self {
            Self::Int(number) => u64::try_from(*number).ok(),
            Self::UInt(number) => Some(*number),
            _ => None,
        }
    }

    /// Any number, as a float.
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::UInt(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    /// The text, if this is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The bytes of either text or bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::String(text) => Some(text.as_bytes()),
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The items, if this is a list.
    pub fn as_list(&self) -> Option<&[Value]> {
        match self {
            Self::List(items) => Some(items),
            _ => None,
        }
    }

    /// The map, if this is one.
    pub fn as_map(&self) -> Option<&Map> {
        match self {
            Self::Map(map) => Some(map),
            _ => None,
        }
    }

    /// Takes the map, if this is one.
    pub fn into_map(self) -> Option<Map> {
        match self {
            Self::Map(map) => Some(map),
            _ => None,
        }
    }
}

macro_rules! from {
    ($($source:ty => |$value:pat_param| $result:expr;)*) => {$(
        impl From<$source> for Value {
            fn from($value: $source) -> Self {
                $result
            }
        }
    )*};
}

from! {
    () => |()| Self::Nil;
    bool => |flag| Self::Bool(flag);
    i32 => |number| Self::Int(number.into());
    i64 => |number| Self::Int(number);
    u16 => |number| Self::Int(number.into());
    u32 => |number| Self::Int(number.into());
    u64 => |number| i64::try_from(number).map_or(Self::UInt(number), Self::Int);
    usize => |number| (number as u64).into();
    f64 => |number| Self::Float(number);
    &String => |text| Self::String(text.clone());
    &str => |text| Self::String(text.to_owned());
    String => |text| Self::String(text);
    &[u8] => |bytes| Self::Bytes(bytes.to_vec());
    Vec<u8> => |bytes| Self::Bytes(bytes);
    Map => |map| Self::Map(map);
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Nil, Into::into)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
