//! What a minion can send that a stock master cannot unpack.

use salt_proto::Value;

/// Whether unpacking this could raise in Python: no list or map can be a key there, and Salt parses
/// the content of extension types. Whatever shares a message or a link with it would fail too.
pub(super) fn may_break_salt(value: &Value) -> bool {
    match value {
        Value::Ext(..) => true,
        Value::List(items) => items.iter().any(may_break_salt),
        Value::Map(map) => map.iter().any(|(key, value)| {
            matches!(key, Value::List(_) | Value::Map(_) | Value::Ext(..)) || may_break_salt(value)
        }),
        _ => false,
    }
}
