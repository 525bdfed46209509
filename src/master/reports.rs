//! What a master takes on the word of a syndic, for minions that never sign in to it.

use std::sync::Arc;

use salt_proto::commands::JobReturn;
use salt_proto::{Jid, MinionId};

use super::requests::tags;
use super::{Delegated, FiredEvent, Master, MasterEvent, Returned};
use crate::Failure;

/// These check nothing about the minion that they name. The caller decides who may speak for whom,
/// as [`Syndics`](crate::services::Syndics) does.
impl Master {
    /// Stores and announces a return as if `minion` had sent it. A repeat may be announced again.
    ///
    /// If the future is dropped, it may be stored and not announced.
    pub async fn report_return(&self, minion: MinionId, result: JobReturn) -> Result<(), Failure> {
        let returned = Returned::new(minion, result);
        let size = returned.weight();
        self.shared.take_return(returned, size, None).await
    }

    /// Announces an event as if its minion had fired it. It fails if the tag is not that minion's
    /// to use.
    pub fn report_event(&self, event: FiredEvent) -> Result<(), Failure> {
        let announced = tags::announce(&self.shared.events, event);
        Ok(announced.map_err(|tag| format!("the tag {tag} is not the minion's to use"))?)
    }

    /// Notes that a syndic has sent a job on to these minions, so that its sender waits for them.
    pub fn report_delegation(&self, syndic: MinionId, jid: Jid, minions: Vec<MinionId>) {
        self.shared.followers.expect(&jid, &minions);
        let size = minions.iter().map(|minion| size_of::<MinionId>() + minion.as_str().len()).sum();
        let delegated = Arc::new(Delegated { syndic, jid, minions });
        self.shared.events.emit_sized(MasterEvent::Delegated(delegated), size);
    }
}
