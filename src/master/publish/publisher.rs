//! Sending a job: sealed and signed once for many minions, and in the same order to all.

use std::sync::Arc;

use salt_crypto::publish;
use salt_proto::target::Nodegroups;
use salt_proto::{Jid, Map, MinionId, Publication, Transport, Value};
use salt_transport::Audience;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::config::MasterConfig;
use crate::master::secrets::Secrets;
use crate::master::{
    Followers, Job, MasterEvent, Ports, Presence, PublishError, Published, Selection, Sender,
    Shared,
};
use crate::runtime::hook::Hook;
use crate::runtime::tasks::{blocking, catch_panic, weight};

/// The ids in one part of a long list.
const MAX_LISTED: usize = 256;
/// All parts must fit in the publish backlog at once: with these, in a quarter of its default.
const MAX_PARTS: usize = 1024;
const MAX_REPEATED_BYTES: usize = 32 << 10;

/// The serial of the last publish. Minions drop one that arrives out of order, so whoever takes
/// the next holds the lock until it is queued.
#[derive(Debug, Default)]
pub(crate) struct Serial(Mutex<u64>);

pub(crate) struct Turn<'a>(MutexGuard<'a, u64>);

#[cfg(feature = "nats")]
impl Turn<'_> {
    /// Gives the next publish the serial that the cluster chose.
    pub(crate) fn skip_to(&mut self, serial: u64) {
        *self.0 = serial.saturating_sub(1);
    }
}

impl Serial {
    pub(crate) async fn turn(&self) -> Turn<'_> {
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

    fn host_of(&self, resource: &MinionId) -> Option<MinionId> {
        self.hosts_of(resource.as_str()).into_iter().min()
    }

    async fn send_job(self: &Arc<Self>, jid: Jid, job: Job) -> Result<Selection, PublishError> {
        let running = self.running()?;
        let target = job.target.expand(&self.config.nodegroups)?;
        if let Some(cluster) = &self.cluster {
            Box::pin(cluster.catch_up()).await?;
        } else {
            self.catch_up_with_salt_key().await?;
        }
        let mut selection = self.select(&target).await?;
        let target = self.fit_to_resources(target, &job.calls, &mut selection)?;
        // Nobody here knows which minions are below the syndics.
        let has_syndics = self.config.order_masters;
        if selection.expected().next().is_none() && !has_syndics {
            return Err(PublishError::NoMatch);
        }
        let mut publication = Publication::new(jid, target, job.calls);
        publication.fields = job.fields;
        // A job that a syndic passes down keeps the id of the master above.
        if publication.fields.get("master_id").is_none() {
            publication.fields.extend(self.master_id.as_deref().map(|id| ("master_id", id)));
        }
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
        let allowed = catch_panic(async { hook(Arc::clone(published)).await }).await;
        allowed.map_err(|failure| stop(failure.into_inner()))?;
    }
    Ok(())
}

impl Shared {
    /// Sends a job to the minions that subscribe here.
    pub(crate) async fn send_published(
        &self,
        turn: &mut Turn<'_>,
        published: &Arc<Published>,
        secrets: Arc<Secrets>,
    ) -> Result<(), PublishError> {
        let Published { job, selection } = &**published;
        let mut load = job.to_load();
        let size = load.iter().map(|(_, value)| weight(value)).sum::<usize>()
            + selection.expected().count() * size_of::<MinionId>();
        let announce =
            || self.events.emit_sized(MasterEvent::Published(Arc::clone(published)), size);
        let recipients = self.recipients(published).await?;
        let parts = match recipients.as_deref() {
            None => vec![(load, Audience::Everyone)],
            Some(ids) if self.may_split(published, ids) => {
                load.remove("tgt");
                let part =
                    |ids| (load.clone().with("tgt", Value::from_iter(ids)), Audience::Minions(ids));
                ids.chunks(MAX_LISTED).map(part).collect()
            }
            Some(ids) => vec![(load, Audience::Minions(ids))],
        };
        self.send(turn, parts, secrets, announce).await?;
        tracing::debug!(jid = %job.jid, target = %job.target, "published a job");
        Ok(())
    }

    /// The minions that need to see a job, sorted. `None` is all of them.
    ///
    /// Grains and pillar may have changed since the master saw them, so only ids rule a minion out.
    async fn recipients(
        &self,
        published: &Published,
    ) -> Result<Option<Vec<MinionId>>, PublishError> {
        let Published { job, selection } = published;
        let mut ids = match (self.config.order_masters, &self.running()?.hooks.syndics) {
            (false, _) => Vec::new(),
            (true, Some(syndics)) => syndics.clone(),
            (true, None) => return Ok(None),
        };
        match job.target.tgt_type() {
            "glob" | "list" | "pcre" => {}
            "compound" => {
                let (target, accepted) = (job.target.clone(), self.keys.accepted_ids());
                let possible = blocking(move || {
                    // Nodegroups were written out before the job was accepted.
                    let matcher = target.compile(&Nodegroups::default())?;
                    let possible = accepted.iter().filter(|id| matcher.may_match(id.as_str()));
                    let possible: Vec<_> = possible.cloned().collect();
                    Ok::<_, PublishError>((possible.len() < accepted.len()).then_some(possible))
                });
                let Some(possible) = possible.await? else { return Ok(None) };
                ids.extend(possible);
            }
            _ => return Ok(None),
        }
        for id in &selection.matched {
            match self.hosts_of(id.as_str()) {
                hosts if hosts.is_empty() => ids.push(id.clone()),
                hosts => ids.extend(hosts),
            }
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(Some(ids))
    }

    /// Whether to give each minion only a part of a list that names it. Every minion would otherwise
    /// be sent every id, which costs the square of their number.
    fn may_split(&self, Published { job, selection }: &Published, ids: &[MinionId]) -> bool {
        let is_addressed = |ports: &Ports| match ports.transport {
            Transport::Tcp => true,
            Transport::ZeroMq => self.config.zmq_filtering,
            _ => false,
        };
        // A cluster gives a job one serial.
        self.cluster.is_none()
            && job.target.listed().is_some()
            && (MAX_LISTED + 1..=MAX_LISTED * MAX_PARTS).contains(&ids.len())
            // Syndics and the minions that manage resources need names besides their own.
            && !self.config.order_masters
            && ids == selection.matched
            && weight(&job.calls.arg()) <= MAX_REPEATED_BYTES
            && self.ports.iter().all(is_addressed)
    }

    /// Sends every part on every transport, or nothing. `announce` runs once nothing can fail, and
    /// before any minion can answer.
    pub(crate) async fn send(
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
