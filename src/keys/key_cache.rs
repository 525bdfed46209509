//! The list of accepted minions that a stock master keeps under the option `key_cache`.

use tracing::warn;

use crate::Pool;
use crate::config::MasterConfig;
use crate::runtime::disk;

/// Salt's commands believe that list while it exists, and otherwise read the keys' folder. This
/// master does not renew it, so it would hide every minion that is accepted from now on.
pub(crate) async fn remove_key_cache(config: &MasterConfig, pool: &Pool) {
    let Some(path) = config.pki_dir.as_ref().map(|it| it.join("minions/.key_cache")) else {
        return;
    };
    let remove = move || {
        if path.exists()
            && let Err(error) = disk::remove(&path)
        {
            warn!(%error, "cannot remove {path:?}, so Salt's commands may miss new minions");
        }
    };
    pool.io(remove).await;
}
