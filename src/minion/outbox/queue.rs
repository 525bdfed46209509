//! The order in which an outbox's messages go, and which of them make room when it is full.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Message, Purpose};
use crate::minion::metrics::{self, Held};

/// Larger messages go one at a time. On a slow link, several would take every place and share the
/// bandwidth until all of them time out.
const BULK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Queue {
    entries: BTreeMap<u64, Entry>,
    next_number: u64,
    bytes: usize,
    /// While the master is away, nothing goes before this.
    paused_until: Option<Instant>,
    pub(super) is_closed: bool,
}

pub(super) struct Entry {
    pub(super) purpose: Purpose,
    pub(super) file: Option<PathBuf>,
    pub(super) cmd: Arc<str>,
    /// `None` while it is under way.
    pub(super) message: Option<Message>,
    bytes: usize,
    not_before: Option<Instant>,
    _gauges: [Held; 2],
}

impl Queue {
    pub(super) fn push(&mut self, purpose: Purpose, message: Message, file: Option<PathBuf>) {
        let (bytes, cmd) = (message.exchange.load().len(), message.exchange.cmd().clone());
        let (message, _gauges) = (Some(message), metrics::in_outbox(bytes));
        let entry = Entry { purpose, file, cmd, message, bytes, not_before: None, _gauges };
        self.entries.insert(self.next_number, entry);
        self.next_number += 1;
        self.bytes += bytes;
    }

    /// While it is over a limit, takes out the oldest message that is not under way. The newest
    /// stays, so that one that is larger than the limit has its chance.
    pub(super) fn evict(&mut self, max_messages: usize, max_bytes: usize) -> Option<Entry> {
        if self.entries.len() <= max_messages && self.bytes <= max_bytes {
            return None;
        }
        let mut older = self.entries.range(..self.next_number.saturating_sub(1));
        let (&number, _) = older.find(|(_, entry)| entry.message.is_some())?;
        self.remove(number)
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<Entry> {
        self.entries.remove(&number).inspect(|entry| self.bytes -= entry.bytes)
    }

    pub(super) fn close(&mut self) -> impl Iterator<Item = Entry> + use<> {
        std::mem::replace(self, Self { is_closed: true, ..Self::default() }).entries.into_values()
    }

    pub(super) fn purposes(&self) -> impl Iterator<Item = &Purpose> {
        self.entries.values().map(|entry| &entry.purpose)
    }

    pub(super) fn get(&self, number: u64) -> Option<&Entry> {
        self.entries.get(&number)
    }

    /// Whether no message is under way or due.
    pub(super) fn is_resting(&self) -> bool {
        let now = Some(Instant::now());
        self.entries.values().all(|entry| entry.message.is_some())
            && self.unblocked().all(|(_, due)| due > now)
    }

    /// The messages that nothing but time holds back. A call waits for the calls before it, except
    /// those that the master has refused.
    fn unblocked(&self) -> impl Iterator<Item = (u64, Option<Instant>)> {
        let is_bulk = |entry: &Entry| entry.bytes > BULK_BYTES;
        let bulk_waits = self.entries.values().any(|e| is_bulk(e) && e.message.is_none());
        let mut calls_wait = false;
        self.entries.iter().filter_map(move |(number, entry)| {
            let is_call = matches!(entry.purpose, Purpose::Call(_));
            let is_blocked = (is_call && calls_wait) || (is_bulk(entry) && bulk_waits);
            calls_wait |= is_call && entry.message.as_ref().is_none_or(|m| m.refusals == 0);
            let due = entry.not_before.max(self.paused_until);
            (entry.message.is_some() && !is_blocked).then_some((*number, due))
        })
    }

    /// The oldest of those that met silence least often, so that stuck ones starve no other.
    pub(super) fn take_due(&mut self) -> Option<(u64, Message)> {
        let now = Some(Instant::now());
        let due = self.unblocked().filter(|(_, due)| *due <= now).map(|(number, _)| number);
        let number =
            due.min_by_key(|number| Some(self.get(*number)?.message.as_ref()?.silences))?;
        Some((number, self.entries.get_mut(&number)?.message.take()?))
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        let now = Instant::now();
        self.unblocked().map(|(_, due)| due.unwrap_or(now)).min()
    }

    pub(super) fn put_back(&mut self, number: u64, message: Message, pause: Duration) {
        if let Some(entry) = self.entries.get_mut(&number) {
            entry.message = Some(message);
            entry.not_before = Instant::now().checked_add(pause);
        }
    }

    /// Holds every message back, unless that is already so.
    pub(super) fn pause(&mut self, pause: impl FnOnce() -> Duration) {
        let now = Instant::now();
        if self.paused_until.is_none_or(|until| until <= now) {
            self.paused_until = now.checked_add(pause());
        }
    }

    pub(super) fn end_pauses(&mut self) {
        self.paused_until = None;
        self.entries.values_mut().for_each(|entry| entry.not_before = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::minion::session::Exchange;

    fn returns(sizes: &[usize]) -> Queue {
        let mut queue = Queue::default();
        for &size in sizes {
            let purpose = Purpose::Return { jid: "1".parse().unwrap(), fun: "work".into() };
            let message = Message::new(Exchange::resume("_return", vec![0; size].into()), &purpose);
            queue.push(purpose, message, None);
        }
        queue
    }

    fn take_all(queue: &mut Queue) -> Vec<u64> {
        std::iter::from_fn(|| queue.take_due()).map(|(number, _)| number).collect()
    }

    #[test]
    fn large_returns_take_turns_and_small_ones_pass_them() {
        let mut queue = returns(&[1 << 20, 1 << 20, 100, 100]);
        assert_eq!(take_all(&mut queue), [0, 2, 3]);
        assert_eq!(queue.next_due(), None);
        queue.remove(0);
        assert_eq!(take_all(&mut queue), [1]);
    }

    #[test]
    fn a_return_that_got_no_reply_goes_after_those_not_yet_tried() {
        let mut queue = returns(&[100; 3]);
        let (number, message) = queue.take_due().unwrap();
        queue.put_back(number, Message { silences: 1, ..message }, Duration::ZERO);
        assert_eq!(take_all(&mut queue), [1, 2, 0]);
    }
}
