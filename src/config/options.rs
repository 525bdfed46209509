use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use salt_proto::Value;
use serde::de::DeserializeOwned;

use super::error::{Cause, ConfigError};

/// Every option of a configuration as written, with the file that it came from.
///
/// Services and applications read their own options here. The typed fields of
/// [`MasterConfig`](super::MasterConfig) and [`MinionConfig`](super::MinionConfig) are filled
/// once, on loading: change those directly.
///
/// ```
/// # use saltstack_sdk::config::Options;
/// let mut options = Options::default();
/// options.set("lease_pools", vec!["dmz", "lab"]);
/// assert_eq!(options.get::<Vec<String>>("lease_pools")?.unwrap(), ["dmz", "lab"]);
/// assert_eq!(options.get::<u32>("lease_hours")?, None);
/// # Ok::<(), saltstack_sdk::config::ConfigError>(())
/// ```
#[derive(Clone, Default)]
pub struct Options {
    pub(super) entries: BTreeMap<String, Entry>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) value: Value,
    pub(super) file: Option<Arc<Path>>,
}

impl Options {
    /// An option's value, or `None` if it is absent or null.
    ///
    /// An `sdb://` reference, which Salt would look up, is an error.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ConfigError> {
        let decoded = self.literal(name)?.map(|value| value.clone().decode()).transpose();
        decoded.map_err(|error| self.error(name, Cause::Invalid(error.to_string())))
    }

    /// Sets an option, replacing what the files said. Null unsets it.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<Value>) -> &mut Self {
        self.entries.insert(name.into(), Entry { value: value.into(), file: None });
        self
    }

    /// The last file that set an option.
    pub fn file(&self, name: &str) -> Option<&Path> {
        self.entries.get(name)?.file.as_deref()
    }

    /// The error for a value that the caller cannot use. `expected` completes "expected …".
    pub fn invalid(&self, name: &str, expected: impl fmt::Display) -> ConfigError {
        self.error(name, Cause::Invalid(format!("expected {expected}")))
    }

    pub(super) fn value(&self, name: &str) -> Option<&Value> {
        self.entries.get(name).map(|entry| &entry.value).filter(|value| !value.is_nil())
    }

    /// The value, unless it only says where Salt would find the value.
    pub(super) fn literal(&self, name: &str) -> Result<Option<&Value>, ConfigError> {
        match self.value(name) {
            Some(value) if refers_to_sdb(value) => {
                Err(self.error(name, Cause::Unsupported("sdb:// look-ups; write the value itself")))
            }
            value => Ok(value),
        }
    }

    pub(super) fn error(&self, name: &str, cause: Cause) -> ConfigError {
        ConfigError::in_option(self.file(name), name, cause)
    }
}

fn refers_to_sdb(value: &Value) -> bool {
    match value {
        Value::String(text) => text.starts_with("sdb://"),
        Value::List(items) => items.iter().any(refers_to_sdb),
        Value::Map(map) => map.iter().any(|(_, value)| refers_to_sdb(value)),
        _ => false,
    }
}

/// Names only: values may be passwords.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.entries.keys()).finish()
    }
}
