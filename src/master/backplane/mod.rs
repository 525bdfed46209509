//! What connects a master to the other members of its cluster, or to itself alone.
//!
//! The backplane is chosen here, once. No other part of the master asks whether there is a cluster.

mod interface;
mod local;
mod local_held;
#[cfg(feature = "nats")]
mod nats;

use std::sync::Arc;

pub(super) use interface::Backplane;
pub use interface::Readiness;
#[cfg(all(fuzzing, feature = "nats"))]
pub use nats::fuzz_cluster_records;
use salt_crypto::PrivateKey;

use super::StartError;
use super::node::Node;
use super::secrets::Secrets;
use crate::Pool;
use crate::config::{ClusterConfig, MasterConfig, Part};
use crate::keys::{AnyKeyStore, KeyError, Keys};

/// Makes the backplane, once the node that it serves exists.
type Attach = Box<dyn FnOnce(Arc<Node>) -> Arc<dyn Backplane> + Send>;

/// Reads the minions' keys and the master's secrets from where the configuration keeps them.
pub(super) async fn open(
    config: &MasterConfig,
    key_store: Option<AnyKeyStore>,
    key_pair: Option<PrivateKey>,
    pool: &Pool,
) -> Result<(Keys, Secrets, Attach), StartError> {
    let Some(cluster) = &config.nats_cluster else {
        let (keys, secrets) = local::open(config, key_store, key_pair, pool).await?;
        return Ok((keys, secrets, Box::new(|node| Arc::new(local::Local::new(node)))));
    };
    cluster.check(&config.options)?;
    config.options.check(Part::MasterKeys)?;
    if key_store.is_some() {
        let reason = "a cluster keeps its minions' keys itself: give it no key store";
        return Err(StartError::Cluster(reason.into()));
    }
    #[cfg(feature = "nats")]
    {
        let (keys, secrets, joined) = Box::pin(nats::join(config, cluster, key_pair)).await?;
        Ok((keys, secrets, Box::new(|node| Arc::new(nats::Nats::new(node, joined)))))
    }
    #[cfg(not(feature = "nats"))]
    Err(StartError::Cluster(ClusterConfig::NEEDS_FEATURE.into()))
}

/// Reads a cluster's keys and key pair without becoming a member.
pub(super) async fn open_as_tool(
    config: &MasterConfig,
    cluster: &ClusterConfig,
) -> Result<(Keys, PrivateKey), KeyError> {
    cluster.check(&config.options)?;
    #[cfg(feature = "nats")]
    return nats::open_as_tool(config, cluster).await;
    #[cfg(not(feature = "nats"))]
    Err(KeyError::store(ClusterConfig::NEEDS_FEATURE.into()))
}
