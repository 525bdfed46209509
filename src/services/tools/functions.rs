//! The `runner` and `wheel` requests.

use std::sync::Arc;
use std::time::Duration;

use salt_proto::commands::JobReturn;
use salt_proto::{Arguments, Call, Excerpt, Jid, Map, MinionId, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::{Instrument, warn, warn_span};

use super::callers::{CREDENTIALS, Callers, Proof};
use super::replies::refusal;
use crate::access::RunnerKind;
use crate::jobs::time_of;
use crate::master::{ClearRequest, Returned};
use crate::runtime::tasks::{Tasks, catch_panic};
use crate::services::{RunnerContext, RunnerSource, Runners};
use crate::{Failure, Master};

/// How many runners and wheel functions may be under way.
const MAX_CALLS: usize = 1024;
/// Fields that Salt's clients put beside a function's keyword arguments.
const NOT_ARGUMENTS: [&str; 10] = [
    "__jid__",
    "__tag__",
    "__user__",
    "arg",
    "client",
    "cmd",
    "full_return",
    "fun",
    "kwarg",
    "print_event",
];
const MAX_CHOSEN_JID_AGE: Duration = Duration::from_mins(5);
/// Stands in events and stores for a value that only the caller may see.
const HIDDEN: &str = "[hidden]";

pub(super) struct Functions {
    runners: Runners,
    permits: Arc<Semaphore>,
    pub(super) tasks: Tasks,
}

impl Functions {
    pub(super) fn new(runners: Runners) -> Self {
        Self { runners, permits: Arc::new(Semaphore::new(MAX_CALLS)), tasks: Tasks::default() }
    }

    pub(super) async fn serve(
        self: Arc<Self>,
        kind: RunnerKind,
        request: ClearRequest,
        callers: &Callers,
    ) -> Value {
        let ClearRequest { command, master, peer } = request;
        let fields = command.fields();
        let (error, proof) = match Proof::of(fields) {
            Proof::Token => ("TokenAuthenticationError", "token"),
            Proof::Password => ("EauthAuthenticationError", "eauth"),
            Proof::Key => ("UserAuthenticationError", "user"),
        };
        let Some(user) = callers.identify(fields, fields).await else {
            warn!(%peer, "refused a {} function: the caller is not authenticated", kind.as_str());
            return refusal(
                error,
                &format!("Authentication failure of type \"{proof}\" occurred."),
            );
        };
        let Some(call) = read_call(kind, fields) else {
            return refusal(
                "SaltInvocationError",
                "A command invocation error occurred: Check syntax.",
            );
        };
        let (name, function) = (&user.name, Excerpt::of(&call.function));
        if callers.bans(&user) || !user.rules.allow_on_master(kind, &call) {
            warn!(user = %Excerpt::of(name), %function, "refused a {} function: no access rule allows it", kind.as_str());
            return refusal(
                error,
                &format!("Authentication failure of type \"{proof}\" occurred for user {name}."),
            );
        }
        let Ok(permit) = Arc::clone(&self.permits).try_acquire_owned() else {
            return refusal(
                "SaltMasterError",
                &format!("The master is running {MAX_CALLS} functions already."),
            );
        };

        let mut context = RunnerContext::new(&master, kind, &call.function, name);
        if let (RunnerKind::Wheel, Some(jid)) = (kind, chosen_jid(fields, &master).await) {
            context.jid = jid;
        }
        let (tag, span) = (tag_of(&context), warn_span!("runner", jid = %context.jid, %function));
        let reply = Map::new().with("tag", tag.as_str());
        let (jid, this) = (context.jid.clone(), Arc::clone(&self));
        let run = this.run(context, call.arguments, permit).instrument(span);
        if kind == RunnerKind::Runner {
            self.tasks.spawn(async { drop(run.await) });
            return reply.with("jid", &jid).into();
        }
        match self.tasks.run(run).await {
            Some(data) => reply.with("data", data.with("tag", tag)).into(),
            None => refusal("SaltMasterError", "The master stopped before the function ended."),
        }
    }

    /// Fires Salt's events before and after the call, and gives the data of the second.
    #[expect(clippy::indexing_slicing, reason = "a missing entry is `Nil`")]
    async fn run(
        self: Arc<Self>,
        context: RunnerContext,
        arguments: Arguments,
        _permit: OwnedSemaphorePermit,
    ) -> Map {
        let (master, tag, jid) = (context.master.clone(), tag_of(&context), context.jid.clone());
        let data = Map::new()
            .with("fun", format!("{}.{}", context.kind.as_str(), context.function))
            .with("jid", &jid)
            .with("user", context.user.as_str())
            .with("fun_args", shown(&arguments));
        master.fire_event(format!("{tag}/new"), data.clone()).await;

        let (kind, function) = (context.kind, context.function.clone());
        let result = match catch_panic(self.runners.call(context.clone(), arguments)).await {
            Ok(Some(value)) => Ok(value),
            Ok(None) => Err(format!("'{function}' is not available.")),
            Err(error) => {
                Err(format!("Exception occurred in {} {function}: {error}", kind.as_str()))
            }
        };
        let data = match result {
            Ok(value) => data.with("return", value).with("success", !context.has_failed()),
            Err(message) => data.with("return", message).with("success", false).with("retcode", 1),
        };
        let mut public = data.clone();
        // The private key that `key.gen` makes is for its caller alone.
        if let (RunnerKind::Wheel, Some(Value::Map(result))) = (kind, public.get_mut("return"))
            && let Some(key) = result.get_mut("priv")
        {
            *key = HIDDEN.into();
        }
        let store = async {
            let mut result = JobReturn::new(jid, public.clone());
            result.fields.extend(
                ["fun", "fun_args", "user", "success"].map(|name| (name, public[name].clone())),
            );
            let mut returned = Returned::new(MinionId::new(&master.config().id)?, result);
            returned.unprompted = true;
            master.store_own_return(returned).await
        };
        if let Err::<(), Failure>(error) = store.await {
            warn!(%error, "cannot store the function's result");
        }
        master.fire_event(format!("{tag}/ret"), public).await;
        data
    }
}

/// The jid that `salt-api` has given its user for a `wheel_async`. A caller must not add a result to
/// another job, so only one that is recent and unused counts.
async fn chosen_jid(request: &Map, master: &Master) -> Option<Jid> {
    let jid = Jid::try_from(request.get("__jid__")?).ok()?;
    let is_recent = time_of(&jid)?.elapsed().is_ok_and(|age| age < MAX_CHOSEN_JID_AGE);
    (is_recent && matches!(master.jobs().job(&jid).await, Ok(None))).then_some(jid)
}

fn tag_of(context: &RunnerContext) -> String {
    let prefix = if context.kind == RunnerKind::Runner { "run" } else { "wheel" };
    format!("salt/{prefix}/{}", context.jid)
}

/// A runner's arguments are under `kwarg`, and a wheel function's in the request itself. There they
/// are `arg` and `kwarg`, or else named fields.
fn read_call(kind: RunnerKind, request: &Map) -> Option<Call> {
    let function = request["fun"].as_str().filter(|name| name.split('.').count() == 2)?;
    let nothing = Map::new();
    let low = if kind == RunnerKind::Runner {
        request["kwarg"].as_map().unwrap_or(&nothing)
    } else {
        request
    };
    let mut arguments =
        Arguments::from_wire(low["arg"].clone().decode::<Option<_>>().ok()?.unwrap_or_default());
    arguments
        .keywords
        .extend(low["kwarg"].clone().decode::<Option<Map>>().ok()?.unwrap_or_default());
    if low.get("arg").is_none() || low.get("kwarg").is_none() {
        let is_argument =
            |name: &str| !NOT_ARGUMENTS.contains(&name) && !CREDENTIALS.contains(&name);
        let named = low.iter().filter(|(name, _)| name.as_str().is_some_and(is_argument));
        arguments.keywords.extend(named.map(|(name, value)| (name.clone(), value.clone())));
    }
    Some(Call::new(function, arguments))
}

/// Salt's `fun_args`, without a password or a token that the function itself is given.
fn shown(arguments: &Arguments) -> Value {
    let mut keywords = arguments.keywords.clone();
    for name in ["password", "token"] {
        if let Some(secret) = keywords.get_mut(name) {
            *secret = HIDDEN.into();
        }
    }
    let keywords = (!keywords.is_empty()).then(|| keywords.into());
    arguments.positional.iter().cloned().chain(keywords).collect()
}
