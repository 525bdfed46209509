//! A cluster's records in NATS JetStream. `master::cluster` makes a master a member with them.
//!
//! There are three streams. *State* holds the identity, the secrets and the minions' keys, in one
//! order. The *log* carries jobs, returns and events. *Data* holds each minion's latest grains and
//! mine. NATS orders and keeps the records, and is trusted with nothing else.

mod channel;
mod checkpoint;
mod connect;
mod decision;
mod error;
mod founding;
mod key_journal;
mod key_store;
mod lag;
mod reader;
pub(crate) mod records;
mod seal;
mod state;
mod stream;
#[cfg(test)]
mod tests;
mod unsent;

use std::sync::Arc;

use futures_util::FutureExt;
use salt_crypto::PrivateKey;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::channel::{Channel, RecordReader};
pub(crate) use self::checkpoint::Checkpoint;
pub(crate) use self::decision::{Action, Decision, KeyDigest, KeyRef};
pub(crate) use self::error::{Error, retry};
pub(crate) use self::founding::{Role, open};
pub(crate) use self::key_journal::{KeyJournal, KnownFile, KnownFiles};
pub(crate) use self::key_store::ClusterKeyStore;
pub(crate) use self::state::{State, Table};

/// A connection to a cluster whose founding is complete.
pub(crate) struct Cluster {
    pub(crate) key_pair: PrivateKey,
    pub(crate) state: Arc<State>,
    pub(crate) log: Channel,
    pub(crate) data: Channel,
    client: async_nats::Client,
    following: AbortOnDropHandle<()>,
}

pub(crate) fn random_id() -> Result<u64, Error> {
    seal::random().map(u64::from_ne_bytes)
}

impl Cluster {
    /// Lets go of NATS without waiting for the last handle to be dropped.
    pub(crate) fn close(&self) {
        self.following.abort();
        self.client.drain().now_or_never();
    }
}
