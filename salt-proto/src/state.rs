//! The return of `state.apply` and its relatives.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Excerpt, Value, ValueError};

/// Separates the module, id, name and function in the key of a state's result.
const SEPARATOR: &str = "_|-";

/// What a minion reports after applying states.
///
/// ```
/// # use salt_proto::{Map, StateReport, Value};
/// let state = Map::new().with("result", false).with("comment", "Source file not found");
/// let value = Value::from(Map::new().with("file_|-motd_|-/etc/motd_|-managed", state));
///
/// let report = StateReport::from_value(&value)?;
/// let failed: Vec<_> = report.failed().map(|state| (&*state.function, &*state.name)).collect();
/// assert_eq!(failed, [("file.managed", "/etc/motd")]);
/// # Ok::<(), salt_proto::ValueError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateReport {
    /// The states, in the order in which they ran.
    Applied(Vec<StateResult>),
    /// No state ran: they did not compile, the pillar has errors, or another run was under way.
    Errors(Vec<String>),
}

/// The result of one state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StateResult {
    /// The id under which the SLS file declares it.
    pub id: String,
    /// Its `name`, such as a path or a package.
    pub name: String,
    /// Such as `file.managed`.
    pub function: String,
    /// The SLS file that declares it, if any.
    pub sls: Option<String>,
    /// Whether it succeeded. `None` under `test=True` for a state that would make changes.
    pub result: Option<bool>,
    /// Salt's explanation.
    pub comment: String,
    /// What it changed, or would change. Usually a map.
    pub changes: Value,
    /// How long it took, if Salt says.
    pub duration: Option<Duration>,
}

impl StateReport {
    /// Reads a function's return. It fails if that is neither states nor errors.
    pub fn from_value(value: &Value) -> Result<Self, ValueError> {
        let states = match value {
            Value::Map(states) => states,
            Value::List(errors) => return Ok(Self::Errors(errors.iter().map(text).collect())),
            Value::String(error) => return Ok(Self::Errors(vec![error.clone()])),
            _ => return Err(ValueError::new("expected the results of states, or errors")),
        };
        let mut states: Vec<_> = states.iter().collect();
        states.sort_by_key(|(_, state)| state.get("__run_num__").and_then(Value::as_u64));
        let read = |(key, state): (&Value, _)| {
            let key = text(key);
            StateResult::read(&key, state).ok_or_else(|| {
                ValueError::new(format_args!("{} is not the result of a state", Excerpt::of(&key)))
            })
        };
        states.into_iter().map(read).collect::<Result<_, _>>().map(Self::Applied)
    }

    /// Whether the states compiled, and none failed.
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Applied(_)) && self.failed().next().is_none()
    }

    /// Every state, in order. There are none after [`Errors`](Self::Errors).
    pub fn states(&self) -> &[StateResult] {
        match self {
            Self::Applied(states) => states,
            Self::Errors(_) => &[],
        }
    }

    /// Why no state ran, if none did.
    pub fn errors(&self) -> &[String] {
        match self {
            Self::Applied(_) => &[],
            Self::Errors(errors) => errors,
        }
    }

    /// The states that failed, whether or not they changed something first.
    pub fn failed(&self) -> impl Iterator<Item = &StateResult> {
        self.states().iter().filter(|state| state.has_failed())
    }

    /// The other states that changed something, or would under `test=True`.
    pub fn changed(&self) -> impl Iterator<Item = &StateResult> {
        self.states().iter().filter(|state| !state.has_failed() && state.has_changes())
    }

    /// The states that found nothing to do.
    pub fn unchanged(&self) -> impl Iterator<Item = &StateResult> {
        self.states().iter().filter(|state| !state.has_failed() && !state.has_changes())
    }
}

impl StateResult {
    fn read(key: &str, state: &Value) -> Option<Self> {
        let (module, rest) = key.split_once(SEPARATOR)?;
        let (rest, function) = rest.rsplit_once(SEPARATOR)?;
        let (id, name) = rest.split_once(SEPARATOR)?;
        let field = |name| state.get(name).filter(|value| !value.is_nil());
        let millis = field("duration").and_then(Value::as_f64);
        Some(Self {
            id: field("__id__").map_or_else(|| id.to_owned(), text),
            name: field("name").map_or_else(|| name.to_owned(), text),
            function: format!("{module}.{function}"),
            sls: field("__sls__").map(text),
            // Salt fails a state whose result is of any other type.
            result: Some(state.get("result")?)
                .filter(|result| !result.is_nil())
                .map(|result| result.as_bool() == Some(true)),
            comment: field("comment").map(text).unwrap_or_default(),
            changes: field("changes").cloned().unwrap_or_default(),
            duration: millis.and_then(|millis| Duration::try_from_secs_f64(millis / 1000.0).ok()),
        })
    }

    /// Whether its result is false.
    pub fn has_failed(&self) -> bool {
        self.result == Some(false)
    }

    /// Whether it changed something, or would under `test=True`.
    pub fn has_changes(&self) -> bool {
        self.result.is_none()
            || match &self.changes {
                Value::Nil => false,
                Value::Map(changes) => !changes.is_empty(),
                Value::List(changes) => !changes.is_empty(),
                other => other.as_str() != Some(""),
            }
    }
}

/// A comment may be a list of lines, and an id or a name a number.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::List(lines) => lines.iter().map(text).collect::<Vec<_>>().join("\n"),
        other => other.to_string(),
    }
}
