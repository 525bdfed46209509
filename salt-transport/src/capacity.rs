use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Limits on a server as a whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerLimits {
    /// Open links; further ones are closed at once. Default 100,000, two for each minion.
    pub max_connections: usize,
    /// Requests of one link that await replies; it is not read meanwhile. Default 1,024, since
    /// a broker carries a whole site on one link.
    pub max_requests_per_link: usize,
    /// Bytes that links which never authenticated may hold between them, in messages over 16 KiB.
    /// A message that does not fit waits. Default 256 MiB.
    pub anonymous_buffer: usize,
    /// The same for authenticated links. Default 1 GiB.
    pub authenticated_buffer: usize,
    /// How long a link that never authenticated may take over one message. Default 5 minutes.
    pub anonymous_message_timeout: Duration,
    /// The same for authenticated links. Default 1 hour: the largest message at 30 kB/s.
    pub authenticated_message_timeout: Duration,
    /// Bytes of publishes that some subscriber has yet to read, on each port. Default 256 MiB.
    pub publish_backlog: usize,
    /// How long a publish waits for room in a full backlog before it fails, or the subscribers
    /// furthest behind are disconnected. Default 5 s.
    pub publish_patience: Duration,
}

impl Default for ServerLimits {
    fn default() -> Self {
        Self {
            max_connections: 100_000,
            max_requests_per_link: 1024,
            anonymous_buffer: 256 << 20,
            authenticated_buffer: 1 << 30,
            anonymous_message_timeout: Duration::from_secs(300),
            authenticated_message_timeout: Duration::from_hours(1),
            publish_backlog: 256 << 20,
            publish_patience: Duration::from_secs(5),
        }
    }
}

/// What is left of the [`ServerLimits`]. Listeners that are given clones share it.
#[derive(Clone, Debug)]
pub struct Capacity(pub(crate) Arc<Pools>);

#[derive(Debug)]
pub(crate) struct Pools {
    pub(crate) limits: ServerLimits,
    pub(crate) connections: Arc<Semaphore>,
    pub(crate) anonymous: Budget,
    pub(crate) authenticated: Budget,
}

impl Capacity {
    /// Capacity of which nothing is used yet.
    pub fn new(limits: ServerLimits) -> Self {
        Self(Arc::new(Pools {
            connections: Arc::new(Semaphore::new(
                limits.max_connections.min(Semaphore::MAX_PERMITS),
            )),
            anonymous: Budget::new(limits.anonymous_buffer),
            authenticated: Budget::new(limits.authenticated_buffer),
            limits,
        }))
    }
}

impl Default for Capacity {
    fn default() -> Self {
        Self::new(ServerLimits::default())
    }
}

/// A pool of bytes, handed out in order of asking.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    kibibytes: Arc<Semaphore>,
    total: u32,
}

/// Bytes taken from a [`Budget`] until this is dropped.
pub(crate) type Share = OwnedSemaphorePermit;

impl Budget {
    pub(crate) fn new(bytes: usize) -> Self {
        let total = (bytes / 1024).clamp(1, 1 << 28) as u32;
        Self { kibibytes: Arc::new(Semaphore::new(total as usize)), total }
    }

    /// Asking for more than there is takes everything, rather than waiting for ever.
    fn units(&self, bytes: usize) -> u32 {
        bytes.div_ceil(1024).min(self.total as usize) as u32
    }

    /// The semaphore is never closed, so this gives `Some`.
    pub(crate) fn take(&self, bytes: usize) -> impl Future<Output = Option<Share>> + Send + use<> {
        let acquire = Arc::clone(&self.kibibytes).acquire_many_owned(self.units(bytes));
        async { acquire.await.ok() }
    }

    /// Enlarges a share to `bytes` if there is room now. To wait while holding one could deadlock.
    pub(crate) fn try_grow(&self, share: &mut Share, bytes: usize) -> bool {
        let more = self.units(bytes).saturating_sub(share.num_permits() as u32);
        let taken = Arc::clone(share.semaphore()).try_acquire_many_owned(more);
        taken.map(|more| share.merge(more)).is_ok()
    }
}
