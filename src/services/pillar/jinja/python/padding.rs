//! Widths, signs and digits, which `%` and `format` lay out alike.

use salt_proto::python::with_signed_exponent;

use super::super::error::{Result, invalid, unsupported};
use super::super::guard::Taint;
use super::super::text::{Text, add_taint};
use super::{float_repr, repeat};

/// More digits than any float has.
const MAX_PRECISION: usize = 1100;

#[derive(Default)]
pub(super) struct Layout {
    pub(super) fill: Option<char>,
    /// `<`, `>`, `^`, or `=` to pad between the sign and the digits.
    pub(super) align: Option<char>,
    /// What a number that is not negative starts with.
    pub(super) sign: Option<char>,
    pub(super) is_alternate: bool,
    pub(super) width: usize,
    pub(super) grouping: Option<char>,
    pub(super) precision: Option<usize>,
}

/// Takes the digits off the start of `text`.
pub(super) fn take_number(text: &mut &str) -> Option<usize> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = std::mem::replace(text, rest).strip_suffix(rest)?;
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

/// Takes the first character off `text`, if it is one of these.
pub(super) fn take_one_of(text: &mut &str, wanted: &str) -> Option<char> {
    let first = text.chars().next().filter(|first| wanted.contains(*first))?;
    *text = text.strip_prefix(first)?;
    Some(first)
}

/// The character with this code. It is fully tainted, because the code may be a minion's.
pub(super) fn character(code: i128) -> Result<Text> {
    let c = u32::try_from(code).ok().filter(|code| *code <= char::MAX.into());
    let c = char::from_u32(c.ok_or_else(|| invalid("no character has this code"))?);
    let c = c.ok_or_else(|| unsupported("a surrogate"))?;
    add_taint(Taint::EVERYTHING);
    Ok(Text::new(c.encode_utf8(&mut [0; 4])))
}

impl Layout {
    fn pad(&self, prefix: &str, body: &str, default_align: char) -> Result<Text> {
        let missing = self.width.saturating_sub(prefix.len() + body.chars().count());
        let fill = |count| repeat(self.fill.unwrap_or(' ').encode_utf8(&mut [0; 4]), count);
        let (before, between) = match self.align.unwrap_or(default_align) {
            '<' => (0, 0),
            '^' => (missing / 2, 0),
            '=' => (0, missing),
            _ => (missing, 0),
        };
        let after = fill(missing - before - between)?;
        Ok(Text::new(&[&fill(before)?, prefix, &fill(between)?, body, &after].concat()))
    }

    pub(super) fn string(&self, text: &Text, default_align: char) -> Result<Text> {
        if self.width == 0 && self.precision.is_none() {
            return Ok(text.clone());
        }
        let kept: String = text.read().chars().take(self.precision.unwrap_or(usize::MAX)).collect();
        self.pad("", &kept, default_align)
    }

    /// `kind` is `d`, `b`, `o`, `x` or `X`. The precision is the least number of digits.
    pub(super) fn integer(&self, number: i128, kind: char) -> Result<Text> {
        let size = number.unsigned_abs();
        let (prefix, digits) = match kind {
            'b' => ("0b", format!("{size:b}")),
            'o' => ("0o", format!("{size:o}")),
            'x' => ("0x", format!("{size:x}")),
            'X' => ("0X", format!("{size:X}")),
            _ => ("", size.to_string()),
        };
        let zeros = repeat("0", self.precision.unwrap_or(0).saturating_sub(digits.len()))?;
        let digits = self.grouped(&(zeros + &digits), if kind == 'd' { 3 } else { 4 })?;
        self.signed(number < 0, if self.is_alternate { prefix } else { "" }, &digits)
    }

    /// `kind` is one of `eEfFgG%`, or absent for Python's usual spelling.
    pub(super) fn float(&self, number: f64, kind: Option<char>) -> Result<Text> {
        if self.is_alternate || self.precision.is_some_and(|digits| digits > MAX_PRECISION) {
            return Err(unsupported("this format for a float"));
        }
        let size = number.abs() * if kind == Some('%') { 100.0 } else { 1.0 };
        let precision = self.precision.unwrap_or(6);
        let mut text = match kind.map(|kind| kind.to_ascii_lowercase()) {
            _ if !size.is_finite() => float_repr(size),
            None if self.precision.is_none() => float_repr(size),
            Some('e') => with_signed_exponent(format!("{size:.precision$e}")),
            Some('f' | '%') => format!("{size:.precision$}"),
            kind => general(size, precision.max(1), kind.is_none()),
        };
        if kind.is_some_and(|kind| kind.is_ascii_uppercase()) {
            text.make_ascii_uppercase();
        }
        text.extend(kind.filter(|kind| *kind == '%'));
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let whole = self.grouped(text.strip_suffix(rest).unwrap_or_default(), 3)?;
        self.signed(number.is_sign_negative() && !number.is_nan(), "", &(whole + rest))
    }

    fn signed(&self, is_negative: bool, prefix: &str, digits: &str) -> Result<Text> {
        let sign = if is_negative { Some('-') } else { self.sign };
        self.pad(&sign.into_iter().chain(prefix.chars()).collect::<String>(), digits, '>')
    }

    fn grouped(&self, digits: &str, size: usize) -> Result<String> {
        let Some(separator) = self.grouping else { return Ok(digits.to_owned()) };
        if self.fill == Some('0') && self.align == Some('=') {
            return Err(unsupported("padding grouped digits with zeros"));
        }
        let mut grouped = String::new();
        for (index, digit) in digits.chars().enumerate() {
            grouped.extend(
                (index > 0 && (digits.len() - index).is_multiple_of(size)).then_some(separator),
            );
            grouped.push(digit);
        }
        Ok(grouped)
    }
}

/// The format `g`: so many significant digits, with an exponent only if it is needed.
fn general(size: f64, digits: usize, keeps_point: bool) -> String {
    let trimmed = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let scientific = format!("{size:.*e}", digits - 1);
    let (mantissa, power) = scientific.split_once('e').unwrap_or_default();
    let power: i64 = power.parse().unwrap_or(0);
    if power < -4 || power >= digits as i64 - i64::from(keeps_point) {
        return format!("{}e{power:+03}", trimmed(mantissa));
    }
    let text = trimmed(&format!("{size:.*}", (digits as i64 - 1 - power) as usize));
    if keeps_point && !text.contains('.') { text + ".0" } else { text }
}
