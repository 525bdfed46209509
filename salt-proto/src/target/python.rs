//! The bits of Python's behaviour that show through Salt's matchers.

use std::borrow::Cow;
use std::fmt::{self, Write};

use crate::{Map, Value};

/// `text.split()`.
pub(super) fn split(text: &str) -> impl Iterator<Item = &str> {
    let is_space = |c: char| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c);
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
    let quoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote).map(Value::from);
    match text {
        "" => None,
        "~" | "null" | "Null" | "NULL" | "None" => Some(Value::Nil),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true.into()),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            Some(false.into())
        }
        _ => yaml_number(text)
            .or_else(|| quoted('"'))
            .or_else(|| quoted('\''))
            .or_else(|| (text != original).then(|| text.into())),
    }
}

fn yaml_number(text: &str) -> Option<Value> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let integer = |digits: &str, radix| {
        let number = i64::from_str_radix(digits, radix).ok()?;
        digits.chars().all(|digit| digit.is_digit(radix)).then(|| Value::Int(sign * number))
    };
    if let Some(hexadecimal) = digits.strip_prefix("0x") {
        integer(hexadecimal, 16)
    } else if let Some(binary) = digits.strip_prefix("0b") {
        integer(binary, 2)
    } else if digits.contains('.') {
        let plain = digits.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit());
        text.parse().ok().filter(|_| plain).map(Value::Float)
    } else if digits.starts_with('0') && digits.contains(['8', '9']) {
        // Only what looks octal is a number to YAML, though Salt then reads it as decimal.
        None
    } else {
        integer(digits, 10)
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
            Value::Float(number) => float(f, *number),
            Value::String(text) => quote(f, text.chars(), is_printable),
            Value::Bytes(bytes) | Value::Ext(_, bytes) => {
                f.write_char('b')?;
                quote(f, bytes.iter().copied().map(char::from), |c| matches!(c, ' '..='~'))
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

/// Rust turns to exponents at the same sizes as Python, which gives them a sign and two digits.
fn float(f: &mut fmt::Formatter<'_>, number: f64) -> fmt::Result {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').and_then(|(digits, power)| Some((digits, int(power)?))) {
        Some((digits, power)) => write!(f, "{digits}e{power:+03}"),
        None => f.write_str(&text),
    }
}

fn is_printable(c: char) -> bool {
    // Except at the start of a string, Rust escapes the same Unicode categories as Python.
    matches!(c, ' '..='~') || !c.is_ascii() && format!(" {c}").escape_debug().count() == 2
}

fn quote(
    f: &mut fmt::Formatter<'_>,
    chars: impl Iterator<Item = char> + Clone,
    is_printable: fn(char) -> bool,
) -> fmt::Result {
    let holds = |wanted| chars.clone().any(|c| c == wanted);
    let quote = if holds('\'') && !holds('"') { '"' } else { '\'' };
    f.write_char(quote)?;
    for c in chars {
        match c {
            '\\' | '\t' | '\n' | '\r' => write!(f, "{}", c.escape_default()),
            _ if c == quote => write!(f, "\\{c}"),
            _ if is_printable(c) => f.write_char(c),
            '\0'..='\u{ff}' => write!(f, "\\x{:02x}", u32::from(c)),
            '\u{100}'..='\u{ffff}' => write!(f, "\\u{:04x}", u32::from(c)),
            _ => write!(f, "\\U{:08x}", u32::from(c)),
        }?;
    }
    f.write_char(quote)
}
