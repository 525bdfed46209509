//! Reading values as loosely as Salt does.

use salt_proto::Value;

/// Python's truth: anything but null, false, zero and empty.
pub(crate) fn is_set(value: &Value) -> bool {
    match value {
        Value::Nil => false,
        Value::Bool(flag) => *flag,
        Value::String(text) => !text.is_empty(),
        Value::List(items) => !items.is_empty(),
        Value::Map(map) => !map.is_empty(),
        other => other.as_f64() != Some(0.0),
    }
}

/// The items of a list, or a value that was written alone.
pub(crate) fn one_or_more(value: &Value) -> &[Value] {
    value.as_list().unwrap_or(std::slice::from_ref(value))
}

/// An option's list of texts, which may be written as one alone or left empty.
pub(crate) fn texts(value: Value) -> Option<Vec<String>> {
    match value {
        Value::Nil => Some(Vec::new()),
        list @ Value::List(_) => list.decode().ok(),
        one => one.decode().ok().map(|text| vec![text]),
    }
}
