use std::time::Duration;

use salt_proto::{Arguments, Call, Calls, Jid, Map, Target, Value};

/// A job to [publish](crate::master::Master::publish).
///
/// ```
/// # use saltstack_sdk::{Job, Target};
/// let job = Job::new(Target::glob("web*"), "cmd.run").arg("uptime").kwarg("cwd", "/");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    pub(crate) target: Target,
    pub(crate) calls: Calls,
    pub(crate) jid: Option<Jid>,
    pub(crate) fields: Map,
    pub(crate) timeout: Option<Duration>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) batch: Option<usize>,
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
        }
    }

    /// Adds a positional argument, to the last function if there are several.
    pub fn arg(self, value: impl Into<Value>) -> Self {
        self.with_arguments(|arguments| arguments.positional.push(value.into()))
    }

    /// Adds a keyword argument, to the last function if there are several.
    pub fn kwarg(self, name: &str, value: impl Into<Value>) -> Self {
        self.with_arguments(|arguments| drop(arguments.keywords.insert(name, value)))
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

    /// How long to wait before asking minions that have not returned whether the job is still
    /// running. The default is the master's `timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How long to wait at most, even for minions that are still running the job. They are not
    /// stopped.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Runs it on at most this many minions at a time, in order of their ids and under one jid.
    ///
    /// A ping first finds who is up. The job then advances only while its outcomes are being read:
    /// drop them, and the remaining minions never get it.
    pub fn batch(self, size: usize) -> Self {
        Self { batch: Some(size.max(1)), ..self }
    }

    /// A job that the master sends to support another, such as a ping, in the same user's name.
    pub(crate) fn auxiliary(user: Option<&Value>, target: Target, function: &str) -> Self {
        let job = Self::new(target, function);
        match user {
            Some(user) => job.field("user", user.clone()),
            None => job,
        }
    }

    fn with_arguments(mut self, change: impl FnOnce(&mut Arguments)) -> Self {
        let call = match &mut self.calls {
            Calls::One(call) => Some(call),
            Calls::Several(calls) => calls.last_mut(),
        };
        if let Some(call) = call {
            change(&mut call.arguments);
        }
        self
    }
}
