//! Judges the options that Salt has and this library lacks.

use salt_proto::Value;

use super::error::Cause;
use super::table::{Class, TABLE, When};
use super::{ConfigError, Options};

/// A part of a master or minion, whose options are checked when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Part {
    /// Every master.
    Master,
    /// A master that keeps its keys in `pki_dir`.
    MasterKeys,
    /// A master whose application supplies no pillar source, even if it then serves empty pillar.
    Pillar,
    /// A service that renders `pillar_roots`.
    PillarFiles,
    /// A service that serves `file_roots`.
    Files,
    /// The mine, peers, syndics, the caches and the support for Salt's commands.
    Services,
    /// Every minion.
    Minion,
}

impl Options {
    /// Checks the options that concern one part and that this library does not implement.
    ///
    /// Where ignoring one would widen access or serve wrong data, the first such is the error.
    /// Where it only loses a feature, a warning is logged. Empty values and Salt's defaults pass.
    /// Skip a part that the application replaces with its own.
    pub fn check(&self, part: Part) -> Result<(), ConfigError> {
        let mut first_error = None;
        for row in TABLE.iter().filter(|row| row.part == part) {
            let (Class::Warning(when, reason) | Class::Error(when, reason)) = row.class else {
                continue;
            };
            for name in row.names().filter(|name| self.value(name).is_some_and(|v| when.holds(v))) {
                if matches!(row.class, Class::Error(..)) {
                    first_error.get_or_insert_with(|| self.error(name, Cause::Unsupported(reason)));
                } else {
                    let file = self.file(name).map(|file| tracing::field::display(file.display()));
                    tracing::warn!(file, "option `{name}` is ignored: {reason}");
                }
            }
        }
        first_error.map_or(Ok(()), Err)
    }
}

impl When {
    fn holds(self, value: &Value) -> bool {
        match self {
            Self::Set => is_set(value),
            Self::False => !is_set(value),
            Self::Not(harmless) => {
                let is_harmless = |item: &Value| match item {
                    Value::String(text) => harmless.contains(&text.as_str()),
                    other => harmless.contains(&other.to_string().as_str()),
                };
                is_set(value) && !one_or_more(value).iter().all(is_harmless)
            }
            Self::Below(least) => value.as_i64().is_some_and(|number| number < least),
            Self::OtherUser => {
                is_set(value)
                    && !value.as_str().is_some_and(|user| user == "root" || is_running_as(user))
            }
        }
    }
}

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

fn is_running_as(user: &str) -> bool {
    #[cfg(unix)]
    if let Some(uid) = crate::accounts::uid_of(user) {
        return uid == rustix::process::geteuid().as_raw();
    }
    ["USER", "USERNAME"].iter().any(|name| std::env::var(name).is_ok_and(|found| found == user))
}
