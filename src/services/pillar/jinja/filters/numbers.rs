//! Filters that give or take numbers.

use super::super::error::{Result, invalid, unsupported};
use super::super::python::{Args, Operator, Optional, Value, parse_float, parse_int, too_large};
use super::table::Table;

/// With more digits than these, rounding changes no float.
const MAX_DIGITS: i64 = 323;

pub(super) const FILTERS: Table = &[
    ("abs", |value, args| match args.none().map(|()| &value)? {
        Value::Float(number) => Ok(Value::Float(number.abs())),
        _ => value.truncated()?.checked_abs().map(Value::Int).ok_or_else(too_large),
    }),
    ("int", int),
    ("float", |value, args| {
        let [default] = args.optional(["default"])?;
        Ok(value.to_float()?.map(Value::Float).or(default).unwrap_or(Value::Float(0.0)))
    }),
    ("round", round),
    ("filesizeformat", file_size),
    ("to_num", to_number),
    ("str_to_num", to_number),
];

fn int(value: Value, args: Args) -> Result<Value> {
    let [default, base] = args.optional(["default", "base"])?;
    let exact = match (&value, base.map_or(Some(10), |base| base.as_int())) {
        (Value::Str(text), Some(base)) => parse_int(text.peek(), base.try_into().unwrap_or(1))?,
        _ => value.as_int(),
    };
    match (exact, value.to_float()?) {
        (Some(number), _) => Ok(Value::Int(number)),
        (_, Some(number))
            if number.is_finite() || (number.is_infinite() && value.text().is_err()) =>
        {
            Value::Float(number).truncated().map(Value::Int)
        }
        _ => Ok(default.unwrap_or(Value::Int(0))),
    }
}

fn to_number(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    let Value::Str(text) = &value else { return value.truncated().map(Value::Int) };
    Ok(match parse_int(text.peek(), 10)? {
        Some(number) => Value::Int(number),
        None => parse_float(text.peek())?.map_or(value, Value::Float),
    })
}

fn round(value: Value, args: Args) -> Result<Value> {
    let [precision, method] = args.optional(["precision", "method"])?;
    let number = value.as_float().ok_or_else(|| value.is_not("a number"))?;
    let precision = precision.or(Some(Value::Int(0)));
    let direction: fn(f64) -> f64 = match method.as_ref().map_or(Ok("common"), Value::read)? {
        "common" => return round_to_even(&value, precision.given().map(Value::index).transpose()?),
        "ceil" => f64::ceil,
        "floor" => f64::floor,
        _ => return Err(invalid("the method must be `common`, `ceil` or `floor`")),
    };
    let scale = Operator::Power.apply(&Value::Int(10), &precision.unwrap_or_default())?;
    let whole = match Operator::Multiply.apply(&value, &scale)? {
        Value::Float(scaled) if number.is_finite() => Value::Float(direction(scaled)),
        other => other,
    };
    Operator::Divide.apply(&Value::Int(whole.truncated()?), &scale)
}

fn round_to_even(value: &Value, digits: Option<i64>) -> Result<Value> {
    match (value, digits) {
        (Value::Float(number), None) => {
            Value::Float(number.round_ties_even()).truncated().map(Value::Int)
        }
        (Value::Float(number), Some(digits @ 0..=MAX_DIGITS)) => {
            let rounded = format!("{number:.*}", digits as usize).parse();
            rounded.map(Value::Float).map_err(invalid)
        }
        (Value::Float(_), Some(_)) => Err(unsupported("this precision for a float")),
        (_, None | Some(0..)) => value.truncated().map(Value::Int),
        (_, Some(digits)) => {
            let unit =
                digits.unsigned_abs().try_into().ok().and_then(|power| 10_i128.checked_pow(power));
            let (number, unit) = (value.truncated()?, unit.ok_or_else(too_large)?);
            let (units, rest) = (number.div_euclid(unit), number.rem_euclid(unit));
            let goes_up = rest > unit / 2 || (rest == unit / 2 && units % 2 != 0);
            (units + i128::from(goes_up)).checked_mul(unit).map(Value::Int).ok_or_else(too_large)
        }
    }
}

fn file_size(value: Value, args: Args) -> Result<Value> {
    let [binary] = args.optional(["binary"])?;
    let bytes = value.to_float()?.filter(|bytes| bytes.is_finite());
    let bytes = bytes.ok_or_else(|| value.is_not("a size"))?;
    let (base, prefixes, unit) =
        if binary.flag(false)? { (1024.0, "KMGTPEZY", "iB") } else { (1000.0, "kMGTPEZY", "B") };
    if bytes < base {
        let whole = Value::Float(bytes).truncated()?;
        return Ok(if bytes == 1.0 { "1 Byte".into() } else { format!("{whole} Bytes").into() });
    }
    let mut limits = prefixes.chars().zip((2..).map(|power| f64::powi(base, power)));
    let (prefix, limit) =
        limits.find(|&(prefix, limit)| bytes < limit || prefix == 'Y').unwrap_or_default();
    Ok(format!("{:.1} {prefix}{unit}", base * bytes / limit).into())
}
