//! Splitting a record into parts that fit in a NATS message, and joining them again.
//!
//! Inside its seal, a part begins with the record's random id, its own number and the number of
//! parts. Part 0 is written last, and the record exists only once that part is stored.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;

use super::error::Error;
use super::{records, seal};

const HEADER_BYTES: usize = 24;
/// A member sends one large record of each priority at a time, so this allows for 32 members.
const MAX_UNFINISHED: usize = 64;
/// After this long without a part, a record's sender has died or begun again.
pub(super) const ABANDONED_AFTER: Duration = Duration::from_mins(5);

/// A record whose parts are encoded one at a time, so that there is never a copy of the whole.
pub(super) struct Parts<'a, T> {
    record: &'a T,
    record_bytes: usize,
    part_bytes: usize,
    pub(super) id: u128,
    pub(super) count: u32,
}

impl<'a, T: Serialize> Parts<'a, T> {
    pub(super) fn new(record: &'a T, part_bytes: usize) -> Result<Self, Error> {
        let record_bytes = records::encoded_len(record)?;
        let count = u32::try_from(record_bytes.div_ceil(part_bytes)).map_err(Error::invalid)?;
        let id = u128::from_be_bytes(seal::random()?);
        Ok(Self { record, record_bytes, part_bytes, id, count })
    }

    /// The size of a part, with its header. Part 0 is the largest.
    pub(super) fn size(&self, number: u32) -> usize {
        HEADER_BYTES + self.range(number).len()
    }

    pub(super) fn write(&self, number: u32, out: &mut Vec<u8>) -> Result<(), Error> {
        out.put_u128(self.id);
        out.put_u32(number);
        out.put_u32(self.count);
        records::encode_range(self.record, self.range(number), out).map(drop)
    }

    fn range(&self, number: u32) -> Range<usize> {
        let start = number as usize * self.part_bytes;
        start..self.record_bytes.min(start + self.part_bytes)
    }
}

/// The records of which some parts have been read. The one that has waited longest comes first.
#[derive(Default)]
pub(super) struct Unfinished(VecDeque<PartialRecord>);

struct PartialRecord {
    id: u128,
    first_sequence: u64,
    /// When NATS stored its latest part. The reader's own clock would count the reader's pauses.
    time: i64,
    parts: BTreeMap<u32, Bytes>,
}

impl Unfinished {
    /// Takes a part with its sequence number and time in NATS. If that completes a record, it gives
    /// the sequence number of the record's first part, and the record.
    pub(super) fn add(
        &mut self,
        mut part: Bytes,
        sequence: u64,
        time: i64,
    ) -> Option<(u64, Bytes)> {
        let (id, number) = (part.try_get_u128().ok()?, part.try_get_u32().ok()?);
        let count = part.try_get_u32().ok()? as usize;
        self.0.retain(|record| record.time.abs_diff(time) < ABANDONED_AFTER.as_secs());
        if count == 1 {
            return Some((sequence, part));
        }
        let begun =
            self.0.iter().position(|record| record.id == id).and_then(|at| self.0.remove(at));
        let (first_sequence, mut parts) =
            begun.map_or((sequence, BTreeMap::new()), |it| (it.first_sequence, it.parts));
        parts.insert(number, part);
        if parts.len() == count {
            return Some((first_sequence, Vec::from_iter(parts.into_values()).concat().into()));
        }
        // Part 0 comes last. If the record is still incomplete then, it began before this reader
        // did, and is dropped.
        if number > 0 {
            if self.0.len() == MAX_UNFINISHED {
                self.0.pop_front();
            }
            self.0.push_back(PartialRecord { id, first_sequence, time, parts });
        }
        None
    }

    /// The sequence number of the earliest part that is held.
    pub(super) fn first_sequence(&self) -> Option<u64> {
        self.0.iter().map(|record| record.first_sequence).min()
    }
}
