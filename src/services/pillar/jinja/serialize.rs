//! JSON and YAML, laid out as Python lays them out. No text in them can end a line.

use std::fmt::Write;

use salt_proto::{Map, Value};

use crate::config::parse_yaml;

/// A string in double quotes that JSON and YAML read alike, but for the surrogates of `ascii`.
fn json_string(text: &str, ascii: bool) -> String {
    quote(text, |c, quoted| {
        let is_special = c.is_control()
            || matches!(
                c,
                '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fdd0}'
                    ..='\u{fdef}' | '\u{fffe}' | '\u{ffff}'
            );
        if !ascii && !is_special {
            return quoted.push(c);
        }
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _ = write!(quoted, "\\u{unit:04x}");
        }
    })
}

pub(super) fn double_quoted(text: &str) -> String {
    quote(text, |c, quoted| {
        let _ = match u32::from(c) {
            code @ ..=0xff => write!(quoted, "\\x{code:02X}"),
            code @ ..=0xffff => write!(quoted, "\\u{code:04X}"),
            code => write!(quoted, "\\U{code:08X}"),
        };
    })
}

fn quote(text: &str, escape: impl Fn(char, &mut String)) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            ' '..='~' => quoted.push(c),
            _ => escape(c, &mut quoted),
        }
    }
    quoted + "\""
}

fn entries(map: &Map, sort_keys: bool) -> Vec<(&Value, &Value)> {
    let mut entries: Vec<_> = map.iter().collect();
    if sort_keys {
        entries.sort_by_key(|(key, _)| (key.as_i64(), key.as_str()));
    }
    entries
}

#[derive(Clone, Copy)]
pub(super) struct Json {
    pub(super) sort_keys: bool,
    pub(super) indent: Option<usize>,
    pub(super) ascii: bool,
}

impl Json {
    pub(super) fn text(self, value: &Value) -> String {
        let (items, open, close): (Vec<_>, _, _) = match value {
            Value::String(text) => return json_string(text, self.ascii),
            Value::List(items) => (items.iter().map(|item| self.text(item)).collect(), '[', ']'),
            Value::Map(map) => {
                let entry = |(key, item): (&Value, _)| {
                    let key = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
                    format!("{}: {}", json_string(&key, self.ascii), self.text(item))
                };
                (entries(map, self.sort_keys).into_iter().map(entry).collect(), '{', '}')
            }
            scalar => return scalar.to_string(),
        };
        match self.indent.filter(|_| !items.is_empty()) {
            Some(width) => {
                let lines = format!("\n{}", items.join(",\n"));
                format!("{open}{}\n{close}", lines.replace('\n', &format!("\n{:width$}", "")))
            }
            None => format!("{open}{}{close}", items.join(", ")),
        }
    }
}

/// YAML on one line.
pub(super) fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::List(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Map(map) => {
            let entry = |(key, item)| format!("{}: {}", flow(key), flow(item));
            format!(
                "{{{}}}",
                entries(map, true).into_iter().map(entry).collect::<Vec<_>>().join(", ")
            )
        }
        Value::Float(number) if number.is_nan() => ".nan".into(),
        Value::Float(number) if number.is_infinite() => number.to_string().replace("inf", ".inf"),
        // YAML 1.1 takes `1e20` for text.
        Value::Float(number) if number.fract() == 0.0 => format!("{number:.1}"),
        Value::Float(number) => number.to_string(),
        other => other.to_string(),
    }
}

/// YAML with one entry a line.
pub(super) fn block(value: &Value) -> String {
    let indented = |value: &Value| block(value).replace('\n', "\n  ");
    let lines: Vec<_> = match value {
        Value::List(items) => items.iter().map(|item| format!("- {}", indented(item))).collect(),
        Value::Map(map) => {
            let entry = |(key, item): (_, &Value)| match item {
                Value::List(items) if !items.is_empty() => {
                    format!("{}:\n{}", flow(key), block(item))
                }
                Value::Map(map) if !map.is_empty() => {
                    format!("{}:\n  {}", flow(key), indented(item))
                }
                _ => format!("{}: {}", flow(key), flow(item)),
            };
            entries(map, true).into_iter().map(entry).collect()
        }
        _ => Vec::new(),
    };
    if lines.is_empty() { flow(value) } else { lines.join("\n") }
}

fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || "/_".contains(c))
        && !text.ends_with(' ')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " -_./+()=@%$^~;".contains(c))
        && parse_yaml(text).is_ok_and(|read| read.as_str() == Some(text));
    if is_plain {
        text.to_owned()
    } else if text.chars().all(|c| matches!(c, ' '..='~') && !matches!(c, '\'' | '\\')) {
        format!("'{text}'")
    } else {
        double_quoted(text)
    }
}
