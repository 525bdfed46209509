//! Which type a scalar has, and its value.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use salt_proto::Value;
use salt_proto::scalar::{Plain, float, int};

use super::YamlError;

/// Python ignores the spare bits of the last digit.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Null,
    Bool,
    Int,
    Float,
    Text,
    Binary,
    /// `<<`, valid only as a key.
    Merge,
    /// `=`, valid only as a key.
    Equals,
}

impl Type {
    pub(super) fn of_plain(text: &str) -> Self {
        match text {
            "<<" => Self::Merge,
            "=" => Self::Equals,
            _ => match Plain::of(text) {
                Plain::Null => Self::Null,
                Plain::Bool(_) => Self::Bool,
                Plain::Int => Self::Int,
                Plain::Float => Self::Float,
                Plain::Text => Self::Text,
            },
        }
    }

    pub(super) fn of_tag(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("!!")? {
            "null" => Self::Null,
            "bool" => Self::Bool,
            "int" => Self::Int,
            "float" => Self::Float,
            "str" | "timestamp" | "python/unicode" => Self::Text,
            "binary" => Self::Binary,
            "merge" => Self::Merge,
            _ => return None,
        })
    }

    pub(super) fn parse(self, text: &str, line: usize) -> Result<Value, YamlError> {
        let value = match self {
            Self::Null => Ok(Value::Nil),
            Self::Bool => match Plain::of(&text.to_ascii_lowercase()) {
                Plain::Bool(flag) => Ok(flag.into()),
                _ => Err("not a valid boolean"),
            },
            Self::Int => match int(text.trim()) {
                // A long, well-formed integer can only have failed for its size.
                None if Plain::of(text) == Plain::Int
                    && text.bytes().filter(u8::is_ascii_hexdigit).count() > 20 =>
                {
                    let cause =
                        "an integer beyond 127 bits must be decimal; quote it if it is text";
                    return Err(YamlError::unsupported(line, cause));
                }
                number => number.ok_or("a malformed integer; quote it if it is text"),
            },
            Self::Float => float(text.trim()).map(Value::Float).ok_or("not a valid number"),
            Self::Text => Ok(text.into()),
            Self::Binary => {
                let digits = text.replace(|c: char| c.is_ascii_whitespace() || c == '=', "");
                BASE64.decode(digits).map(Value::Bytes).map_err(|_| "not valid base64")
            }
            Self::Merge | Self::Equals => Err("a lone = or << needs quotes"),
        };
        value.map_err(|cause| YamlError::new(line, cause))
    }
}
