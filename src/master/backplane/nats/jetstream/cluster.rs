//! The streams of a cluster that has been founded.

use std::sync::Arc;

use futures_util::FutureExt;
use salt_crypto::PrivateKey;
use tokio_util::task::AbortOnDropHandle;

use super::channel::Channel;
use super::state::State;

/// A connection to a cluster whose founding is complete.
pub(crate) struct Cluster {
    pub(crate) key_pair: PrivateKey,
    pub(crate) state: Arc<State>,
    pub(crate) log: Channel,
    pub(crate) data: Channel,
    pub(super) client: async_nats::Client,
    /// The task that keeps `state` up to date.
    pub(super) following: AbortOnDropHandle<()>,
}

impl Cluster {
    /// Disconnects from NATS without waiting for the last handle to be dropped.
    pub(crate) fn close(&self) {
        self.following.abort();
        self.client.drain().now_or_never();
    }
}
