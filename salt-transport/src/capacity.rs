use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::burst::{BurstBudget, Lease};
use crate::meter::Held;

/// Limits on a server as a whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerLimits {
    /// Open links; further ones are closed at once. Default 100,000, two for each minion.
    pub max_connections: usize,
    /// Requests of one link that await replies; it is not read meanwhile. Default 1,024, since
    /// a broker carries a whole site on one link.
    pub max_requests_per_link: usize,
    /// Bytes of requests over 16 KiB that are read and served at once: this many for links that
    /// have authenticated, and as many again for the others. Default 24 MiB.
    ///
    /// A link whose request does not fit is not read, and such links go on in the order in which
    /// they began to wait. A request that is larger than the budget is read alone. The limit is
    /// soft: a slow request stops counting after `burst_receive_time` or `burst_serve_time`.
    pub burst_budget: usize,
    /// How long a request counts against `burst_budget` while it arrives. Default 1 s, so that
    /// slow and stalled senders do not hold up the others.
    pub burst_receive_time: Duration,
    /// How long a request counts against `burst_budget` while it awaits its reply. Default 5 s,
    /// the least that a stock minion waits before it sends a return again.
    pub burst_serve_time: Duration,
    /// The hard limit on bytes that links which never authenticated hold between them, in messages
    /// over 16 KiB. A message that does not fit waits. Default 256 MiB.
    pub anonymous_buffer: usize,
    /// The same for authenticated links. Default 1 GiB.
    pub authenticated_buffer: usize,
    /// How long one message may take on a link that never authenticated. Default 5 minutes.
    ///
    /// Waiting for capacity counts too, since a link that is not read cannot tell that its peer
    /// has given up.
    pub anonymous_message_timeout: Duration,
    /// The same for authenticated links. Default 1 hour: the largest message at 30 kB/s.
    pub authenticated_message_timeout: Duration,
    /// Bytes of publishes that some subscriber has yet to read, on each port. Default 256 MiB.
    pub publish_backlog: usize,
    /// How long a publish waits for a full backlog before it fails, or the subscribers
    /// furthest behind are disconnected. Default 5 s.
    pub publish_patience: Duration,
}

impl Default for ServerLimits {
    fn default() -> Self {
        Self {
            max_connections: 100_000,
            max_requests_per_link: 1024,
            burst_budget: 24 << 20,
            burst_receive_time: Duration::from_secs(1),
            burst_serve_time: Duration::from_secs(5),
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
    pub(crate) anonymous: Buffers,
    pub(crate) authenticated: Buffers,
}

impl Capacity {
    /// Capacity of which nothing is used yet.
    pub fn new(limits: ServerLimits) -> Self {
        Self(Arc::new(Pools {
            connections: Arc::new(Semaphore::new(
                limits.max_connections.min(Semaphore::MAX_PERMITS),
            )),
            anonymous: Buffers::new(limits.anonymous_buffer, &limits),
            authenticated: Buffers::new(limits.authenticated_buffer, &limits),
            limits,
        }))
    }
}

impl Default for Capacity {
    fn default() -> Self {
        Self::new(ServerLimits::default())
    }
}

/// The memory for the large messages of one class of links.
#[derive(Debug)]
pub(crate) struct Buffers {
    soft: Arc<BurstBudget>,
    hard: Budget,
}

/// What one large message holds of its [`Buffers`], until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    lease: Lease,
    share: Share,
}

impl Buffers {
    fn new(hard_limit: usize, limits: &ServerLimits) -> Self {
        let ServerLimits { burst_budget, burst_receive_time, burst_serve_time, .. } = *limits;
        let soft = BurstBudget::new(burst_budget, burst_receive_time, burst_serve_time);
        Self { soft: Arc::new(soft), hard: Budget::new(hard_limit) }
    }

    /// Waits until a message of `bytes` may be read. The soft limit comes first, so that a burst
    /// leaves the hard one free for messages that grow.
    pub(crate) fn charge(
        &self,
        bytes: usize,
    ) -> impl Future<Output = Option<Charge>> + Send + use<> {
        let (lease, share) = (Arc::clone(&self.soft).lease(bytes), self.hard.take(bytes));
        async {
            let _gauge = Held::new("salt_links_waiting", &[], 1);
            Some(Charge { lease: lease.await, share: share.await? })
        }
    }

    /// Enlarges a charge to `bytes`, unless that would pass the hard limit.
    pub(crate) fn try_grow(&self, charge: &mut Charge, bytes: usize) -> bool {
        charge.lease.grow(bytes);
        self.hard.try_grow(&mut charge.share, bytes)
    }
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.share.num_permits() * 1024
    }

    /// Records that the message has arrived in full, and has `bytes`.
    pub(crate) fn received(&mut self, bytes: usize) {
        self.lease.renew(bytes);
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

    /// Enlarges a share to `bytes` if they are free now. Waiting while holding one could deadlock.
    fn try_grow(&self, share: &mut Share, bytes: usize) -> bool {
        let more = self.units(bytes).saturating_sub(share.num_permits() as u32);
        let taken = Arc::clone(share.semaphore()).try_acquire_many_owned(more);
        taken.map(|more| share.merge(more)).is_ok()
    }
}
