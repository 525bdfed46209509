//! Sending a job: sealed and signed once for many minions, and in the same order to all.

use std::sync::Arc;

use salt_crypto::publish;
use salt_proto::{Jid, Map, MinionId, Publication, Transport, Value};
use salt_transport::Audience;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::secrets::Secrets;
use super::{
    Followers, Job, MasterEvent, Ports, Presence, PublishError, Published, Selection, Sender,
    Shared,
};
use crate::config::MasterConfig;
use crate::hook::Hook;
use crate::tasks::{blocking, contain, weight};

/// The ids in one part of a long list.
const MAX_LISTED: usize = 256;
/// All parts must fit in the publish backlog at once: with these, in a quarter of its default.
const MAX_PARTS: usize = 1024;
const MAX_REPEATED_BYTES: usize = 32 << 10;

/// The serial of the last publish. Minions drop one that arrives out of order, so whoever takes
/// the next holds the lock until it is queued.
#[derive(Debug, Default)]
pub(super) struct Serial(Mutex<u64>);

pub(super) struct Turn<'a>(MutexGuard<'a, u64>);

#[cfg(feature = "nats")]
impl Turn<'_> {
    /// Gives the next publish the serial that the cluster chose.
    pub(super) fn skip_to(&mut self, serial: u64) {
        *self.0 = serial.saturating_sub(1);
    }
}

impl Serial {
    pub(super) async fn turn(&self) -> Turn<'_> {
        Turn(self.0.lock().await)
    }
}

impl Sender for Shared {
    fn config(&self) -> &MasterConfig {
        &self.config
    }

    fn followers(&self) -> &Followers {
        &self.followers
    }

    fn new_jid(&self) -> Jid {
        self.jids.next()
    }

    fn lost(&self) -> CancellationToken {
        self.life.requests.stop_token()
    }

    fn presence(&self, minion: &MinionId) -> Option<Presence> {
        self.keys.accepted(minion.as_str()).map(|_| self.roster.presence(minion.as_str()))
    }

    async fn send_job(self: &Arc<Self>, jid: Jid, job: Job) -> Result<Selection, PublishError> {
        let running = self.running()?;
        let target = job.target.expand(&self.config.nodegroups)?;
        if let Some(cluster) = &self.cluster {
            Box::pin(cluster.catch_up()).await?;
        }
        let selection = self.select(&target).await?;
        // Nobody here knows which minions are below the syndics.
        let has_syndics = self.config.order_masters;
        if selection.expected().next().is_none() && !has_syndics {
            return Err(PublishError::NoMatch);
        }
        let mut publication = Publication::new(jid, target, job.calls);
        publication.fields = job.fields;
        let published = Arc::new(Published { job: publication, selection });
        ask_services(&running.hooks.before_publish, &published, PublishError::Refused).await?;

        if let Some(cluster) = &self.cluster {
            Box::pin(cluster.send_job(&self.config, &published)).await?;
        } else {
            ask_services(&running.hooks.store_jobs, &published, PublishError::NotStored).await?;
            let mut turn = self.serial.turn().await;
            self.send_published(&mut turn, &published, self.secrets_for_publish()).await?;
        }
        Ok(published.selection.clone())
    }
}

/// Any of them can stop the job.
async fn ask_services(
    hooks: &[Hook<Arc<Published>, ()>],
    published: &Arc<Published>,
    stop: fn(Box<dyn std::error::Error + Send + Sync>) -> PublishError,
) -> Result<(), PublishError> {
    for hook in hooks {
        let allowed = contain(async { hook(Arc::clone(published)).await }).await;
        allowed.map_err(|failure| stop(failure.into_inner()))?;
    }
    Ok(())
}

impl Shared {
    /// Sends a job to the minions that subscribe here.
    pub(super) async fn send_published(
        &self,
        turn: &mut Turn<'_>,
        published: &Arc<Published>,
        secrets: Arc<Secrets>,
    ) -> Result<(), PublishError> {
        let Published { job, selection } = &**published;
        // Grains and pillar may have changed since the master saw them. Ids have not.
        let by_id =
            matches!(job.target.tgt_type(), "glob" | "list" | "pcre") && !self.config.order_masters;
        let mut load = job.to_load();
        let size = load.iter().map(|(_, value)| weight(value)).sum::<usize>()
            + selection.expected().count() * size_of::<MinionId>();
        let announce =
            || self.events.emit_sized(MasterEvent::Published(Arc::clone(published)), size);
        let ids = selection.matched.as_slice();
        let parts = if !by_id {
            vec![(load, Audience::Everyone)]
        } else if job.target.listed().is_some() && self.may_split(ids, weight(&job.calls.arg())) {
            load.remove("tgt");
            let part =
                |ids| (load.clone().with("tgt", Value::from_iter(ids)), Audience::Minions(ids));
            ids.chunks(MAX_LISTED).map(part).collect()
        } else {
            vec![(load, Audience::Minions(ids))]
        };
        self.send(turn, parts, secrets, announce).await?;
        tracing::debug!(jid = %job.jid, target = %job.target, "published a job");
        Ok(())
    }

    /// Whether to give each minion only a part of a list that names it. Every minion would otherwise
    /// be sent every id, which costs the square of their number.
    fn may_split(&self, ids: &[MinionId], argument_bytes: usize) -> bool {
        let is_addressed = |ports: &Ports| match ports.transport {
            Transport::Tcp => true,
            Transport::ZeroMq => self.config.zmq_filtering,
            _ => false,
        };
        // A cluster gives a job one serial.
        self.cluster.is_none()
            && (MAX_LISTED + 1..=MAX_LISTED * MAX_PARTS).contains(&ids.len())
            && argument_bytes <= MAX_REPEATED_BYTES
            && self.ports.iter().all(is_addressed)
    }

    /// Sends every part on every transport, or nothing. `announce` runs once nothing can fail, and
    /// before any minion can answer.
    pub(super) async fn send(
        &self,
        Turn(last): &mut Turn<'_>,
        parts: Vec<(Map, Audience<'_>)>,
        secrets: Arc<Secrets>,
        announce: impl FnOnce(),
    ) -> Result<(), PublishError> {
        let running = self.running()?;
        let algorithm =
            self.config.sign_pub_messages.then_some(self.config.publish_signing_algorithm);
        let mut reservations = Vec::new();
        for (load, audience) in parts {
            **last += 1;
            let (serial, secrets) = (**last, Arc::clone(&secrets));
            let seal = move || {
                let signer = algorithm.map(|algorithm| (&secrets.identity, algorithm));
                publish::seal(load, &secrets.publish_key, Some(serial), signer)
            };
            let envelope = blocking(seal).await.map_err(PublishError::unsendable)?;
            for publisher in &running.publishers {
                let reservation = publisher.reserve(envelope.clone()).await;
                let reservation = reservation.map_err(|error| match error {
                    salt_transport::Error::Overloaded(_) => PublishError::Unavailable(error.into()),
                    _ => PublishError::unsendable(error),
                })?;
                reservations.push((reservation, audience));
            }
        }
        announce();
        reservations.into_iter().for_each(|(reservation, audience)| reservation.send(audience));
        Ok(())
    }
}
