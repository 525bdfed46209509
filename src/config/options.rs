use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use salt_proto::{Map, Value};
use serde::de::DeserializeOwned;

use super::error::{Cause, ConfigError};
use super::spelling::{self, AsTyped};

/// Ids and environments must equal what Salt makes of the same spelling on other hosts, where
/// `007` is `7`.
const NAMES_SHARED_WITH_SALT: [&str; 5] =
    ["id", "master_id", "saltenv", "environment", "pillarenv"];

/// Every option of a configuration as written, with the file that it came from.
///
/// Services and applications read their own options here. The typed fields of
/// [`MasterConfig`](super::MasterConfig) and [`MinionConfig`](super::MinionConfig) are filled
/// once, on loading: change those directly. To [`set`](Self::set) the option of such a field is an
/// error at start.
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
    pub(super) main_file: Option<Arc<Path>>,
    /// The configuration folder.
    pub(super) folder: Option<Arc<Path>>,
    /// A minion's grains as its files gave them, which tells them from those set in code.
    pub(super) loaded_grains: Arc<Map>,
    /// The options that [`check`](Self::check) passes over.
    pub(super) implemented: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// As Salt reads it.
    value: Value,
    /// The same, with the [spelling] of its numbers.
    pub(super) typed: Value,
    /// `None` if it was set in code.
    pub(super) file: Option<Arc<Path>>,
}

impl Entry {
    pub(super) fn new(typed: Value, file: Option<Arc<Path>>) -> Self {
        Self { value: spelling::forget(typed.clone()), typed, file }
    }
}

impl Options {
    /// An option's value, or `None` if it is absent or null.
    ///
    /// A number may be in quotes, and text is kept as it was typed: `007` is `"007"` as a `String`
    /// and 7 as a number or a [`Value`]. An `sdb://` reference, which Salt would look up, is an error.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ConfigError> {
        let decoded =
            self.literal(name)?.map(|value| T::deserialize(AsTyped(value.clone()))).transpose();
        decoded.map_err(|error| self.error(name, Cause::Invalid(error.to_string())))
    }

    /// Sets an option, replacing what the files said. Null unsets it.
    ///
    /// An option that fills a typed field, such as `auto_accept`, has been read by now. Set the
    /// field instead: [`check`](Self::check), and so every start, refuses the option.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<Value>) -> &mut Self {
        self.entries.insert(name.into(), Entry::new(value.into(), None));
        self
    }

    /// Declares that the application implements these of Salt's options itself, so that
    /// [`check`](Self::check) neither refuses them nor warns about them.
    pub fn implement(&mut self, names: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.implemented.extend(names.into_iter().map(Into::into));
        self
    }

    /// Every option as Salt reads it. An `sdb://` reference stays text, and a null that a file has
    /// stays null.
    pub fn to_map(&self) -> Map {
        let is_there = |entry: &Entry| entry.file.is_some() || !entry.value.is_nil();
        let entries = self.entries.iter().filter(|(_, entry)| is_there(entry));
        entries.map(|(name, entry)| (name.as_str(), entry.value.clone())).collect()
    }

    /// The file that loading began with, which need not exist. `None` if nothing was loaded.
    pub fn main_file(&self) -> Option<&Path> {
        self.main_file.as_deref()
    }

    /// The last file that set an option.
    pub fn file(&self, name: &str) -> Option<&Path> {
        self.entries.get(name)?.file.as_deref()
    }

    /// The error for a value that the caller cannot use. `expected` completes "expected …".
    pub fn invalid(&self, name: &str, expected: impl fmt::Display) -> ConfigError {
        self.error(name, Cause::Invalid(format!("expected {expected}")))
    }

    /// The error for an option that cannot be honoured, for this reason.
    pub(crate) fn unsupported(&self, name: &str, reason: &'static str) -> ConfigError {
        self.error(name, Cause::Unsupported(reason))
    }

    /// A list of texts, which may be written as one alone.
    pub(crate) fn texts(&self, name: &str) -> Result<Vec<String>, ConfigError> {
        let written = self.get::<Value>(name)?.filter(super::is_set).unwrap_or_default();
        super::texts(written).ok_or_else(|| self.invalid(name, "a list of texts"))
    }

    /// Whether the application has declared that it [implements](Self::implement) an option.
    pub(crate) fn is_implemented(&self, name: &str) -> bool {
        self.implemented.contains(name)
    }

    pub(super) fn value(&self, name: &str) -> Option<&Value> {
        self.entries.get(name).map(|entry| &entry.value).filter(|value| !value.is_nil())
    }

    /// The value with the [spelling] of its numbers. An `sdb://` reference is an error.
    pub(super) fn literal(&self, name: &str) -> Result<Option<&Value>, ConfigError> {
        match self.entries.get(name).filter(|entry| !entry.value.is_nil()) {
            Some(entry) if refers_to_sdb(&entry.value) => {
                Err(self.error(name, Cause::Unsupported("sdb:// look-ups; write the value itself")))
            }
            Some(entry) if NAMES_SHARED_WITH_SALT.contains(&name) => Ok(Some(&entry.value)),
            entry => Ok(entry.map(|entry| &entry.typed)),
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
