//! What can follow `is`.

use super::super::error::{Result, unsupported};
use super::super::python::{Args, Comparison, Operator, SeqKind, Value, string_method};

/// A test without arguments.
type Property = fn(&Value) -> Result<bool>;
/// A test with one.
type Relation = fn(&Value, &Value) -> Result<bool>;

pub(super) fn property(name: &str) -> Option<Property> {
    Some(match name {
        "defined" => |value| Ok(!value.is_undefined()),
        "undefined" => |value| Ok(value.is_undefined()),
        "none" => |value| Ok(value.is_none()),
        "boolean" => |value| Ok(matches!(value, Value::Bool(_))),
        "true" => |value| Ok(matches!(value, Value::Bool(true))),
        "false" => |value| Ok(matches!(value, Value::Bool(false))),
        "integer" => |value| Ok(matches!(value, Value::Int(_))),
        "float" => |value| Ok(matches!(value, Value::Float(_))),
        "number" => |value| Ok(value.as_float().is_some()),
        "string" => |value| Ok(matches!(value, Value::Str(_))),
        "list" => |value| Ok(value.as_list().is_some()),
        "mapping" => |value| match value {
            Value::Object(object) => Ok(object.is_mapping()),
            _ => Ok(matches!(value, Value::Dict(_))),
        },
        "sequence" => is_sequence,
        "iterable" => Value::is_iterable,
        "callable" => |value| match value {
            Value::Object(object) => Ok(object.is_callable()),
            _ => Ok(value.is_undefined()),
        },
        "escaped" => |value| match value {
            Value::Object(object) => Err(object.refuse("testing")),
            _ => Ok(matches!(value, Value::Str(text) if text.is_markup)),
        },
        "lower" => |value| string_method(&value.to_text()?, "islower", Args::default())?.is_true(),
        "upper" => |value| string_method(&value.to_text()?, "isupper", Args::default())?.is_true(),
        "even" => |value| leaves(value, &Value::Int(2), 0),
        "odd" => |value| leaves(value, &Value::Int(2), 1),
        _ => return None,
    })
}

/// A test with one argument, and that argument's name.
pub(super) fn relation(name: &str) -> Option<(&'static str, Relation)> {
    Some(match name {
        "equalto" => ("other", Value::equals),
        "==" | "eq" => ("", Value::equals),
        "!=" | "ne" => ("", |a, b| Comparison::NotEqual.holds(a, b)),
        "<" | "lt" | "lessthan" => ("", |a, b| Comparison::Less.holds(a, b)),
        "<=" | "le" => ("", |a, b| Comparison::LessOrEqual.holds(a, b)),
        ">" | "gt" | "greaterthan" => ("", |a, b| Comparison::Greater.holds(a, b)),
        ">=" | "ge" => ("", |a, b| Comparison::GreaterOrEqual.holds(a, b)),
        "in" => ("seq", |item, items| items.contains(item)),
        "divisibleby" => ("num", |value, divisor| leaves(value, divisor, 0)),
        "sameas" => ("other", is_same),
        _ => return None,
    })
}

fn is_sequence(value: &Value) -> Result<bool> {
    match value {
        Value::Undefined(_) => Ok(value.usable().is_ok()),
        Value::Seq(seq) => Ok(seq.kind != SeqKind::Set),
        Value::Object(object) => Err(object.refuse("testing")),
        _ => Ok(matches!(value, Value::Str(_) | Value::Dict(_))),
    }
}

fn leaves(value: &Value, divisor: &Value, remainder: i128) -> Result<bool> {
    Operator::Modulo.apply(value, divisor)?.equals(&Value::Int(remainder))
}

fn is_same(a: &Value, b: &Value) -> Result<bool> {
    match (a, b) {
        (Value::None, Value::None) => Ok(true),
        (Value::Bool(a), Value::Bool(b)) => Ok(a == b),
        (Value::Int(a @ -5..=256), Value::Int(b)) => Ok(a == b),
        _ if a.is_same_object(b) => Ok(true),
        _ if a.type_name() != b.type_name() || a.as_list().is_some() || a.dict().is_ok() => {
            Ok(false)
        }
        // Whether two equal values are the same object is an implementation detail of Python.
        _ if a.equals(b)? => Err(unsupported("testing equal values for identity")),
        _ => Ok(false),
    }
}
