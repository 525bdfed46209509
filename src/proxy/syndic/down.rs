//! Sending the jobs of the master above on to the minions below.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;
use salt_proto::{Calls, Jid, Publication, Target, Value};
use tracing::debug;

use crate::access::blacklist::Blacklist;
use crate::access::rules::{self as access, Permit};
use crate::master::PublishError;
use crate::{Failure, Job, Master, Session};

/// The jobs whose sender is remembered. The returns of an older one go by their `master_id`.
const REMEMBERED_JOBS: usize = 10_000;
/// These change how a function runs, so no rule for a function covers them.
const UNLIMITED_FIELDS: [&str; 2] = ["module_executors", "executor_opts"];

/// Which master each job came from.
#[derive(Default)]
pub(super) struct Origins(Mutex<(HashMap<Jid, Session>, VecDeque<Jid>)>);

impl Origins {
    pub(super) fn of(&self, jid: &Jid) -> Option<Session> {
        self.0.lock().0.get(jid).cloned()
    }

    fn note(&self, jid: &Jid, from: Session) {
        let (by_jid, oldest_first) = &mut *self.0.lock();
        if by_jid.insert(jid.clone(), from).is_none() {
            oldest_first.push_back(jid.clone());
        }
        if oldest_first.len() > REMEMBERED_JOBS {
            oldest_first.pop_front().map(|oldest| by_jid.remove(&oldest));
        }
    }
}

pub(super) async fn relay(
    master: &Master,
    blacklist: &Blacklist,
    origins: &Origins,
    from: Session,
    publication: Publication,
) -> Result<(), Failure> {
    let Publication { jid, mut target, calls, mut fields, .. } = publication;
    // Masters that are each other's syndics get their own jobs back.
    let own_id = master.config().options.get::<Value>("master_id")?;
    if own_id.is_some_and(|own| fields.get("master_id") == Some(&own)) {
        debug!(%jid, "ignored a job that has this master's own `master_id`");
        return Ok(());
    }
    if blacklist.forbids(&calls) {
        return Err("`publisher_acl_blacklist` forbids it".into());
    }
    // Empty for a user whom no rule limits.
    let rules = match fields.remove("auth_list").unwrap_or_default() {
        Value::Nil => Vec::new(),
        Value::List(rules) => rules,
        _ => return Err("its `auth_list` is not a list".into()),
    };
    if !rules.is_empty() {
        let Some(allowed) = narrow(master, &rules, target, &calls).await? else { return Ok(()) };
        target = allowed;
        UNLIMITED_FIELDS.into_iter().for_each(|name| drop(fields.remove(name)));
    }
    origins.note(&jid, from);
    let mut job = Job::from_calls(target, calls).jid(jid);
    for (name, value) in fields {
        if let Some(name) = name.as_str() {
            job = job.field(name, value);
        }
    }
    match master.publish(job).await {
        Ok(_) | Err(PublishError::NoMatch) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The target to publish under a user's rules, or `None` if the job is for nobody here.
///
/// The master above could judge them only against the minions that it knows.
async fn narrow(
    master: &Master,
    written: &[Value],
    target: Target,
    calls: &Calls,
) -> Result<Option<Target>, Failure> {
    let mut rules = Vec::new();
    written.iter().try_for_each(|rule| access::read_rule(rule, &mut rules))?;
    let selection = master.select(&target).await?;
    match access::permit(&Vec::from_iter(&rules), calls, &selection, master).await {
        Permit::Anywhere => Ok(Some(target)),
        Permit::Only(minions) => Ok(Some(Target::list(&minions))),
        Permit::Nowhere if selection.expected().next().is_none() => Ok(None),
        Permit::Nowhere => Err(format!("its `auth_list` does not allow it for {target}").into()),
    }
}
