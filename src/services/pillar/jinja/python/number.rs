//! Reading, writing and comparing numbers.

use std::cmp::Ordering;

use super::super::error::{Result, invalid, too_large, unsupported};
use super::value::exact_int;
use super::{Value, is_space};

/// `None` unless both are numbers, and `Some(None)` for NaN.
pub(super) fn compare_numbers(left: &Value, right: &Value) -> Option<Option<Ordering>> {
    let exact = |value: &Value| value.as_int().or_else(|| exact_int(value.as_float()?));
    match (exact(left), exact(right)) {
        (Some(left), Some(right)) => Some(Some(left.cmp(&right))),
        _ => Some(left.as_float()?.partial_cmp(&right.as_float()?)),
    }
}

/// The text without its spaces, and without the single underscores that may separate its digits.
fn bare_number(text: &str, radix: u32) -> Result<Option<String>> {
    if text.contains(|c: char| !c.is_ascii() && c.is_numeric()) {
        return Err(unsupported("a number with digits other than 0 to 9"));
    }
    let text = text.trim_matches(|c| is_space(c) && !matches!(c, '\x1c'..='\x1f'));
    let is_digit = |c: char| c.is_digit(radix);
    let parts_digits = |(at, _)| {
        text.split_at_checked(at).is_some_and(|(before, after): (&str, &str)| {
            before.ends_with(is_digit) && after.chars().nth(1).is_some_and(is_digit)
        })
    };
    Ok(text
        .match_indices('_')
        .all(parts_digits)
        .then(|| text.replace('_', "").to_ascii_lowercase()))
}

/// `int(text, base)`, or `None` where Python raises `ValueError`.
pub(crate) fn parse_int(text: &str, base: u32) -> Result<Option<i128>> {
    let Some(text) = bare_number(text, 36)? else { return Ok(None) };
    let digits = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find_map(|(prefix, radix)| {
        Some((digits.strip_prefix(prefix).filter(|_| base == 0 || base == radix)?, radix))
    });
    let (digits, radix) = match (prefixed, base) {
        (Some(prefixed), _) => prefixed,
        (None, 0) if digits.starts_with('0') && digits.contains(|c| c != '0') => return Ok(None),
        (None, 0) => (digits, 10),
        (None, 2..=36) => (digits, base),
        (None, _) => return Ok(None),
    };
    if digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
        return Ok(None);
    }
    let number = i128::from_str_radix(digits, radix).map_err(|_| too_large())?;
    Ok(Some(if text.starts_with('-') { -number } else { number }))
}

/// `float(text)`, or `None` where Python raises `ValueError`.
pub(crate) fn parse_float(text: &str) -> Result<Option<f64>> {
    Ok(bare_number(text, 10)?.and_then(|text| text.parse().ok()))
}

impl Value {
    /// `int(number)`.
    pub(crate) fn truncated(&self) -> Result<i128> {
        match self {
            Self::Float(number) if !number.is_finite() => Err(invalid("the number is not finite")),
            Self::Float(number) => exact_int(number.trunc()).ok_or_else(too_large),
            _ => self.as_int().ok_or_else(|| self.is_not("a number")),
        }
    }

    /// `float(value)`, or `None` where Python raises `TypeError` or `ValueError`.
    pub(crate) fn to_float(&self) -> Result<Option<f64>> {
        match self.defined()? {
            Self::Str(text) => parse_float(text.peek()),
            _ => Ok(self.as_float()),
        }
    }
}
