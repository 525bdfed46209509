//! Judging each entry's `allow_tgt` for the minion that reads it.

use std::collections::HashMap;

use salt_proto::target::Subject;
use salt_proto::{MinionId, Target};

use crate::Master;

/// The minion that asks. Many entries share an `allow_tgt`, so each is matched only once.
pub(super) struct Reader<'a> {
    master: &'a Master,
    id: &'a MinionId,
    matches: HashMap<(&'static str, String), bool>,
    /// How many more bytes of values fit in the reply.
    pub(super) bytes_left: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(master: &'a Master, id: &'a MinionId) -> Self {
        Self { master, id, matches: HashMap::new(), bytes_left: master.config().max_message_size }
    }

    pub(super) fn is_among(&mut self, readers: &Target) -> bool {
        *self.matches.entry((readers.tgt_type(), readers.tgt().to_string())).or_insert_with(|| {
            let Ok(matcher) = readers.compile(&self.master.config().nodegroups) else {
                return false;
            };
            let subject = Subject::new(self.id.as_str());
            if !matcher.needs_grains() && !matcher.needs_pillar() {
                return matcher.matches(&subject);
            }
            let data = self.master.minion_data(self.id).filter(|data| data.suffices_for(&matcher));
            data.is_some_and(|data| {
                matcher.matches(&subject.grains(&data.grains()).pillar(&data.pillar()))
            })
        })
    }
}
