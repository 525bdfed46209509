//! Large buffers, kept for reuse while they are in demand.
//!
//! An allocator returns such memory to the system at once, and getting it back costs a fault for
//! each page: as much as encrypting it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use salt_transport::lock::Mutex;
use tokio::sync::Notify;

use super::tasks::MAX_INLINE_BYTES;

/// The most memory that is kept: the chunks of some dozens of downloads.
const MAX_SPARE_BYTES: usize = 64 << 20;
/// All of it is freed once no buffer has come back for this long.
const KEEP_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Spares {
    buffers: Mutex<Vec<Vec<u8>>>,
    given: Notify,
}

impl Spares {
    /// An empty buffer with at least this capacity, and not much more.
    pub(crate) fn take(&self, capacity: usize) -> Vec<u8> {
        let mut buffers = self.buffers.lock();
        let fits =
            |spare: &Vec<u8>| (capacity..=capacity + capacity / 4).contains(&spare.capacity());
        // The last is the most likely to be in the processor's cache still.
        let spare = buffers.iter().rposition(fits).map(|at| buffers.remove(at));
        drop(buffers);
        spare.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    pub(crate) fn give(&self, mut buffer: Vec<u8>) {
        if !(MAX_INLINE_BYTES..=MAX_SPARE_BYTES).contains(&buffer.capacity()) {
            return;
        }
        buffer.clear();
        let mut buffers = self.buffers.lock();
        buffers.push(buffer);
        while buffers.iter().map(Vec::capacity).sum::<usize>() > MAX_SPARE_BYTES {
            buffers.remove(0);
        }
        self.given.notify_one();
    }

    /// The same bytes, whose buffer becomes a spare once they have been dropped.
    pub(crate) fn lend(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Lent { bytes, spares: Arc::clone(self) })
    }

    /// Frees the buffers whenever they fall out of demand, so that an idle master has none.
    pub(crate) async fn free_when_idle(self: Arc<Self>) {
        loop {
            self.given.notified().await;
            loop {
                tokio::time::sleep(KEEP_FOR).await;
                if self.given.notified().now_or_never().is_none() {
                    break;
                }
            }
            let _freed = std::mem::take(&mut *self.buffers.lock());
        }
    }
}

struct Lent {
    bytes: Bytes,
    spares: Arc<Spares>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Ok(mut unshared) = std::mem::take(&mut self.bytes).try_into_mut() {
            unshared.clear();
            self.spares.give(unshared.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 1 << 20;

    #[tokio::test(start_paused = true)]
    async fn a_buffer_is_reused_empty_and_freed_once_idle() {
        let spares = Arc::<Spares>::default();
        tokio::spawn(Arc::clone(&spares).free_when_idle());
        drop(spares.lend(vec![1; SIZE + 1].into()));
        assert_eq!(spares.take(SIZE / 3).capacity(), SIZE / 3);
        let reused = spares.take(SIZE);
        assert_eq!((reused.capacity(), reused.len()), (SIZE + 1, 0));

        spares.give(reused);
        tokio::time::sleep(KEEP_FOR * 3).await;
        assert_eq!(spares.take(SIZE).capacity(), SIZE);
    }
}
