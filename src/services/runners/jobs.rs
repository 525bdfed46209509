//! The runners that read the job store, with the results of Salt's `jobs` module.

use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use salt_proto::target::Glob;
use salt_proto::{Jid, Map, Value};
use serde::Deserialize;

use super::flag::Flag;
use super::source::{RunnerContext, Runners};
use crate::Failure;
use crate::config::texts;
use crate::jobs::{format_time, time_of};
use crate::master::{JobQuery, StoredJob};

const NO_SUCH_JOB: &str = "Cannot contact returner or no job with this jid";
const JID_STEP: Duration = Duration::from_micros(1);

pub(super) fn add(runners: Runners) -> Runners {
    runners
        .runner("jobs.lookup_jid", lookup_jid)
        .runner("jobs.list_job", list_job)
        .runner("jobs.list_jobs", list_jobs)
}

/// The only `ext_source` that there is.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OwnStore {
    LocalCache,
}

#[derive(Deserialize)]
struct Lookup {
    jid: Jid,
    #[serde(rename = "ext_source")]
    _source: Option<OwnStore>,
    returned: Option<Flag>,
    #[serde(default)]
    missing: Flag,
    #[serde(rename = "display_progress")]
    _progress: Option<Flag>,
}

#[expect(clippy::indexing_slicing, reason = "a missing entry is `Nil`")]
async fn lookup_jid(call: RunnerContext, lookup: Lookup) -> Result<Map, Failure> {
    let Lookup { jid, returned: wants_returns, missing: Flag(missing), .. } = lookup;
    let (history, mut values) = (call.master.jobs(), Vec::new());
    if missing {
        let mut expected =
            history.job(&jid).await?.map(|stored| stored.minions).unwrap_or_default();
        let returned = history.returned_by(&jid).await?;
        expected.retain(|minion| returned.binary_search(minion).is_err());
        values.extend(
            expected.iter().map(|minion| (Value::from(minion), "Minion did not return".into())),
        );
    }
    let (mut returns, mut outputter) = (history.returns(&jid), None);
    while let Some(returned) = returns.try_next().await? {
        outputter.get_or_insert_with(|| returned.result.fields["out"].clone());
        if wants_returns.is_some_and(|Flag(is_wanted)| !is_wanted) {
            break;
        }
        values.push(((&returned.minion).into(), returned.result.packed_value().unpack()));
    }
    Ok(with_outputter(outputter.unwrap_or_default(), Map::from_iter(values)))
}

#[derive(Deserialize)]
struct OneJob {
    jid: Jid,
    #[serde(rename = "ext_source")]
    _source: Option<OwnStore>,
    #[serde(rename = "display_progress")]
    _progress: Option<Flag>,
}

async fn list_job(call: RunnerContext, OneJob { jid, .. }: OneJob) -> Result<Map, Failure> {
    let history = call.master.jobs();
    let Some(stored) = history.job(&jid).await? else {
        let unknown = Map::new().with("jid", &jid).with("Error", NO_SUCH_JOB);
        let start = time_of(&jid).map(format_time).unwrap_or_default();
        return Ok(unknown.with("StartTime", start).with("Result", Map::new()));
    };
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
    #[serde(rename = "ext_source")]
    _source: Option<OwnStore>,
    outputter: Option<String>,
    search_metadata: Option<Map>,
    search_function: Option<Value>,
    search_target: Option<Value>,
    start_time: Option<String>,
    end_time: Option<String>,
    #[serde(rename = "display_progress")]
    _progress: Option<Flag>,
}

#[expect(clippy::indexing_slicing, reason = "a missing entry is `Nil`")]
async fn list_jobs(call: RunnerContext, search: Search) -> Result<Map, Failure> {
    let (functions, targets) = (globs(search.search_function)?, globs(search.search_target)?);
    let metadata = search.search_metadata.unwrap_or_default();
    let is_wanted = |StoredJob { job, .. }: &&StoredJob| {
        let has = |(name, value): (&Value, &Value)| {
            name.as_str().and_then(|name| job.fields["metadata"].get(name)) == Some(value)
        };
        fits(&functions, job.calls.fun())
            && fits(&targets, job.target.tgt())
            && (metadata.is_empty() || metadata.iter().any(has))
    };
    let (mut query, mut jobs) = (JobQuery::new().limit(usize::MAX), Vec::new());
    query.since = search.start_time.as_deref().map(time).transpose()?;
    // Salt includes a job that began just then.
    query.until = search.end_time.as_deref().map(time).transpose()?.map(|end| end + JID_STEP);
    loop {
        let page = call.master.jobs().list(query.clone()).await?;
        let wanted = page.jobs.iter().filter(is_wanted);
        jobs.extend(wanted.map(|stored| (Value::from(&stored.job.jid), describe(stored))));
        let Some(next) = page.next else { break };
        query = query.before(next);
    }
    Ok(with_outputter(search.outputter.into(), jobs.into_iter().rev().collect()))
}

/// A list, or text with commas.
fn globs(written: Option<Value>) -> Result<Vec<Glob>, Failure> {
    let patterns = written.map_or(Some(Vec::new()), texts).ok_or("a search must be for a glob")?;
    Ok(patterns.iter().flat_map(|it| it.split(',')).map(|it| Glob::new(it.trim())).collect())
}

fn fits(globs: &[Glob], names: Value) -> bool {
    let is_matched = |name: &String| globs.iter().any(|glob| glob.matches(name));
    globs.is_empty() || texts(names).unwrap_or_default().iter().any(is_matched)
}

/// In UTC, as jids are.
fn time(text: &str) -> Result<SystemTime, Failure> {
    let civil = || {
        let time = text.parse().or_else(|_| DateTime::strptime("%Y, %b %d %H:%M:%S%.f", text));
        Offset::UTC.to_timestamp(time.or_else(|_| DateTime::strptime("%Y, %b %d %H:%M", text))?)
    };
    let time: jiff::Timestamp = (text.parse().or_else(|_| civil()))
        .map_err(|_| "a time must be written as 2026-01-31 12:00, or as `StartTime` is")?;
    let micros = time.as_microsecond().try_into().unwrap_or(0);
    Ok(SystemTime::UNIX_EPOCH + Duration::from_micros(micros))
}

fn with_outputter(name: Value, data: Map) -> Map {
    if name.is_nil() { data } else { Map::new().with("outputter", name).with("data", data) }
}

fn describe(StoredJob { job, time, .. }: &StoredJob) -> Map {
    let mut description = Map::new()
        .with("Function", job.calls.fun())
        .with("Arguments", job.calls.arg())
        .with("Target", job.target.tgt())
        .with("Target-type", job.target.tgt_type())
        .with("User", job.user().unwrap_or("root"))
        .with("StartTime", format_time(*time));
    description.extend(job.fields.get("metadata").map(|metadata| ("Metadata", metadata.clone())));
    description
}
