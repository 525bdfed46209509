//! TCP subscribers whose hello has yet to come, and the publishes that wait for it.
//!
//! Before the hello a link's minion is unknown, so it is sent nothing. That minion must not miss
//! a job, so whatever is published meanwhile is kept, once for all such links.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use salt_proto::MinionId;
use tokio::time::Instant;

use super::audience::{Audience, SubscriberId};
use crate::Error;
use crate::link::Handle;

/// The ids that the kept publishes may name in all: 80 jobs for 50,000 minions each. The publishes
/// themselves count against the publisher's backlog.
const MAX_KEPT_IDS: usize = 4_000_000;

#[derive(Debug, Default)]
pub(crate) struct Unidentified {
    /// In the order in which they connected.
    links: BTreeMap<SubscriberId, Waiting>,
    kept: VecDeque<Kept>,
    /// The sequence number of the next publish.
    next: u64,
    kept_ids: usize,
}

#[derive(Debug)]
struct Waiting {
    link: Handle,
    connected: Instant,
    /// The sequence number of the first publish since it connected.
    first: u64,
}

#[derive(Debug)]
struct Kept {
    number: u64,
    frame: Bytes,
    /// Sorted. `None` if it is for everyone.
    minions: Option<Vec<MinionId>>,
}

impl Unidentified {
    pub(crate) fn add(&mut self, id: SubscriberId, link: Handle) {
        self.links.insert(id, Waiting { link, connected: Instant::now(), first: self.next });
    }

    /// Keeps a publish, if any link may turn out to need it.
    pub(crate) fn keep(&mut self, frame: &Bytes, audience: Audience<'_>) {
        if self.links.is_empty() {
            return;
        }
        let mut minions = audience.minions().map(<[MinionId]>::to_vec);
        if let Some(ids) = &mut minions {
            ids.sort_unstable();
            self.kept_ids += ids.len();
        }
        self.kept.push_back(Kept { number: self.next, frame: frame.clone(), minions });
        self.next += 1;
        while self.kept_ids > MAX_KEPT_IDS && self.evict_oldest(Duration::ZERO) {}
    }

    /// Queues what was kept for this minion, and gives its link, unless that was evicted.
    pub(crate) fn identify(&mut self, id: SubscriberId, minion: &MinionId) -> Option<Handle> {
        let Waiting { link, first, .. } = self.links.remove(&id)?;
        for kept in self.kept.iter().filter(|kept| kept.number >= first) {
            if kept.minions.as_ref().is_none_or(|ids| ids.binary_search(minion).is_ok()) {
                link.send([kept.frame.clone()]);
            }
        }
        self.trim();
        Some(link)
    }

    pub(crate) fn remove(&mut self, id: SubscriberId) {
        self.links.remove(&id);
        self.trim();
    }

    /// Closes the link that has waited longest, if publishes are kept for it and it has had `grace`
    /// to say hello. Says whether it did.
    pub(crate) fn evict_oldest(&mut self, grace: Duration) -> bool {
        let Some((&id, oldest)) = self.links.first_key_value() else { return false };
        if oldest.first == self.next || oldest.connected.elapsed() < grace {
            return false;
        }
        oldest
            .link
            .abort(Error::Overloaded("too much was published before the subscriber's hello"));
        self.remove(id);
        true
    }

    fn trim(&mut self) {
        let needed = self.links.values().next().map_or(self.next, |oldest| oldest.first);
        while let Some(kept) = self.kept.pop_front_if(|kept| kept.number < needed) {
            self.kept_ids -= kept.minions.map_or(0, |ids| ids.len());
        }
    }
}
