//! The bits of Python's behaviour that show through Salt's matchers.

use std::borrow::Cow;
use std::fmt::{self, Write};

use crate::python::{float_repr, is_space, quoted, string_repr};
use crate::scalar::{self, Plain};
use crate::{Map, Value};

/// `text.split()`.
pub(super) fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}

/// `text.lower()`.
pub(super) fn lower(text: Cow<'_, str>) -> Cow<'_, str> {
    let unchanged = text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
    if unchanged { text } else { text.to_lowercase().into() }
}

/// `int(text)`.
pub(super) fn int(text: &str) -> Option<i64> {
    let text = text.trim();
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !digits.split('_').all(is_digits) {
        return None;
    }
    text.replace('_', "").parse().ok()
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `map[key]`, where `1`, `1.0` and `True` are one key.
pub(super) fn lookup<'a>(map: &'a Map, key: &Value) -> Option<&'a Value> {
    let number = |value: &Value| value.as_bool().map(f64::from).or_else(|| value.as_f64());
    let equal = |known: &Value| match (known, key) {
        (Value::Int(a), Value::Int(b)) => a == b,
        _ => known == key || number(known).is_some_and(|known| Some(known) == number(key)),
    };
    map.iter().rfind(|(known, _)| equal(known)).map(|(_, value)| value)
}

/// What Salt's command line makes of a plain or simply quoted scalar, unless that is the same text.
pub(super) fn yaml_scalar(original: &str) -> Option<Value> {
    let text = original.trim_matches(' ');
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote).map(Value::from);
    match Plain::of(text) {
        _ if text.is_empty() => None,
        _ if text == "None" => Some(Value::Nil),
        // Salt keeps `1_000` as text.
        _ if original.contains('_') && is_digits(&text.replace('_', "")) => None,
        Plain::Null => Some(Value::Nil),
        Plain::Bool(flag) => Some(flag.into()),
        Plain::Int => scalar::int(text),
        Plain::Float => scalar::float(text).map(Value::Float),
        Plain::Text => within('"').or(within('\'')).or((text != original).then(|| text.into())),
    }
}

/// `str(value)`.
pub(super) fn str(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Ext(DATETIME, raw) if let Some(text) = datetime(raw) => text.into(),
        other => Repr(other).to_string().into(),
    }
}

const DATETIME: i8 = 78;

/// From `YYYYMMDDTHH:MM:SS.ffffff`.
fn datetime(raw: &[u8]) -> Option<String> {
    let (date, time) = std::str::from_utf8(raw).ok()?.split_once('T')?;
    let time = time.strip_suffix(".000000").unwrap_or(time);
    Some(format!("{}-{}-{} {time}", date.get(..4)?, date.get(4..6)?, date.get(6..)?))
}

/// `repr(value)`.
struct Repr<'a>(&'a Value);

impl fmt::Display for Repr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index| if index == 0 { "" } else { ", " };
        match self.0 {
            Value::Nil => f.write_str("None"),
            Value::Bool(flag) => f.write_str(if *flag { "True" } else { "False" }),
            Value::Int(number) => write!(f, "{number}"),
            Value::UInt(number) => write!(f, "{number}"),
            Value::Float(number) => f.write_str(&float_repr(*number)),
            Value::String(text) => f.write_str(&string_repr(text)),
            Value::Bytes(bytes) | Value::Ext(_, bytes) => {
                let chars = bytes.iter().copied().map(char::from);
                write!(f, "b{}", quoted(chars, |c| matches!(c, ' '..='~')))
            }
            Value::List(items) => {
                f.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{}", comma(index), Repr(item))?;
                }
                f.write_char(']')
            }
            Value::Map(map) => {
                f.write_char('{')?;
                for (index, (key, value)) in map.iter().enumerate() {
                    write!(f, "{}{}: {}", comma(index), Repr(key), Repr(value))?;
                }
                f.write_char('}')
            }
        }
    }
}
