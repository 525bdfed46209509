//! An outbox's messages: the order in which they go, and which of them are on disk.
//!
//! Every step of a delivery is a look-up in an index, so that its cost does not grow with the queue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::attempts::Attempts;
use super::message::{Message, Purpose};
use crate::config::MinionConfig;
use crate::minion::metrics::{self, Held};
use crate::runtime::tasks::after;

/// Larger messages go one at a time. On a slow link, several would fill the window and share the
/// bandwidth until all of them time out.
const LARGE_BYTES: usize = 256 << 10;
/// While the loads in memory exceed this, each further one is left to its file once that is synced.
const MAX_RESIDENT_BYTES: usize = 1 << 20;

/// A test counts how often entries are looked at.
#[cfg(not(test))]
type Slot = Box<Entry>;
#[cfg(test)]
type Slot = tests::Counted;

/// Messages are known by their sequence numbers.
#[derive(Default)]
pub(super) struct Queue {
    entries: BTreeMap<u64, Slot>,
    next_number: u64,
    /// The calls that keep their order. Only the first may be sent.
    calls: VecDeque<u64>,
    /// The messages that may be sent now, by their unanswered attempts and then by age.
    ready: BTreeSet<(u32, u64)>,
    /// The same for those over [`LARGE_BYTES`].
    ready_large: BTreeSet<(u32, u64)>,
    /// The messages that pause after a failed attempt, by the end of the pause.
    delayed: BTreeSet<(Instant, u64)>,
    /// The messages that are being sent, and whether each is large.
    under_way: BTreeMap<u64, bool>,
    /// While the master is away, nothing is sent before this.
    paused_until: Option<Instant>,
    /// The messages that have yet to be written and synced.
    pub(super) unsynced: BTreeSet<u64>,
    pub(super) writer: Writer,
    /// Transient messages are counted apart, so that a full outbox can still answer a ping.
    usage: Usage,
    transient_usage: Usage,
    resident_bytes: usize,
    pub(super) is_closed: bool,
}

/// What the loop that writes messages to disk is doing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Writer {
    #[default]
    Idle,
    Busy,
    /// It has failed, and pauses before it tries again.
    Failing,
}

#[derive(Default)]
struct Usage {
    messages: usize,
    bytes: usize,
}

pub(super) struct Entry {
    pub(super) message: Message,
    /// Whether the message's file exists.
    pub(super) is_written: bool,
    /// `None` before the first attempt and during each.
    attempts: Option<Box<Attempts>>,
    pub(super) may_have_been_carried_out: bool,
    /// Fired once the message is synced, or has left the outbox.
    pub(super) receipt: Option<oneshot::Sender<()>>,
    _gauges: [Held; 2],
}

impl Entry {
    fn confirm(&mut self) {
        if let Some(receipt) = self.receipt.take() {
            let _ = receipt.send(());
        }
    }
}

impl Queue {
    /// Adds a message, whatever the limits. One without a load is on disk already.
    pub(super) fn push(&mut self, message: Message, receipt: Option<oneshot::Sender<()>>) {
        let number = self.next_number;
        self.next_number += 1;
        let usage = self.usage_mut(&message);
        (usage.messages, usage.bytes) = (usage.messages + 1, usage.bytes + message.size);
        let is_written = message.load.is_none();
        if !is_written {
            self.resident_bytes += message.size;
        }
        let is_call = matches!(message.purpose, Purpose::Call(_));
        let mut entry = Entry {
            _gauges: metrics::in_outbox(message.size),
            message,
            is_written,
            attempts: None,
            may_have_been_carried_out: false,
            receipt,
        };
        match entry.message.file.is_some() && !is_written {
            true => _ = self.unsynced.insert(number),
            false => entry.confirm(),
        }
        self.entries.insert(number, Slot::new(entry));
        if is_call {
            self.calls.push_back(number);
        }
        if !is_call || self.calls.len() == 1 {
            self.make_ready(number);
        }
    }

    /// Forgets a message, and gives its file if that exists. It still counts as under way.
    pub(super) fn remove(&mut self, number: u64) -> Option<PathBuf> {
        let mut entry = self.entries.remove(&number)?;
        entry.confirm();
        let usage = self.usage_mut(&entry.message);
        (usage.messages, usage.bytes) = (usage.messages - 1, usage.bytes - entry.message.size);
        self.resident_bytes -= entry.message.load.as_ref().map_or(0, |load| load.len());
        self.unsynced.remove(&number);
        self.release_call_after(number);
        entry.message.file.take().filter(|_| entry.is_written)
    }

    pub(super) fn end_attempt(&mut self, number: u64) {
        self.under_way.remove(&number);
    }

    /// The sequence number that the next message will get.
    pub(super) fn next_number(&self) -> u64 {
        self.next_number
    }

    /// Empties the queue for good, and gives what was in it.
    pub(super) fn close(&mut self) -> BTreeMap<u64, Slot> {
        std::mem::replace(self, Self { is_closed: true, ..Self::default() }).entries
    }

    pub(super) fn get(&self, number: u64) -> Option<&Entry> {
        self.entries.get(&number).map(|entry| &**entry)
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut Entry> {
        self.entries.get_mut(&number).map(|entry| &mut **entry)
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = &Message> {
        self.entries.values().map(|entry| &entry.message)
    }

    /// Whether a new call would have to wait for an earlier one.
    pub(super) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// An outbox that is not full takes a message of any size, so none is too large for it.
    pub(super) fn is_full(&self, config: &MinionConfig, for_transient: bool) -> bool {
        let usage = if for_transient { &self.transient_usage } else { &self.usage };
        usage.messages >= config.outbox_max_messages.max(1)
            || usage.bytes >= config.outbox_max_bytes.max(1)
    }

    fn usage_mut(&mut self, message: &Message) -> &mut Usage {
        if message.is_transient { &mut self.transient_usage } else { &mut self.usage }
    }

    pub(super) fn mark_synced(&mut self, number: u64) {
        self.unsynced.remove(&number);
        let Some(entry) = self.entries.get_mut(&number) else { return };
        entry.confirm();
        if self.resident_bytes > MAX_RESIDENT_BYTES
            && let Some(load) = entry.message.load.take()
        {
            self.resident_bytes -= load.len();
        }
    }

    /// Whether nothing is being sent or written, and nothing could be right now.
    pub(super) fn is_idle(&self) -> bool {
        let has_written = match self.writer {
            Writer::Idle => self.unsynced.is_empty(),
            Writer::Busy => false,
            Writer::Failing => true,
        };
        has_written
            && self.under_way.is_empty()
            && self.next_due().is_none_or(|due| due > Instant::now())
    }

    /// Takes the message with the fewest unanswered attempts and, among equals, the oldest, so that
    /// messages that are stuck starve no other. It comes with its earlier attempts, if it had any.
    pub(super) fn take_due(&mut self) -> Option<(u64, Message, Option<Box<Attempts>>)> {
        let now = Instant::now();
        if self.paused_until.is_some_and(|until| until > now) {
            return None;
        }
        while let Some(&(_, number)) = self.delayed.first().filter(|(due, _)| *due <= now) {
            self.delayed.pop_first();
            self.make_ready(number);
        }
        let key @ (_, number) = self.first_ready()?;
        let is_large = self.ready_large.remove(&key);
        self.ready.remove(&key);
        self.under_way.insert(number, is_large);
        let entry = self.entries.get_mut(&number)?;
        entry.may_have_been_carried_out = true;
        Some((number, entry.message.clone(), entry.attempts.take()))
    }

    /// When [`take_due`](Self::take_due) may next give a message, unless the queue changes.
    pub(super) fn next_due(&self) -> Option<Instant> {
        let due = match self.first_ready() {
            Some(_) => Instant::now(),
            None => self.delayed.first()?.0,
        };
        Some(due).max(self.paused_until)
    }

    fn first_ready(&self) -> Option<(u32, u64)> {
        let may_send_large = !self.under_way.values().any(|is_large| *is_large);
        let large = self.ready_large.first().filter(|_| may_send_large);
        [self.ready.first(), large].into_iter().flatten().min().copied()
    }

    fn make_ready(&mut self, number: u64) {
        let Some(entry) = self.entries.get(&number) else { return };
        let unanswered = entry.attempts.as_ref().map_or(0, |attempts| attempts.unanswered);
        let is_large = entry.message.size > LARGE_BYTES;
        let ready = if is_large { &mut self.ready_large } else { &mut self.ready };
        ready.insert((unanswered, number));
    }

    fn release_call_after(&mut self, number: u64) {
        if self.calls.pop_front_if(|first| *first == number).is_some()
            && let Some(&next) = self.calls.front()
        {
            self.make_ready(next);
        }
    }

    /// Takes a message back after a failed attempt. A call that the master has refused no longer
    /// holds up the calls after it.
    pub(super) fn put_back(&mut self, number: u64, mut attempts: Box<Attempts>, pause: Duration) {
        if attempts.refused > 0 {
            self.release_call_after(number);
        }
        let Some(entry) = self.entries.get_mut(&number) else { return };
        // The sealed copy is as large as the load. The first call always keeps it, since a master
        // recognises a repeated call only by its bytes.
        if entry.message.load.is_none() && self.calls.front() != Some(&number) {
            attempts.exchange.forget_sealed();
        }
        entry.may_have_been_carried_out = attempts.exchange.may_have_been_carried_out();
        entry.attempts = Some(attempts);
        self.under_way.remove(&number);
        self.delayed.insert((after(pause), number));
    }

    /// Holds every message back for a while, unless they are held back already.
    pub(super) fn pause(&mut self, pause: impl FnOnce() -> Duration) {
        if self.paused_until.is_none_or(|until| until <= Instant::now()) {
            self.paused_until = Some(after(pause()));
        }
    }

    pub(super) fn end_pauses(&mut self) {
        self.paused_until = None;
        for (_, number) in std::mem::take(&mut self.delayed) {
            self.make_ready(number);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::ops::{Deref, DerefMut};

    use salt_proto::Layout;

    use super::*;

    thread_local!(static LOOKS: Cell<usize> = const { Cell::new(0) });

    pub(in crate::minion::outbox) struct Counted(Entry);

    impl Counted {
        pub(super) fn new(entry: Entry) -> Self {
            Self(entry)
        }
    }

    impl Deref for Counted {
        type Target = Entry;

        fn deref(&self) -> &Entry {
            LOOKS.set(LOOKS.get() + 1);
            &self.0
        }
    }

    impl DerefMut for Counted {
        fn deref_mut(&mut self) -> &mut Entry {
            LOOKS.set(LOOKS.get() + 1);
            &mut self.0
        }
    }

    fn job_return() -> Purpose {
        Purpose::Return { jid: "1".parse().unwrap(), fun: "work".into() }
    }

    fn queue_of(purpose: &Purpose, sizes: &[usize]) -> Queue {
        let mut queue = Queue::default();
        for &size in sizes {
            let message = Message::new("_return", purpose.clone(), vec![0; size].into());
            queue.push(Message { file: Some("file".into()), ..message }, None);
        }
        queue
    }

    fn attempts(refused: u32, unanswered: u32) -> Box<Attempts> {
        let config = MinionConfig::new("web1".parse().unwrap(), "salt".parse().unwrap());
        let mut attempts = Box::new(Attempts::new(&config, "_return"));
        (attempts.refused, attempts.unanswered) = (refused, unanswered);
        attempts
    }

    fn finish(queue: &mut Queue, number: u64) {
        queue.remove(number);
        queue.end_attempt(number);
    }

    fn take_all(queue: &mut Queue) -> Vec<u64> {
        std::iter::from_fn(|| queue.take_due()).map(|(number, ..)| number).collect()
    }

    #[test]
    fn large_returns_go_one_at_a_time_and_small_ones_pass_them() {
        let mut queue = queue_of(&job_return(), &[1 << 20, 1 << 20, 100, 100]);
        assert_eq!(take_all(&mut queue), [0, 2, 3]);
        assert_eq!(queue.next_due(), None);
        finish(&mut queue, 0);
        assert_eq!(take_all(&mut queue), [1]);
    }

    #[test]
    fn a_return_that_got_no_reply_goes_after_those_not_yet_tried() {
        let mut queue = queue_of(&job_return(), &[100; 3]);
        queue.take_due().unwrap();
        queue.put_back(0, attempts(0, 1), Duration::ZERO);
        assert_eq!(take_all(&mut queue), [1, 2, 0]);
    }

    #[test]
    fn a_call_is_overtaken_only_once_the_master_has_refused_it() {
        let mut queue = queue_of(&Purpose::Call(Layout::Flat), &[100; 3]);
        assert_eq!(take_all(&mut queue), [0]);
        queue.put_back(0, attempts(0, 1), Duration::ZERO);
        assert_eq!(take_all(&mut queue), [0]);
        queue.put_back(0, attempts(1, 1), Duration::from_secs(100));
        assert_eq!(take_all(&mut queue), [1]);
        finish(&mut queue, 1);
        assert_eq!(take_all(&mut queue), [2]);
    }

    #[test]
    fn a_long_queue_keeps_its_synced_loads_only_on_disk() {
        let mut queue = queue_of(&job_return(), &[1 << 16; 100]);
        (0..100).for_each(|number| queue.mark_synced(number));
        let resident = queue.messages().filter(|message| message.load.is_some()).count();
        assert_eq!(resident << 16, MAX_RESIDENT_BYTES);
    }

    #[test]
    fn draining_10_000_messages_looks_at_each_a_few_times() {
        const COUNT: usize = 10_000;
        for purpose in [job_return(), Purpose::Call(Layout::Flat)] {
            LOOKS.set(0);
            let mut queue = queue_of(&purpose, &[10; COUNT]);
            while let Some((number, _, earlier)) = queue.take_due() {
                assert!(!queue.is_idle());
                queue.mark_synced(number);
                match earlier {
                    None => queue.put_back(number, attempts(0, 1), Duration::ZERO),
                    Some(_) => finish(&mut queue, number),
                }
                queue.next_due();
            }
            assert!(queue.is_idle() && queue.entries.is_empty());
            assert!(LOOKS.get() < 50 * COUNT, "{}", LOOKS.get());
        }
    }
}
