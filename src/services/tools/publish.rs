//! The `publish` request of Salt's command-line tools.

use salt_proto::{Calls, Excerpt, Jid, Map, Target, Value};

use super::users::Users;
use super::{lacking, refusal};
use crate::master::{ClearRequest, PublishError};
use crate::services::access::{self, Permit, Rule};
use crate::{Failure, Job};

/// The client's options that go on to the minions.
const OPTIONS: [&str; 5] = ["master_id", "metadata", "ret_config", "ret_kwargs", "start_event"];
/// These change how a function runs, so no rule for a function covers them.
const UNLIMITED_OPTIONS: [&str; 2] = ["module_executors", "executor_opts"];

pub(super) async fn serve(request: ClearRequest, users: &Users) -> Result<Value, Failure> {
    let ClearRequest { command, master, peer } = request;
    let fields = command.fields();
    let option = |name| {
        fields.get("kwargs").and_then(|options| options.get(name)).filter(|value| !value.is_nil())
    };
    if option("eauth").or(option("token")).is_some() {
        return Ok(error(lacking("eauth")));
    }
    let Some(caller) =
        users.authenticate(fields.get("key"), fields.get("user").and_then(Value::as_str))
    else {
        tracing::warn!(%peer, "refused a job: its key is not one of this master's");
        return Ok(refusal("AuthenticationError", "Authentication error occurred."));
    };
    // A stock syndic has the master's own key, and passes on the rules of the user above it. The
    // master there could judge them only against the minions that it knows.
    // Only an empty list means no limits: one of `@runner` alone allows no job.
    let written = option("auth_list").filter(|list| list.as_list().is_none_or(|l| !l.is_empty()));
    let delegated = match written.map(read_rules).transpose() {
        Ok(rules) => rules,
        Err(cause) => return Ok(error(format!("cannot read the job's `auth_list`: {cause}"))),
    };
    let limits = caller.rules.clone().or(delegated.as_ref().map(Vec::from_iter));
    let field = |name| fields.get(name).cloned().unwrap_or_default();
    let read = || -> Result<_, Failure> {
        let kind = fields.get("tgt_type").and_then(Value::as_str).unwrap_or("glob");
        let target =
            Target::from_wire(&field("tgt"), kind, option("delimiter").and_then(Value::as_str))?;
        let jid = field("jid").decode::<Option<String>>()?.filter(|jid| !jid.is_empty());
        Ok((target, Calls::from_wire(field("fun"), field("arg"))?, jid.map(Jid::new).transpose()?))
    };
    let (mut target, calls, jid) = match read() {
        Ok(parts) => parts,
        Err(cause) => return Ok(error(cause)),
    };

    let mut allowed = !users.is_banned(&caller, &calls);
    if let Some(rules) = limits.as_ref().filter(|_| allowed) {
        let selection = master.select(&target).await.unwrap_or_default();
        match access::permit(rules, &calls, &selection, &master).await {
            Permit::Anywhere => {}
            Permit::Only(minions) => target = Target::list(&minions),
            Permit::Nowhere => allowed = false,
        }
        allowed &= UNLIMITED_OPTIONS.into_iter().all(|name| option(name).is_none());
    }
    if !allowed {
        let (user, function) = (Excerpt::of(&caller.name), Excerpt::of(calls.fun().to_string()));
        tracing::warn!(%user, %function, "refused a job for {target}: `publisher_acl` or its blacklist forbids it");
        return Ok(refusal("AuthorizationError", "Authorization error occurred."));
    }

    let mut job = Job::from_calls(target, calls)
        .jid(jid.unwrap_or_else(|| master.new_jid()))
        .user(&caller.name);
    let own = ["ret", "to"].into_iter().filter_map(|name| Some((name, fields.get(name)?)));
    let options =
        OPTIONS.into_iter().chain(UNLIMITED_OPTIONS).filter_map(|name| Some((name, option(name)?)));
    for (name, value) in own.chain(options) {
        job = job.field(name, value.clone());
    }
    let load = match master.publish(job).await {
        Ok(outcomes) => Map::new()
            .with("jid", outcomes.jid())
            .with("minions", outcomes.selection().expected().collect::<Value>())
            .with("missing", outcomes.selection().missing.clone()),
        Err(cause @ PublishError::NoMatch) => Map::new()
            .with("jid", ())
            .with("minions", Value::List(Vec::new()))
            .with("error", cause.to_string()),
        Err(cause) => {
            // For our operator. Salt's tools read only the text.
            let outcome = match cause {
                PublishError::InDoubt(_) => "in_doubt",
                PublishError::Unavailable(_)
                | PublishError::NotStored(_)
                | PublishError::MasterStopped => "unavailable",
                _ => "refused",
            };
            let text = Failure::from(cause).to_string();
            return Ok(Map::new().with("error", text).with("outcome", outcome).into());
        }
    };
    Ok(Map::new().with("enc", "clear").with("load", load).into())
}

fn read_rules(written: &Value) -> Result<Vec<Rule>, Failure> {
    let mut rules = Vec::new();
    for rule in written.as_list().ok_or("it is not a list")? {
        access::read_rule(rule, &mut rules)?;
    }
    Ok(rules)
}

/// The caller prints the text.
fn error(text: impl ToString) -> Value {
    Map::new().with("error", text.to_string()).into()
}
