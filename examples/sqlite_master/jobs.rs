//! Jobs and their returns.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rusqlite::types::Value as Sql;
use rusqlite::{Row, params};
use saltstack_sdk::commands::PackedReturn;
use saltstack_sdk::master::{JobQuery, JobStore, Returned, StoredJob};
use saltstack_sdk::proto::msgpack;
use saltstack_sdk::{Failure, Jid, MinionId, Value};

use super::database::Database;

/// A condition whose parameter is null holds for every job.
const SEARCH: &str = "
    SELECT *, (SELECT json_group_array(id) FROM expected WHERE jid = jobs.jid) AS minions FROM jobs
    WHERE jid >= coalesce(?1, '') AND jid <= coalesce(?1, '~') AND jid < coalesce(?2, '~')
      AND (?3 IS NULL OR time >= ?3) AND (?4 IS NULL OR time < ?4) AND (?5 IS NULL OR user = ?5)
      AND (?6 IS NULL OR EXISTS (SELECT 1 FROM json_each(functions) WHERE value GLOB ?6))
      AND (?7 IS NULL OR EXISTS (SELECT 1 FROM expected WHERE jid = jobs.jid AND id = ?7))
    ORDER BY jid DESC LIMIT ?8";

impl JobStore for Database {
    async fn store_job(&self, stored: StoredJob) -> Result<(), Failure> {
        self.with(move |db| {
            let StoredJob { job, minions, time, unprompted, .. } = stored;
            let functions = Value::from_iter(job.calls.iter().map(|call| &call.function));
            let (jid, load) = (job.jid.as_str(), msgpack::pack(&job.to_load().into())?);
            let row = params![jid, micros(time), job.user(), functions.to_json(), unprompted, load];
            let all = db.transaction()?;
            all.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?, ?, ?, ?, ?)", row)?;
            for minion in minions {
                all.execute(
                    "INSERT OR IGNORE INTO expected VALUES (?, ?)",
                    [jid, minion.as_str()],
                )?;
            }
            Ok(all.commit()?)
        })
        .await
    }

    async fn store_return(&self, returned: Arc<Returned>) -> Result<(), Failure> {
        self.with(move |db| {
            let Returned { minion, result, .. } = &*returned;
            let bytes = result.to_bytes()?;
            let row = params![result.jid.as_str(), minion.as_str(), &*bytes];
            Ok(db.execute("INSERT OR IGNORE INTO returns VALUES (?, ?, ?)", row).map(drop)?)
        })
        .await
    }

    async fn job(&self, jid: &Jid) -> Result<Option<StoredJob>, Failure> {
        Ok(self.query(SEARCH, parameters(Some(jid), &JobQuery::new()), job).await?.pop())
    }

    async fn returned_by(&self, jid: &Jid) -> Result<Vec<MinionId>, Failure> {
        let id = |row: &Row<'_>| Ok(row.get::<_, String>("id")?.parse()?);
        self.query("SELECT id FROM returns WHERE jid = ?", [jid.to_string()], id).await
    }

    async fn return_of(&self, jid: &Jid, minion: &MinionId) -> Result<Option<Returned>, Failure> {
        let sql = "SELECT result FROM returns WHERE jid = ? AND id = ?";
        let read = |row: &Row<'_>| Ok(PackedReturn::from_bytes(row.get::<_, Vec<u8>>(0)?.into())?);
        let result = self.query(sql, [jid.to_string(), minion.to_string()], read).await?.pop();
        Ok(result.map(|result| Returned::new(minion.clone(), result)))
    }

    async fn list(&self, query: &JobQuery) -> Result<Vec<StoredJob>, Failure> {
        self.query(SEARCH, parameters(None, query), job).await
    }
}

fn parameters(jid: Option<&Jid>, query: &JobQuery) -> [Sql; 8] {
    [
        jid.map(Jid::to_string).into(),
        query.before.as_ref().map(Jid::to_string).into(),
        query.since.map(micros).into(),
        query.until.map(micros).into(),
        query.user.clone().into(),
        query.function.clone().into(),
        query.minion.as_ref().map(MinionId::to_string).into(),
        i64::try_from(query.limit).unwrap_or(i64::MAX).into(),
    ]
}

fn job(row: &Row<'_>) -> Result<StoredJob, Failure> {
    let job = msgpack::unpack(&row.get::<_, Vec<u8>>("load")?)?.decode()?;
    let minions: Vec<MinionId> = serde_json::from_str(&row.get::<_, String>("minions")?)?;
    let mut stored = StoredJob::new(job, minions);
    stored.time =
        SystemTime::UNIX_EPOCH + Duration::from_micros(row.get::<_, i64>("time")?.try_into()?);
    stored.unprompted = row.get("unprompted")?;
    Ok(stored)
}

fn micros(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_micros().try_into().unwrap_or(i64::MAX)
}
