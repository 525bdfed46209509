//! `max_minions`, counted by id rather than by connection or address.

use std::collections::HashMap;
use std::time::Duration;

use salt_proto::MinionId;
use salt_transport::lock::Mutex;
use tokio::time::Instant;

use crate::keys::Keys;

/// Twice Salt's `publish_session`. Each rotation makes a live minion sign in again.
const MAX_SILENCE: Duration = Duration::from_hours(48);

/// A minion counts from when it signs in with an accepted key. It stops counting when its key is no
/// longer accepted, when the master sees it leave, or when it has not signed in for [`MAX_SILENCE`].
pub(super) struct MinionLimit {
    limit: usize,
    last_sign_in: Mutex<HashMap<MinionId, Instant>>,
}

impl MinionLimit {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, last_sign_in: Mutex::default() }
    }

    pub(super) fn has_capacity_for(&self, id: &MinionId, keys: &Keys) -> bool {
        self.fits(&mut self.last_sign_in.lock(), id, keys)
    }

    /// Counts the minion, unless the limit has been reached.
    pub(super) fn try_add(&self, id: &MinionId, keys: &Keys) -> bool {
        let mut counted = self.last_sign_in.lock();
        let fits = self.fits(&mut counted, id, keys);
        if fits {
            counted.insert(id.clone(), Instant::now());
        }
        fits
    }

    pub(super) fn remove(&self, id: &str) {
        self.last_sign_in.lock().remove(id);
    }

    /// Minions that no longer count are dropped only once the limit is reached.
    fn fits(&self, counted: &mut HashMap<MinionId, Instant>, id: &MinionId, keys: &Keys) -> bool {
        if counted.len() < self.limit || counted.contains_key(id) {
            return true;
        }
        counted.retain(|id, at| at.elapsed() < MAX_SILENCE && keys.accepted(id.as_str()).is_some());
        counted.len() < self.limit
    }
}
