//! Rules that allow functions, and how a job is judged against them.

use std::collections::HashSet;
use std::sync::Arc;

use salt_proto::target::TargetError;
use salt_proto::{Call, Calls, Excerpt, MinionId, Target, Value};
use serde::Serialize;

use super::Denied;
use super::functions::{Function, only_entry};
use crate::Failure;
use crate::config::one_or_more;
use crate::jobs::{FIND_JOB, Job};

/// The fields of a job that change how its function runs, such as under another account. No rule
/// covers them, so a caller who is limited by rules must not set them.
pub const EXECUTOR_FIELDS: [&str; 2] = ["module_executors", "executor_opts"];
/// The fields that such a caller may set.
const HARMLESS_FIELDS: [&str; 8] =
    ["master_id", "metadata", "ret", "ret_config", "ret_kwargs", "start_event", "to", "user"];

/// Finds the minions that match a target, so that [`Rules`] can check a job against them.
/// [`Master`](crate::Master) implements it.
pub trait Fleet {
    /// The minions that are known to match a target.
    fn matching(
        &self,
        target: &Target,
    ) -> impl Future<Output = Result<Vec<MinionId>, TargetError>> + Send;
}

/// The two kinds of function that run on a master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RunnerKind {
    /// It runs in the background, and its result is an event.
    Runner,
    /// It manages the master itself, and its caller waits for the result.
    Wheel,
}

impl RunnerKind {
    /// `runner` or `wheel`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Runner => "runner",
            Self::Wheel => "wheel",
        }
    }
}

/// What one user or minion may run. The default has no rule, and allows nothing.
///
/// ```
/// # use saltstack_sdk::{Arguments, Call, access::Rules};
/// let rules = Rules::new(["test.*", "grains.items"])?;
/// assert!(rules.allow_anywhere(&Call::new("test.ping", Arguments::default())));
/// assert!(!rules.allow_anywhere(&Call::new("cmd.run", Arguments::default())));
/// # Ok::<(), saltstack_sdk::Failure>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Rules {
    sets: Vec<Arc<RuleSet>>,
    is_unlimited: bool,
}

/// The rules of one list.
#[derive(Debug, Default)]
struct RuleSet {
    written: Vec<Value>,
    on_minions: Vec<Rule>,
    /// What follows the `@`, and the function. `None` allows every one.
    on_master: Vec<(String, Option<Function>)>,
}

/// Allows one function.
#[derive(Debug)]
struct Rule {
    /// `None` stands for any minion.
    targets: Option<Target>,
    function: Function,
    /// Whether it also allows [`FIND_JOB`] on its targets, as every rule of a user does. Salt's
    /// tools ask that of the minions that have yet to return.
    allows_find_job: bool,
}

impl Rules {
    /// Reads a user's rules from a list such as those of `external_auth` and `publisher_acl`.
    ///
    /// ```
    /// # use saltstack_sdk::access::Rules;
    /// let restart = serde_json::json!({"web*": [{"service.restart": {"args": ["nginx$"]}}]});
    /// let rules = Rules::new(("test.*", restart, "@jobs"))?;
    /// # Ok::<(), saltstack_sdk::Failure>(())
    /// ```
    pub fn new(written: impl Serialize) -> Result<Self, Failure> {
        Self::for_user(Value::encode(&written)?.as_list().ok_or("rules must be a list")?)
    }

    /// Allows every job, runner and wheel function, as for the master's own user.
    pub fn unlimited() -> Self {
        Self { is_unlimited: true, ..Self::default() }
    }

    pub(super) fn for_minion(written: &[Value]) -> Result<Self, Failure> {
        Self::read(written, false)
    }

    pub(super) fn for_user(written: &[Value]) -> Result<Self, Failure> {
        Self::read(written, true)
    }

    fn read(written: &[Value], is_user: bool) -> Result<Self, Failure> {
        let mut set = RuleSet { written: written.to_vec(), ..RuleSet::default() };
        written.iter().try_for_each(|rule| set.add(rule, is_user))?;
        Ok(Self { sets: vec![Arc::new(set)], is_unlimited: false })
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

    /// The list that [`new`](Self::new) reads. [Unlimited](Self::unlimited) rules become those that
    /// allow every function.
    pub fn to_list(&self) -> Vec<Value> {
        let all = [".*", "@runner", "@wheel"].into_iter().filter(|_| self.is_unlimited);
        all.map(Value::from).chain(self.sets.iter().flat_map(|set| set.written.clone())).collect()
    }

    /// Whether they allow no function on minions.
    pub fn is_empty(&self) -> bool {
        !self.is_unlimited && self.on_minions().next().is_none()
    }

    /// Whether they are [unlimited](Self::unlimited).
    pub fn is_unlimited(&self) -> bool {
        self.is_unlimited
    }

    /// Whether a rule allows the call with no regard to minions, as for the mine and for `peer_run`.
    pub fn allow_anywhere(&self, call: &Call) -> bool {
        self.is_unlimited
            || self.on_minions().any(|rule| rule.targets.is_none() && rule.allows(call))
    }

    /// Whether a rule that starts with `@` allows a function of the master: `@runner` or `@wheel` for
    /// that kind, or a module's name such as `@jobs`, each alone or with functions.
    pub fn allow_on_master(&self, kind: RunnerKind, call: &Call) -> bool {
        let Some((module, name)) = call.function.split_once('.') else { return self.is_unlimited };
        let allows = |(scope, function): &(String, Option<Function>)| {
            let fits = |name| function.as_ref().is_none_or(|it| it.allows(name, &call.arguments));
            let is_kind = scope.strip_suffix('s').unwrap_or(scope) == kind.as_str();
            (is_kind && fits(&call.function)) || (scope == module && fits(name))
        };
        self.is_unlimited || self.sets.iter().flat_map(|set| &set.on_master).any(allows)
    }

    /// Judges a job, and gives it back ready to publish. Unlike in Salt, each of several functions
    /// needs a rule.
    ///
    /// If the job relies on a rule for some minions, its target must match only those, and it comes
    /// back [kept](Job::only) to the minions that it matches now. Dropping the future changes nothing.
    ///
    /// Only unlimited rules allow a [`jid`](Job::jid) or [`hold_for`](Job::hold_for). To grant either,
    /// set it on the job that comes back.
    pub async fn authorize(&self, job: Job, fleet: &impl Fleet) -> Result<Job, Denied> {
        if self.is_unlimited {
            return Ok(job);
        }
        // With another job's jid, a user would get its returns and could make minions skip it.
        let jid = job.jid.as_ref().map(|_| "jid");
        // A held job outlasts the user's rights, and takes places that all users share.
        let reserved = jid.or(job.hold_for.map(|_| "hold_for"));
        let mut fields = job.fields.iter().map(|(name, _)| name.as_str().unwrap_or_default());
        if let Some(name) = reserved.or(fields.find(|name| !HARMLESS_FIELDS.contains(name))) {
            return Err(Denied::Field(Excerpt::of(name)));
        }
        let calls = job.calls.as_slice();
        if !calls.is_empty() && calls.iter().all(|call| self.allow_anywhere(call)) {
            return Ok(job);
        }
        let mut matched = fleet.matching(&job.target).await?;
        matched.retain(|id| job.is_in_scope(id));
        match self.permit(&job.calls, &job.target, &matched, fleet).await {
            Some(_) => Ok(job.only(matched)),
            None => Err(Denied::NoRule),
        }
    }

    /// Judges calls whose target picks the minions in `matched`. Gives the target to publish them
    /// under, or `None` if they are not allowed.
    ///
    /// If a rule limits them to some minions, the result is a list of ids, because each minion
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
            for rule in Vec::from_iter(self.on_minions()) {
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

    fn on_minions(&self) -> impl Iterator<Item = &Rule> {
        self.sets.iter().flat_map(|set| &set.on_minions)
    }
}

impl<'a> FromIterator<&'a Rules> for Rules {
    fn from_iter<I: IntoIterator<Item = &'a Rules>>(all: I) -> Self {
        all.into_iter().fold(Self::default(), |mut joined, rules| {
            joined.sets.extend(rules.sets.iter().cloned());
            joined.is_unlimited |= rules.is_unlimited;
            joined
        })
    }
}

impl RuleSet {
    fn add(&mut self, rule: &Value, is_user: bool) -> Result<(), Failure> {
        let (name, functions) = match (rule.as_str(), only_entry(rule)) {
            (Some(name), _) => (name, None),
            (_, Some((name, functions))) => (name, Some(one_or_more(functions))),
            _ => {
                return Err(
                    format!("{rule} is neither a function nor a target with functions").into()
                );
            }
        };
        if let Some(scope) = name.strip_prefix('@') {
            self.add_on_master(scope, functions);
            return Ok(());
        }
        let targets = match (name, functions) {
            (_, None) | ("*", _) => None,
            // A plain id can be a resource's, which a word of a compound target never matches.
            (id, _) if id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) => {
                Some(Target::list([id]))
            }
            (targets, _) => Some(Target::compound(targets)),
        };
        for function in functions.unwrap_or(std::slice::from_ref(rule)) {
            let (targets, function) = (targets.clone(), Function::read(function)?);
            self.on_minions.push(Rule { targets, function, allows_find_job: is_user });
        }
        Ok(())
    }

    /// As in Salt, one that cannot be read allows nothing, and does not spoil a user's jobs.
    fn add_on_master(&mut self, scope: &str, functions: Option<&[Value]>) {
        let Some(functions) = functions else { return self.on_master.push((scope.into(), None)) };
        for function in functions {
            match Function::read(function) {
                Ok(function) => self.on_master.push((scope.into(), Some(function))),
                Err(error) => {
                    tracing::warn!(%error, "ignoring an access rule for {}", Excerpt::of(scope))
                }
            }
        }
    }
}

impl Rule {
    fn allows(&self, call: &Call) -> bool {
        (self.allows_find_job && call.function == FIND_JOB)
            || self.function.allows(&call.function, &call.arguments)
    }
}
