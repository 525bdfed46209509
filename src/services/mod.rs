//! The usual handlers of a master, as optional parts.
//!
//! Each is built on the public API, so that you can replace it, or one of its routes, with your own.

mod data_cache;
mod files;
mod job_cache;
mod mine;
mod packed;
mod peers;
mod pillar;
mod release;
mod roots;
mod syndics;
#[cfg(unix)]
mod tools;

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::{ConfigError, MasterConfig, texts};
use crate::keys::KeyState;
pub use crate::runtime::digest::HashType;
use crate::{Master, MinionId};
pub use data_cache::DataCache;
pub use files::FileServer;
pub use job_cache::JobCache;
pub use mine::Mine;
pub use peers::{Peers, RunnerCall};
pub use pillar::{MergeStrategy, PillarError, PillarErrorKind, PillarFiles};
use release::SaltRelease;
pub use roots::Roots;
pub use syndics::Syndics;
#[cfg(unix)]
pub use tools::SaltTools;

/// The master's `cachedir`, for a service that cannot do without.
fn cachedir(config: &MasterConfig) -> Result<PathBuf, ConfigError> {
    config.cachedir.clone().ok_or_else(|| config.options.invalid("cachedir", "a folder"))
}

/// How often a member of a cluster looks for cache files that an operator has cleared, in order to
/// tell the other members. A single master looks only when it needs the data.
const CLUSTER_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Waits for the next such look. False once the master is stopping.
async fn is_check_due(master: &Master) -> bool {
    tokio::time::timeout(CLUSTER_CHECK_INTERVAL, master.closing()).await.is_err()
}

/// Whether a minion's cache files outlive its key.
fn preserves_caches(config: &MasterConfig) -> Result<bool, ConfigError> {
    Ok(config.options.get("preserve_minion_cache")?.unwrap_or(false))
}

/// Removes the files of minions whose keys went while nobody was watching, so that whoever next has
/// the id does not inherit them. Blocks.
fn remove_orphans(master: &Master, cachedir: &Path, release: SaltRelease, bank: &str) {
    for minion in release.cached(cachedir, bank) {
        if !is_accepted(master, &minion) {
            packed::remove(&release.cache_file(cachedir, bank, &minion));
        }
    }
}

fn is_accepted(master: &Master, minion: &MinionId) -> bool {
    master.keys().get(minion).is_some_and(|record| record.state() == KeyState::Accepted)
}

fn accepted(master: &Master) -> Vec<MinionId> {
    let records = master.keys().list();
    let accepted = records.iter().filter(|record| record.state() == KeyState::Accepted);
    accepted.map(|record| record.id().clone()).collect()
}
