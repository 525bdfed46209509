//! Which ids can be reached by their proofs alone, and which are contested or in doubt.
//!
//! A proven id is *contested* once a namesake has been heard from, and *in doubt* while one may be
//! starting. Its jobs go to anonymous subscribers in both cases.

use std::collections::BTreeSet;

use salt_proto::MinionId;

use super::daemons::Namesake;
use super::entry::{MinionEntry, State};
use super::registry::Registry;
use crate::jobs::Presence;

impl Registry {
    /// Whether every link on which a daemon may be listening for this id is known by its proof. A
    /// roll call disregards a doubt, since its answer is what settles one.
    pub(crate) fn is_proven(&self, id: &MinionId, is_roll_call: bool) -> bool {
        self.get(id.as_str()).is_some_and(|entry| {
            let state = entry.state();
            state.has_proven_link()
                && state.daemons.is_alone()
                && (is_roll_call || !state.daemons.is_in_doubt)
        })
    }

    /// Whether the minion has a proven link, and its jobs must go to anonymous subscribers too.
    #[cfg(feature = "nats")]
    pub(crate) fn may_have_namesake(&self, id: &MinionId) -> bool {
        self.get(id.as_str()).is_some_and(|entry| {
            let state = entry.state();
            state.has_proven_link() && (state.daemons.is_in_doubt || !state.daemons.is_alone())
        })
    }

    /// Sends a proven minion's jobs to anonymous subscribers too, until it answers a roll call.
    pub(crate) fn doubt(&self, id: &MinionId, state: &mut State) {
        if state.has_proven_link() && state.daemons.is_alone() {
            state.daemons.is_in_doubt = true;
            self.doubted.send_if_modified(|ids| ids.insert(id.clone()));
        }
    }

    /// Takes a namesake for stopped, unless it has been heard from since `earlier` was read. Says
    /// whether it did.
    pub(crate) fn rule_out(&self, entry: &MinionEntry, earlier: Namesake) -> bool {
        self.change_presence(entry, false, |state| {
            state.daemons.namesake.rule_out(earlier);
            self.unshared_presence.note(&entry.id, &mut state.last_seen_is_unshared);
        });
        !entry.state().daemons.namesake.may_be_running()
    }

    /// Restores the ids that were contested when the master last ran.
    pub(crate) fn recall_namesakes(&self, ids: BTreeSet<MinionId>) {
        for entry in ids.iter().filter_map(|id| self.accepted(id.as_str())) {
            entry.state().daemons.namesake.hear();
            self.contested.send_modify(|ids| _ = ids.insert(entry.id.clone()));
        }
    }

    /// Follows a change of a minion's links, or of what is known of its namesake.
    pub(super) fn update_contested(&self, id: &MinionId, state: &mut State, had_namesake: bool) {
        state.daemons.is_in_doubt &= state.presence() == Presence::Connected;
        match state.daemons.namesake.may_be_running() {
            true if state.has_proven_link() => {
                self.contested.send_if_modified(|ids| ids.insert(id.clone()));
            }
            false if had_namesake => {
                self.contested.send_if_modified(|ids| ids.remove(id));
            }
            _ => {}
        }
    }
}
