//! Writing and reading records of any size, in the log and in the data.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::error::Error;
use super::parts::{ABANDONED_AFTER, Parts, Unfinished};
use super::reader::Reader;
use super::records;
use super::seal::Sealer;
use super::stream::{Expect, Stream};

/// Small enough not to hold up other traffic, and below the default `max_payload` of 1 MiB.
const MAX_PART_BYTES: usize = 512 << 10;
/// What the seal, the part's header and NATS's headers add, at most.
const PART_OVERHEAD: usize = 512;
/// The most unacknowledged data in one window. Other traffic waits behind that for less than a
/// tenth of a second at 100 Mbit/s, or for 32 syncs of a server's disk. A 2.11 server drops what
/// exceeds 10,000 messages or 128 MiB from all members together.
const WINDOW_BYTES: usize = 1 << 20;
const WINDOW_MESSAGES: usize = 32;

/// Each priority has a window of its own, so an urgent record never queues behind bulk ones.
#[derive(Clone, Copy)]
pub(crate) enum Priority {
    /// For what others wait for, such as heartbeats.
    Urgent,
    /// For what comes in bursts, such as returns.
    Bulk,
}

pub(crate) struct Channel {
    stream: Stream,
    sealer: Arc<Sealer>,
    urgent: Window,
    bulk: Window,
}

impl Channel {
    pub(super) fn new(stream: Stream, sealer: Arc<Sealer>) -> Self {
        Self { stream, sealer, urgent: Window::new(), bulk: Window::new() }
    }

    /// The keyed hash that stands for a name in a topic.
    pub(crate) fn token(&self, name: &str) -> String {
        self.sealer.token(name)
    }

    /// The sequence number of the last message ever stored.
    pub(crate) async fn head(&self) -> Result<u64, Error> {
        self.stream.head().await?.ok_or(Error::Replaced)
    }

    /// The sequence number of a topic's last record, or 0.
    pub(crate) async fn last(&self, topic: &str) -> Result<u64, Error> {
        let last = self.stream.last(&self.subject(topic, 0)).await?;
        Ok(last.map_or(0, |(sequence, _)| sequence))
    }

    /// Makes one urgent attempt to store a record, and gives its sequence number. With `last`, the
    /// record is stored only if that is still the topic's last. After an error it may be stored all
    /// the same.
    pub(crate) async fn send(
        &self,
        topic: &str,
        record: &impl Serialize,
        last: Option<u64>,
    ) -> Result<u64, Error> {
        let (parts, mut sequence) = (self.split(record)?, 0);
        let _permit = self.urgent.admit(&parts).await;
        for number in (0..parts.count).rev() {
            let subject = self.subject(topic, number);
            let expect = last.filter(|_| number == 0).map_or(Expect::Anything, Expect::OnSubject);
            let sealed = self.seal(&subject, &parts, number)?;
            sequence = self.stream.append(&subject, sealed, expect).await?;
        }
        Ok(sequence)
    }

    /// Stores a record, resending it as needed, and gives its sequence number.
    ///
    /// It waits for as long as the records ahead of it are being acknowledged. It fails once NATS
    /// has acknowledged nothing for `limit`, or has failed this record for that long. After an error,
    /// or if the future is dropped, the record may be stored all the same.
    pub(crate) async fn append(
        &self,
        topic: &str,
        record: &impl Serialize,
        limit: Duration,
        priority: Priority,
    ) -> Result<u64, Error> {
        let (mut parts, began) = (self.split(record)?, Instant::now());
        let time_left =
            || limit.saturating_sub(began.max(self.stream.last_acknowledged()).elapsed());
        let stalled = async {
            while !time_left().is_zero() {
                sleep(time_left()).await;
            }
            self.stream.failed("write to", format_args!("it acknowledged nothing for {limit:?}"))
        };
        let window = match priority {
            Priority::Urgent => &self.urgent,
            Priority::Bulk => &self.bulk,
        };
        let _permit = tokio::select! {
            biased;
            permit = window.admit(&parts) => permit,
            error = stalled => return Err(error),
        };
        let (mut remaining, mut sequence) = (parts.count, 0);
        while let Some(number) = remaining.checked_sub(1) {
            let (subject, sent) = (self.subject(topic, number), Instant::now());
            let sealed = self.seal(&subject, &parts, number)?;
            let id = format!("{:032x}.{number}", parts.id);
            sequence = self.stream.append_with_resends(&subject, sealed, &id, time_left).await?;
            remaining = number;
            // After so long a delay, readers may have dropped the earlier parts, so start again.
            if parts.count > 1 && sent.elapsed() > ABANDONED_AFTER / 3 {
                parts = self.split(record)?;
                remaining = parts.count;
            }
        }
        Ok(sequence)
    }

    /// Removes the topics that begin with `token`, up to and including a sequence number.
    pub(crate) async fn purge(&self, token: &str, through: u64) -> Result<(), Error> {
        self.stream.purge(self.stream.subject(&format!("{token}.>")), through).await
    }

    /// Reads the records that begin after this sequence number.
    pub(crate) fn reader(&self, after: u64) -> RecordReader {
        let (reader, sealer) = (Reader::new(self.stream.clone(), after), Arc::clone(&self.sealer));
        RecordReader {
            reader,
            sealer,
            before_last_record: after,
            unfinished: Unfinished::default(),
        }
    }

    fn subject(&self, topic: &str, part: u32) -> String {
        self.stream.subject(&format!("{topic}.{part}"))
    }

    fn split<'a, T: Serialize>(&self, record: &'a T) -> Result<Parts<'a, T>, Error> {
        let capacity = self.stream.connection.client().max_payload().saturating_sub(PART_OVERHEAD);
        Parts::new(record, capacity.clamp(1, MAX_PART_BYTES))
    }

    fn seal(
        &self,
        subject: &str,
        parts: &Parts<'_, impl Serialize>,
        number: u32,
    ) -> Result<bytes::Bytes, Error> {
        self.sealer.seal_with(subject, 0, parts.size(number), |out| parts.write(number, out))
    }
}

/// Bounds the messages that NATS has yet to acknowledge. Records are admitted in order of arrival.
struct Window {
    bytes: Semaphore,
    /// Held for a record of several parts, which bounds how many a reader must hold unfinished.
    large_record: Mutex<()>,
}

impl Window {
    fn new() -> Self {
        Self { bytes: Semaphore::new(WINDOW_BYTES), large_record: Mutex::new(()) }
    }

    /// Waits for permission to send these parts, one at a time.
    async fn admit<T: Serialize>(
        &self,
        parts: &Parts<'_, T>,
    ) -> (Option<MutexGuard<'_, ()>>, Option<SemaphorePermit<'_>>) {
        let guard = if parts.count > 1 { Some(self.large_record.lock().await) } else { None };
        let charge = parts.size(0).clamp(WINDOW_BYTES / WINDOW_MESSAGES, WINDOW_BYTES);
        // The semaphore is never closed.
        (guard, self.bytes.acquire_many(charge as u32).await.ok())
    }
}

pub(crate) struct RecordReader {
    reader: Reader,
    sealer: Arc<Sealer>,
    /// The sequence number just before the first part of the record that was returned last.
    before_last_record: u64,
    unfinished: Unfinished,
}

impl RecordReader {
    /// Reads one message, if one comes soon, and gives the record that it completes, if any. It waits
    /// out any outage. Dropping the future loses nothing.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        let delivery = self.reader.next().await?;
        let Some(mut part) = self.sealer.open(&delivery.subject, 0, &delivery.payload) else {
            warn!(subject = ?delivery.subject, "ignored a message that no member sealed");
            return None;
        };
        let part = std::mem::take(&mut *part).into();
        let (first_sequence, record) =
            self.unfinished.add(part, delivery.sequence, delivery.time)?;
        let record = records::decode(&record);
        let record =
            record.inspect_err(|error| warn!(%error, "cannot read a member's record")).ok()?;
        self.before_last_record = first_sequence - 1;
        Some(record)
    }

    /// The sequence number up to which every message has been read, or has left the stream.
    pub(crate) fn sequence(&self) -> u64 {
        self.reader.sequence()
    }

    /// A reader that is made with this number yields the record that was returned last, and every
    /// record after it. It may yield a few earlier ones first.
    pub(crate) fn restart_point(&self) -> u64 {
        let before_unfinished =
            self.unfinished.first_sequence().map_or(u64::MAX, |first| first - 1);
        self.before_last_record.min(before_unfinished)
    }

    /// Whether it has reached the last sequence number that the stream's leader reported. It is first
    /// true only once everything that was stored before this reader was made has been read.
    pub(crate) fn is_at_end(&self) -> bool {
        self.reader.is_at_end()
    }

    pub(crate) fn is_between_records(&self) -> bool {
        self.unfinished.first_sequence().is_none()
    }
}
