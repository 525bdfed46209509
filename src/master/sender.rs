//! A master as the sender of jobs.

use std::sync::Arc;

use salt_proto::{Jid, MinionId};
use tokio_util::sync::CancellationToken;

use super::admission::admit;
use super::core::Core;
use super::{Job, Presence, PublishError, Selection, holding};
use crate::config::MasterConfig;
use crate::jobs::{Followers, Pinged, Rollouts, Sender};

impl Sender for Core {
    fn config(&self) -> &MasterConfig {
        &self.node.context.config
    }

    fn followers(&self) -> &Followers {
        &self.node.intake.followers
    }

    fn rollouts(&self) -> &Rollouts {
        &self.rollouts
    }

    fn new_jid(&self) -> Jid {
        self.node.jids.next()
    }

    fn lost(&self) -> CancellationToken {
        self.node.context.requests.stop_token()
    }

    fn presence(&self, minion: &MinionId) -> Option<Presence> {
        let id = minion.as_str();
        self.node.keys.accepted(id).map(|_| self.node.minions.presence(id))
    }

    fn host_of(&self, resource: &MinionId) -> Option<MinionId> {
        self.node.resources.hosts_of(resource.as_str()).into_iter().min()
    }

    /// The one path of every job.
    async fn send_job(self: &Arc<Self>, jid: Jid, job: Job) -> Result<Selection, PublishError> {
        if let Some(time) = job.hold_for {
            return Box::pin(holding::hold(self, jid, job, time)).await;
        }
        let published = admit(self, jid, job).await?;
        self.backplane.submit_job(&published).await?;
        Ok(published.selection.clone())
    }

    async fn send_ping(
        self: &Arc<Self>,
        ping_jid: Jid,
        jid: Jid,
        job: &Job,
    ) -> Result<Pinged, PublishError> {
        let (whole, mut ping) = (admit(self, jid, job.clone()).await?, job.ping());
        if whole.is_confined() {
            let below_syndics = whole.selection.missing.iter().filter_map(|it| it.parse().ok());
            ping = ping.only(whole.selection.expected().cloned().chain(below_syndics));
        }
        let scope = ping.scope.clone();
        Ok(Pinged { selection: self.send_job(ping_jid, ping).await?, scope })
    }

    fn is_held(&self, jid: &Jid, minion: &MinionId) -> bool {
        self.node.held.holds(jid, minion)
    }
}
