//! Which keys of a map are the same key.

use std::collections::HashMap;

use super::Value;

/// Up to this many entries, comparing every pair of keys is faster than hashing them.
const MAX_PAIRWISE: usize = 16;

/// A key as a Python dictionary compares it, except that all NaNs are one key.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Key<'a> {
    Nil,
    Integer(i128),
    Float(u64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Ext(i8, &'a [u8]),
}

impl<'a> Key<'a> {
    /// `None` for a list or a map. Hashing those would cost their size again at every level.
    #[inline]
    pub(super) fn of(value: &'a Value) -> Option<Self> {
        Some(match value {
            Value::String(text) => Self::Text(text),
            Value::Nil => Self::Nil,
            Value::Bool(flag) => Self::Integer((*flag).into()),
            Value::Int(number) => Self::Integer((*number).into()),
            Value::UInt(number) => Self::Integer((*number).into()),
            Value::Float(number) if number.fract() == 0.0 && number.abs() < 1e20 => {
                Self::Integer(*number as i128)
            }
            Value::Float(number) if number.is_nan() => Self::Float(f64::NAN.to_bits()),
            Value::Float(number) => Self::Float(number.to_bits()),
            Value::Bytes(bytes) => Self::Bytes(bytes),
            Value::Ext(code, data) => Self::Ext(*code, data),
            Value::List(_) | Value::Map(_) => return None,
        })
    }
}

/// Leaves each key once, at its first position and with its last value. Takes linear time.
pub(super) fn drop_repeated_keys(entries: &mut Vec<(Value, Value)>) {
    let keys = entries.iter().enumerate().filter_map(|(at, (key, _))| Some((at, Key::of(key)?)));
    let mut first_positions = HashMap::new();
    // The position of each repeat, with that of the first entry that has its key.
    let mut repeats = Vec::new();
    for (at, key) in keys {
        let first = if entries.len() <= MAX_PAIRWISE {
            let is_same =
                |(earlier, _): &(Value, Value)| Key::of(earlier).is_some_and(|it| it == key);
            entries.iter().take(at).position(is_same).unwrap_or(at)
        } else {
            *first_positions.entry(key).or_insert(at)
        };
        if first != at {
            repeats.push((at, first));
        }
    }
    if repeats.is_empty() {
        return;
    }
    for &(at, first) in &repeats {
        if let Ok([(_, later), (_, kept)]) = entries.get_disjoint_mut([at, first]) {
            *kept = std::mem::take(later);
        }
    }
    let (mut repeats, mut positions) = (repeats.into_iter().map(|(at, _)| at).peekable(), 0..);
    entries.retain(|_| positions.next().is_some_and(|at| repeats.next_if_eq(&at).is_none()));
    entries.shrink_to_fit();
}
