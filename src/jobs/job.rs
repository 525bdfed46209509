use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::{Arguments, Call, Calls, Jid, Map, MinionId, Target, Value, ValueError};
use serde::{Deserialize, Serialize};

use super::PublishError;

pub(crate) const PING: &str = "test.ping";
pub(crate) const FIND_JOB: &str = "saltutil.find_job";

/// A function call to run on the minions that match a target. Send it with
/// [`Master::publish`](crate::master::Master::publish).
///
/// ```
/// # use saltstack_sdk::{Job, Target};
/// let job = Job::new(Target::glob("web*"), "cmd.run").arg("uptime").kwarg("cwd", "/");
/// assert_eq!(job.calls().fun().as_str(), Some("cmd.run"));
/// ```
///
/// Serde uses Salt's names for the target and the function, the names of the methods here for the
/// rest, and seconds for times. Only `tgt` and `fun` are required. [Authorise](crate::access::Rules::authorize)
/// a job that comes from a user.
///
/// ```
/// # use saltstack_sdk::Job;
/// let json = r#"{"tgt": "web*", "fun": "pkg.install", "arg": ["vim"], "batch": "25%"}"#;
/// assert_eq!(serde_json::from_str::<Job>(json)?.calls().fun().as_str(), Some("pkg.install"));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Job {
    pub(crate) target: Target,
    pub(crate) calls: Calls,
    pub(crate) jid: Option<Jid>,
    pub(crate) fields: Map,
    pub(crate) timeout: Option<Duration>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) batch: Option<BatchSize>,
    pub(crate) batch_wait: Duration,
    pub(crate) max_failures: Option<usize>,
    /// Whether a minion that returns nothing counts towards `max_failures`. For Salt's `failhard` it does not.
    pub(crate) silence_fails: bool,
    pub(crate) hold_for: Option<Duration>,
    pub(crate) scope: Option<Scope>,
    pub(crate) kind: JobKind,
    /// Why an argument could not be converted. Publishing reports it.
    pub(crate) flaw: Option<ValueError>,
}

/// Whether a job that is passed to a master's hooks is a whole job, one batch of it, a held job or
/// a probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobKind {
    /// Somebody has asked for the job. If it is batched or held, none of it goes out yet.
    #[default]
    Whole,
    /// One batch of a job is about to go out.
    Batch,
    /// A [held](Job::hold_for) job is about to go to minions that have proved to be there.
    Held,
    /// A `test.ping` or `saltutil.find_job` that supports another job, in the name of its user, or
    /// the ping of `ping_on_rotate`.
    Probe,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BatchSize {
    Count(usize),
    Percent(f64),
}

impl BatchSize {
    /// As in Salt, a share is rounded down, but never to zero.
    pub(super) fn of(self, minions: usize) -> usize {
        let size = match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (percent * minions as f64 / 100.0) as usize,
        };
        size.max(1)
    }
}

/// The only minions that may get a job.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scope {
    pub(crate) minions: Arc<BTreeSet<MinionId>>,
    /// Whether they are known to match the target. Otherwise each must match it as well.
    pub(crate) is_proven: bool,
}

impl Job {
    /// A call of one function.
    pub fn new(target: Target, function: impl Into<String>) -> Self {
        let call = Call::new(function, Arguments::default());
        Self::from_calls(target, Calls::One(call))
    }

    /// A job whose arguments are already built, or with several functions.
    pub fn from_calls(target: Target, calls: Calls) -> Self {
        Self {
            target,
            calls,
            jid: None,
            fields: Map::new(),
            timeout: None,
            deadline: None,
            batch: None,
            batch_wait: Duration::ZERO,
            max_failures: None,
            silence_fails: true,
            hold_for: None,
            scope: None,
            kind: JobKind::Whole,
            flaw: None,
        }
    }

    /// Whom it is for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// What it runs.
    pub fn calls(&self) -> &Calls {
        &self.calls
    }

    /// Adds a positional argument, to the last function if there are several.
    ///
    /// It is converted as for [`Arguments::push`]. If that fails, so does publishing the job.
    pub fn arg(self, value: impl Serialize) -> Self {
        self.with_arguments(|arguments| arguments.push(value).map(drop))
    }

    /// Adds a keyword argument, as [`arg`](Self::arg) adds a positional one.
    pub fn kwarg(self, name: &str, value: impl Serialize) -> Self {
        self.with_arguments(|arguments| arguments.set(name, value).map(drop))
    }

    /// Names who asked for the job. Minions log it and echo it in their returns.
    ///
    /// An operator always names the running user.
    pub fn user(self, user: &str) -> Self {
        self.field("user", user)
    }

    /// Sets another field of the publish, such as Salt's `ret` or `metadata`.
    ///
    /// Of an operator's fields, the master passes on only those that Salt knows.
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(name, value);
        self
    }

    /// Uses this id instead of a new one. A minion runs each id once.
    pub fn jid(self, jid: Jid) -> Self {
        Self { jid: Some(jid), ..self }
    }

    /// Keeps the job from every minion but these, whatever its target matches. Hooks and the job
    /// store still see the target. A second call narrows the job further.
    pub fn only(self, minions: impl IntoIterator<Item = MinionId>) -> Self {
        let minions = Arc::new(minions.into_iter().filter(|id| self.is_in_scope(id)).collect());
        Self { scope: Some(Scope { minions, is_proven: false }), ..self }
    }

    /// How long to wait before asking minions that have not returned whether the job is still
    /// running. The default is the master's `timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How long to wait at most, even for minions that are still running the job. They are not
    /// stopped, but no further batch is sent.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Runs it on at most this many minions at a time, in order of their ids and under one jid.
    ///
    /// A ping first finds who is up. The job then runs to its end whether or not anybody reads its
    /// outcomes, unless it is [stopped](super::Outcomes::stop).
    pub fn batch(self, size: usize) -> Self {
        Self { batch: Some(BatchSize::Count(size)), ..self }
    }

    /// As [`batch`](Self::batch), for a share of the minions that answer the ping. The size is
    /// rounded down, and is at least one.
    pub fn batch_percent(self, percent: f64) -> Self {
        Self { batch: Some(BatchSize::Percent(percent)), ..self }
    }

    /// In batches, waits this long after a minion has finished before the next takes its place, as
    /// `salt --batch-wait` does.
    pub fn batch_wait(self, pause: Duration) -> Self {
        Self { batch_wait: pause, ..self }
    }

    /// Sends no further batch once more than this many minions have failed. Zero stops at the first.
    ///
    /// A minion fails if it was sent the job, and returned a failure or nothing. One that does not
    /// answer the ping is sent nothing, and does not count. Without batches, publishing fails.
    pub fn max_failures(self, limit: usize) -> Self {
        Self { max_failures: Some(limit), ..self }
    }

    /// Keeps the job for this long for the minions that are away, and sends it to each once it has
    /// answered a ping. No minion is sent it twice. Only a [`Master`](crate::Master) can hold a job.
    ///
    /// A batched job is held after its last batch, and only if nothing halted it. Its limits do not
    /// apply to the minions that come back. Nothing is held for resources, or for minions below a
    /// syndic. A job without batches is refused if it lists one, and any other job leaves them out.
    pub fn hold_for(self, time: Duration) -> Self {
        Self { hold_for: Some(time), ..self }
    }

    /// A job that the master sends to support another, such as a ping, in the same user's name.
    pub(crate) fn probe(user: Option<&Value>, target: Target, function: &str) -> Self {
        let mut probe = Self { kind: JobKind::Probe, ..Self::new(target, function) };
        probe.fields.extend(user.map(|user| ("user", user.clone())));
        probe
    }

    /// The ping that finds the minions for this job's batches.
    pub(crate) fn ping(&self) -> Self {
        let ping = Self::probe(self.fields.get("user"), self.target.clone(), PING);
        Self { timeout: self.timeout, deadline: self.deadline, scope: self.scope.clone(), ..ping }
    }

    pub(crate) fn check_arguments(&self) -> Result<(), PublishError> {
        self.flaw.clone().map_or(Ok(()), |flaw| Err(PublishError::unsendable(flaw)))
    }

    pub(crate) fn is_in_scope(&self, minion: &MinionId) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.minions.contains(minion))
    }

    /// Whether it goes only to ids that are known in advance, and so to no others below a syndic.
    pub(crate) fn names_its_minions(&self) -> bool {
        self.scope.is_some() || self.target.listed().is_some()
    }

    /// Marks a `saltutil.find_job` that comes from one of Salt's tools, which do not say why they ask.
    pub(crate) fn or_probe(self) -> Self {
        let is_probe = matches!(&self.calls, Calls::One(call) if call.function == FIND_JOB);
        if is_probe { Self { kind: JobKind::Probe, ..self } } else { self }
    }

    fn with_arguments(
        mut self,
        change: impl FnOnce(&mut Arguments) -> Result<(), ValueError>,
    ) -> Self {
        let call = match &mut self.calls {
            Calls::One(call) => Some(call),
            Calls::Several(calls) => calls.last_mut(),
        };
        if let Some(Err(error)) = call.map(|call| change(&mut call.arguments)) {
            self.flaw.get_or_insert(error);
        }
        self
    }
}
