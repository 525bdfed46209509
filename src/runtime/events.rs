//! Typed events, fanned out to readers that cannot hold up the sender or one another.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use futures_core::Stream;
use parking_lot::Mutex;

/// What one reader may leave unread: the returns of a fleet-wide highstate.
const MAX_UNREAD_BYTES: usize = 256 << 20;
/// The least that an event is charged, which bounds their number to 262,144.
const MIN_EVENT_BYTES: usize = 1 << 10;

/// A stream of the events of a master, a minion or an operator, which ends when that stops.
///
/// A reader that falls behind loses the oldest events, and gets a `Missed` event in their place.
pub struct Events<E>(Arc<Mutex<Queue<E>>>);

struct Queue<E> {
    events: VecDeque<(E, usize)>,
    bytes: usize,
    missed: u64,
    report_missed: fn(u64) -> E,
    closed: bool,
    wants_relayed: bool,
    waker: Option<Waker>,
}

impl<E> Events<E> {
    /// The next event, or `None` after the last. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<E> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }
}

impl<E> Stream for Events<E> {
    type Item = E;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<E>> {
        // A reader that always has events must still let other tasks run.
        let turn = std::task::ready!(tokio::task::coop::poll_proceed(cx));
        let mut queue = self.0.lock();
        let event = if queue.missed > 0 {
            Some((queue.report_missed)(std::mem::take(&mut queue.missed)))
        } else {
            queue.pop()
        };
        if event.is_none() && !queue.closed {
            queue.events.shrink_to(16);
            queue.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        turn.made_progress();
        Poll::Ready(event)
    }
}

impl<E> fmt::Debug for Events<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("unread", &self.0.lock().events.len()).finish()
    }
}

impl<E> Queue<E> {
    fn pop(&mut self) -> Option<E> {
        let (event, bytes) = self.events.pop_front()?;
        self.bytes -= bytes;
        Some(event)
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

type Reader<E> = Weak<Mutex<Queue<E>>>;

/// The sending side.
pub(crate) struct Bus<E> {
    /// `None` once closed.
    readers: Mutex<Option<Vec<Reader<E>>>>,
    report_missed: fn(u64) -> E,
}

impl<E> Bus<E> {
    pub(crate) fn new(report_missed: fn(u64) -> E) -> Self {
        Self { readers: Mutex::new(Some(Vec::new())), report_missed }
    }

    pub(crate) fn subscribe(&self) -> Events<E> {
        self.add_reader(true)
    }

    /// Without the events that are [relayed](Self::relay) from elsewhere.
    #[cfg(feature = "nats")]
    pub(crate) fn subscribe_to_own(&self) -> Events<E> {
        self.add_reader(false)
    }

    fn add_reader(&self, wants_relayed: bool) -> Events<E> {
        let mut readers = self.readers.lock();
        let queue = Arc::new(Mutex::new(Queue {
            events: VecDeque::new(),
            bytes: 0,
            missed: 0,
            report_missed: self.report_missed,
            closed: readers.is_none(),
            wants_relayed,
            waker: None,
        }));
        if let Some(readers) = readers.as_mut() {
            readers.retain(|reader| reader.strong_count() > 0);
            readers.push(Arc::downgrade(&queue));
        }
        Events(queue)
    }

    pub(crate) fn close(&self) {
        for reader in self.readers.lock().take().iter().flatten().filter_map(Weak::upgrade) {
            let mut queue = reader.lock();
            queue.closed = true;
            queue.wake();
        }
    }
}

impl<E: Clone> Bus<E> {
    pub(crate) fn emit(&self, event: E) {
        self.emit_sized(event, 0);
    }

    /// For an event that holds about `bytes` of a peer's data.
    pub(crate) fn emit_sized(&self, event: E, bytes: usize) {
        self.deliver(event, bytes, false);
    }

    /// For an event that happened on another member of a cluster.
    pub(crate) fn relay(&self, event: E, bytes: usize) {
        self.deliver(event, bytes, true);
    }

    fn deliver(&self, event: E, bytes: usize, is_relayed: bool) {
        let bytes = bytes.max(MIN_EVENT_BYTES);
        for reader in self.readers.lock().iter().flatten().filter_map(Weak::upgrade) {
            let mut queue = reader.lock();
            if is_relayed && !queue.wants_relayed {
                continue;
            }
            while queue.bytes + bytes > MAX_UNREAD_BYTES && queue.pop().is_some() {
                queue.missed += 1;
                salt_transport::meter::count("salt_events_missed_total", &[]);
            }
            queue.bytes += bytes;
            queue.events.push_back((event.clone(), bytes));
            queue.wake();
        }
    }
}

impl<E> Drop for Bus<E> {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_lagging_reader_is_told_how_much_it_missed_and_holds_up_no_other() {
        let bus = Bus::new(|missed| -(missed as i64));
        let (mut slow, mut quick) = (bus.subscribe(), bus.subscribe());
        for number in 1..=5 {
            bus.emit_sized(number, MAX_UNREAD_BYTES / 2);
            assert_eq!(quick.next().await, Some(number));
        }
        bus.close();
        for expected in [Some(-3), Some(4), Some(5), None] {
            assert_eq!(slow.next().await, expected);
        }
    }
}
