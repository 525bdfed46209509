//! What several services ask of a master about its minions.

use std::time::Duration;

use salt_proto::target::TargetError;
use salt_proto::{MinionId, Target};

use crate::Master;
use crate::access::Fleet;
use crate::keys::KeyState;
use crate::master::MasterEvent;

/// How often a member of a cluster looks for cache files that an operator has cleared, in order to
/// tell the other members. A single master looks only when it needs the data.
const CLUSTER_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Waits for [`CLUSTER_CHECK_INTERVAL`]. Returns false once the master is stopping.
pub(super) async fn is_check_due(master: &Master) -> bool {
    tokio::time::timeout(CLUSTER_CHECK_INTERVAL, master.closing()).await.is_err()
}

/// Whether a minion may have gained or lost an accepted key.
pub(super) fn changes_accepted(event: &MasterEvent) -> bool {
    match event {
        MasterEvent::KeyChanged { old, new, .. } => {
            [*old, *new].contains(&Some(KeyState::Accepted))
        }
        other => matches!(other, MasterEvent::Missed(_)),
    }
}

pub(super) fn is_accepted(master: &Master, minion: &MinionId) -> bool {
    master.keys().get(minion).is_some_and(|record| record.state() == KeyState::Accepted)
}

pub(super) fn accepted(master: &Master) -> Vec<MinionId> {
    let records = master.keys().list();
    let accepted = records.iter().filter(|record| record.state() == KeyState::Accepted);
    accepted.map(|record| record.id().clone()).collect()
}

impl Fleet for Master {
    async fn matching(&self, target: &Target) -> Result<Vec<MinionId>, TargetError> {
        Ok(self.select(target).await?.matched)
    }
}
