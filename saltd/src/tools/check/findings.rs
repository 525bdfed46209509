//! What a check has found, and how it is shown.

use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use console::style;
use saltstack_sdk::{Map, MinionId, Value};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use crate::tools::render::{self, escape};

/// The text names no more minions for one finding. The JSON has them all.
const MAX_NAMED: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// The daemon would not start.
    Refused,
    /// It would start, and this would not work.
    Failed,
    Warning,
    Python,
    Ok,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Warning => "warning",
            Self::Python => "python",
            Self::Ok => "ok",
        }
    }
}

#[derive(Default)]
pub(super) struct Findings {
    /// The role that is being checked.
    role: Option<&'static str>,
    all: std::collections::BTreeMap<(&'static str, Kind, String), Vec<MinionId>>,
}

impl Findings {
    pub(super) fn begin(&mut self, role: &'static str) {
        self.role = Some(role);
    }

    pub(super) fn is_unused(&self) -> bool {
        self.role.is_none()
    }

    pub(super) fn add(&mut self, kind: Kind, text: String) {
        self.add_for(kind, text, Vec::new());
    }

    pub(super) fn add_for(&mut self, kind: Kind, text: String, minions: Vec<MinionId>) {
        self.all.insert((self.role.unwrap_or_default(), kind, text), minions);
    }

    pub(super) fn obstacles(&self) -> usize {
        self.all.keys().filter(|(_, kind, _)| *kind <= Kind::Failed).count()
    }

    pub(super) fn to_json(&self) -> Map {
        let findings = self.all.iter().map(|((role, kind, text), minions)| {
            let finding = Map::new().with("role", *role).with("kind", kind.name());
            finding.with("text", text.as_str()).with("minions", Value::from_iter(minions))
        });
        Map::new()
            .with("can_switch", self.obstacles() == 0)
            .with("findings", Value::from_iter(findings))
    }

    pub(super) fn to_text(&self) -> String {
        let rows = self.all.iter().map(|((role, kind, text), minions)| {
            let label = match kind {
                Kind::Refused | Kind::Failed => style(kind.name()).red(),
                Kind::Warning => style(kind.name()).yellow(),
                Kind::Python | Kind::Ok => style(kind.name()).green(),
            };
            [(*role).into(), label.to_string(), escape(&format!("{text}{}", in_brackets(minions)))]
        });
        let table = render::table(["ROLE", "RESULT", "FINDING"], &rows.collect::<Vec<_>>());
        if self.obstacles() == 0 { table + "\n\nThis host can switch to saltd." } else { table }
    }
}

fn in_brackets(minions: &[MinionId]) -> String {
    let named: Vec<_> = minions.iter().take(MAX_NAMED).map(MinionId::as_str).collect();
    match minions.len() - named.len() {
        _ if named.is_empty() => String::new(),
        0 => format!(" [{}]", named.join(", ")),
        more => format!(" [{} and {more} more]", named.join(", ")),
    }
}

/// Collects the warnings in which the library names what it ignores.
#[derive(Clone, Default)]
pub(super) struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    pub(super) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<S: Subscriber> Layer<S> for Warnings {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level() <= Level::WARN
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut file, mut text) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "file" => write!(file, "{value:?}: "),
                "message" => write!(text, "{value:?}"),
                name => write!(text, " ({name}: {value:?})"),
            };
        });
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(file + &without_traceback(&text));
    }
}

/// Keeps the messages of a Python traceback, whose line ends arrive escaped, and drops its frames.
fn without_traceback(text: &str) -> String {
    if !text.contains("Traceback (most recent call last)") {
        return text.to_owned();
    }
    let noise = [" ", "Traceback (", "During handling of", "The above exception"];
    let is_message = |line: &&str| !line.is_empty() && !noise.iter().any(|it| line.starts_with(it));
    text.split("\\n").filter(is_message).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traceback_is_cut_down_to_its_messages() {
        let text = r#"Salt: Rendering failed\nTraceback (most recent call last):\n  File "a.py", line 3\n    f()\nValueError: no\n"#;
        assert_eq!(without_traceback(text), "Salt: Rendering failed ValueError: no");
        assert_eq!(without_traceback(r"one\n  two"), r"one\n  two");
    }
}
