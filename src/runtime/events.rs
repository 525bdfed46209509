//! Typed events, fanned out to two kinds of reader.
//!
//! An *observer* that falls behind loses events and slows nobody. A *subscriber* must see every
//! event, so senders that can wait do wait for it, for as long as it makes progress.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_core::Stream;
use salt_transport::lock::Mutex;
use salt_transport::meter;
use tokio::time::{Instant, timeout_at};

/// What one reader may leave unread before it loses events: the returns of a large highstate.
const MAX_UNREAD_BYTES: usize = 256 << 20;
/// What a subscriber may leave unread before senders wait for it.
const PUSH_BACK_BYTES: usize = 16 << 20;
/// A subscriber that reads nothing for this long is treated as an observer until it reads again.
const MAX_STALL: Duration = Duration::from_secs(30);
/// The least that an event is charged, which bounds their number to 262,144.
const MIN_EVENT_BYTES: usize = 1 << 10;

/// A stream of the events of a master, a minion or an operator, which ends when that stops.
///
/// A reader that falls too far behind loses the oldest events, and gets a `Missed` event in their
/// place. To make a master wait for the reader instead, use `Master::subscribe`.
///
/// ```
/// # use saltstack_sdk::Events;
/// async fn print_all(mut events: Events<impl std::fmt::Debug>) {
///     while let Some(event) = events.next().await {
///         println!("{event:?}");
///     }
/// }
/// ```
pub struct Events<E>(Arc<Mutex<Queue<E>>>);

/// Says whether a reader wants an event, given whether it happened on another cluster member.
pub(crate) type Filter<E> = fn(&E, bool) -> bool;

struct Queue<E> {
    events: VecDeque<(E, usize)>,
    bytes: usize,
    missed: u64,
    report_missed: fn(u64) -> E,
    closed: bool,
    wants: Filter<E>,
    kind: Kind,
    /// When the reader last took an event, or last had none to take.
    progress: Instant,
    reader: Option<Waker>,
    sender: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Observer,
    Subscriber,
    /// A subscriber that senders have stopped waiting for.
    Stalled,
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
        let budget = std::task::ready!(tokio::task::coop::poll_proceed(cx));
        let mut queue = self.0.lock();
        let event = if queue.missed > 0 {
            Some((queue.report_missed)(std::mem::take(&mut queue.missed)))
        } else {
            queue.pop()
        };
        if queue.kind != Kind::Observer {
            (queue.kind, queue.progress) = (Kind::Subscriber, Instant::now());
            if !queue.pushes_back() {
                wake(&mut queue.sender);
            }
        }
        if event.is_none() && !queue.closed {
            queue.events.shrink_to(16);
            queue.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(event)
    }
}

impl<E> Drop for Events<E> {
    fn drop(&mut self) {
        self.0.lock().close();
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

    fn pushes_back(&self) -> bool {
        self.kind == Kind::Subscriber && self.bytes >= PUSH_BACK_BYTES && !self.closed
    }

    fn close(&mut self) {
        self.closed = true;
        wake(&mut self.reader);
        wake(&mut self.sender);
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

type Reader<E> = Weak<Mutex<Queue<E>>>;

/// The sending side.
pub(crate) struct Bus<E> {
    /// `None` once closed.
    readers: Mutex<Option<Vec<Reader<E>>>>,
    report_missed: fn(u64) -> E,
    /// Senders that wait for a subscriber queue here, so that they go on one at a time.
    waiting: tokio::sync::Mutex<()>,
}

impl<E> Bus<E> {
    pub(crate) fn new(report_missed: fn(u64) -> E) -> Self {
        Self { readers: Mutex::new(Some(Vec::new())), report_missed, waiting: Default::default() }
    }

    pub(crate) fn observe(&self) -> Events<E> {
        self.observe_only(|_, _| true)
    }

    pub(crate) fn observe_only(&self, wants: Filter<E>) -> Events<E> {
        self.add_reader(Kind::Observer, wants)
    }

    pub(crate) fn subscribe(&self) -> Events<E> {
        self.subscribe_only(|_, _| true)
    }

    pub(crate) fn subscribe_only(&self, wants: Filter<E>) -> Events<E> {
        self.add_reader(Kind::Subscriber, wants)
    }

    fn add_reader(&self, kind: Kind, wants: Filter<E>) -> Events<E> {
        let mut readers = self.readers.lock();
        let queue = Arc::new(Mutex::new(Queue {
            events: VecDeque::new(),
            bytes: 0,
            missed: 0,
            report_missed: self.report_missed,
            closed: readers.is_none(),
            wants,
            kind,
            progress: Instant::now(),
            reader: None,
            sender: None,
        }));
        if let Some(readers) = readers.as_mut() {
            readers.retain(|reader| reader.strong_count() > 0);
            readers.push(Arc::downgrade(&queue));
        }
        Events(queue)
    }

    /// Waits until every subscriber has capacity for another event, or has stalled.
    ///
    /// The next sender is held until the guard is dropped, so emit the event before that.
    pub(crate) async fn capacity(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        self.full_subscriber()?;
        let guard = self.waiting.lock().await;
        while let Some(full) = self.full_subscriber() {
            let deadline = full.lock().progress + MAX_STALL;
            let has_capacity = poll_fn(|cx| {
                let mut queue = full.lock();
                queue.sender = Some(cx.waker().clone());
                if queue.pushes_back() { Poll::Pending } else { Poll::Ready(()) }
            });
            let _ = timeout_at(deadline, has_capacity).await;
            let mut queue = full.lock();
            if queue.pushes_back() && queue.progress.elapsed() >= MAX_STALL {
                queue.kind = Kind::Stalled;
                meter::count("salt_events_stalls_total", &[]);
                tracing::error!(
                    "a subscriber has read no event for {MAX_STALL:?}; returns no longer wait for \
                     it, and it may miss some"
                );
            }
        }
        Some(guard)
    }

    pub(crate) fn has_readers(&self) -> bool {
        self.readers.lock().iter().flatten().any(|reader| reader.strong_count() > 0)
    }

    fn full_subscriber(&self) -> Option<Arc<Mutex<Queue<E>>>> {
        let readers = self.readers.lock();
        readers.iter().flatten().filter_map(Weak::upgrade).find(|queue| queue.lock().pushes_back())
    }

    pub(crate) fn close(&self) {
        for reader in self.readers.lock().take().iter().flatten().filter_map(Weak::upgrade) {
            reader.lock().close();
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

    /// For an event that may have happened on either.
    pub(crate) fn deliver(&self, event: E, bytes: usize, is_relayed: bool) {
        let bytes = bytes.max(MIN_EVENT_BYTES);
        #[cfg(test)]
        let bytes = super::simulated::event_size(bytes);
        for reader in self.readers.lock().iter().flatten().filter_map(Weak::upgrade) {
            let mut queue = reader.lock();
            if !(queue.wants)(&event, is_relayed) {
                continue;
            }
            if queue.events.is_empty() {
                queue.progress = Instant::now();
            }
            // One event that is larger than the limit must not push out those before it.
            while queue.bytes >= MAX_UNREAD_BYTES && queue.pop().is_some() {
                queue.missed += 1;
                meter::count("salt_events_missed_total", &[]);
            }
            queue.bytes += bytes;
            queue.events.push_back((event.clone(), bytes));
            wake(&mut queue.reader);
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
        let (mut slow, mut quick) = (bus.observe(), bus.observe());
        for number in 1..=5 {
            bus.emit_sized(number, MAX_UNREAD_BYTES / 2);
            assert_eq!(quick.next().await, Some(number));
        }
        bus.close();
        for expected in [Some(-3), Some(4), Some(5), None] {
            assert_eq!(slow.next().await, expected);
        }
    }

    async fn send_all(bus: &Bus<i64>, count: i64) {
        for number in 1..=count {
            let _guard = bus.capacity().await;
            bus.emit_sized(number, MAX_UNREAD_BYTES / 4);
        }
        bus.close();
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_subscriber_is_waited_for_and_misses_nothing() {
        let bus = Bus::new(|missed| -(missed as i64));
        let (mut slow, mut read) = (bus.subscribe(), Vec::new());
        let reader = async {
            while let Some(number) = slow.next().await {
                read.push(number);
                tokio::time::sleep(MAX_STALL / 2).await;
            }
        };
        tokio::join!(send_all(&bus, 20), reader);
        assert_eq!(read, Vec::from_iter(1..=20));
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_subscriber_is_waited_for_once_and_told_what_it_missed() {
        let (bus, began) = (Bus::new(|missed| -(missed as i64)), Instant::now());
        let mut stalled = bus.subscribe();
        send_all(&bus, 20).await;
        assert_eq!((began.elapsed(), stalled.next().await), (MAX_STALL, Some(-16)));
    }
}
