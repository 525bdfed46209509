//! Records of any size in the log and in the data, cut into parts that NATS will take.
//!
//! Inside its seal, a part begins with the record's random id, its own number and the number of
//! parts. Part 0 is written last, and settles whether the record exists.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::error::Error;
use super::reader::Reader;
use super::records;
use super::seal::{self, Sealer};
use super::stream::{Expect, Stream};
use crate::runtime::tasks::sized;

/// Small enough not to hold up other traffic, and below the default `max_payload` of 1 MiB.
const MAX_PART_BYTES: usize = 512 << 10;
/// Room for the seal, the part's header and NATS's headers.
const PART_OVERHEAD: usize = 512;
/// A member sends one large record at a time, so this allows for as many members.
const MAX_UNFINISHED: usize = 32;
/// After this long without a part, a record's sender has died or begun again.
const ABANDONED_AFTER: Duration = Duration::from_mins(5);

pub(crate) struct Channel {
    stream: Stream,
    sealer: Arc<Sealer>,
    sending_large: Mutex<()>,
}

impl Channel {
    pub(super) fn new(stream: Stream, sealer: Arc<Sealer>) -> Self {
        Self { stream, sealer, sending_large: Mutex::new(()) }
    }

    /// A part of a topic that stands for a name.
    pub(crate) fn token(&self, name: &str) -> String {
        self.sealer.token(name)
    }

    /// The sequence number of the last message ever stored.
    pub(crate) async fn head(&self) -> Result<u64, Error> {
        self.stream.head().await?.ok_or(Error::Replaced)
    }

    /// The sequence number of a topic's last record, or 0.
    pub(crate) async fn last(&self, topic: &str) -> Result<u64, Error> {
        let last = self.stream.last(&self.stream.subject(&format!("{topic}.0"))).await?;
        Ok(last.map_or(0, |(sequence, _)| sequence))
    }

    /// Stores a record and gives its sequence number; with `last`, only if that is still the topic's last.
    /// After an error it may be stored all the same.
    pub(crate) async fn send(
        &self,
        topic: &str,
        record: &impl Serialize,
        last: Option<u64>,
    ) -> Result<u64, Error> {
        let room = self.stream.max_payload().saturating_sub(PART_OVERHEAD);
        let parts = cut(records::encode(record)?, room.clamp(1, MAX_PART_BYTES))?;
        let _turn = if parts.len() > 1 { Some(self.sending_large.lock().await) } else { None };
        let mut sequence = 0;
        for (number, part) in parts.enumerate().rev() {
            let subject = self.stream.subject(&format!("{topic}.{number}"));
            let expect = last.filter(|_| number == 0).map_or(Expect::Anything, Expect::OnSubject);
            let sealed = self.sealer.seal(&subject, 0, &part)?;
            sequence = self.stream.append(subject, sealed, expect).await?;
        }
        Ok(sequence)
    }

    /// Removes the topics that begin with `token`, up to and including a sequence number.
    pub(crate) async fn purge(&self, token: &str, through: u64) -> Result<(), Error> {
        self.stream.purge(self.stream.subject(&format!("{token}.>")), through).await
    }

    pub(crate) fn reader(&self, after: u64) -> RecordReader {
        let (reader, sealer) = (Reader::new(self.stream.clone(), after), Arc::clone(&self.sealer));
        RecordReader { reader, sealer, sequence: after, unfinished: Unfinished::default() }
    }
}

pub(super) fn cut(
    record: zeroize::Zeroizing<Vec<u8>>,
    size: usize,
) -> Result<impl DoubleEndedIterator<Item = Vec<u8>> + ExactSizeIterator, Error> {
    let count = u32::try_from(record.len().div_ceil(size)).map_err(Error::invalid)?;
    let id = seal::random::<16>()?;
    Ok((0..count).map(move |number| {
        let content = record.chunks(size).nth(number as usize).unwrap_or_default();
        [&id[..], &number.to_be_bytes(), &count.to_be_bytes(), content].concat()
    }))
}

pub(crate) struct RecordReader {
    reader: Reader,
    sealer: Arc<Sealer>,
    sequence: u64,
    unfinished: Unfinished,
}

impl RecordReader {
    /// Reads one message, if one comes soon, and gives the record that it completes, if any.
    pub(crate) async fn next<T: DeserializeOwned + Send + 'static>(&mut self) -> Option<T> {
        let delivery = self.reader.next().await?;
        self.sequence = delivery.sequence;
        let Some(part) = self.sealer.open(&delivery.subject, 0, &delivery.payload) else {
            tracing::warn!(subject = ?delivery.subject, "ignored a message that no member sealed");
            return None;
        };
        let record = self.unfinished.add(&part)?;
        let record = sized(record.len(), move || records::decode(&record)).await;
        record.inspect_err(|error| tracing::warn!(%error, "cannot read a member's record")).ok()
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.reader.is_at_end()
    }

    pub(crate) fn is_between_records(&self) -> bool {
        self.unfinished.0.is_empty()
    }
}

/// Least lately added to first.
#[derive(Default)]
pub(super) struct Unfinished(VecDeque<Parts>);

struct Parts {
    id: u128,
    touched: Instant,
    by_number: BTreeMap<u32, Vec<u8>>,
}

impl Unfinished {
    pub(super) fn add(&mut self, mut part: &[u8]) -> Option<Vec<u8>> {
        let (id, number) = (part.try_get_u128().ok()?, part.try_get_u32().ok()?);
        let count = part.try_get_u32().ok()? as usize;
        self.0.retain(|parts| parts.touched.elapsed() < ABANDONED_AFTER);
        let begun = self.0.iter().position(|parts| parts.id == id).and_then(|at| self.0.remove(at));
        let mut by_number = begun.map(|parts| parts.by_number).unwrap_or_default();
        by_number.insert(number, part.to_vec());
        if by_number.len() == count {
            return Some(by_number.into_values().collect::<Vec<_>>().concat());
        }
        if self.0.len() == MAX_UNFINISHED {
            self.0.pop_front();
        }
        self.0.push_back(Parts { id, touched: Instant::now(), by_number });
        None
    }
}
