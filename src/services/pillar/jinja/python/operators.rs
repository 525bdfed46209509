//! Arithmetic, and what its operators do with strings and lists.

use super::super::error::{Error, Result, invalid, unsupported};
use super::super::guard::Taint;
use super::super::runtime::reserve;
use super::super::text::{Builder, Text, repeat};
use super::{SeqKind, Value, percent, too_large};

/// A float represents every integer up to this one exactly.
const MAX_EXACT: u128 = 1 << f64::MANTISSA_DIGITS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
    Power,
}

impl Operator {
    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::FloorDivide => "//",
            Self::Modulo => "%",
            Self::Power => "**",
        }
    }

    pub(crate) fn apply(self, left: &Value, right: &Value) -> Result<Value> {
        if let (Self::Modulo, Value::Str(format)) = (self, left) {
            return percent(format, right).map(Value::Str);
        }
        if let (Some(a), Some(b)) = (left.defined()?.as_int(), right.defined()?.as_int()) {
            return self.on_integers(a, b);
        }
        if let (Some(a), Some(b)) = (left.as_float(), right.as_float()) {
            return self.on_floats(a, b).map(Value::Float);
        }
        let is_set = |value: &Value| matches!(value, Value::Seq(seq) if seq.kind == SeqKind::Set);
        match (self, left, right) {
            (Self::Add, Value::Str(a), Value::Str(b)) if a.is_markup || b.is_markup => {
                Ok(join(&Text::default(), &[escape(a)?, escape(b)?])?.markup(true).into())
            }
            (Self::Add, Value::Str(a), Value::Str(b)) => {
                join(&Text::default(), &[a.clone(), b.clone()]).map(Value::Str)
            }
            (Self::Add, Value::Seq(a), Value::Seq(b))
                if let Some(kind) =
                    joinable(left).filter(|kind| Some(*kind) == joinable(right)) =>
            {
                Ok(Value::seq(kind, [a.to_vec()?, b.to_vec()?].concat()))
            }
            (Self::Multiply, Value::Str(text), count)
            | (Self::Multiply, count, Value::Str(text)) => {
                Ok(text.part(&repeat(text.peek(), count.size()?)?).into())
            }
            (Self::Multiply, items, count) | (Self::Multiply, count, items)
                if let Some(kind) = joinable(items) =>
            {
                let items = items.to_vec()?;
                let length = items.len().saturating_mul(count.size()?);
                reserve(length.saturating_mul(size_of::<Value>()))?;
                Ok(Value::seq(kind, items.into_iter().cycle().take(length).collect()))
            }
            (Self::Subtract, Value::View(..), _) | (Self::Subtract, _, Value::View(..)) => {
                Err(unsupported("`-` on a view of a dictionary"))
            }
            (Self::Subtract, ..) if is_set(left) && is_set(right) => {
                Err(unsupported("`-` on sets"))
            }
            _ => Err(invalid(format!(
                "`{}` does not take {} and {}",
                self.symbol(),
                left.type_name(),
                right.type_name()
            ))),
        }
    }

    fn on_integers(self, a: i128, b: i128) -> Result<Value> {
        // Python rounds a quotient down, so a remainder has the sign of the divisor.
        let rounds_down = || Some(a.checked_rem(b)? != 0 && (a < 0) != (b < 0));
        let result = match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide | Self::FloorDivide | Self::Modulo if b == 0 => return Err(by_zero()),
            Self::Divide if a.unsigned_abs().max(b.unsigned_abs()) > MAX_EXACT => None,
            Self::Divide => return Ok(Value::Float(a as f64 / b as f64)),
            Self::FloorDivide => rounds_down().map(|down| a / b - i128::from(down)),
            Self::Modulo => rounds_down().map(|down| a % b + if down { b } else { 0 }),
            Self::Power if b < 0 => return self.on_floats(a as f64, b as f64).map(Value::Float),
            Self::Power => b.try_into().ok().and_then(|power| a.checked_pow(power)),
        };
        result.map(Value::Int).ok_or_else(too_large)
    }

    fn on_floats(self, a: f64, b: f64) -> Result<f64> {
        let remainder = a % b;
        let rounds_down = remainder != 0.0 && (remainder < 0.0) != (b < 0.0);
        Ok(match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide | Self::FloorDivide | Self::Modulo if b == 0.0 => return Err(by_zero()),
            Self::Divide => a / b,
            Self::Modulo if remainder == 0.0 => 0.0_f64.copysign(b),
            Self::Modulo => remainder + if rounds_down { b } else { 0.0 },
            Self::FloorDivide => match (a - remainder) / b - f64::from(rounds_down) {
                0.0 => 0.0_f64.copysign(a / b),
                quotient => quotient.floor() + f64::from(quotient - quotient.floor() > 0.5),
            },
            Self::Power if !a.is_finite() || !b.is_finite() => a.powf(b),
            Self::Power if a == 0.0 && b < 0.0 => return Err(by_zero()),
            Self::Power if a < 0.0 && b.fract() != 0.0 => {
                return Err(unsupported("a complex number"));
            }
            Self::Power if a.powf(b).is_infinite() => {
                return Err(invalid("the power is too large"));
            }
            Self::Power => a.powf(b),
        })
    }
}

fn by_zero() -> Error {
    invalid("division by zero")
}

fn joinable(value: &Value) -> Option<SeqKind> {
    value.as_list().map(|_| SeqKind::List).or(value.as_tuple().map(|_| SeqKind::Tuple))
}

pub(crate) fn join(separator: &Text, pieces: &[Text]) -> Result<Text> {
    let mut joined = Builder::default();
    for (index, piece) in pieces.iter().enumerate() {
        if index > 0 {
            joined.push(separator)?;
        }
        joined.push(piece)?;
    }
    Ok(joined.finish())
}

/// Escapes text for HTML, unless it is `Markup` already.
pub(crate) fn escape(text: &Text) -> Result<Text> {
    const ENTITIES: [(&str, &str); 5] =
        [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("'", "&#39;"), ("\"", "&#34;")];
    if text.is_markup || !text.peek().contains(['&', '<', '>', '\'', '"']) {
        return Ok(text.clone().markup(true));
    }
    reserve(text.peek().len().saturating_mul(5))?;
    let escaped =
        ENTITIES.iter().fold(text.peek().to_owned(), |s, (c, entity)| s.replace(c, entity));
    let added = if text.taint().is_none() { Taint::NONE } else { Taint::of("&#") };
    Ok(Text::tainted(&escaped, text.taint().and(added)).markup(true))
}
