//! The part of a rule that names a function, and what its arguments must be.

use salt_proto::target::Regex;
use salt_proto::{Arguments, Value};

use crate::Failure;
use crate::config::one_or_more;

#[derive(Debug)]
pub(super) struct Function {
    name: Regex,
    /// One of these must hold. `None` allows any arguments.
    conditions: Option<Vec<Condition>>,
}

/// Patterns for arguments. `None` matches any value, but the argument must be present.
#[derive(Debug)]
struct Condition {
    positional: Vec<Option<Regex>>,
    keywords: Vec<(String, Option<Regex>)>,
}

impl Function {
    /// Reads a pattern, or a pattern with conditions.
    pub(super) fn read(written: &Value) -> Result<Self, Failure> {
        let (name, conditions) = match (written.as_str(), only_entry(written)) {
            (Some(name), _) => (name, None),
            (_, Some((name, conditions))) => (
                name,
                Some(one_or_more(conditions).iter().map(read_condition).collect::<Result<_, _>>()?),
            ),
            _ => return Err(format!("{written} is not a function").into()),
        };
        let name = Regex::prefix(name)
            .map_err(|error| format!("{name:?}: {error} (write `.*` for any)"))?;
        Ok(Self { name, conditions })
    }

    pub(super) fn allows(&self, name: &str, arguments: &Arguments) -> bool {
        let any_holds = |all: &Vec<Condition>| all.iter().any(|it| it.holds(arguments));
        self.name.matches(name) && self.conditions.as_ref().is_none_or(any_holds)
    }
}

pub(crate) fn only_entry(value: &Value) -> Option<(&str, &Value)> {
    let (key, value) = value.as_map().filter(|map| map.len() == 1)?.iter().next()?;
    Some((key.as_str()?, value))
}

fn read_condition(condition: &Value) -> Result<Condition, Failure> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Written {
        #[serde(default)]
        args: Vec<Option<String>>,
        #[serde(default)]
        kwargs: std::collections::BTreeMap<String, Option<String>>,
    }
    let Written { args, kwargs } = condition.clone().decode()?;
    let compile = |pattern: Option<String>| pattern.as_deref().map(Regex::prefix).transpose();
    let keywords =
        kwargs.into_iter().map(|(name, pattern)| compile(pattern).map(|pattern| (name, pattern)));
    Ok(Condition {
        positional: args.into_iter().map(compile).collect::<Result<_, _>>()?,
        keywords: keywords.collect::<Result<_, _>>()?,
    })
}

impl Condition {
    fn holds(&self, arguments: &Arguments) -> bool {
        let fits = |pattern: &Option<Regex>, value: Option<&Value>| {
            value.is_some_and(|value| {
                pattern.as_ref().is_none_or(|pattern| pattern.matches_value(value))
            })
        };
        self.positional
            .iter()
            .enumerate()
            .all(|(index, pattern)| fits(pattern, arguments.positional.get(index)))
            && self
                .keywords
                .iter()
                .all(|(name, pattern)| fits(pattern, arguments.keywords.get(name)))
    }
}
