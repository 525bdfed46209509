//! Judges the options that Salt has and this library lacks.

use salt_proto::Value;

use super::error::{Cause, Faults};
use super::table::{self, Class, When};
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
    /// The mine, peers, syndics and the caches.
    Services,
    /// Every minion.
    Minion,
    /// The service for Salt's own commands.
    Tools,
    /// An `Operator`, beside a master of any kind.
    Operator,
}

impl Part {
    /// Completes "if …".
    pub(super) fn condition(self) -> &'static str {
        match self {
            Self::Master => "a master runs",
            Self::MasterKeys => "keys are kept in `pki_dir`",
            Self::Pillar => "pillar is not supplied in code",
            Self::PillarFiles => "pillar comes from `pillar_roots`",
            Self::Files => "files come from `file_roots`",
            Self::Services => "the mine, peers or caches are served",
            Self::Minion => "a minion runs",
            Self::Tools => "Salt's commands are served",
            Self::Operator => "an operator connects",
        }
    }
}

impl Options {
    /// Checks the options that concern one part and that this library does not implement.
    ///
    /// Where ignoring one would widen access or serve wrong data, it is an error. Where it only
    /// loses a feature, a warning is logged. Empty values and Salt's defaults pass. Skip a part
    /// that the application replaces with its own.
    ///
    /// An error names every such option, and then those that the role's other parts would refuse.
    pub fn check(&self, part: Part) -> Result<(), ConfigError> {
        let mut faults = Faults::default();
        faults.note(self.check_set_in_code(part));
        for row in table::of_role(part).iter().filter(|row| row.part == part) {
            let Class::Warning(when, reason) = row.class else { continue };
            for name in row.names().filter(|name| self.holds(name, when)) {
                let file = self.file(name).map(|file| tracing::field::display(file.display()));
                tracing::warn!(file, "option `{name}` is ignored: {reason}");
            }
        }
        self.refusals(part).filter(|(own, _)| *own == part).for_each(|(_, e)| faults.add(e));
        faults.finish().map_err(|error| self.with_later_refusals(error, part))
    }

    /// Refuses options that were [`set`](Self::set) after their typed fields had been filled.
    pub(super) fn check_set_in_code(&self, part: Part) -> Result<(), ConfigError> {
        let mut faults = Faults::default();
        let config = if part == Part::Minion { "MinionConfig" } else { "MasterConfig" };
        let rows = table::of_role(part).iter().filter(|row| matches!(row.class, Class::Loaded));
        for name in rows.flat_map(table::Row::names) {
            if self.entries.get(name).is_some_and(|entry| entry.file.is_none()) {
                let cause = format!(
                    "`options.set` has no effect on it, since it is read only from the files; \
                     set the field of `{config}` instead"
                );
                faults.add(self.error(name, Cause::Invalid(cause)));
            }
        }
        faults.finish()
    }

    /// Adds what any part of the same role would refuse, so that one edit can put all of it right.
    pub(crate) fn with_later_refusals(&self, error: ConfigError, part: Part) -> ConfigError {
        self.refusals(part).fold(error, |error, (owner, refusal)| match owner {
            Part::Master | Part::Minion => error.and(refusal),
            _ => error.and(refusal.for_later(owner)),
        })
    }

    /// What each part of `part`'s role refuses.
    fn refusals(&self, part: Part) -> impl Iterator<Item = (Part, ConfigError)> {
        // An operator starts no other part, and no master starts an operator.
        let is_near =
            move |row: &&table::Row| (row.part == Part::Operator) == (part == Part::Operator);
        let rules = table::of_role(part).iter().filter(is_near).filter_map(|row| match row.class {
            Class::Error(when, reason) => Some((row, when, reason)),
            _ => None,
        });
        rules.flat_map(move |(row, when, reason)| {
            let refused = row.names().filter(move |name| self.holds(name, when));
            refused.map(move |name| (row.part, self.error(name, Cause::Unsupported(reason))))
        })
    }

    fn holds(&self, name: &str, when: When) -> bool {
        self.value(name).is_some_and(|value| when.holds(value))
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
            Self::Below(least) => {
                let number = value.as_i64().or_else(|| value.as_str()?.trim().parse().ok());
                number.is_some_and(|number| number < least)
            }
            Self::Enabled => value.get("enabled").is_some_and(is_set),
            Self::NoId => false,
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

/// An option's list of texts, which may be written as one alone or left empty.
pub(crate) fn texts(value: Value) -> Option<Vec<String>> {
    match value {
        Value::Nil => Some(Vec::new()),
        list @ Value::List(_) => list.decode().ok(),
        one => one.decode().ok().map(|text| vec![text]),
    }
}

fn is_running_as(user: &str) -> bool {
    #[cfg(unix)]
    if let Some(uid) = crate::runtime::accounts::uid_of(user) {
        return uid == rustix::process::geteuid().as_raw();
    }
    ["USER", "USERNAME"].iter().any(|name| std::env::var(name).is_ok_and(|found| found == user))
}
