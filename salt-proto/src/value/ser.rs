//! Rust types to [`Value`], in the shapes that `serde_json` gives them.

use serde::ser::{self, Serialize};

use super::serde_impls::{EXACT, EXT};
use super::{Map, Value, ValueError};

type Encoded = Result<Value, ValueError>;

impl ser::Error for ValueError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

#[derive(Default)]
pub(super) struct Serializer {
    is_exact: bool,
}

macro_rules! scalars {
    ($($method:ident($source:ty as $wide:ty)),*) => {$(
        fn $method(self, scalar: $source) -> Encoded {
            Ok(<$wide>::from(scalar).into())
        }
    )*};
}

impl ser::Serializer for Serializer {
    type Ok = Value;
    type Error = ValueError;
    type SerializeSeq = Items;
    type SerializeTuple = Items;
    type SerializeTupleStruct = Items;
    type SerializeTupleVariant = Items;
    type SerializeMap = Entries;
    type SerializeStruct = Entries;
    type SerializeStructVariant = Entries;

    scalars!(serialize_bool(bool as bool), serialize_f64(f64 as f64));
    scalars!(serialize_i8(i8 as i64), serialize_i16(i16 as i64), serialize_i32(i32 as i64));
    scalars!(serialize_u8(u8 as i64), serialize_u16(u16 as i64), serialize_u32(u32 as i64));
    scalars!(serialize_i64(i64 as i64), serialize_u64(u64 as u64));
    scalars!(serialize_char(char as String), serialize_str(&str as String));

    // Cast to `f64`, 0.1 would reach Python as 0.10000000149011612.
    fn serialize_f32(self, number: f32) -> Encoded {
        Ok(Value::Float(number.to_string().parse().unwrap_or(number.into())))
    }

    // Salt writes integers beyond 64 bits as decimal text.
    fn serialize_i128(self, number: i128) -> Encoded {
        let narrow = i64::try_from(number).map(Value::from);
        let narrow = narrow.or_else(|_| u64::try_from(number).map(Value::from));
        Ok(narrow.unwrap_or_else(|_| number.to_string().into()))
    }

    fn serialize_u128(self, number: u128) -> Encoded {
        Ok(u64::try_from(number).map_or_else(|_| number.to_string().into(), Value::from))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Encoded {
        Ok(bytes.into())
    }

    fn serialize_none(self) -> Encoded {
        Ok(Value::Nil)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, inner: &T) -> Encoded {
        inner.serialize(self)
    }

    fn serialize_unit(self) -> Encoded {
        Ok(Value::Nil)
    }

    fn serialize_unit_struct(self, _: &str) -> Encoded {
        Ok(Value::Nil)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Encoded {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, inner: &T) -> Encoded {
        inner.serialize(Self { is_exact: name == EXACT })
    }

    fn is_human_readable(&self) -> bool {
        !self.is_exact
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &str,
        index: u32,
        variant: &'static str,
        inner: &T,
    ) -> Encoded {
        let inner = inner.serialize(self)?;
        Ok(match inner.as_bytes() {
            Some(data) if name == EXT => Value::Ext(index as i8, data.to_vec()),
            _ => tagged(Some(variant), inner),
        })
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Items, ValueError> {
        Ok(Items { variant: None, items: Vec::with_capacity(len.unwrap_or(0)) })
    }

    fn serialize_tuple(self, len: usize) -> Result<Items, ValueError> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Items, ValueError> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Items, ValueError> {
        Ok(Items { variant: Some(variant), ..self.serialize_seq(Some(len))? })
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Entries, ValueError> {
        Ok(Entries {
            variant: None,
            key: Value::Nil,
            entries: Vec::with_capacity(len.unwrap_or(0)),
        })
    }

    fn serialize_struct(self, _: &str, len: usize) -> Result<Entries, ValueError> {
        self.serialize_map(Some(len))
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Entries, ValueError> {
        Ok(Entries { variant: Some(variant), ..self.serialize_map(Some(len))? })
    }
}

fn tagged(variant: Option<&str>, content: Value) -> Value {
    match variant {
        Some(variant) => Map::new().with(variant, content).into(),
        None => content,
    }
}

pub(super) struct Items {
    variant: Option<&'static str>,
    items: Vec<Value>,
}

macro_rules! items {
    ($($kind:ident::$method:ident),*) => {$(
        impl ser::$kind for Items {
            type Ok = Value;
            type Error = ValueError;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), ValueError> {
                self.items.push(Value::encode(item)?);
                Ok(())
            }

            fn end(self) -> Encoded {
                Ok(tagged(self.variant, Value::List(self.items)))
            }
        }
    )*};
}

items!(SerializeSeq::serialize_element, SerializeTuple::serialize_element);
items!(SerializeTupleStruct::serialize_field, SerializeTupleVariant::serialize_field);

pub(super) struct Entries {
    variant: Option<&'static str>,
    key: Value,
    entries: Vec<(Value, Value)>,
}

impl ser::SerializeMap for Entries {
    type Ok = Value;
    type Error = ValueError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), ValueError> {
        self.key = Value::encode(key)?;
        match self.key {
            Value::List(_) | Value::Map(_) => {
                Err(ValueError::new("Python cannot use a list or a map as a map's key"))
            }
            _ => Ok(()),
        }
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), ValueError> {
        self.entries.push((std::mem::take(&mut self.key), Value::encode(value)?));
        Ok(())
    }

    fn end(self) -> Encoded {
        Ok(tagged(self.variant, Map::from_iter(self.entries).into()))
    }
}

macro_rules! fields {
    ($($kind:ident),*) => {$(
        impl ser::$kind for Entries {
            type Ok = Value;
            type Error = ValueError;

            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: &'static str,
                value: &T,
            ) -> Result<(), ValueError> {
                ser::SerializeMap::serialize_entry(self, name, value).map_err(|e| e.within(name))
            }

            fn end(self) -> Encoded {
                ser::SerializeMap::end(self)
            }
        }
    )*};
}

fields!(SerializeStruct, SerializeStructVariant);
