//! Judging each entry's `allow_tgt` for the minion that reads it.

use std::collections::HashMap;

use bytes::Bytes;
use salt_proto::commands::MineEntry;
use salt_proto::target::Subject;
use salt_proto::{MinionId, Packed, Target};

use crate::Master;

/// The minion that asks. Many entries share an `allow_tgt`, so each is matched only once.
pub(super) struct Reader<'a> {
    master: &'a Master,
    id: &'a MinionId,
    matches: HashMap<Bytes, bool>,
    /// How many more bytes of values fit in the reply.
    pub(super) bytes_left: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(master: &'a Master, id: &'a MinionId) -> Self {
        Self { master, id, matches: HashMap::new(), bytes_left: master.config().max_message_size }
    }

    /// If an entry's `allow_tgt` is malformed, nobody may read it.
    pub(super) fn is_allowed_by(&mut self, rules: &Packed) -> bool {
        if let Some(known) = self.matches.get(rules.as_bytes()) {
            return *known;
        }
        let entry = MineEntry::from_wire(rules.unpack());
        let is_allowed = entry.is_ok_and(|it| it.readers.is_none_or(|it| self.is_among(&it)));
        self.matches.insert(rules.clone().into_bytes(), is_allowed);
        is_allowed
    }

    fn is_among(&self, readers: &Target) -> bool {
        let Ok(matcher) = readers.compile(&self.master.config().nodegroups) else { return false };
        if !matcher.needs_grains() && !matcher.needs_pillar() {
            return matcher.matches(&Subject::new(self.id.as_str()));
        }
        let data = self.master.minion_data(self.id).filter(|data| data.suffices_for(&matcher));
        data.is_some_and(|data| data.is_matched_by(&matcher, self.id))
    }
}
