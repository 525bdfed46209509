//! What the fuzz target `cluster` runs.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::checkpoint::Checkpoint;
use super::key_journal::KeyJournal;
use super::parts::Unfinished;
use super::records::{self, Datum, Entry, Identity, MinionKeys, Secrets};

/// A record that was read can be written and read again.
fn read<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let record = records::decode(bytes).ok()?;
    assert!(records::encode(&record).and_then(|again| records::decode::<T>(&again)).is_ok());
    Some(record)
}

/// Gives the bytes to each decoder of a cluster's records and files.
pub fn fuzz_cluster_records(bytes: &[u8]) {
    read::<Identity>(bytes);
    read::<Secrets>(bytes);
    read::<Entry>(bytes);
    read::<Datum>(bytes);
    read::<MinionKeys>(bytes).map(|keys| keys.records());
    KeyJournal::parse(bytes);
    Checkpoint::parse(&String::from_utf8_lossy(bytes));

    let (mut unfinished, mut joined_len) = (Unfinished::default(), 0);
    for (part, sequence) in bytes.split(|byte| *byte == b'\n').zip(1..) {
        if let Some((first, joined)) = unfinished.add(Bytes::copy_from_slice(part), sequence, 0) {
            joined_len += joined.len();
            assert!(first <= sequence && joined_len <= bytes.len());
        }
    }
}
