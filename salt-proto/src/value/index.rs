//! `value["key"]` and `value[0]`.

use std::ops::Index;

use super::{Map, Value};

static NIL: Value = Value::Nil;

/// Gives [`Nil`](Value::Nil) if there is no such entry.
impl Index<&str> for Map {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(&NIL)
    }
}

/// Gives [`Nil`](Value::Nil) if this is not a map, or has no such entry.
impl Index<&str> for Value {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(&NIL)
    }
}

/// Gives [`Nil`](Value::Nil) if this is not a list, or is too short.
impl Index<usize> for Value {
    type Output = Self;

    fn index(&self, index: usize) -> &Self {
        self.as_list().and_then(|items| items.get(index)).unwrap_or(&NIL)
    }
}
