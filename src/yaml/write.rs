//! Writing a map as YAML that Salt and this library both read back unchanged.

use std::fmt::Write;

use salt_proto::python::{float_repr, is_printable};
use salt_proto::scalar::Plain;
use salt_proto::{Map, Value};

/// Bytes and MessagePack extensions have no form here.
#[derive(Debug, thiserror::Error)]
#[error("only text, numbers, booleans, lists and maps can be written as YAML")]
pub(crate) struct Unwritable;

/// One line for each entry, with nested maps indented and lists in brackets.
pub(crate) fn to_yaml(map: &Map) -> Result<String, Unwritable> {
    let mut text = String::new();
    write_block(map, 0, &mut text).map(|()| text)
}

fn write_block(map: &Map, indent: usize, text: &mut String) -> Result<(), Unwritable> {
    for (key, value) in map {
        let _ = write!(text, "{:indent$}{}:", "", inline(key)?);
        match value {
            Value::Map(inner) if !inner.is_empty() => {
                text.push('\n');
                write_block(inner, indent + 2, text)?;
            }
            _ => _ = writeln!(text, " {}", inline(value)?),
        }
    }
    Ok(())
}

fn inline(value: &Value) -> Result<String, Unwritable> {
    let joined = |items: Result<Vec<String>, _>| items.map(|items| items.join(", "));
    Ok(match value {
        Value::Nil => "null".into(),
        Value::Bool(_) | Value::Int(_) | Value::UInt(_) => value.to_string(),
        Value::Float(number) if number.is_nan() => ".nan".into(),
        Value::Float(number) => match float_repr(*number).replace("inf", ".inf") {
            // YAML 1.1 takes `1e+20` for text.
            text if !text.contains('.') => text.replacen('e', ".0e", 1),
            text => text,
        },
        Value::String(text) => scalar(text),
        Value::List(items) => format!("[{}]", joined(items.iter().map(inline).collect())?),
        Value::Map(map) => {
            let entry = |(key, value)| Ok(format!("{}: {}", inline(key)?, inline(value)?));
            format!("{{{}}}", joined(map.iter().map(entry).collect())?)
        }
        _ => return Err(Unwritable),
    })
}

fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.' | '/'));
    if is_word && matches!(Plain::of(text), Plain::Text) {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' | '\n' | '\t' => write!(quoted, "{}", c.escape_default()),
            _ if is_printable(c) => quoted.write_char(c),
            _ => write!(quoted, "\\U{:08x}", u32::from(c)),
        };
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::parse_yaml;

    #[test]
    fn what_is_written_is_read_back_unchanged() {
        let texts = ["web", "", "007", "yes", "null", "a: b", "#", "1_000", "12:30", "2026-01-31"];
        let awkward = ["\"'\\", "a\r\nb\t", "\u{0}\u{85}\u{a0}\u{feff}", "žluť 🦀", "<<", "- a"];
        let map = Map::new()
            .with("texts", texts.into_iter().chain(awkward).collect::<Value>())
            .with("numbers", vec![1e20, -0.5, 3.0, 1e-7, f64::NEG_INFINITY])
            .with(7, Map::new().with("on", true).with("none", Value::Nil).with("{}", Map::new()))
            .with("listed", vec![Map::new().with("a b", -1)]);
        assert_eq!(parse_yaml(&to_yaml(&map).unwrap()).unwrap(), map.into());
        assert!(to_yaml(&Map::new().with("a", Value::Bytes(vec![0xff]))).is_err());
    }
}
