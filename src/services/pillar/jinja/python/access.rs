//! `a.b`, `a[b]` and `a[b:c]`.

use std::sync::Arc;

use salt_proto::Excerpt;

use super::super::error::{Result, invalid, unsupported};
use super::collections::{find_word, position};
use super::{Function, Key, SeqKind, Value, collections, strings};

/// The attributes of Python's types, of which we have only the methods of strings and collections.
const OF_INTEGERS: &str = "as_integer_ratio bit_count bit_length conjugate denominator from_bytes \
    imag is_integer numerator real to_bytes";
const OF_FLOATS: &str = "as_integer_ratio conjugate fromhex hex imag is_integer real";
const OF_RANGES: &str = "count index start step stop";
const OF_GENERATORS: &str = "close send throw";

/// Python's `getattr`.
pub(crate) fn python_attribute(value: &Value, name: &str) -> Result<Option<Value>> {
    let refused = || Err(unsupported(format!("{} of {}", Excerpt::of(name), value.type_name())));
    let has = |words| find_word(words, name).is_some();
    let method = match value.defined()? {
        _ if name.starts_with("__") && name.ends_with("__") => return refused(),
        Value::Object(object) => return object.attribute(name),
        Value::Str(text) if text.is_markup && has("escape striptags unescape") => return refused(),
        Value::Str(_) => find_word(strings::METHODS, name),
        Value::Dict(dict) => collections::dict_method(dict, name),
        Value::Seq(seq) => match (seq.kind, name) {
            (SeqKind::Group, "grouper") => return Ok(seq.get(0)),
            (SeqKind::Group, "list") => return Ok(seq.get(1)),
            (SeqKind::List, _) => find_word(collections::LIST_METHODS, name),
            (SeqKind::Tuple | SeqKind::Group, _) => find_word("count index", name),
            (SeqKind::Range, _) if !has(OF_RANGES) => None,
            (SeqKind::Range | SeqKind::Set, _) => return refused(),
        },
        Value::Bool(_) | Value::Int(_) if has(OF_INTEGERS) => return refused(),
        Value::Float(_) if has(OF_FLOATS) => return refused(),
        Value::View(..) if has("isdisjoint mapping") => return refused(),
        Value::Generator(_) if has(OF_GENERATORS) || name.starts_with("gi_") => return refused(),
        _ => None,
    };
    Ok(method.map(|method| {
        let receiver = value.clone();
        Function::value(method, move |args| match &receiver {
            Value::Str(text) => strings::call(text, method, args),
            Value::Dict(dict) => collections::call_on_dict(dict, method, args),
            other => collections::call_on_list(other, method, args),
        })
    }))
}

impl Value {
    /// `a.b`: the attribute, or else the item.
    pub(crate) fn attribute(&self, name: &Arc<str>) -> Result<Self> {
        let found = match (python_attribute(self, name)?, self) {
            (None, Self::Dict(dict)) => dict.lookup(&Key::Str(Arc::clone(name))),
            (found, _) => found,
        };
        Ok(found.unwrap_or_else(|| Self::undefined(Some(Arc::clone(name)))))
    }

    /// `a[b]`: the item, or else the attribute.
    pub(crate) fn item(&self, key: &Self) -> Result<Self> {
        let name = if let Self::Str(name) = key { Some(name.shared()) } else { None };
        let found = match (self.python_item(key)?, &name) {
            (None, Some(name)) if !matches!(self, Self::Object(_)) => python_attribute(self, name)?,
            (found, _) => found,
        };
        Ok(found.unwrap_or_else(|| Self::undefined(name)))
    }

    /// Python's `a[b]`, or `None` where that raises `TypeError` or `LookupError`.
    pub(crate) fn python_item(&self, key: &Self) -> Result<Option<Self>> {
        let at = || self.len().map(|length| position(key.as_int()?, length));
        Ok(match self.defined()? {
            Self::Dict(dict) => Key::if_hashable(key)?.and_then(|key| dict.lookup(&key)),
            Self::Seq(seq) if seq.kind != SeqKind::Set => at()?.and_then(|at| seq.get(at)),
            Self::Str(text) => {
                let found = at()?.and_then(|at| text.peek().chars().nth(at));
                found.map(|c| text.part(c.encode_utf8(&mut [0; 4])).into())
            }
            Self::Object(object) => object.item(key)?,
            _ => None,
        })
    }

    pub(crate) fn slice(&self, bounds: &[Self; 3]) -> Result<Self> {
        match self {
            Self::Str(text) => {
                let chars: Vec<_> = text.peek().chars().collect();
                Ok(text.part(&slice(&chars, bounds)?.into_iter().collect::<String>()).into())
            }
            Self::Seq(seq) if seq.kind != SeqKind::Set => {
                let kind = if seq.is_tuple() { SeqKind::Tuple } else { seq.kind };
                Ok(Self::seq(kind, slice(&seq.to_vec()?, bounds)?))
            }
            _ => Err(self.is_not("a list or a string")),
        }
    }
}

fn slice<T: Clone>(items: &[T], [start, stop, stride]: &[Value; 3]) -> Result<Vec<T>> {
    let number = |bound: &Value| (!bound.is_none()).then(|| bound.index()).transpose();
    let (length, stride) = (items.len() as i64, number(stride)?.unwrap_or(1));
    if stride == 0 {
        return Err(invalid("the step of a slice is zero"));
    }
    // Going backwards, a slice runs from its start down to just above its stop.
    let shift = i64::from(stride < 0);
    let index = |bound: Option<i64>, default| {
        let from_start = bound.map(|at| if at < 0 { at + length } else { at });
        from_start.map_or(default, |at| at.saturating_add(shift).clamp(0, length)) as usize
    };
    let (start, stop, step) = (number(start)?, number(stop)?, stride.unsigned_abs());
    let (low, high) = if stride > 0 { (start, stop) } else { (stop, start) };
    let within = items.get(index(low, 0)..index(high, length)).unwrap_or_default().iter().cloned();
    let step = usize::try_from(step).unwrap_or(usize::MAX);
    Ok(if stride > 0 {
        within.step_by(step).collect()
    } else {
        within.rev().step_by(step).collect()
    })
}
