//! [`Value`] to and from JSON.

use std::io;

use serde::Serialize;
use serde_json::Value as Json;
use serde_json::ser::Formatter;

use super::Value;

impl Value {
    /// One line of JSON, with control characters escaped. It needs the feature `json`.
    ///
    /// What JSON lacks is approximated: bytes and keys become text, and numbers that are not finite
    /// become `null`. `serde_json`, [`From`] and [`decode`](Self::decode) give the same JSON, though a
    /// `serde_json::Value` sorts its keys unless that crate has the feature `preserve_order`.
    pub fn to_json(&self) -> String {
        let mut json = Vec::new();
        // Nothing can fail: every key becomes text, and a `Vec` takes every write.
        let _ = self.serialize(&mut serde_json::Serializer::with_formatter(&mut json, Printable));
        String::from_utf8(json).unwrap_or_default()
    }
}

/// Also escapes the control characters that JSON allows as they are, since terminals act on them.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        for piece in text.split_inclusive(char::is_control) {
            let plain = piece.trim_end_matches(char::is_control);
            out.write_all(plain.as_bytes())?;
            if let Some(control) = piece.chars().next_back().filter(|last| last.is_control()) {
                write!(out, "\\u{:04x}", u32::from(control))?;
            }
        }
        Ok(())
    }
}

/// See [`Value::to_json`] for what JSON lacks.
impl From<Value> for Json {
    fn from(value: Value) -> Self {
        match value {
            Value::Nil => Self::Null,
            Value::Bool(flag) => flag.into(),
            Value::Int(number) => number.into(),
            Value::UInt(number) => number.into(),
            Value::Float(number) => number.into(),
            Value::String(text) => text.into(),
            Value::Bytes(_) | Value::Ext(..) => value.to_json_text().into(),
            Value::List(items) => items.into_iter().collect(),
            Value::Map(map) => map
                .into_iter()
                .map(|(key, value)| (key.to_json_text().into_owned(), value))
                .collect(),
        }
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        match json {
            Json::Null => Self::Nil,
            Json::Bool(flag) => flag.into(),
            Json::Number(number) => {
                let whole = number.as_i64().map(Self::from).or(number.as_u64().map(Self::from));
                whole.unwrap_or_else(|| number.as_f64().into())
            }
            Json::String(text) => text.into(),
            Json::Array(items) => items.into(),
            Json::Object(entries) => Self::Map(entries.into_iter().collect()),
        }
    }
}
