//! Which type a scalar has, and its value.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use salt_proto::Value;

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
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Self::Bool,
            "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Self::Bool,
            "<<" => Self::Merge,
            "=" => Self::Equals,
            _ if is_int(text) => Self::Int,
            _ if is_float(text) => Self::Float,
            _ => Self::Text,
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
            Self::Bool => match text.to_ascii_lowercase().as_str() {
                "yes" | "true" | "on" => Ok(true.into()),
                "no" | "false" | "off" => Ok(false.into()),
                _ => Err("not a valid boolean"),
            },
            Self::Int => match int(text.trim()) {
                // Only its size can be wrong with a long and well-formed one.
                None if is_int(text) && text.bytes().filter(u8::is_ascii_hexdigit).count() > 20 => {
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

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn is_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c == '_' || c.is_digit(radix))
}

/// Digits, then any number of base-60 places: `190:20:30`.
fn is_whole(text: &str) -> bool {
    let mut places = text.split(':');
    text.starts_with(|c: char| c.is_ascii_digit())
        && places.next().is_some_and(|first| is_digits(first, 10))
        && places
            .all(|place| matches!(place.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']))
}

fn is_int(text: &str) -> bool {
    let (_, text) = split_sign(text);
    match text.split_at_checked(2) {
        Some(("0b", digits)) => !digits.is_empty() && is_digits(digits, 2),
        Some(("0x", digits)) => !digits.is_empty() && is_digits(digits, 16),
        _ if text.starts_with('0') => is_digits(text, 8),
        _ => is_whole(text),
    }
}

fn is_float(text: &str) -> bool {
    let (_, unsigned) = split_sign(text);
    if matches!(unsigned, ".inf" | ".Inf" | ".INF") || matches!(text, ".nan" | ".NaN" | ".NAN") {
        return true;
    }
    let Some((whole, fraction)) = unsigned.split_once('.') else { return false };
    let fraction = match fraction.split_once(['e', 'E']) {
        None => fraction,
        Some((fraction, exponent)) if is_exponent(exponent) && !whole.contains(':') => fraction,
        Some(_) => return false,
    };
    let is_bare = text.starts_with('.') && fraction.starts_with(|c: char| c.is_ascii_digit());
    is_digits(fraction, 10) && (is_bare || is_whole(whole))
}

fn is_exponent(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or_default();
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn int(text: &str) -> Option<Value> {
    // Salt strips leading zeros so that `0644` is not octal, but misses those after a sign.
    let text = match text.trim_start_matches('0') {
        _ if text.starts_with("0b") || text.starts_with("0x") => text,
        "" if !text.is_empty() => "0",
        stripped => stripped,
    };
    let text = text.replace('_', "");
    let (negative, digits) = split_sign(&text);
    let magnitude = match digits.split_at_checked(2) {
        Some(("0b", digits)) => i128::from_str_radix(digits, 2).ok()?,
        Some(("0x", digits)) => i128::from_str_radix(digits, 16).ok()?,
        _ if digits.starts_with('0') => i128::from_str_radix(digits, 8).ok()?,
        _ if digits.len() > 38 && is_digits(digits, 10) => {
            return Some(text.trim_start_matches('+').into());
        }
        _ => digits
            .split(':')
            .try_fold(0_i128, |sum, place| sum.checked_mul(60)?.checked_add(place.parse().ok()?))?,
    };
    let number = if negative { magnitude.checked_neg()? } else { magnitude };
    // Beyond 64 bits Salt sends an integer as its decimal digits.
    let small = i64::try_from(number).map(Value::Int).or(u64::try_from(number).map(Value::UInt));
    Some(small.unwrap_or_else(|_| number.to_string().into()))
}

fn float(text: &str) -> Option<f64> {
    let text = text.replace('_', "").to_ascii_lowercase();
    let (negative, digits) = split_sign(&text);
    let magnitude = match digits {
        ".inf" => f64::INFINITY,
        ".nan" => f64::NAN,
        // Summed from the right, to round as Python does.
        _ => {
            let places =
                digits.rsplit(':').zip(std::iter::successors(Some(1.0), |b| Some(b * 60.0)));
            places
                .map(|(place, base)| Some(place.trim().parse::<f64>().ok()? * base))
                .sum::<Option<_>>()?
        }
    };
    Some(if negative { -magnitude } else { magnitude })
}
