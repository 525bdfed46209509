//! The secrets and the minions' keys: a copy of the state stream, and the one way to change it.
//!
//! Every write is a compare-and-swap on the whole stream, so a writer has seen all earlier records
//! and knows the sequence number that its own will get. That number is the record's version. The
//! seal covers it, so an old record that is replayed later does not open.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use salt_proto::MinionId;
use salt_transport::lock::MutexGuard;
use tokio::sync::{Mutex, watch};

use super::checkpoint::Revocation;
use super::consumer::Delivery;
use super::decision::Decision;
use super::error::{Error, retry};
use super::lag::Lag;
use super::reader::Reader;
use super::records::{self, KeyDigest, MinionKeys, Revoked, Secrets};
use super::seal::Sealer;
use super::stream::{Expect, Stream};
use crate::keys::{KeyRecord, KeyState};

pub(super) const IDENTITY: &str = "identity";
const SECRETS: &str = "secrets";

pub(crate) struct State {
    stream: Stream,
    sealer: Arc<Sealer>,
    /// The sealed identity, as NATS held it when this member joined.
    identity: Bytes,
    table: salt_transport::lock::Mutex<Table>,
    /// The last sequence number at which the table was complete.
    settled: watch::Sender<u64>,
    writing: Mutex<()>,
    timeout: Duration,
    cut_off: AtomicBool,
    lag: salt_transport::lock::Mutex<Lag>,
}

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) sequence: u64,
    /// The sequence number of the last record that a member is known to have written.
    pub(crate) last_genuine: u64,
    /// False while the table is catching up. It may then hold a record and lack an earlier one that
    /// has been replaced.
    pub(crate) is_caught_up: bool,
    pub(crate) secrets: Option<Secrets>,
    /// Whether anything was ever stored as the secrets, which ends the founding.
    pub(super) is_founded: bool,
    pub(crate) last_revocation: u64,
    /// The last revocation that a member wrote. `last_revocation` also counts damaged records.
    pub(crate) genuine_revocation: Revocation,
    /// The ids whose keys have changed since this set was last drained.
    pub(crate) changed: HashSet<MinionId>,
    /// The ids whose entry in `unsent` has changed since this set was last drained.
    pub(crate) decided: HashSet<MinionId>,
    /// What an operator has decided on this member, and the cluster has yet to confirm.
    pub(super) unsent: HashMap<MinionId, Decision>,
    minions: HashMap<MinionId, MinionKeys>,
    by_subject: HashMap<String, MinionId>,
}

pub(super) enum Write {
    Keys(MinionKeys),
    Secrets(Secrets),
}

impl Table {
    pub(crate) fn ids(&self) -> impl Iterator<Item = &MinionId> {
        self.minions.keys()
    }

    pub(crate) fn accepted_ids(&self) -> impl Iterator<Item = &MinionId> {
        let is_accepted = |(state, _): &(String, _)| state == KeyState::Accepted.as_str();
        self.minions.values().filter(move |it| it.keys.iter().any(is_accepted)).map(|it| &it.minion)
    }

    pub(super) fn minion_keys(&self, minion: &MinionId) -> Cow<'_, MinionKeys> {
        let none = || Cow::Owned(MinionKeys::new(minion.clone(), 0));
        self.minions.get(minion).map_or_else(none, Cow::Borrowed)
    }

    /// Whether the id lost this key, or one that is no longer known.
    pub(crate) fn may_be_revoked(&self, minion: &MinionId, key: &KeyDigest) -> bool {
        self.minion_keys(minion).was_revoked(key)
    }

    pub(crate) fn is_known_as_revoked(&self, minion: &MinionId, key: &KeyDigest) -> bool {
        self.minion_keys(minion).revocations().any(|revoked| revoked.key.as_ref() == Some(key))
    }

    pub(crate) fn keys_of(&self, minion: &MinionId) -> Vec<KeyRecord> {
        self.minions.get(minion).map(MinionKeys::records).unwrap_or_default()
    }

    pub(crate) fn revoked_at(&self, minion: &MinionId) -> u64 {
        self.minions.get(minion).map_or(0, |keys| keys.revoked_at)
    }

    /// The version that the next record will have.
    pub(crate) fn next_version(&self) -> u64 {
        self.sequence.saturating_add(1)
    }

    fn set(&mut self, keys: MinionKeys) {
        self.last_revocation = self.last_revocation.max(keys.revoked_at);
        self.changed.insert(keys.minion.clone());
        self.minions.insert(keys.minion.clone(), keys);
    }
}

impl State {
    pub(super) fn new(
        stream: Stream,
        sealer: Arc<Sealer>,
        identity: Bytes,
        timeout: Duration,
    ) -> Self {
        let (table, settled, writing, cut_off, lag) = Default::default();
        Self { stream, sealer, identity, table, settled, writing, timeout, cut_off, lag }
    }

    pub(crate) fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<u64> {
        self.settled.subscribe()
    }

    /// Wakes those who wait on [`changes`](Self::changes).
    pub(super) fn notify(&self) {
        self.settled.send_modify(|_| ());
    }

    /// While this is set, [`retry`](Self::retry) fails at once instead of waiting for NATS.
    pub(crate) fn set_cut_off(&self, cut_off: bool) {
        self.cut_off.store(cut_off, Ordering::Relaxed);
    }

    /// Retries an attempt while NATS is unavailable, for up to the cluster's `timeout`.
    pub(crate) async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T, Error> {
        if self.cut_off.load(Ordering::Relaxed) {
            return Err(Error::unavailable("this member is out of touch with NATS"));
        }
        retry(self.timeout, attempt).await
    }

    /// Makes one attempt to read all records up to the leader's last, and gives its sequence number.
    pub(crate) async fn catch_up(&self) -> Result<u64, Error> {
        let (known, subject) = (self.table().sequence, self.stream.subject(IDENTITY));
        let (head, identity) = tokio::try_join!(self.stream.head(), self.stream.last(&subject))?;
        let is_ours = identity.is_some_and(|(_, sealed)| sealed == self.identity);
        let head = head.filter(|_| is_ours).ok_or(Error::Replaced)?;
        self.lag.lock().observe(head < known, self.timeout)?;
        let _ = self.changes().wait_for(|settled| *settled >= head).await;
        Ok(head)
    }

    /// Whether a revocation is still in force. An id's record is only ever replaced, so if it is
    /// missing or damaged, NATS may have been rolled back.
    pub(super) fn has_revocation(
        &self,
        Revocation { token, sequence, nonce }: &Revocation,
    ) -> bool {
        let table = self.table();
        let minion = table.by_subject.get(&self.stream.subject(&format!("key.{token}")));
        let matches = |revoked: Revoked| match revoked.key {
            None => revoked.at >= *sequence,
            Some(_) => revoked.at == *sequence && (*nonce == 0 || revoked.nonce == *nonce),
        };
        *sequence == 0 || minion.is_some_and(|id| table.minion_keys(id).revocations().any(matches))
    }

    /// Stores the secrets that `decide` gives, as [`update`](Self::update) does.
    pub(crate) async fn update_secrets(
        &self,
        decide: impl Fn(&Table) -> Option<Secrets>,
    ) -> Result<(), Error> {
        self.update(|table| (decide(table).map(Write::Secrets), ())).await
    }

    /// Stores the write, if any, that `decide` returns for the latest state. `decide` runs again
    /// whenever a write lost a race or was not confirmed, so it must notice if its change is
    /// already there.
    pub(super) async fn update<T>(
        &self,
        decide: impl Fn(&Table) -> (Option<Write>, T),
    ) -> Result<T, Error> {
        let attempt = || async {
            let _guard = self.writing.lock().await;
            self.catch_up().await?;
            let (last, (write, outcome)) = {
                let table = self.table();
                if !table.is_caught_up {
                    return Err(Error::unavailable("this member is catching up"));
                }
                (table.sequence, decide(&table))
            };
            let (rest, record) = match write {
                None => return Ok(outcome),
                Some(Write::Secrets(secrets)) => (SECRETS.to_owned(), records::encode(&secrets)?),
                Some(Write::Keys(keys)) => (
                    format!("key.{}", self.sealer.token(keys.minion.as_str())),
                    records::encode(&keys)?,
                ),
            };
            let (subject, sequence) = (self.stream.subject(&rest), last.saturating_add(1));
            let payload = self.sealer.seal(&subject, sequence, &record)?;
            self.stream.append(&subject, payload.clone(), Expect::InStream(last)).await?;
            self.apply(Some(Delivery { sequence, time: 0, subject, payload }), true);
            Ok(outcome)
        };
        self.retry(attempt).await
    }

    pub(super) async fn follow(self: Arc<Self>) {
        let mut reader = Reader::new(self.stream.clone(), 0);
        loop {
            let delivery = reader.next().await;
            self.apply(delivery, reader.is_at_end());
        }
    }

    fn apply(&self, delivery: Option<Delivery>, is_last: bool) {
        let mut table = self.table();
        match delivery {
            Some(delivery) if delivery.sequence > table.sequence => {
                (table.sequence, table.is_caught_up) = (delivery.sequence, is_last);
                self.read_into(&mut table, delivery);
            }
            _ => table.is_caught_up |= is_last,
        }
        if table.is_caught_up {
            self.settled.send_if_modified(|settled| {
                std::mem::replace(settled, table.sequence) != table.sequence
            });
        }
    }

    fn read_into(&self, table: &mut Table, Delivery { sequence, subject, payload, .. }: Delivery) {
        if subject == self.stream.subject(IDENTITY) {
            return;
        }
        let record = self.sealer.open(&subject, sequence, &payload);
        if subject == self.stream.subject(SECRETS) {
            table.is_founded = true;
            if let Some(secrets) = record.and_then(|record| records::decode(&record).ok()) {
                (table.secrets, table.last_genuine) = (Some(secrets), sequence);
                return;
            }
        } else if let Some(keys) = record.and_then(|r| records::decode::<MinionKeys>(&r).ok()) {
            if keys.revoked_at > table.genuine_revocation.sequence {
                let token = self.sealer.token(keys.minion.as_str());
                let nonce = keys.revocations().last().map_or(0, |last| last.nonce);
                table.genuine_revocation = Revocation { token, sequence: keys.revoked_at, nonce };
            }
            table.by_subject.insert(subject, keys.minion.clone());
            table.last_genuine = sequence;
            return table.set(keys);
        }
        tracing::error!(
            ?subject,
            "NATS holds a record that no member wrote there; any key that it replaced is deleted"
        );
        // The forged record may have overwritten a deletion, so the id's earlier keys cannot be
        // trusted.
        table.last_revocation = sequence;
        if let Some(minion) = table.by_subject.get(&subject).cloned() {
            table.set(MinionKeys::new(minion, sequence));
        }
    }
}
