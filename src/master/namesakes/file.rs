//! The contested ids on disk, since a stock minion reconnects to a restarted master in silence.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use salt_proto::MinionId;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::warn;

use crate::runtime::disk::{self, OWNER_FILE, PUBLIC_FOLDER};
use crate::{Failure, Pool};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Content {
    version: u32,
    minions: BTreeSet<MinionId>,
}

pub(super) struct NamesakeFile {
    path: PathBuf,
    pool: Pool,
}

impl NamesakeFile {
    pub(super) fn new(cachedir: &Path, pool: Pool) -> Self {
        Self { path: cachedir.join("sdk-namesakes"), pool }
    }

    pub(super) async fn load(&self) -> BTreeSet<MinionId> {
        let path = self.path.clone();
        let loaded = self.pool.io(move || read(&path)).await;
        loaded.inspect_err(|error| warn!(%error, "ignoring {:?}", self.path)).unwrap_or_default()
    }

    /// Rewrites the file after each change.
    pub(super) async fn follow(self, mut contested: watch::Receiver<BTreeSet<MinionId>>) {
        while contested.changed().await.is_ok() {
            let (path, minions) = (self.path.clone(), contested.borrow_and_update().clone());
            if let Err(error) = self.pool.io(move || write(&path, minions)).await {
                warn!(%error, "cannot write {:?}", self.path);
            }
        }
    }
}

fn read(path: &Path) -> Result<BTreeSet<MinionId>, Failure> {
    let Some(packed) = disk::if_found(fs::read(path))? else { return Ok(BTreeSet::new()) };
    match rmp_serde::from_slice(&packed)? {
        Content { version: VERSION, minions } => Ok(minions),
        _ => Err(format!("it is not in format version {VERSION}").into()),
    }
}

fn write(path: &Path, minions: BTreeSet<MinionId>) -> Result<(), Failure> {
    let packed = rmp_serde::to_vec_named(&Content { version: VERSION, minions })?;
    disk::create_folder(disk::parent(path), PUBLIC_FOLDER)?;
    Ok(disk::replace(path, &packed, OWNER_FILE)?)
}
