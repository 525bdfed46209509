use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use salt_proto::commands::JobReturn;
use salt_proto::{Arguments, Call, Command, Map, MinionId, Publication};
use tokio::time::{Instant, timeout};

use super::core::Core;
use super::outbox::Message;
use super::uplink::Uplink;
use super::{CallError, CallErrorKind, MinionEvent, Receipt, Session};
use crate::Events;
use crate::config::{ConfigError, MinionConfig};

/// A running minion, which stays connected to its masters, runs their jobs and sends back the
/// returns.
///
/// Clones are handles to the same minion. Dropping the last one stops it at once.
///
/// ```no_run
/// # use saltstack_sdk::{Failure, Minion, config::MinionConfig, minion::Context};
/// # async fn run() -> Result<(), Failure> {
/// let minion = Minion::builder(MinionConfig::load("/etc/salt")?)
///     .function("text.shout", async |_: Context, text: String| Ok(text.to_uppercase()))
///     .start()
///     .await?;
/// minion.closed().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Minion(Arc<Owner>);

/// Only handles hold this, so the minion's own tasks cannot keep it alive.
struct Owner(Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Minion {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self(Arc::new(Owner(core)))
    }

    fn core(&self) -> &Core {
        &self.0.0
    }

    /// Its id.
    pub fn id(&self) -> &MinionId {
        &self.config().id
    }

    /// The settings that it was started with.
    pub fn config(&self) -> &MinionConfig {
        &self.core().profile.config
    }

    /// Its events from now on. [`MinionBuilder::events`](super::MinionBuilder::events) misses none.
    pub fn events(&self) -> Events<MinionEvent> {
        self.core().profile.events.observe()
    }

    /// A session for each master, connected or not, in the order in which failover tries them.
    pub fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.core().uplinks.iter().map(|uplink| &uplink.session)
    }

    /// The session of the first master that is [connected](MinionEvent::Connected), if any is.
    pub fn session(&self) -> Option<Session> {
        let mut uplinks = self.core().uplinks.iter();
        uplinks.find(|uplink| uplink.is_connected()).map(|uplink| uplink.session.clone())
    }

    /// Waits until some master is connected, and gives its session, or `None` once the minion has
    /// stopped. Dropping the future changes nothing.
    pub async fn connected(&self) -> Option<Session> {
        let mut events = self.events();
        loop {
            match self.session() {
                Some(session) => return Some(session),
                None => events.next().await?,
            };
        }
    }

    /// Its present grains.
    pub fn grains(&self) -> Arc<Map> {
        self.core().profile.grains()
    }

    /// Replaces all grains but `id`. Targets see them at once. Each master is sent them, and
    /// answers with a new pillar.
    ///
    /// The configured grains stay on top. What this adds, changes or leaves out outlasts a
    /// [refresh](Self::refresh_grains).
    pub fn set_grains(&self, grains: Map) {
        self.core().profile.grains.set(grains);
    }

    /// Collects the grains again, from the machine, the providers and the configuration's files.
    /// If they have changed, each master is sent them.
    ///
    /// Nothing changes if a file is faulty, or if the future is dropped.
    pub async fn refresh_grains(&self) -> Result<(), ConfigError> {
        self.core().profile.grains.refresh().await
    }

    /// Calls one of the minion's functions here, as `salt-call` does. No master hears of it.
    ///
    /// The function sees the [pillar](Self::pillar) and its master. Neither a blackout nor the
    /// options that restrict what a master may call apply. Dropping the future cancels the call.
    ///
    /// ```
    /// # use saltstack_sdk::{Arguments, Failure, Minion};
    /// # async fn run(minion: Minion) -> Result<(), Failure> {
    /// let mut arguments = Arguments::default();
    /// arguments.push("os_family")?;
    /// let returned = minion.call("grains.get", arguments).await;
    /// println!("{} (return code {})", returned.value, returned.retcode());
    /// # Ok(()) }
    /// ```
    pub async fn call(&self, function: &str, arguments: Arguments) -> JobReturn {
        let core = self.core();
        let uplink = core.main_uplink().unwrap_or(&core.first_uplink);
        core.jobs.call(uplink, Call::new(function, arguments)).await
    }

    /// The jobs that are waiting or running, from a master or from the schedule.
    pub fn running_jobs(&self) -> Vec<Publication> {
        self.core().jobs.running()
    }

    /// The pillar from the first connected master, or else from the first that ever sent one.
    pub fn pillar(&self) -> Option<Arc<Map>> {
        self.core().main_uplink()?.pillar()
    }

    /// Puts a request in the outbox for the master of `to`, which is one of [`sessions`](Self::sessions).
    ///
    /// The outbox delivers such requests in order and at least once, and discards their replies.
    /// Later requests overtake one only if the master answers it with an error. One that is given
    /// up becomes a [`MinionEvent::Lost`].
    ///
    /// This waits while the outbox is full. If the future is dropped, the request is not sent.
    pub async fn send<C: Command>(&self, to: &Session, command: C) -> Result<(), CallError> {
        self.enqueue(to, command).await.map(drop)
    }

    /// Like [`send`](Self::send), with a receipt that tells when the request is safe on disk.
    pub async fn enqueue<C: Command>(
        &self,
        to: &Session,
        command: C,
    ) -> Result<Receipt, CallError> {
        self.uplink(to, C::NAME)?.outbox.enqueue(Message::call(to, command)?).await
    }

    /// Resolves once a request [sent](Self::send) to this master would wait for no other.
    pub(crate) async fn calls_delivered(&self, to: &Session) {
        if let Ok(uplink) = self.uplink(to, "") {
            uplink.outbox.calls_delivered().await;
        }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn context_of(&self, job: Publication) -> Result<super::Context, crate::Failure> {
        Ok(self
            .core()
            .jobs
            .context_of(&self.core().first_uplink, job)
            .ok_or("the job calls nothing")?)
    }

    fn uplink(&self, to: &Session, cmd: &str) -> Result<&Arc<Uplink>, CallError> {
        let own = self.core().uplinks.iter().find(|own| own.session.master() == to.master());
        own.ok_or_else(|| to.error(cmd, CallErrorKind::Unsendable, "not a master of this minion"))
    }

    /// Takes no more jobs, and gives those under way and their returns `grace` to finish.
    ///
    /// Jobs that still run after four fifths of `grace` are cancelled, and the remaining time is
    /// used to return their failure. A return that does not get through waits on disk for the next
    /// start. Dropping the future stops the minion at once.
    pub async fn shutdown(&self, grace: Duration) {
        let (core, since) = (self.core(), Instant::now());
        let _closing = core.closed.drop_guard_ref();
        let stopping = Owner(Arc::clone(&self.0.0));
        core.links.stop();
        core.links.finished().await;
        let _ = timeout(grace / 5 * 4, core.jobs.tasks.finished()).await;
        core.jobs.cancel.cancel();
        let deliveries = async {
            core.jobs.tasks.finished().await;
            core.uplinks.iter().for_each(|uplink| uplink.outbox.retry_now());
            join_all(core.uplinks.iter().map(|uplink| uplink.outbox.idle())).await;
        };
        let _ = timeout(grace.saturating_sub(since.elapsed()), deliveries).await;
        drop(stopping);
        core.jobs.tasks.finished().await;
        core.outboxes.finished().await;
        core.jobs.history.save().await;
    }

    /// Resolves once a [`shutdown`](Self::shutdown) has ended. A minion never stops by itself.
    /// Dropping the future changes nothing.
    pub async fn closed(&self) {
        self.core().closed.cancelled().await;
    }
}

impl fmt::Debug for Minion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Minion").field("id", self.id()).finish_non_exhaustive()
    }
}
