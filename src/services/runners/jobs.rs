//! The runners that read the job store, with the results of Salt's `jobs` module.

use futures_util::TryStreamExt;
use salt_proto::{Jid, Map, Value};
use serde::Deserialize;

use super::source::{RunnerContext, Runners};
use crate::Failure;
use crate::master::{JobQuery, StoredJob};

pub(super) fn add(runners: Runners) -> Runners {
    runners
        .runner("jobs.lookup_jid", lookup_jid)
        .runner("jobs.list_job", list_job)
        .runner("jobs.list_jobs", list_jobs)
}

#[derive(Deserialize)]
struct Lookup {
    jid: Jid,
    #[serde(default)]
    missing: bool,
}

async fn lookup_jid(call: RunnerContext, Lookup { jid, missing }: Lookup) -> Result<Map, Failure> {
    let (history, mut values) = (call.master.jobs(), Vec::new());
    if missing {
        let expected = history.job(&jid).await?.map(|stored| stored.minions).unwrap_or_default();
        values.extend(
            expected.iter().map(|minion| (Value::from(minion), "Minion did not return".into())),
        );
    }
    let (mut returns, mut outputter) = (history.returns(&jid), None);
    while let Some(returned) = returns.try_next().await? {
        outputter.get_or_insert_with(|| returned.result.fields["out"].clone());
        values.push(((&returned.minion).into(), returned.result.packed_value().unpack()));
    }
    Ok(match outputter.filter(|name| !name.is_nil()) {
        Some(name) => Map::new().with("outputter", name).with("data", Map::from_iter(values)),
        None => Map::from_iter(values),
    })
}

#[derive(Deserialize)]
struct OneJob {
    jid: Jid,
}

async fn list_job(call: RunnerContext, OneJob { jid }: OneJob) -> Result<Map, Failure> {
    let history = call.master.jobs();
    let stored = history.job(&jid).await?.ok_or_else(|| format!("there is no job {jid}"))?;
    let returns = history.returns(&jid).map_ok(|returned| {
        let field = |name| Some((name, returned.result.fields.get(name)?.clone()));
        let fields: Map = ["retcode", "success", "out"].into_iter().filter_map(field).collect();
        (
            Value::from(&returned.minion),
            fields.with("return", returned.result.packed_value().unpack()),
        )
    });
    let results = Map::from_iter(returns.try_collect::<Vec<_>>().await?);
    let minions = Value::from_iter(&stored.minions);
    Ok(describe(&stored).with("jid", &jid).with("Minions", minions).with("Result", results))
}

#[derive(Deserialize)]
struct Search {
    search_function: Option<String>,
}

async fn list_jobs(call: RunnerContext, search: Search) -> Result<Map, Failure> {
    let (mut query, mut jobs) = (JobQuery::new().limit(usize::MAX), Vec::new());
    query.function = search.search_function;
    loop {
        let page = call.master.jobs().list(query.clone()).await?;
        jobs.extend(
            page.jobs.iter().map(|stored| (Value::from(&stored.job.jid), describe(stored))),
        );
        let Some(next) = page.next else { return Ok(jobs.into_iter().rev().collect()) };
        query = query.before(next);
    }
}

fn describe(StoredJob { job, time, .. }: &StoredJob) -> Map {
    let time = jiff::Timestamp::try_from(*time).unwrap_or_default();
    let mut description = Map::new()
        .with("Function", job.calls.fun())
        .with("Arguments", job.calls.arg())
        .with("Target", job.target.tgt())
        .with("Target-type", job.target.tgt_type())
        .with("User", job.user().unwrap_or("root"))
        .with("StartTime", time.strftime("%Y, %b %d %H:%M:%S%.6f").to_string());
    description.extend(job.fields.get("metadata").map(|metadata| ("Metadata", metadata.clone())));
    description
}
