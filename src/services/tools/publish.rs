//! The `publish` request of Salt's command-line tools.

use salt_proto::{Calls, Excerpt, Jid, Map, Target, Value};

use super::bus::Bus;
use super::replies::{announced_refusal, failure, lacking, refusal};
use super::users::Users;
use crate::access::{EXECUTOR_FIELDS, Rules};
use crate::master::{ClearRequest, PublishError};
use crate::{Failure, Job};

/// The client's options that go on to the minions.
const OPTIONS: [&str; 5] = ["master_id", "metadata", "ret_config", "ret_kwargs", "start_event"];

pub(super) async fn serve(request: ClearRequest, users: &Users, bus: &Bus) -> Value {
    let ClearRequest { command, master, peer } = request;
    let fields = command.fields();
    let option = |name| {
        fields.get("kwargs").and_then(|options| options.get(name)).filter(|value| !value.is_nil())
    };
    let failed = |error| failure(fields, error, master.config().order_masters, bus);
    if option("eauth").or(option("token")).is_some() {
        return announced_refusal(fields, "AuthenticationError", &lacking("eauth"), bus).await;
    }
    let Some(caller) =
        users.authenticate(fields.get("key"), fields.get("user").and_then(Value::as_str))
    else {
        tracing::warn!(%peer, "refused a job: its key is not one of this master's");
        let message = "Authentication error occurred.";
        return announced_refusal(fields, "AuthenticationError", message, bus).await;
    };
    // A stock syndic has the master's own key, and passes on the rules of the user above it.
    let limits = match Rules::delegated(option("auth_list")) {
        Ok(delegated) => caller.rules.or(delegated),
        Err(cause) => return failed(PublishError::Refused(cause.into_inner())).await,
    };
    let field = |name| fields.get(name).cloned().unwrap_or_default();
    let kind = fields.get("tgt_type").and_then(Value::as_str).unwrap_or("glob");
    let delimiter = option("delimiter").and_then(Value::as_str);
    let mut target = match Target::from_wire(&field("tgt"), kind, delimiter) {
        Ok(target) => target,
        Err(cause) => return failed(cause.into()).await,
    };
    let read = || -> Result<_, Failure> {
        let jid = field("jid").decode::<Option<String>>()?.filter(|jid| !jid.is_empty());
        Ok((Calls::from_wire(field("fun"), field("arg"))?, jid.map(Jid::new).transpose()?))
    };
    let (calls, jid) = match read() {
        Ok(parts) => parts,
        Err(cause) => return failed(PublishError::Unsendable(cause.into_inner())).await,
    };

    let is_banned = users.is_banned(&caller.name, &calls);
    let mut allowed = !is_banned;
    if let Some(rules) = limits.as_ref().filter(|_| allowed) {
        let selection = master.select(&target).await.unwrap_or_default();
        match rules.permit(&calls, &target, &selection.matched, &master).await {
            Some(permitted) => target = permitted,
            None => allowed = false,
        }
        allowed &= EXECUTOR_FIELDS.into_iter().all(|name| option(name).is_none());
    }
    if !allowed {
        let (user, function) = (Excerpt::of(&caller.name), Excerpt::of(calls.fun().to_string()));
        tracing::warn!(%user, %function, "refused a job for {target}: `publisher_acl` or its blacklist forbids it");
        let (name, message) = ("AuthorizationError", "Authorization error occurred.");
        // Salt fires no event for its blacklist.
        return match is_banned {
            true => refusal(name, message),
            false => announced_refusal(fields, name, message, bus).await,
        };
    }

    let mut job = Job::from_calls(target, calls)
        .jid(jid.unwrap_or_else(|| master.new_jid()))
        .user(&caller.name);
    let own = ["ret", "to"].into_iter().filter_map(|name| Some((name, fields.get(name)?)));
    let options =
        OPTIONS.into_iter().chain(EXECUTOR_FIELDS).filter_map(|name| Some((name, option(name)?)));
    for (name, value) in own.chain(options) {
        job = job.field(name, value.clone());
    }
    match master.publish(job).await {
        Ok(outcomes) => {
            let load = Map::new()
                .with("jid", outcomes.jid())
                .with("minions", outcomes.selection().expected().collect::<Value>())
                .with("missing", outcomes.selection().missing.clone());
            Map::new().with("enc", "clear").with("load", load).into()
        }
        Err(error) => failed(error).await,
    }
}
