//! Rules that allow functions, and how a job is judged against them.

use std::collections::HashSet;
use std::sync::Arc;

use salt_proto::target::{Regex, TargetError};
use salt_proto::{Call, Calls, MinionId, Target, Value};

use crate::Failure;
use crate::config::one_or_more;

/// The fields of a job that change how its function runs, such as under another account. No rule
/// covers them, so a caller who is limited by rules must not set them.
pub const EXECUTOR_FIELDS: [&str; 2] = ["module_executors", "executor_opts"];
/// Salt's tools ask this of the minions that have yet to return.
const FIND_JOB: &str = "saltutil.find_job";

/// The minions that rules are judged against. A [`Master`](crate::Master) is one.
pub trait Fleet {
    /// The minions that are known to match a target.
    fn matching(
        &self,
        target: &Target,
    ) -> impl Future<Output = Result<Vec<MinionId>, TargetError>> + Send;
}

/// What one user or minion may run. Without any rule, that is nothing.
#[derive(Debug)]
pub struct Rules(Vec<Arc<Rule>>);

/// Allows one function.
#[derive(Debug)]
struct Rule {
    /// `None` stands for any minion.
    targets: Option<Target>,
    function: Regex,
    /// One of these must hold. `None` allows any arguments.
    arguments: Option<Vec<Condition>>,
    /// Whether it also allows [`FIND_JOB`] on its targets, as every rule of a user does.
    allows_find_job: bool,
}

/// Patterns for arguments. `None` matches any value, but the argument must be present.
#[derive(Debug)]
struct Condition {
    positional: Vec<Option<Regex>>,
    keywords: Vec<(String, Option<Regex>)>,
}

impl Rules {
    pub(super) fn for_minion(written: &[Value]) -> Result<Self, Failure> {
        Self::read(written, false)
    }

    pub(super) fn for_user(written: &[Value]) -> Result<Self, Failure> {
        Self::read(written, true)
    }

    fn read(written: &[Value], is_user: bool) -> Result<Self, Failure> {
        let mut rules = Vec::new();
        written.iter().try_for_each(|rule| read_rule(rule, is_user, &mut rules))?;
        Ok(Self(rules))
    }

    /// Reads a job's `auth_list`: the rules of a user at a master above a syndic. That master could
    /// judge them only against the minions that it knows, so they are judged again below.
    ///
    /// `None` means that the user has no limits, which only an absent or empty list says. A list
    /// that holds only `@runner` allows no job.
    pub fn delegated(auth_list: Option<&Value>) -> Result<Option<Self>, Failure> {
        let rules = match auth_list {
            None | Some(Value::Nil) => return Ok(None),
            Some(Value::List(written)) if written.is_empty() => return Ok(None),
            Some(Value::List(written)) => Self::for_user(written),
            Some(_) => Err("it is not a list".into()),
        };
        rules.map(Some).map_err(|cause| format!("cannot read its `auth_list`: {cause}").into())
    }

    /// Whether there is no rule.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a rule allows the call with no regard to minions, as for the mine and for runners.
    pub fn allow_anywhere(&self, call: &Call) -> bool {
        self.0.iter().any(|rule| rule.targets.is_none() && rule.allows(call))
    }

    /// Judges a job whose target picks the minions in `matched`. Gives the target to publish it
    /// under, or `None` if it is not allowed. Unlike in Salt, each of several functions needs a rule.
    ///
    /// If a rule limits the job to some minions, the result is a list of ids, because each minion
    /// judges any other kind of target for itself.
    pub async fn permit(
        &self,
        calls: &Calls,
        target: &Target,
        matched: &[MinionId],
        fleet: &impl Fleet,
    ) -> Option<Target> {
        let mut permitted = (!calls.as_slice().is_empty()).then(|| target.clone());
        for call in calls.as_slice() {
            if self.allow_anywhere(call) {
                continue;
            }
            let mut allowed = HashSet::new();
            for rule in &self.0 {
                let Some(targets) = rule.targets.as_ref().filter(|_| rule.allows(call)) else {
                    continue;
                };
                match fleet.matching(targets).await {
                    Ok(minions) => allowed.extend(minions),
                    Err(error) => tracing::warn!(%error, "ignoring an access rule for {targets}"),
                }
            }
            if matched.is_empty() || !matched.iter().all(|minion| allowed.contains(minion)) {
                return None;
            }
            permitted = Some(Target::list(matched));
        }
        permitted
    }
}

impl<'a> FromIterator<&'a Rules> for Rules {
    fn from_iter<I: IntoIterator<Item = &'a Rules>>(sets: I) -> Self {
        Self(sets.into_iter().flat_map(|rules| &rules.0).cloned().collect())
    }
}

fn only_entry(value: &Value) -> Option<(&str, &Value)> {
    let (key, value) = value.as_map().filter(|map| map.len() == 1)?.iter().next()?;
    Some((key.as_str()?, value))
}

fn read_rule(rule: &Value, is_user: bool, rules: &mut Vec<Arc<Rule>>) -> Result<(), Failure> {
    let (targets, functions) = match (rule, only_entry(rule)) {
        // These grant runners and wheel functions, which are not served.
        (Value::String(name), _) if name.starts_with('@') => return Ok(()),
        (_, Some((targets, _))) if targets.starts_with('@') => return Ok(()),
        (Value::String(_), _) => (None, rule),
        (_, Some(("*", functions))) => (None, functions),
        // A plain id can be a resource's, which a word of a compound target never matches.
        (_, Some((id, functions)))
            if id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) =>
        {
            (Some(Target::list([id])), functions)
        }
        (_, Some((targets, functions))) => (Some(Target::compound(targets)), functions),
        _ => return Err(format!("{rule} is neither a function nor a target with functions").into()),
    };
    for function in one_or_more(functions) {
        let (name, arguments) = match (function.as_str(), only_entry(function)) {
            (Some(name), _) => (name, None),
            (_, Some((name, conditions))) => (
                name,
                Some(one_or_more(conditions).iter().map(read_condition).collect::<Result<_, _>>()?),
            ),
            _ => return Err(format!("{function} is not a function").into()),
        };
        let function = Regex::prefix(name)
            .map_err(|error| format!("{name:?}: {error} (write `.*` for any)"))?;
        let targets = targets.clone();
        rules.push(Arc::new(Rule { targets, function, arguments, allows_find_job: is_user }));
    }
    Ok(())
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
    fn holds(&self, call: &Call) -> bool {
        let fits = |pattern: &Option<Regex>, value: Option<&Value>| {
            value.is_some_and(|value| {
                pattern.as_ref().is_none_or(|pattern| pattern.matches_value(value))
            })
        };
        let arguments = &call.arguments;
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

impl Rule {
    fn allows(&self, call: &Call) -> bool {
        let any_holds = |conditions: &Vec<Condition>| conditions.iter().any(|it| it.holds(call));
        (self.allows_find_job && call.function == FIND_JOB)
            || (self.function.matches(&call.function)
                && self.arguments.as_ref().is_none_or(any_holds))
    }
}
