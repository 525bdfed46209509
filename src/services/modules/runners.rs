//! Salt's runners and wheel functions.

use std::sync::Arc;

use salt_proto::{Arguments, Map, Value};

use super::helpers::{Helpers, Task};
use crate::Failure;
use crate::services::{RunnerContext, RunnerSource, Runners};

pub(super) struct SaltRunners {
    pub(super) helpers: Arc<Helpers>,
    /// These are asked first, since they need no helper and work on any store of keys.
    pub(super) built_in: Runners,
    /// Whether a returner keeps jobs, which only Salt's own `jobs` runners all know how to read.
    pub(super) has_returner: bool,
}

impl RunnerSource for SaltRunners {
    async fn call(
        &self,
        context: RunnerContext,
        arguments: Arguments,
    ) -> Result<Option<Value>, Failure> {
        let RunnerContext { kind, function, jid, user, minion, .. } = &context;
        let reads_jobs = function.starts_with("jobs.");
        if !(self.has_returner && reads_jobs) {
            match self.built_in.call(context.clone(), arguments.clone()).await {
                Ok(None) => {}
                // Salt's own take more arguments, such as an `ext_source` or a time in any format.
                Err(_) if reads_jobs => {}
                answer => return answer,
            }
        }
        let low =
            Map::new().with("fun", &**function).with("__jid__", jid).with("__user__", &**user);
        let low = low.with("arg", arguments.positional).with("kwarg", arguments.keywords);
        let plug_in = format!("{} {function}", kind.as_str());
        let task = Task::new("run_function", &plug_in).caused_by(minion.as_ref());
        let task =
            task.with("kind", kind.as_str()).with("low", low).with("minion", minion.as_ref());
        match self.helpers.call(task).await {
            Ok(Value::List(mut outcome)) => {
                if outcome.pop() != Some(true.into()) {
                    context.report_failure();
                }
                Ok(outcome.pop())
            }
            Ok(_) => Ok(None),
            // A minion gets a runner's exception as its result, and would not be told of a failure.
            Err(error) if minion.is_some() => {
                tracing::warn!(%error, "a runner failed");
                Ok(Some(format!("Exception occurred in {plug_in}: {error}").into()))
            }
            Err(error) => Err(error),
        }
    }
}
