//! The functions that a minion offers: the application's, and those that Salt's tools rely on.

use std::collections::{BTreeMap, BTreeSet};

use salt_proto::{Arguments, Excerpt, Map, Publication, Value};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Context;
use super::registry::Registry;
use crate::Failure;
use crate::config::{is_set, one_or_more};
use crate::minion::blackout::Blackout;
use crate::runtime::hook::{Hook, hook};

pub(in crate::minion) type Function = Hook<(Context, Arguments), Value>;

const PING: &str = "test.ping";
const FIND_JOB: &str = "saltutil.find_job";
const RUNNING: &str = "saltutil.running";
const KILL_JOB: &str = "saltutil.kill_job";
const REFRESH_PILLAR: &str = "saltutil.refresh_pillar";
const LIST_FUNCTIONS: &str = "sys.list_functions";
const BUILT_IN: [&str; 6] = [PING, FIND_JOB, RUNNING, KILL_JOB, REFRESH_PILLAR, LIST_FUNCTIONS];
/// The built-in functions that change nothing, and so need no protection from a replay.
pub(super) const PROBES: [&str; 4] = [PING, FIND_JOB, RUNNING, LIST_FUNCTIONS];

#[derive(Default)]
pub(in crate::minion) struct Functions {
    pub(in crate::minion) named: BTreeMap<String, Function>,
    pub(in crate::minion) fallback: Option<Function>,
}

pub(in crate::minion) fn erase<A, R, F, Fut>(function: F) -> Function
where
    A: DeserializeOwned + Send + 'static,
    R: Serialize,
    F: FnOnce(Context, A) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<R, Failure>> + Send + 'static,
{
    hook(async move |(context, arguments): (Context, Arguments)| {
        let result = function(context, bind(arguments)?).await?;
        Value::encode(&result).map_err(|error| format!("cannot encode the result: {error}").into())
    })
}

fn bind<A: DeserializeOwned>(arguments: Arguments) -> Result<A, Failure> {
    arguments.decode().map_err(|error| format!("invalid arguments: {error}").into())
}

impl Functions {
    /// Whether this is a built-in function that answers at once.
    pub(super) fn is_instant(&self, name: &str) -> bool {
        name != REFRESH_PILLAR && BUILT_IN.contains(&name) && !self.named.contains_key(name)
    }

    /// `None` if there is no such function.
    pub(super) async fn call(
        &self,
        jobs: &Registry,
        context: Context,
        arguments: Arguments,
    ) -> Result<Option<Value>, Failure> {
        let name = context.function();
        if is_blacked_out(name, &context.pillar()) || is_blacked_out(name, &context.grains()) {
            return Err(
                "Minion in blackout mode: `minion_blackout` in its pillar or grains allows \
                        only saltutil.refresh_pillar and the `minion_blackout_whitelist`"
                    .into(),
            );
        }
        check_executors(context.publication())?;
        match (self.named.get(name), &self.fallback) {
            (None, _) if BUILT_IN.contains(&name) => self.built_in(jobs, &context, arguments).await,
            (Some(function), _) | (None, Some(function)) => {
                function((context, arguments)).await.map(Some)
            }
            (None, None) => Ok(None),
        }
    }

    async fn built_in(
        &self,
        jobs: &Registry,
        context: &Context,
        arguments: Arguments,
    ) -> Result<Option<Value>, Failure> {
        Ok(Some(match context.function() {
            PING => bind(arguments).map(|()| true)?.into(),
            FIND_JOB => jobs.describe(&bind::<OneJob>(arguments)?.jid).into(),
            RUNNING => bind(arguments).map(|()| jobs.describe_all())?,
            KILL_JOB => {
                let OneJob { jid } = bind(arguments)?;
                let was_running = jobs.kill(&jid);
                if was_running { format!("Job {jid} was cancelled") } else { String::new() }.into()
            }
            // The arguments are ignored: in Salt they say only whether to wait, and this always
            // waits.
            REFRESH_PILLAR => {
                Box::pin(context.job.uplink.refresh_pillar()).await.map(|()| true)?.into()
            }
            LIST_FUNCTIONS => self.list(&bind::<Vec<String>>(arguments)?)?,
            _ => return Ok(None),
        }))
    }

    /// The names in these modules or that match these globs, or else all.
    fn list(&self, filters: &[String]) -> Result<Value, Failure> {
        use salt_proto::target::{Nodegroups, Subject, Target};
        let mut globs = Vec::new();
        for filter in filters {
            let is_module = !filter.contains(['*', '.']);
            let glob = if is_module { format!("{filter}.*") } else { filter.clone() };
            let compiled = Target::glob(glob).compile(&Nodegroups::default());
            globs.push(compiled.map_err(|error| format!("{}: {error}", Excerpt::of(filter)))?);
        }
        let names: BTreeSet<&str> = self.named.keys().map(String::as_str).chain(BUILT_IN).collect();
        let is_wanted = |name: &&str| {
            globs.is_empty() || globs.iter().any(|glob| glob.matches(&Subject::new(name)))
        };
        Ok(names.into_iter().filter(is_wanted).collect())
    }
}

#[derive(Deserialize)]
struct OneJob {
    jid: String,
}

fn is_blacked_out(function: &str, settings: &Map) -> bool {
    function != REFRESH_PILLAR
        && Blackout::of(settings).is_some_and(|blackout| !blackout.allows(function))
}

/// An executor can run a function as another user, later or in a container. To run it here and now
/// instead would be wrong.
fn check_executors(job: &Publication) -> Result<(), Failure> {
    let Some(named) = job.fields.get("module_executors").filter(|named| is_set(named)) else {
        return Ok(());
    };
    match one_or_more(named).iter().find(|executor| executor.as_str() != Some("direct_call")) {
        Some(other) => {
            let name = other.as_str().map_or_else(|| other.to_string(), str::to_owned);
            Err(format!("Executor '{name}' is not available").into())
        }
        None => Ok(()),
    }
}
