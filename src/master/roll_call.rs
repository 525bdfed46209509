//! What the parts of a master tell the task that finds which minions are there, and what it finds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use salt_proto::{Jid, MinionId};
use salt_transport::lock::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::Events;
use crate::runtime::events::Bus;

/// A notice that a minion is ready for jobs, from [`Master::arrivals`](super::Master::arrivals).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arrival {
    /// The minion has just answered a ping, so a job that is sent now reaches it.
    Ready(MinionId),
    /// This reader fell behind, and lost this many events.
    Missed(u64),
}

/// Each collection is bounded by the accepted keys.
pub(super) struct RollCall {
    pub(super) readers: Bus<Arrival>,
    inbox: Mutex<Inbox>,
    /// Notified when the inbox has changed.
    pub(super) changed: Notify,
    /// The minions that have answered, and have yet to be sent what is held for them.
    present: Mutex<BTreeMap<MinionId, Instant>>,
    has_present: Notify,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Whether to forget who has been reported, since those who heard it are gone.
    pub(super) has_first_reader: bool,
    /// The minions to ping, whatever is known of them.
    pub(super) called: BTreeSet<MinionId>,
    /// The latest ping that each minion has answered.
    pub(super) answers: HashMap<MinionId, Jid>,
}

impl RollCall {
    pub(super) fn new() -> Self {
        let (inbox, changed, present, has_present) = Default::default();
        Self { readers: Bus::new(Arrival::Missed), inbox, changed, present, has_present }
    }

    pub(super) fn add_reader(&self) -> Events<Arrival> {
        self.post(|inbox| {
            inbox.has_first_reader |= !self.readers.has_readers();
            self.readers.observe()
        })
    }

    pub(super) fn call(&self, minions: Vec<MinionId>) {
        self.post(|inbox| inbox.called.extend(minions));
    }

    pub(super) fn answered(&self, minion: &MinionId, jid: &Jid) {
        self.post(|inbox| inbox.answers.insert(minion.clone(), jid.clone()));
    }

    fn post<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let outcome = change(&mut self.inbox.lock());
        self.changed.notify_one();
        outcome
    }

    pub(super) fn take_inbox(&self) -> Inbox {
        std::mem::take(&mut self.inbox.lock())
    }

    pub(super) fn mark_present(&self, minion: MinionId) {
        self.present.lock().insert(minion, Instant::now());
        self.has_present.notify_one();
    }

    /// Waits for minions that are present, and takes all of them, with when each answered.
    pub(super) async fn next_present(&self) -> BTreeMap<MinionId, Instant> {
        self.has_present.notified().await;
        std::mem::take(&mut self.present.lock())
    }
}
