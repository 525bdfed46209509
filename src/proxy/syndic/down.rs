//! Sending the jobs of the master above on to the minions below.

use hashlink::LruCache;
use salt_proto::{Jid, Publication, Value};
use salt_transport::lock::Mutex;
use tracing::debug;

use crate::access::{Blacklist, EXECUTOR_FIELDS, Rules};
use crate::jobs::is_roll_call;
use crate::master::PublishError;
use crate::{Failure, Job, Master, Session};

/// The jobs whose sender is remembered. The returns of an older one go by their `master_id`.
const REMEMBERED_JOBS: usize = 10_000;

/// Which master each job came from.
pub(super) struct Origins(Mutex<LruCache<Jid, Session>>);

impl Origins {
    pub(super) fn new() -> Self {
        Self(Mutex::new(LruCache::new(REMEMBERED_JOBS)))
    }

    pub(super) fn of(&self, jid: &Jid) -> Option<Session> {
        self.0.lock().get(jid).cloned()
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
    // The master above is looking for its own minions.
    if is_roll_call(&jid) {
        return Ok(());
    }
    // Masters that are each other's syndics get their own jobs back.
    let own_id = master.config().options.get::<Value>("master_id")?;
    if own_id.is_some_and(|own| fields.get("master_id") == Some(&own)) {
        debug!(%jid, "ignored a job that has this master's own `master_id`");
        return Ok(());
    }
    if blacklist.forbids(&calls) {
        return Err("`publisher_acl_blacklist` forbids it".into());
    }
    if let Some(rules) = Rules::delegated(fields.remove("auth_list").as_ref())? {
        let selection = master.select(&target).await?;
        target = match rules.permit(&calls, &target, &selection.matched, master).await {
            Some(permitted) => permitted,
            // The job is for no minion of this syndic.
            None if selection.expected().next().is_none() => return Ok(()),
            None => return Err(format!("its `auth_list` does not allow it for {target}").into()),
        };
        EXECUTOR_FIELDS.into_iter().for_each(|name| drop(fields.remove(name)));
    }
    origins.0.lock().insert(jid.clone(), from);
    let mut job = Job::from_calls(target, calls).jid(jid).or_probe();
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
