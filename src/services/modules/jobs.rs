//! One of Salt's returners as a store of jobs.

use std::cmp::Reverse;
use std::sync::Arc;

use salt_proto::commands::JobReturn;
use salt_proto::{Jid, Map, MinionId, Value};

use super::helpers::{Helpers, Task};
use crate::Failure;
use crate::master::{JobQuery, JobStore, Returned, StoredJob};
use crate::services::job_cache::job_of_load;

#[derive(Clone)]
pub(super) struct Returner {
    pub(super) name: String,
    pub(super) jobs: Arc<Helpers>,
    /// A pool of their own, so that a burst of returns holds up no new job.
    pub(super) returns: Arc<Helpers>,
}

impl Returner {
    fn task(&self, function: &'static str) -> Task {
        Task::new(function, format!("returner {}", self.name)).with("returner", &*self.name)
    }
}

impl JobStore for Returner {
    async fn store_job(
        &self,
        StoredJob { job, minions, unprompted, .. }: StoredJob,
    ) -> Result<(), Failure> {
        // Salt stores such a job in the shape of its return, and together with that.
        if unprompted {
            return Ok(());
        }
        // Returners expect every field of a request from Salt's own client.
        let mut load = Map::new().with("ret", "").with("user", "").with("kwargs", Map::new());
        load.extend(job.to_load().with("cmd", "publish"));
        let minions: Value = minions.iter().collect();
        self.jobs
            .call(self.task("store_job").with("load", load).with("minions", minions))
            .await
            .map(drop)
    }

    async fn store_return(&self, returned: Arc<Returned>) -> Result<(), Failure> {
        let task = self.task("store_return").with("unprompted", returned.unprompted);
        // Packed, the return costs little while it waits for a helper.
        let mut load = returned.result.to_load();
        load.fields_mut()
            .extend([("id", Value::from(&returned.minion)), ("cmd", "_return".into())]);
        let load = Value::Bytes(load.pack(salt_proto::msgpack::Style::Bin)?);
        self.returns.call(task.with("packed", load)).await.map(drop)
    }

    async fn job(&self, jid: &Jid) -> Result<Option<StoredJob>, Failure> {
        let load = self.jobs.call(self.task("stored_job").with("jid", jid)).await?;
        let Some(mut load) = load.into_map() else { return Ok(None) };
        let minions = load.remove("Minions").unwrap_or_default().decode::<Vec<MinionId>>();
        Ok(Some(job_of_load(jid, load, minions.unwrap_or_default())))
    }

    async fn returned_by(&self, jid: &Jid) -> Result<Vec<MinionId>, Failure> {
        Ok(self.jobs.call(self.task("returned_by").with("jid", jid)).await?.decode()?)
    }

    async fn return_of(&self, jid: &Jid, minion: &MinionId) -> Result<Option<Returned>, Failure> {
        let task = self.task("return_of").with("jid", jid).with("minion", minion);
        let Some(mut fields) = self.jobs.call(task).await?.into_map() else { return Ok(None) };
        let mut result = JobReturn::new(jid.clone(), fields.remove("return").unwrap_or_default());
        fields.remove("jid");
        result.fields = fields;
        Ok(Some(Returned::new(minion.clone(), result)))
    }

    async fn list(&self, query: &JobQuery) -> Result<Vec<StoredJob>, Failure> {
        let names: Vec<String> = self.jobs.call(self.task("stored_jids")).await?.decode()?;
        let jids = names.iter().filter_map(|name| Jid::new(name).ok());
        let mut jids: Vec<_> = jids.filter(|jid| query.may_cover(jid)).map(Reverse).collect();
        let mut found = Vec::new();
        jids.sort_unstable();
        for Reverse(jid) in jids {
            if found.len() >= query.limit {
                break;
            }
            found.extend(self.job(&jid).await?.filter(|job| job.matches(query)));
        }
        Ok(found)
    }
}
