//! Salt's access rules, as `publisher_acl`, `peer`, `peer_run` and `mine_get` write them.

use std::collections::HashSet;

use salt_proto::target::Regex;
use salt_proto::{Call, Calls, Map, MinionId, Target, Value};

use crate::config::{ConfigError, Options, one_or_more};
use crate::master::Selection;
use crate::{Failure, Master};

/// Salt's tools ask this of the minions that have yet to return.
const FIND_JOB: &str = "saltutil.find_job";

/// Rules by who they are for. `P` is a pattern for names.
#[derive(Debug)]
pub(crate) struct Acl<P>(Vec<(P, Vec<Rule>)>);

/// Allows one function.
#[derive(Debug)]
pub(crate) struct Rule {
    /// `None` is any minion.
    targets: Option<Target>,
    function: Regex,
    /// Any one must hold. `None` takes any arguments.
    arguments: Option<Vec<Condition>>,
}

/// `None` stands for any value, which must be present.
#[derive(Debug)]
struct Condition {
    positional: Vec<Option<Regex>>,
    keywords: Vec<(String, Option<Regex>)>,
}

/// How far a set of rules allows a job.
pub(crate) enum Permit {
    Anywhere,
    /// The job must go out as a list of these, because each minion judges any other target itself.
    Only(Vec<MinionId>),
    Nowhere,
}

impl<P> Default for Acl<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<P> Acl<P> {
    /// `None` if the option is not set.
    pub(crate) fn read(
        options: &Options,
        name: &str,
        who: fn(&str) -> Result<P, Failure>,
    ) -> Result<Option<Self>, ConfigError> {
        let entry = |(pattern, rules): (Value, Value)| -> Result<_, Failure> {
            let Value::List(rules) = rules else {
                return Err(format!("{pattern} has no list").into());
            };
            let mut parsed = Vec::new();
            rules.iter().try_for_each(|rule| read_rule(rule, &mut parsed))?;
            Ok((who(&pattern.decode::<String>()?)?, parsed))
        };
        let Some(entries) = options.get::<Map>(name)? else { return Ok(None) };
        let entries = entries.into_iter().map(entry).collect::<Result<_, _>>();
        let invalid =
            |error| options.invalid(name, format!("lists of allowed functions, by name: {error}"));
        Ok(Some(Self(entries.map_err(invalid)?)))
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &P> {
        self.0.iter().map(|(pattern, _)| pattern)
    }

    pub(crate) fn rules(&self, applies: impl Fn(&P) -> bool) -> Vec<&Rule> {
        self.0.iter().filter(|(pattern, _)| applies(pattern)).flat_map(|(_, rules)| rules).collect()
    }
}

impl Acl<Regex> {
    /// A pattern must match a whole id, so that a rule for `web1` gives `web10` nothing.
    pub(crate) fn for_minions(options: &Options, name: &str) -> Result<Option<Self>, ConfigError> {
        Self::read(options, name, |pattern| Ok(Regex::whole(pattern)?))
    }

    pub(crate) fn of_minion(&self, minion: &MinionId) -> Vec<&Rule> {
        self.rules(|pattern| pattern.matches(minion.as_str()))
    }
}

fn only_entry(value: &Value) -> Option<(&str, &Value)> {
    let (key, value) = value.as_map().filter(|map| map.len() == 1)?.iter().next()?;
    Some((key.as_str()?, value))
}

pub(crate) fn read_rule(rule: &Value, rules: &mut Vec<Rule>) -> Result<(), Failure> {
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
        rules.push(Rule { targets: targets.clone(), function, arguments });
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
    /// Whether it allows the call with no regard to minions, as for the mine and for runners.
    pub(crate) fn allows_anywhere(&self, call: &Call) -> bool {
        self.targets.is_none() && self.allows(call)
    }

    fn allows(&self, call: &Call) -> bool {
        self.function.matches(&call.function)
            && self
                .arguments
                .as_ref()
                .is_none_or(|conditions| conditions.iter().any(|condition| condition.holds(call)))
    }
}

/// Judges a user's job for the minions that its target picks. Unlike in Salt, each of several
/// functions needs a rule. Any rule lets the user ask its minions about a job.
pub(crate) async fn permit(
    rules: &[&Rule],
    calls: &Calls,
    selection: &Selection,
    master: &Master,
) -> Permit {
    let fits = |rule: &Rule, call: &Call| call.function == FIND_JOB || rule.allows(call);
    judge(rules, fits, calls, selection, master).await
}

/// As [`permit`], for a minion, which gets no function without a rule for it.
pub(crate) async fn permit_peer(
    rules: &[&Rule],
    calls: &Calls,
    selection: &Selection,
    master: &Master,
) -> Permit {
    judge(rules, Rule::allows, calls, selection, master).await
}

async fn judge(
    rules: &[&Rule],
    fits: fn(&Rule, &Call) -> bool,
    calls: &Calls,
    selection: &Selection,
    master: &Master,
) -> Permit {
    let mut limited = false;
    for call in calls.as_slice() {
        let fitting: Vec<_> = rules.iter().filter(|rule| fits(rule, call)).collect();
        if fitting.iter().any(|rule| rule.targets.is_none()) {
            continue;
        }
        let mut allowed = HashSet::new();
        for targets in fitting.iter().filter_map(|rule| rule.targets.as_ref()) {
            match master.select(targets).await {
                Ok(selection) => allowed.extend(selection.matched),
                Err(error) => tracing::warn!(%error, "ignoring an access rule for {targets}"),
            }
        }
        if selection.matched.is_empty()
            || !selection.matched.iter().all(|minion| allowed.contains(minion))
        {
            return Permit::Nowhere;
        }
        limited = true;
    }
    match limited {
        _ if calls.as_slice().is_empty() => Permit::Nowhere,
        true => Permit::Only(selection.matched.clone()),
        false => Permit::Anywhere,
    }
}
