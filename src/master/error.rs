use std::io;
use std::net::SocketAddr;

use crate::config::ConfigError;
use crate::jobs::PublishError;
use crate::keys::KeyError;
use crate::runtime::failure::BoxError;

/// Why a master did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// An option cannot be honoured.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The master's own key, or the store of minion keys, is unusable.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The cluster could not be joined or founded, and somebody has to act.
    #[error(transparent)]
    Cluster(BoxError),
    /// NATS is out of reach, or the first member has not finished founding the cluster. Trying
    /// again may help.
    #[error(transparent)]
    ClusterUnavailable(BoxError),
    /// A port could not be opened.
    #[error("cannot listen on {address}: {source}")]
    #[non_exhaustive]
    Listen {
        /// The address and port.
        address: SocketAddr,
        /// What the system answered.
        source: io::Error,
    },
    /// A [`Service`](crate::master::Service) failed to start.
    #[error(transparent)]
    Service(BoxError),
}

/// Why a master's session keys were not replaced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RotateError {
    /// The cluster did not agree in time. It may have replaced them all the same.
    #[error(transparent)]
    Unavailable(BoxError),
    /// The master has stopped, or has yet to start.
    #[error("the master is not running")]
    MasterStopped,
}

/// Why a master's key pair was not replaced, or its minions not told.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplaceKeyError {
    /// Nothing was changed.
    #[error("every minion would refuse a new key that is not signed: set master_sign_pubkey")]
    NotSigned,
    /// Nothing was changed.
    #[error("a cluster keeps the key pair that it was founded with")]
    InCluster,
    /// The master stopped first. Its `pki_dir` may hold either pair.
    #[error("the master is not running")]
    MasterStopped,
    /// The new pair could not be made, signed or stored. The old one is still in use.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The new pair is in use, but the publish that makes minions fetch it did not go out.
    #[error("the key pair was replaced, but minions were not told")]
    NotAnnounced(#[source] PublishError),
}
