//! The tables, and one connection that is used off the runtime.

use std::fs::OpenOptions;
use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::{Connection, Row, ToSql};
use saltstack_sdk::Failure;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS keys (
        id TEXT NOT NULL,
        state TEXT NOT NULL CHECK (state IN ('pending', 'accepted', 'rejected', 'denied')),
        pem TEXT NOT NULL);
    CREATE UNIQUE INDEX IF NOT EXISTS slot ON keys (id, state = 'denied');
    CREATE TABLE IF NOT EXISTS pillar (
        id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (id, name));

    -- `time` is in microseconds, `functions` is JSON, and the blobs are MessagePack.
    CREATE TABLE IF NOT EXISTS jobs (
        jid TEXT PRIMARY KEY, time INTEGER NOT NULL, user TEXT, functions TEXT NOT NULL,
        unprompted INTEGER NOT NULL, load BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS expected (jid TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (jid, id));
    CREATE TABLE IF NOT EXISTS returns (
        jid TEXT NOT NULL, id TEXT NOT NULL, result BLOB NOT NULL, PRIMARY KEY (jid, id));
    CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON jobs BEGIN
        DELETE FROM expected WHERE jid = old.jid;
        DELETE FROM returns WHERE jid = old.jid;
    END;";

#[derive(Clone)]
pub(crate) struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub(crate) async fn open(file: PathBuf) -> Result<Self, Failure> {
        let open = move || -> Result<_, Failure> {
            let mut options = OpenOptions::new();
            // Pillar and returns hold secrets.
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            options.create(true).append(true).open(&file)?;
            let db = Connection::open(file)?;
            db.execute_batch(SCHEMA)?;
            Ok(db)
        };
        Ok(Self(Arc::new(Mutex::new(spawn_blocking(open).await??))))
    }

    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let mut db = Arc::clone(&self.0).lock_owned().await;
        spawn_blocking(move || work(&mut db)).await?
    }

    /// Runs a statement, and gives what `read` makes of each row.
    pub(crate) async fn query<T: Send + 'static, const N: usize>(
        &self,
        sql: &'static str,
        values: [impl ToSql + Send + 'static; N],
        read: fn(&Row<'_>) -> Result<T, Failure>,
    ) -> Result<Vec<T>, Failure> {
        let values = rusqlite::params_from_iter(values);
        self.with(move |db| db.prepare(sql)?.query_and_then(values, read)?.collect()).await
    }
}
