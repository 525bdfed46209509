//! A master that keeps minion keys and jobs in SQLite, and takes pillar from it. While it runs:
//!
//! ```sql
//! SELECT id, pem FROM keys WHERE state = 'pending';
//! UPDATE keys SET state = 'accepted' WHERE id = 'web1' AND state = 'pending';
//! INSERT INTO pillar VALUES ('web1', 'ports', '[80, 443]');  -- The value is YAML.
//! SELECT jid, functions, id FROM jobs JOIN returns USING (jid);
//! DELETE FROM jobs WHERE jid < '2026';  -- Nothing else removes old jobs and their returns.
//! ```
//!
//! Keys apply within a second, and pillar at the minion's next refresh. The master's own key pair
//! stays in `pki_dir`.

#[path = "../common/mod.rs"]
mod common;
mod database;
mod jobs;
mod keys;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rusqlite::Row;
use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::{MasterConfig, parse_yaml};
use saltstack_sdk::{Failure, Map, Master, Request, Value};

use database::Database;

/// A master whose minion keys, jobs and pillar are in SQLite.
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
        .job_store(database.clone())
        .pillar(async move |request: Request<PillarRequest>| {
            let sql = "SELECT name, value FROM pillar WHERE id = ?";
            Ok(Map::from_iter(database.query(sql, [request.minion().to_string()], entry).await?))
        })
        .start()
        .await?;
    stop.await;
    master.shutdown(common::GRACE).await;
    Ok(())
}

fn entry(row: &Row<'_>) -> Result<(String, Value), Failure> {
    Ok((row.get("name")?, parse_yaml(&row.get::<_, String>("value")?)?))
}
