//! How Salt's YAML decides the type of an unquoted scalar. It follows YAML 1.1, except that `0644`
//! is decimal.
//!
//! Targets, documents and command-line arguments all type their words by these rules.

use crate::Value;

/// The type of an unquoted word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plain {
    /// `null`, `~` or nothing.
    Null,
    /// `yes`, `Off` and the like.
    Bool(bool),
    /// It has the form of an integer, which [`int`] reads.
    Int,
    /// It has the form of a float, which [`float`] reads.
    Float,
    /// Anything else.
    Text,
}

impl Plain {
    /// Resolves a word.
    pub fn of(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
                Self::Bool(true)
            }
            "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
                Self::Bool(false)
            }
            _ if is_int(text) => Self::Int,
            _ if is_float(text) => Self::Float,
            _ => Self::Text,
        }
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn is_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c == '_' || c.is_digit(radix))
}

/// Digits, then any number of base-60 digits: `190:20:30`.
fn is_whole(text: &str) -> bool {
    let mut groups = text.split(':');
    text.starts_with(|c: char| c.is_ascii_digit())
        && groups.next().is_some_and(|first| is_digits(first, 10))
        && groups
            .all(|group| matches!(group.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']))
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

/// The integer that the text spells, as Salt reads it. One beyond 64 bits becomes its decimal digits.
pub fn int(text: &str) -> Option<Value> {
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
            .try_fold(0_i128, |sum, group| sum.checked_mul(60)?.checked_add(group.parse().ok()?))?,
    };
    let number = if negative { magnitude.checked_neg()? } else { magnitude };
    let small = i64::try_from(number).map(Value::Int).or(u64::try_from(number).map(Value::UInt));
    Some(small.unwrap_or_else(|_| number.to_string().into()))
}

/// The float that the text spells.
pub fn float(text: &str) -> Option<f64> {
    let text = text.replace('_', "").to_ascii_lowercase();
    let (negative, digits) = split_sign(&text);
    let magnitude = match digits {
        ".inf" => f64::INFINITY,
        ".nan" => f64::NAN,
        // Summed from the right, to round as Python does.
        _ => {
            let groups =
                digits.rsplit(':').zip(std::iter::successors(Some(1.0), |b| Some(b * 60.0)));
            groups
                .map(|(group, base)| Some(group.trim().parse::<f64>().ok()? * base))
                .sum::<Option<_>>()?
        }
    };
    Some(if negative { -magnitude } else { magnitude })
}
