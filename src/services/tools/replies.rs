//! Telling Salt's tools that a job did not go out, in a way that makes them act on it.

use salt_proto::{Excerpt, Jid, Map, Value};

use crate::master::PublishError;
use crate::{Failure, Master};

/// The fields of a request that its error event repeats. The others may hold credentials, or be
/// taken by a listener for a return.
const SHOWN: [&str; 8] = ["tgt", "tgt_type", "fun", "arg", "ret", "jid", "user", "to"];
const SHOWN_OPTIONS: [&str; 8] = [
    "delimiter",
    "eauth",
    "gather_job_timeout",
    "metadata",
    "show_jid",
    "show_timeout",
    "username",
    "yield_pub_data",
];
/// Anyone can cause an error event, so a larger field is left out of it.
const MAX_SHOWN_BYTES: usize = 64 << 10;

/// Salt's tools raise the exception of this name, and print the message.
pub(super) fn refusal(name: &str, message: &str) -> Value {
    Map::new().with("error", Map::new().with("name", name).with("message", message)).into()
}

/// A [`refusal`] of a job, which also goes to the event bus.
pub(super) async fn announced_refusal(
    request: &Map,
    name: &str,
    message: &str,
    master: &Master,
) -> Value {
    fire_error(request, name, message, master).await;
    refusal(name, message)
}

/// Salt's answer to a target that picks nobody, and to one that it cannot read.
fn no_match(reason: String) -> Map {
    let nobody = Map::new().with("jid", ()).with("minions", Value::List(Vec::new()));
    Map::new().with("enc", "clear").with("load", nobody.with("error", reason))
}

/// The reply for a job that was allowed and did not go out.
///
/// `salt` prints the text of a master's error and then exits with 0. It fails only if no minion
/// matched, or if that text is empty. So the reason travels beside it, where our operator reads it,
/// and goes to the log and the event bus.
pub(super) async fn failure(
    request: &Map,
    user: &str,
    error: PublishError,
    master: &Master,
) -> Value {
    let outcome = match error {
        PublishError::NoMatch => return no_match(error.to_string()).into(),
        PublishError::Target(_) => "invalid_target",
        PublishError::InDoubt(_) => "in_doubt",
        PublishError::Unavailable(_) | PublishError::NotStored(_) | PublishError::MasterStopped => {
            "unavailable"
        }
        _ => "refused",
    };
    let reason = Failure::from(error).to_string();
    let [function, target] =
        ["fun", "tgt"].map(|name| Excerpt::of(&*request[name].to_python_text()));
    let user = Excerpt::of(user);
    tracing::warn!(%user, %function, %target, "a job from Salt's commands did not go out: {reason}");
    // Above syndics, `salt` takes an empty list of minions for a job that went out.
    let reply = if outcome == "invalid_target" && !master.config().order_masters {
        no_match(reason.clone())
    } else {
        fire_error(request, "PublishError", &reason, master).await;
        Map::new().with("error", "")
    };
    reply.with("reason", reason).with("outcome", outcome).into()
}

async fn fire_error(request: &Map, name: &str, message: &str, master: &Master) {
    let pick = |from: &Map, names: &[&'static str]| -> Map {
        let fields = names.iter().filter_map(|name| Some((*name, from.get(name)?)));
        let small = fields.filter(|(_, value)| value.weight() <= MAX_SHOWN_BYTES);
        small.map(|(name, value)| (name, value.clone())).collect()
    };
    let mut data = pick(request, &SHOWN).with("cmd", "publish");
    if let Some(options) = request.get("kwargs").and_then(Value::as_map) {
        data.insert("kwargs", pick(options, &SHOWN_OPTIONS));
    }
    data.insert("error", Map::new().with("name", name).with("message", message));
    match request.get("jid").and_then(Value::as_str).and_then(|jid| Jid::new(jid).ok()) {
        Some(jid) => master.fire_event(format!("salt/job/{jid}/error"), data).await,
        None => master.fire_event("salt/job/error", data).await,
    }
}
