//! The soft limit that keeps a burst of large requests from being read into memory all at once.
//!
//! An allocator seldom returns memory to the system, so a process stays as large as its worst
//! moment. Large messages are therefore read a few at a time, and the others wait in the kernel.
//! Every lease on the budget expires, so a slow peer or handler delays the others only briefly.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::lock::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// Longer terms are cut to this, so that a deadline cannot overflow the clock.
const LONGEST_TERM: Duration = Duration::from_hours(365 * 24);

/// A number of bytes that is leased out in order of asking.
#[derive(Debug)]
pub(crate) struct BurstBudget {
    total: usize,
    receive_time: Duration,
    serve_time: Duration,
    leases: Mutex<Leases>,
    /// A fair lock. Its holder is first in line, and is the only one to wait for `released`.
    queue: tokio::sync::Mutex<()>,
    released: Notify,
}

/// When a lease expires, and a number that makes the key unique.
type Key = (Instant, u64);

#[derive(Debug, Default)]
struct Leases {
    by_expiry: BTreeMap<Key, usize>,
    bytes: usize,
    next_id: u64,
}

/// Bytes that count against a [`BurstBudget`] until this expires or is dropped.
#[derive(Debug)]
pub(crate) struct Lease {
    budget: Arc<BurstBudget>,
    key: Key,
}

impl BurstBudget {
    pub(crate) fn new(total: usize, receive_time: Duration, serve_time: Duration) -> Self {
        let (leases, queue, released) = Default::default();
        Self { total, receive_time, serve_time, leases, queue, released }
    }

    /// Waits until a message of `bytes` fits, or until it would be the only one.
    ///
    /// The future holds up those behind it, so it must be polled whenever it is woken.
    pub(crate) async fn lease(self: Arc<Self>, bytes: usize) -> Lease {
        let _first_in_line = self.queue.lock().await;
        loop {
            let expiry = {
                let mut leases = self.leases.lock();
                match leases.next_expiry() {
                    Some(expiry) if leases.bytes.saturating_add(bytes) > self.total => expiry,
                    _ => {
                        let key = leases.insert(bytes, self.receive_time);
                        return Lease { budget: Arc::clone(&self), key };
                    }
                }
            };
            let _ = timeout_at(expiry, self.released.notified()).await;
        }
    }
}

impl Lease {
    /// Accounts for a message that turns out to be longer than its first bytes announced.
    pub(crate) fn grow(&self, bytes: usize) {
        let leases = &mut *self.budget.leases.lock();
        if let Some(leased) = leases.by_expiry.get_mut(&self.key) {
            leases.bytes += bytes.saturating_sub(*leased);
            *leased = bytes.max(*leased);
        }
    }

    /// Starts the term for serving the message, which has arrived in full.
    ///
    /// A lease that had expired counts again, even beyond the budget, since the memory is in use.
    pub(crate) fn renew(&mut self, bytes: usize) {
        let mut leases = self.budget.leases.lock();
        leases.remove(self.key);
        self.key = leases.insert(bytes, self.budget.serve_time);
        self.budget.released.notify_one();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.leases.lock().remove(self.key);
        self.budget.released.notify_one();
    }
}

impl Leases {
    fn insert(&mut self, bytes: usize, term: Duration) -> Key {
        let key = (Instant::now() + term.min(LONGEST_TERM), self.next_id);
        self.next_id += 1;
        self.bytes += bytes;
        self.by_expiry.insert(key, bytes);
        key
    }

    fn remove(&mut self, key: Key) {
        self.bytes -= self.by_expiry.remove(&key).unwrap_or(0);
    }

    /// Forgets the leases that have expired, and says when the next one will.
    fn next_expiry(&mut self) -> Option<Instant> {
        let now = Instant::now();
        loop {
            let key @ (expiry, _) = *self.by_expiry.keys().next()?;
            if expiry > now {
                return Some(expiry);
            }
            self.remove(key);
        }
    }
}
