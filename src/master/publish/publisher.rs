//! Sending a job: sealed and signed once for many minions, and in the same order to all.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use salt_crypto::{KeyId, publish};
use salt_proto::{Map, MinionId, Transport};
use salt_transport::Publisher as PublishPort;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::addressing::{self, Part, Recipients};
use super::resend::{RecentJob, RecentJobs};
use super::selector::Selector;
use crate::jobs::is_roll_call;
use crate::master::context::Context;
use crate::master::minions::MinionEntry;
use crate::master::secrets::{Secrets, Vault};
use crate::master::{MasterEvent, Ports, PublishError, Published};
use crate::runtime::pool::Class;

/// How long the reply to a sign-in may take to reach its minion and be put to use.
const SIGN_IN_TIME: Duration = Duration::from_secs(2);
const SIGN_IN_POLL: Duration = Duration::from_millis(10);

pub(in crate::master) struct Publisher {
    context: Arc<Context>,
    selector: Arc<Selector>,
    vault: Arc<Vault>,
    /// One for each transport, while the master runs.
    ports: RwLock<Arc<[PublishPort]>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// That of the last publish.
    serial: u64,
    recent: RecentJobs,
    /// When the publish key was last replaced.
    rotated: Option<Instant>,
}

/// The right to publish, and to replace the publish key.
///
/// Minions drop a publish whose serial is out of order, and cannot fetch a key that has been
/// replaced. So the guard is held from choosing the serial and the key until the publish is queued.
pub(in crate::master) struct PublishGuard<'a> {
    publisher: &'a Publisher,
    state: MutexGuard<'a, State>,
}

impl Publisher {
    pub(in crate::master) fn new(selector: Arc<Selector>, vault: Arc<Vault>) -> Self {
        let context = Arc::clone(&selector.context);
        Self { context, selector, vault, ports: RwLock::default(), state: Mutex::default() }
    }

    pub(in crate::master) fn open(&self, ports: Arc<[PublishPort]>) {
        *self.ports.write() = ports;
    }

    pub(in crate::master) fn ports(&self) -> Arc<[PublishPort]> {
        Arc::clone(&self.ports.read())
    }

    pub(in crate::master) fn abort(&self) {
        let ports = std::mem::take(&mut *self.ports.write());
        ports.iter().for_each(PublishPort::abort);
    }

    pub(in crate::master) fn disconnect(&self, minion: &MinionId) {
        self.ports().iter().for_each(|port| port.disconnect(minion));
    }

    /// The addresses of the subscribers that do not say who they are.
    pub(in crate::master) async fn anonymous_subscribers(&self) -> HashSet<IpAddr> {
        let mut addresses = HashSet::new();
        for (Ports { transport, .. }, port) in self.context.ports.iter().zip(&*self.ports()) {
            if *transport != Transport::Tcp {
                addresses.extend(port.anonymous_peers().await.iter().map(IpAddr::to_canonical));
            }
        }
        addresses
    }

    /// A count that grows whenever such a subscriber begins to get publishes.
    pub(in crate::master) fn anonymous_subscriptions(&self) -> u64 {
        let ports = self.ports();
        let all = self.context.ports.iter().zip(&*ports);
        let anonymous = all.filter(|(ports, _)| ports.transport != Transport::Tcp);
        anonymous.map(|(_, port)| port.subscriptions_made()).sum()
    }

    pub(in crate::master) async fn lock(&self) -> PublishGuard<'_> {
        PublishGuard { publisher: self, state: self.state.lock().await }
    }

    #[cfg(feature = "nats")]
    pub(in crate::master) fn try_lock(&self) -> Option<PublishGuard<'_>> {
        Some(PublishGuard { publisher: self, state: self.state.try_lock().ok()? })
    }

    /// Whether a job can go again to the syndics that are owed it, and to no other. A stock syndic
    /// passes on whatever it can read, and only TCP keeps a publish from it.
    fn reaches_only_owed(&self, syndics: &[MinionId], owed: &[MinionId]) -> bool {
        let count = syndics.iter().filter(|id| owed.binary_search(id).is_ok()).count();
        let is_addressed = self.context.ports.iter().all(|it| it.transport == Transport::Tcp);
        count > 0 && (is_addressed || count == syndics.len())
    }

    /// Waits for the sign-ins that were answered with the last publish key. If a job reaches a stock
    /// minion while such a reply is on its way, the minion tries that key on it, and then drops it.
    async fn await_sign_ins(&self, recipients: &[MinionId]) {
        let key = self.vault.secrets().publish_key.id();
        let is_under_way = |entry: &Arc<MinionEntry>| {
            let since = entry.state().signing_in_since;
            since.is_some_and(|since| since.elapsed() < SIGN_IN_TIME)
                && recipients.binary_search(&entry.id).is_ok()
                && self.vault.holds_only_earlier(key, &entry.id)
        };
        let mut entries = self.selector.minions.all();
        loop {
            entries.retain(is_under_way);
            if entries.is_empty() {
                return;
            }
            sleep(SIGN_IN_POLL).await;
        }
    }
}

impl PublishGuard<'_> {
    /// Sends a job to the minions that subscribe here. A cluster chooses the `serial`, and says
    /// whether the job `is_relayed` from another member.
    pub(in crate::master) async fn publish(
        &mut self,
        published: &Arc<Published>,
        serial: Option<u64>,
        is_relayed: bool,
    ) -> Result<(), PublishError> {
        let Publisher { context, selector, vault, .. } = self.publisher;
        let sent = published.as_sent();
        let Published { job, selection, .. } = &*sent;
        let listed = selector.recipients(&sent).await?;
        let everyone = || selector.minions.keys.accepted_ids();
        let recipients = listed.as_deref().map_or_else(everyone, Arc::from);
        if self.state.rotated.is_some_and(|at| at.elapsed() < SIGN_IN_TIME) {
            self.publisher.await_sign_ins(&recipients).await;
        }
        let bytes = job.to_load().weight() + size_of_val(&*recipients);
        let announce = || {
            if !is_roll_call(&job.jid) {
                let event = MasterEvent::Published(Arc::clone(published));
                let asked_for = published.sent_target.as_ref().map(|_| published.job.target.tgt());
                context.events.deliver(
                    event,
                    bytes + asked_for.map_or(0, |it| it.weight()),
                    is_relayed,
                );
            }
        };
        self.send_job(&sent, listed.as_deref(), serial, announce).await?;
        debug!(jid = %job.jid, target = %job.target, "published a job");

        // No target reaches just some of a job's resources and leaves out the minions that manage them.
        if !selection.matched.iter().any(|id| selector.is_resource(id.as_str())) {
            self.state.recent.push(RecentJob {
                job: job.clone(),
                serial,
                key: vault.secrets().publish_key.id(),
                first_recipients: Arc::clone(&recipients),
                recipients,
                sent: Instant::now(),
                bytes,
            });
        }
        Ok(())
    }

    /// Puts new secrets in force. Follow it with [`resend`](Self::resend).
    pub(in crate::master) fn install(&mut self, secrets: Secrets) {
        let Publisher { context, vault, .. } = self.publisher;
        let is_new_key = secrets.publish_key != vault.secrets().publish_key;
        vault.install(secrets);
        if is_new_key {
            self.state.rotated = Some(Instant::now());
            info!("rotated the publish key");
            context.events.emit(MasterEvent::PublishKeyRotated);
        }
    }

    /// Sends the recent jobs again, in order, for the minions that never had the key that sealed them.
    ///
    /// It stops at a job whose key is not `is_retired`, since a master may still hand that key out.
    /// The next call goes on from there, as it does if the future is dropped.
    pub(in crate::master) async fn resend(&mut self, is_retired: impl Fn(KeyId) -> bool) {
        let Publisher { context, vault, .. } = self.publisher;
        let (Ok(hooks), key) = (context.hooks(), vault.secrets().publish_key.id()) else { return };
        while let Some(mut recent) = self.state.recent.oldest_outdated(key).cloned()
            && is_retired(recent.key)
        {
            let owed = vault.never_held(recent.key, &recent.recipients).unwrap_or_default();
            let syndics = hooks.syndics.as_deref().unwrap_or_default();
            let is_for_a_syndic = self.publisher.reaches_only_owed(syndics, &owed);
            (recent.key, recent.recipients) = (key, owed.into());
            let narrowed = recent.narrowed(context.config.order_masters, is_for_a_syndic);
            if let Some(published) = &narrowed {
                let (jid, recipients) = (&published.job.jid, Some(&*recent.recipients));
                match self.send_job(published, recipients, recent.serial, || ()).await {
                    Ok(()) => debug!(%jid, "sent a job again under the new publish key"),
                    Err(error) => {
                        warn!(%jid, %error, "minions that are signing in may miss this job")
                    }
                }
            }
            self.state.recent.replace_outdated(narrowed.map(|_| recent));
        }
    }

    /// Sends a load to every subscriber, sealed and signed with these secrets.
    pub(in crate::master) async fn broadcast(
        &mut self,
        load: Map,
        secrets: Arc<Secrets>,
    ) -> Result<(), PublishError> {
        let part = Part { load, recipients: Recipients::Subscribers, is_roll_call: false };
        self.send(vec![part], secrets, || ()).await
    }

    async fn send_job(
        &mut self,
        published: &Published,
        recipients: Option<&[MinionId]>,
        serial: Option<u64>,
        announce: impl FnOnce(),
    ) -> Result<(), PublishError> {
        // Each part needs a serial of its own, and a cluster gives a job only one.
        let parts =
            addressing::parts(&self.publisher.selector, published, recipients, serial.is_none());
        if let Some(serial) = serial {
            self.state.serial = serial.saturating_sub(1);
        }
        self.send(parts, self.publisher.vault.secrets(), announce).await
    }

    /// Sends every part on every transport, or nothing. `announce` runs once nothing can fail, and
    /// before any minion can answer.
    async fn send(
        &mut self,
        parts: Vec<Part>,
        secrets: Arc<Secrets>,
        announce: impl FnOnce(),
    ) -> Result<(), PublishError> {
        let (Context { config, pool, .. }, ports) =
            (&*self.publisher.context, self.publisher.ports());
        if ports.is_empty() {
            return Err(PublishError::MasterStopped);
        }
        let algorithm = config.sign_pub_messages.then_some(config.publish_signing_algorithm);
        let mut reserved = Vec::new();
        for mut part in parts {
            let load = std::mem::take(&mut part.load);
            self.state.serial += 1;
            let (serial, secrets) = (self.state.serial, Arc::clone(&secrets));
            let seal = move || {
                let signer = algorithm.map(|algorithm| (&secrets.identity, algorithm));
                publish::seal(load, &secrets.publish_key, Some(serial), signer)
            };
            let envelope = pool.run(Class::Jobs, seal).await.map_err(PublishError::unsendable)?;
            let mut reservations = Vec::new();
            for port in &*ports {
                let reservation = port.reserve_for(envelope.clone(), part.recipients.named()).await;
                let reservation = reservation.map_err(|error| match error {
                    salt_transport::Error::Overloaded(_) => PublishError::Unavailable(error.into()),
                    _ => PublishError::unsendable(error),
                })?;
                reservations.push(reservation);
            }
            reserved.push((reservations, part));
        }
        announce();
        for (reservations, part) in reserved {
            let audience = part.audience(&self.publisher.selector);
            reservations.into_iter().for_each(|reservation| reservation.send(audience));
        }
        Ok(())
    }
}
