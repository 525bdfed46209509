//! The limits on the number and size of one minion's concurrent requests.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};

/// Requests of one minion whose replies are not sent yet. A stock minion has one for each job.
pub(crate) const MAX_IN_FLIGHT: usize = 256;
/// Bytes of one minion's large requests that are decrypted at once. Unpacked, they can take 32 times
/// as much. A request that is larger still is served alone.
const MAX_OPEN_BYTES: usize = 8 << 20;
/// Smaller requests are bounded by their number, and never wait behind large ones.
const SMALL_BYTES: usize = 16 << 10;

pub(crate) struct Allowance {
    /// This is an atomic because a request ends while its link's lock is held, and the minion
    /// entry's lock must not be taken then.
    in_flight: AtomicUsize,
    open_bytes: Semaphore,
}

impl Allowance {
    pub(super) fn new() -> Self {
        Self { in_flight: AtomicUsize::new(0), open_bytes: Semaphore::new(MAX_OPEN_BYTES) }
    }

    /// Waits until a request of this size may be decrypted. A forged request does not wait, because
    /// the minion's real requests would queue behind it, and it is never unpacked anyway.
    pub(crate) async fn reserve(
        &self,
        size: usize,
        is_genuine: impl Future<Output = bool>,
    ) -> Option<SemaphorePermit<'_>> {
        if size <= SMALL_BYTES {
            return None;
        }
        let bytes = size.min(MAX_OPEN_BYTES) as u32;
        match self.open_bytes.try_acquire_many(bytes) {
            Ok(permit) => Some(permit),
            Err(_) if is_genuine.await => self.open_bytes.acquire_many(bytes).await.ok(),
            Err(_) => None,
        }
    }

    /// Counts one more request, unless the minion has too many.
    pub(super) fn try_begin(&self) -> bool {
        let one_more = |count| (count < MAX_IN_FLIGHT).then_some(count + 1);
        self.in_flight.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok()
    }

    pub(super) fn end(&self) {
        self.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}
