//! `max_minions`, counted by id rather than by connection or address.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use salt_proto::MinionId;
use tokio::time::Instant;

use crate::keys::Keys;

/// Twice Salt's `publish_session`. Each rotation makes a live minion sign in again.
const SEAT_LAPSE: Duration = Duration::from_hours(48);

/// A minion takes a seat by signing in with an accepted key. It keeps the seat until its key is no
/// longer accepted, the master sees it leave, or it has not signed in for [`SEAT_LAPSE`].
pub(super) struct MinionLimit {
    limit: usize,
    last_sign_in: Mutex<HashMap<MinionId, Instant>>,
}

impl MinionLimit {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, last_sign_in: Mutex::default() }
    }

    pub(super) fn has_room_for(&self, id: &MinionId, keys: &Keys) -> bool {
        self.make_room(&mut self.last_sign_in.lock(), id, keys)
    }

    pub(super) fn take(&self, id: &MinionId, keys: &Keys) -> bool {
        let mut seats = self.last_sign_in.lock();
        let room = self.make_room(&mut seats, id, keys);
        if room {
            seats.insert(id.clone(), Instant::now());
        }
        room
    }

    pub(super) fn vacate(&self, id: &str) {
        self.last_sign_in.lock().remove(id);
    }

    fn make_room(
        &self,
        seats: &mut HashMap<MinionId, Instant>,
        id: &MinionId,
        keys: &Keys,
    ) -> bool {
        if seats.len() >= self.limit && !seats.contains_key(id) {
            let now = Instant::now();
            seats.retain(|id, seen| {
                now - *seen < SEAT_LAPSE && keys.accepted(id.as_str()).is_some()
            });
            return seats.len() < self.limit;
        }
        true
    }
}
