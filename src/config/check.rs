//! Checks the options that Salt has and this library lacks.

use salt_proto::Value;

use super::error::{Cause, Faults};
use super::table::{self, Class, When};
use super::{ConfigError, Options, Part, is_set, one_or_more};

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

    /// Adds the options that the role's other parts would refuse when they start, so that the user
    /// can fix them all in one edit.
    pub(crate) fn with_later_refusals(&self, error: ConfigError, part: Part) -> ConfigError {
        self.refusals(part).fold(error, |error, (owner, refusal)| match owner {
            Part::Master | Part::Minion => error.and(refusal),
            _ if table::run_by_python().any(|name| refusal.option() == Some(name)) => {
                error.and(refusal.for_later(Part::Modules))
            }
            _ => error.and(refusal.for_later(owner)),
        })
    }

    /// What each part of `part`'s role refuses.
    fn refusals(&self, part: Part) -> impl Iterator<Item = (Part, ConfigError)> {
        // An operator and a master never start each other, so their options are kept apart.
        let is_related =
            move |row: &&table::Row| (row.part == Part::Operator) == (part == Part::Operator);
        let rules =
            table::of_role(part).iter().filter(is_related).filter_map(|row| match row.class {
                Class::Error(when, reason) => Some((row, when, reason)),
                _ => None,
            });
        rules.flat_map(move |(row, when, reason)| {
            let refused = row.names().filter(move |name| self.holds(name, when));
            refused.map(move |name| (row.part, self.error(name, Cause::Unsupported(reason))))
        })
    }

    fn holds(&self, name: &str, when: When) -> bool {
        !self.implemented.contains(name) && self.value(name).is_some_and(|value| when.holds(value))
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

fn is_running_as(user: &str) -> bool {
    #[cfg(all(unix, any(feature = "master", feature = "cmd", feature = "salt-call")))]
    if let Some(uid) = crate::runtime::accounts::uid_of(user) {
        return uid == rustix::process::geteuid().as_raw();
    }
    ["USER", "USERNAME"].iter().any(|name| std::env::var(name).is_ok_and(|found| found == user))
}
