//! What a running minion's tasks share.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::jobs::Runner;
use super::profile::Profile;
use super::uplink::Uplink;
use crate::config::MasterType;
use crate::runtime::tasks::Tasks;

pub(super) struct Core {
    pub(super) profile: Arc<Profile>,
    pub(super) uplinks: Vec<Arc<Uplink>>,
    pub(super) first_uplink: Arc<Uplink>,
    pub(super) jobs: Arc<Runner>,
    #[cfg(feature = "schedule")]
    pub(super) jids: crate::runtime::jid::JidSource,
    pub(super) started: Instant,
    pub(super) links: Tasks,
    pub(super) outboxes: Tasks,
    pub(super) closed: CancellationToken,
}

impl Core {
    pub(super) fn fails_over(&self) -> bool {
        self.profile.config.master_type == MasterType::Failover && self.uplinks.len() > 1
    }

    /// The first master that is connected, or else the first that ever sent a pillar.
    pub(super) fn main_uplink(&self) -> Option<&Arc<Uplink>> {
        let connected = self.uplinks.iter().filter(|uplink| uplink.is_connected());
        connected.chain(&self.uplinks).find(|uplink| uplink.pillar().is_some())
    }

    /// Stops every task at its next await.
    pub(super) fn stop(&self) {
        self.links.stop();
        self.jobs.cancel.cancel();
        self.jobs.tasks.stop();
        self.outboxes.stop();
        for uplink in &self.uplinks {
            uplink.outbox.close();
            uplink.report_disconnected("the minion has stopped".into());
        }
        self.profile.events.close();
    }
}
