//! One row of the table, and the reasons that both roles give.

use crate::config::Part;

pub(crate) struct Row {
    pub(crate) part: Part,
    pub(crate) class: Class,
    names: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum Class {
    /// Implemented, and read into a typed field while the files are loaded.
    Loaded,
    /// Implemented, and read from [`Options`](crate::config::Options) when its part starts.
    Implemented,
    /// Implemented by sending it to minions, which apply it to their states.
    Forwarded,
    /// Implemented by `SaltModules`. Without that service, the other rows that name it apply.
    Python,
    /// Ignoring it loses a feature, or keeps a rule that it would relax.
    Warning(When, &'static str),
    /// Ignoring it would widen access or serve wrong data.
    Error(When, &'static str),
}

/// The values for which a warning or an error applies. Null is never among them.
#[derive(Clone, Copy)]
pub(crate) enum When {
    /// Any but false, zero and empty ones.
    Set,
    /// False, for an option that is on by default.
    False,
    /// Any that is set, except these or a list of these.
    Not(&'static [&'static str]),
    Below(i64),
    /// A map whose `enabled` is set.
    Enabled,
    /// A user other than the running one and Salt's default, root.
    OtherUser,
    /// Checked during loading instead, and only if the id has to be detected.
    NoId,
}

impl Row {
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split_whitespace()
    }
}

pub(super) const fn loaded(part: Part, names: &'static str) -> Row {
    Row { part, names, class: Class::Loaded }
}

pub(super) const fn implemented(part: Part, names: &'static str) -> Row {
    Row { part, names, class: Class::Implemented }
}

pub(super) const fn forwarded(part: Part, names: &'static str) -> Row {
    Row { part, names, class: Class::Forwarded }
}

pub(super) const fn python(names: &'static str) -> Row {
    Row { part: Part::Modules, names, class: Class::Python }
}

pub(super) const fn warning(
    part: Part,
    names: &'static str,
    when: When,
    reason: &'static str,
) -> Row {
    Row { part, names, class: Class::Warning(when, reason) }
}

pub(super) const fn error(
    part: Part,
    names: &'static str,
    when: When,
    reason: &'static str,
) -> Row {
    Row { part, names, class: Class::Error(when, reason) }
}

pub(super) const NO_FIPS: &str = "algorithms outside FIPS would stay in use";
pub(super) const NO_ID_FUNCTION: &str = "set `id` instead";
pub(super) const NO_PYTHON: &str = "Salt's Python modules are not run";
pub(super) const NO_TELEMETRY: &str =
    "the application collects metrics and traces; see docs/reference/metrics.md";
pub(super) const ALWAYS_AES: &str =
    "messages are always encrypted with AES too; unset it at the other end as well";
pub(super) const SAME_USER: &str = "the process keeps its user; start it as the one that you want";
