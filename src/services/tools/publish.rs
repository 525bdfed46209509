//! The `publish` request of Salt's command-line tools, and of an operator.

use salt_proto::{Calls, Excerpt, Jid, Map, Target, Value};

use super::batches::Starters;
use super::callers::{Callers, Proof};
use super::replies::{announced_refusal, failure, refusal};
use crate::access::{Denied, EXECUTOR_FIELDS, Rules};
use crate::jobs::{BATCH_OF, JobKind, ONLY, PING_FOR};
use crate::master::{ClearRequest, PublishError, Selection};
use crate::{Failure, Job};

/// The client's options that go on to the minions.
const OPTIONS: [&str; 5] = ["master_id", "metadata", "ret_config", "ret_kwargs", "start_event"];

pub(super) async fn serve(request: ClearRequest, callers: &Callers, starters: &Starters) -> Value {
    let ClearRequest { command, master, peer } = request;
    let (fields, no_options) = (command.fields(), Map::new());
    let options = fields["kwargs"].as_map().unwrap_or(&no_options);
    let Some(mut user) = callers.identify(fields, options).await else {
        if Proof::of(options) == Proof::Key {
            tracing::warn!(%peer, "refused a job: its key is not one of this master's");
        }
        let message = "Authentication error occurred.";
        return announced_refusal(fields, "AuthenticationError", message, &master).await;
    };
    let name = user.name.clone();
    let failed = |error| failure(fields, &name, error, &master);
    // A stock syndic has the master's own key, and passes on the rules of the user above it.
    match Rules::delegated(options.get("auth_list")) {
        Ok(Some(delegated)) if user.rules.is_unlimited() => user.rules = delegated,
        Ok(_) => {}
        Err(cause) => return failed(PublishError::Refused(cause.into_inner())).await,
    }

    // For the ping before an operator's batches, it is the job itself that needs a rule.
    let pinged_for = options[PING_FOR].as_map();
    let read = || Ok((read_job(pinged_for.unwrap_or(fields))?, read_jid(fields)?));
    let ((job, jid), own_jid) = match read() {
        Ok(parts) => parts,
        Err(error) => return failed(error).await,
    };
    let (target, function) = (job.target().to_string(), Excerpt::of(job.calls().fun().to_string()));
    // As in Salt, the blacklist also binds the local account of someone who gives a password.
    let account = fields["user"].as_str().filter(|_| Proof::of(options) != Proof::Key);
    let authorized = match account.filter(|name| callers.blacklist.bans(name)) {
        Some(_) => Err(Denied::Blacklisted),
        None => callers.authorize(&user, job, &master).await,
    };
    let job = match authorized {
        Ok(job) => job.jid(jid.clone().unwrap_or_else(|| master.new_jid())),
        Err(Denied::Target(cause)) => return failed(cause.into()).await,
        Err(denied) => {
            tracing::warn!(user = %Excerpt::of(&user.name), %function, "refused a job for {target}: {denied}");
            let (name, message) = ("AuthorizationError", "Authorization error occurred.");
            // Salt fires no event for its blacklist.
            return match denied {
                Denied::Blacklisted => refusal(name, message),
                _ => announced_refusal(fields, name, message, &master).await,
            };
        }
    };
    if let Some(jid) = jid {
        starters.note(jid, user);
    }
    let sent = if pinged_for.is_some() {
        let ping_jid = own_jid.unwrap_or_else(|| master.new_jid());
        master
            .ping_for(job, ping_jid.clone())
            .await
            .map(|selection| accepted(&ping_jid, &selection))
    } else {
        master.publish(job).await.map(|outcomes| accepted(outcomes.jid(), outcomes.selection()))
    };
    match sent {
        Ok(reply) => reply,
        Err(error) => failed(error).await,
    }
}

/// The job, and apart from it the jid that the caller has chosen. Salt's batches choose theirs.
fn read_job(fields: &Map) -> Result<(Job, Option<Jid>), PublishError> {
    let option = |name| fields["kwargs"].get(name).filter(|value| !value.is_nil());
    let kind = fields["tgt_type"].as_str().unwrap_or("glob");
    let target =
        Target::from_wire(&fields["tgt"], kind, option("delimiter").and_then(Value::as_str))?;
    let calls = Calls::from_wire(fields["fun"].clone(), fields["arg"].clone());
    let mut job = Job::from_calls(target, calls.map_err(PublishError::unsendable)?);
    if let (Some(whole), Some(ids)) = (option(BATCH_OF), job.target().listed()) {
        let batch: Vec<_> = ids.iter().filter_map(|id| id.parse().ok()).collect();
        let target = whole.clone().decode().map_err(PublishError::unsendable)?;
        job = Job { target, kind: JobKind::Batch, ..job }.only(batch);
    }
    if let Some(only) = option(ONLY) {
        let (target, minions): (_, Vec<_>) =
            only.clone().decode().map_err(PublishError::unsendable)?;
        job = Job { target, ..job }.only(minions);
    }
    let own = ["ret", "to"].into_iter().filter_map(|name| Some((name, fields.get(name)?)));
    let options =
        OPTIONS.into_iter().chain(EXECUTOR_FIELDS).filter_map(|name| Some((name, option(name)?)));
    for (name, value) in own.chain(options) {
        job = job.field(name, value.clone());
    }
    Ok((job.or_probe(), read_jid(fields)?))
}

fn read_jid(fields: &Map) -> Result<Option<Jid>, PublishError> {
    let read = || -> Result<_, Failure> {
        let jid = fields["jid"].clone().decode::<Option<String>>()?;
        Ok(jid.filter(|jid| !jid.is_empty()).map(Jid::new).transpose()?)
    };
    read().map_err(|cause| PublishError::Unsendable(cause.into_inner()))
}

fn accepted(jid: &Jid, selection: &Selection) -> Value {
    let load = Map::new()
        .with("jid", jid)
        .with("minions", selection.expected().collect::<Value>())
        .with("missing", selection.missing.clone());
    Map::new().with("enc", "clear").with("load", load).into()
}
