//! What one minion's requests may hold at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::master::metrics::{self, Held};
use crate::master::minions::registry::MinionEntry;

/// Requests of one minion whose replies are not sent yet. A stock minion has one for each job.
pub(crate) const MAX_IN_FLIGHT: usize = 256;
/// Bytes of one minion's large requests that are open at once. Unpacked, they can take 32 times
/// as much. A request that is larger still is served alone.
const MAX_OPEN_BYTES: usize = 8 << 20;
/// Smaller requests are bounded by their number, and never wait behind large ones.
const SMALL_BYTES: usize = 16 << 10;

pub(crate) struct Allowance {
    /// Not under the member's lock, since a place is given back under a link's.
    in_flight: AtomicUsize,
    open_bytes: Semaphore,
}

impl Allowance {
    pub(crate) fn new() -> Self {
        Self { in_flight: AtomicUsize::new(0), open_bytes: Semaphore::new(MAX_OPEN_BYTES) }
    }

    /// Waits until a request of this size may be unpacked. A forged one does not wait, since the
    /// minion's own would queue behind it: it is not unpacked in any case.
    pub(crate) async fn room_for(
        &self,
        size: usize,
        is_genuine: impl Future<Output = bool>,
    ) -> Option<SemaphorePermit<'_>> {
        if size <= SMALL_BYTES {
            return None;
        }
        let bytes = size.min(MAX_OPEN_BYTES) as u32;
        match self.open_bytes.try_acquire_many(bytes) {
            Ok(room) => Some(room),
            Err(_) if is_genuine.await => self.open_bytes.acquire_many(bytes).await.ok(),
            Err(_) => None,
        }
    }
}

/// One of a minion's places.
pub(crate) struct InFlight {
    member: Arc<MinionEntry>,
    _gauge: Held,
}

impl InFlight {
    pub(crate) fn enter(member: &Arc<MinionEntry>) -> Option<Self> {
        let one_more = |taken| (taken < MAX_IN_FLIGHT).then_some(taken + 1);
        let in_flight = &member.allowance.in_flight;
        in_flight.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
        Some(Self { member: Arc::clone(member), _gauge: metrics::request_in_flight() })
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.member.allowance.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}
