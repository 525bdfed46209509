//! A master that keeps minion keys in SQLite, and takes pillar from it. While it runs:
//!
//! ```sql
//! SELECT id, pem FROM keys WHERE state = 'pending';
//! UPDATE keys SET state = 'accepted' WHERE id = 'web1' AND state = 'pending';
//! INSERT INTO pillar VALUES ('web1', 'ports', '[80, 443]');  -- The value is YAML.
//! ```
//!
//! Keys apply within a second, and pillar at the minion's next refresh. The master's own key pair
//! stays in `pki_dir`.

mod common;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use rusqlite::{Connection, Row};
use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::{MasterConfig, parse_yaml};
use saltstack_sdk::keys::{Changed, KeyRecord, KeyStore};
use saltstack_sdk::{Failure, Map, Master, MinionId, Request, Value};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS keys (
        id TEXT NOT NULL,
        state TEXT NOT NULL CHECK (state IN ('pending', 'accepted', 'rejected', 'denied')),
        pem TEXT NOT NULL);
    CREATE UNIQUE INDEX IF NOT EXISTS slot ON keys (id, state = 'denied');
    CREATE TABLE IF NOT EXISTS pillar (
        id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (id, name));";

/// A master whose minion keys and pillar are in SQLite.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
    /// The database, which is made if it is missing [default: DIR/master.db]
    #[arg(long, value_name = "FILE")]
    database: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { options, database } = Cli::parse();
    let file = database.unwrap_or_else(|| options.config_dir.join("master.db"));
    options.run(serve(&options, file)).await
}

async fn serve(options: &common::Options, file: PathBuf) -> Result<(), Failure> {
    let stop = common::stop_signal()?;
    let config = MasterConfig::load(&options.config_dir)?;
    let database = Database::open(file).await?;
    let master = Master::builder(config)
        .key_store(database.clone())
        .pillar(async move |request: Request<PillarRequest>| {
            database.pillar(request.minion()).await
        })
        .start()
        .await?;
    stop.await;
    master.shutdown(common::GRACE).await;
    Ok(())
}

#[derive(Clone)]
struct Database(Arc<Mutex<Connection>>);

impl Database {
    async fn open(file: PathBuf) -> Result<Self, Failure> {
        let open = || Connection::open(file).and_then(|db| db.execute_batch(SCHEMA).map(|()| db));
        Ok(Self(Arc::new(Mutex::new(spawn_blocking(open).await??))))
    }

    /// Runs a statement off the runtime, and gives what `read` makes of each row.
    async fn query<T: Send + 'static, const N: usize>(
        &self,
        sql: &'static str,
        values: [String; N],
        read: fn(&Row<'_>) -> Result<T, Failure>,
    ) -> Result<Vec<T>, Failure> {
        let db = Arc::clone(&self.0).lock_owned().await;
        let values = rusqlite::params_from_iter(values);
        spawn_blocking(move || db.prepare(sql)?.query_and_then(values, read)?.collect()).await?
    }

    async fn pillar(&self, minion: &MinionId) -> Result<Map, Failure> {
        let sql = "SELECT name, value FROM pillar WHERE id = ?";
        Ok(self.query(sql, [minion.to_string()], entry).await?.into_iter().collect())
    }
}

fn entry(row: &Row<'_>) -> Result<(String, Value), Failure> {
    Ok((row.get("name")?, parse_yaml(&row.get::<_, String>("value")?)?))
}

/// Skips an id that no minion can have: failing would hold up every other change of a key.
fn record(row: &Row<'_>) -> Result<Option<KeyRecord>, Failure> {
    let text = |column| row.get::<_, String>(column);
    let Ok(id) = text("id")?.parse() else { return Ok(None) };
    Ok(Some(KeyRecord::from_pem(id, text("state")?.parse()?, &text("pem")?)))
}

impl KeyStore for Database {
    async fn list(&self) -> Result<Vec<KeyRecord>, Failure> {
        Ok(self.query("SELECT * FROM keys", [], record).await?.into_iter().flatten().collect())
    }

    async fn get(&self, id: &MinionId) -> Result<Vec<KeyRecord>, Failure> {
        let rows = self.query("SELECT * FROM keys WHERE id = ?", [id.to_string()], record).await?;
        Ok(rows.into_iter().flatten().collect())
    }

    async fn put(&self, key: &KeyRecord) -> Result<(), Failure> {
        let row = [key.id().to_string(), key.state().to_string(), key.to_pem()];
        self.query("REPLACE INTO keys VALUES (?, ?, ?)", row, |_| Ok(())).await.map(drop)
    }

    async fn remove(&self, key: &KeyRecord) -> Result<(), Failure> {
        let sql = "DELETE FROM keys WHERE id = ? AND (state = 'denied') = (? = 'denied')";
        self.query(sql, [key.id().to_string(), key.state().to_string()], |_| Ok(())).await.map(drop)
    }

    /// Has every key read again each second. A large fleet would poll `PRAGMA data_version`.
    async fn changed(&self) -> Result<Changed, Failure> {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Changed::All)
    }
}
