//! Salt's paths into data, such as `ip4_interfaces:eth0:0`.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use super::{DEFAULT_DELIMITER, python};
use crate::{Map, Value, ValueError};

impl Value {
    /// Follows a path such as `disks:0:size`, as Salt's `grains.get` and `pillar.get` do.
    ///
    /// A step into a list is a key of one of its maps, or else an index, which counts from the end
    /// if it is negative.
    pub fn lookup(&self, path: &str) -> Option<&Self> {
        path.split(DEFAULT_DELIMITER).try_fold(self, Self::step)
    }

    /// The text that Python's `str` makes of it, which is what targets are compared with.
    pub fn to_python_text(&self) -> Cow<'_, str> {
        python::str(self)
    }

    fn step(&self, step: &str) -> Option<&Self> {
        match self {
            Self::Map(map) => entry(map, step),
            Self::List(items) => member(items, step),
            _ => None,
        }
    }
}

impl Map {
    /// Follows a path, as [`Value::lookup`] does.
    pub fn lookup(&self, path: &str) -> Option<&Value> {
        self.lookup_with(path, DEFAULT_DELIMITER)
    }

    /// The value at a path, as your own type. It is `None` if the path leads nowhere, or to nil.
    ///
    /// ```
    /// # use salt_proto::Map;
    /// let pillar = Map::new().with("db", Map::new().with("port", 5432));
    /// assert_eq!(pillar.decode_at::<u16>("db:port")?, Some(5432));
    /// assert_eq!(pillar.decode_at::<String>("db:host")?, None);
    /// assert!(pillar.decode_at::<bool>("db:port").unwrap_err().to_string().contains("db:port"));
    /// # Ok::<(), salt_proto::ValueError>(())
    /// ```
    pub fn decode_at<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ValueError> {
        self.lookup(path).cloned().unwrap_or_default().decode().map_err(|error| error.within(path))
    }

    /// Follows a path whose steps are separated by `delimiter`.
    pub fn lookup_with(&self, path: &str, delimiter: &str) -> Option<&Value> {
        let mut steps = path.split(delimiter);
        let first = entry(self, steps.next()?)?;
        steps.try_fold(first, Value::step)
    }
}

/// A step is a text key, or else the key that YAML would make of it, such as a number.
pub(super) fn entry<'v>(map: &'v Map, step: &str) -> Option<&'v Value> {
    map.get(step).or_else(|| python::lookup(map, &python::yaml_scalar(step)?))
}

/// A step into a list is a key of one of its maps, or else an index.
pub(super) fn member<'v>(items: &'v [Value], step: &str) -> Option<&'v Value> {
    let mut maps = items.iter().filter_map(Value::as_map);
    let Some(index) = python::int(step) else {
        return maps.find_map(|map| map.get(step));
    };
    maps.find_map(|map| python::lookup(map, &Value::Int(index))).or_else(|| {
        let distance = usize::try_from(index.unsigned_abs()).ok()?;
        items.get(if index < 0 { items.len().checked_sub(distance)? } else { distance })
    })
}
