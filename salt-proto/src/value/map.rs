use std::collections::VecDeque;
use std::fmt;

use super::Value;
use super::key::{Key, drop_repeated_keys};

/// A Python dictionary: ordered, with keys of any type.
///
/// ```
/// # use salt_proto::{Map, Value};
/// let grains = Map::new().with("role", "web").with("ports", vec![80, 443]);
/// assert_eq!(grains.get("role").and_then(Value::as_str), Some("web"));
/// ```
///
/// Look-ups scan the entries, which beats hashing for the small maps that Salt sends. To build a
/// large map, collect or [`extend`](Extend::extend) it, which takes linear time.
///
/// As in Python, a key that is given twice keeps its first position and its last value, and `1`,
/// `1.0` and `true` are the same key. Python allows no list or map as a key; here each such key
/// is an entry of its own.
#[derive(Clone, Default)]
pub struct Map(Vec<(Value, Value)>);

impl Map {
    /// An empty map.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// This map with one more entry.
    #[must_use]
    pub fn with(mut self, key: impl Into<Value>, value: impl Into<Value>) -> Self {
        self.insert(key, value);
        self
    }

    /// Sets an entry, and returns the value that it replaced.
    pub fn insert(&mut self, key: impl Into<Value>, value: impl Into<Value>) -> Option<Value> {
        let key = key.into();
        let wanted = Key::of(&key);
        match self.0.iter_mut().find(|(known, _)| wanted.is_some() && Key::of(known) == wanted) {
            Some((_, slot)) => Some(std::mem::replace(slot, value.into())),
            None => {
                self.0.push((key, value.into()));
                None
            }
        }
    }

    /// The value under a text key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.iter().find(|(known, _)| known.as_str() == Some(key)).map(|(_, value)| value)
    }

    /// The value under a text key, to change in place.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.iter_mut().find(|(known, _)| known.as_str() == Some(key)).map(|(_, value)| value)
    }

    /// Takes out the value under a text key, keeping the order of the rest.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let at = self.iter().position(|(known, _)| known.as_str() == Some(key))?;
        Some(self.0.remove(at).1)
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// About how many bytes of memory the entries take.
    pub fn weight(&self) -> usize {
        self.iter().map(|(key, value)| key.weight() + value.weight()).sum()
    }

    /// The entries, in order.
    pub fn iter(&self) -> Entries<'_> {
        Entries(self.0.iter())
    }

    /// The entries, in order, with values to change in place.
    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = (&Value, &mut Value)> {
        self.0.iter_mut().map(|(key, value)| (&*key, value))
    }
}

/// Order does not count, as in Python.
impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        if self.len() != other.len() {
            return false;
        }
        let mut unmatched: VecDeque<_> = other.iter().collect();
        self.iter().all(|(key, value)| {
            let found = unmatched.iter().position(|(known, _)| *known == key);
            found.and_then(|at| unmatched.remove(at)).is_some_and(|(_, known)| known == value)
        })
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<K: Into<Value>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut entries =
            entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        drop_repeated_keys(&mut entries);
        Self(entries)
    }
}

impl<K: Into<Value>, V: Into<Value>> Extend<(K, V)> for Map {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        self.0.extend(entries.into_iter().map(|(key, value)| (key.into(), value.into())));
        drop_repeated_keys(&mut self.0);
    }
}

impl IntoIterator for Map {
    type Item = (Value, Value);
    type IntoIter = IntoEntries;

    fn into_iter(self) -> IntoEntries {
        IntoEntries(self.0.into_iter())
    }
}

impl<'a> IntoIterator for &'a Map {
    type Item = (&'a Value, &'a Value);
    type IntoIter = Entries<'a>;

    fn into_iter(self) -> Entries<'a> {
        self.iter()
    }
}

/// The entries of a [`Map`], borrowed.
#[derive(Clone, Debug)]
pub struct Entries<'a>(std::slice::Iter<'a, (Value, Value)>);

/// The entries of a [`Map`], owned.
#[derive(Clone, Debug)]
pub struct IntoEntries(std::vec::IntoIter<(Value, Value)>);

macro_rules! iterator {
    ($name:ident $(<$life:lifetime>)?, $item:ty) => {
        impl$(<$life>)? Iterator for $name$(<$life>)? {
            type Item = $item;

            fn next(&mut self) -> Option<$item> {
                self.0.next().map(|(key, value)| (key, value))
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.0.size_hint()
            }
        }

        impl$(<$life>)? DoubleEndedIterator for $name$(<$life>)? {
            fn next_back(&mut self) -> Option<$item> {
                self.0.next_back().map(|(key, value)| (key, value))
            }
        }

        impl$(<$life>)? ExactSizeIterator for $name$(<$life>)? {}
    };
}

iterator!(Entries<'a>, (&'a Value, &'a Value));
iterator!(IntoEntries, (Value, Value));
