use std::fmt::Write;

use super::Value;

impl Value {
    /// One line of JSON, with control characters escaped.
    ///
    /// What JSON lacks is approximated: bytes and keys become text, and numbers that are not finite
    /// become `null`.
    pub fn to_json(&self) -> String {
        let mut json = String::new();
        self.write_json(&mut json);
        json
    }

    fn write_json(&self, json: &mut String) {
        match self {
            Self::Float(number) if !number.is_finite() => json.push_str("null"),
            Self::String(text) => quote(text, json),
            Self::Bytes(bytes) | Self::Ext(_, bytes) => {
                quote(&String::from_utf8_lossy(bytes), json)
            }
            Self::List(items) => {
                json.push('[');
                for (index, item) in items.iter().enumerate() {
                    json.push_str(if index == 0 { "" } else { "," });
                    item.write_json(json);
                }
                json.push(']');
            }
            Self::Map(map) => {
                json.push('{');
                for (index, (key, value)) in map.iter().enumerate() {
                    json.push_str(if index == 0 { "" } else { "," });
                    match key {
                        Self::String(_) | Self::Bytes(_) | Self::Ext(..) => key.write_json(json),
                        // Writing the key as JSON would double the escapes at each level of keys within keys.
                        other => quote(&other.to_string(), json),
                    }
                    json.push(':');
                    value.write_json(json);
                }
                json.push('}');
            }
            scalar => _ = write!(json, "{scalar}"),
        }
    }
}

fn quote(text: &str, json: &mut String) {
    json.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => json.extend(['\\', character]),
            '\n' => json.push_str("\\n"),
            _ if character.is_control() => _ = write!(json, "\\u{:04x}", u32::from(character)),
            _ => json.push(character),
        }
    }
    json.push('"');
}
