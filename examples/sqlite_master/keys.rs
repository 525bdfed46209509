//! The minions' keys.

use std::time::Duration;

use rusqlite::Row;
use saltstack_sdk::keys::{Changed, KeyRecord, KeyStore};
use saltstack_sdk::{Failure, MinionId};

use super::database::Database;

/// Skips an id that no minion can have: failing would hold up every other change of a key.
fn record(row: &Row<'_>) -> Result<Option<KeyRecord>, Failure> {
    let text = |column| row.get::<_, String>(column);
    let Ok(id) = text("id")?.parse() else { return Ok(None) };
    Ok(Some(KeyRecord::from_pem(id, text("state")?.parse()?, &text("pem")?)))
}

impl KeyStore for Database {
    async fn list(&self) -> Result<Vec<KeyRecord>, Failure> {
        Ok(self.query("SELECT * FROM keys", [0; 0], record).await?.into_iter().flatten().collect())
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
