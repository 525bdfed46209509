//! Reactions in Rust: what Salt's reactor does with SLS files.

use std::fmt;
use std::sync::Arc;

use salt_proto::target::Glob;
use salt_proto::{Excerpt, Map, MinionId, PackedMap};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tracing::{Instrument, error, warn, warn_span};

use super::SaltRelease;
use super::events::{Sink, Translator};
use crate::master::{MasterBuilder, MasterEvent, Service, Setup};
use crate::runtime::hook::{self, Hook, hook};
use crate::{Events, Failure, Master};

/// How many calls of one handler may be under way. Further events wait for one to end.
const MAX_CALLS: usize = 1024;
/// The same limit for the unpacked data of those calls. One event of any size is always taken.
const MAX_BYTES: usize = 256 << 20;

/// Calls async handlers for the events whose tags match their patterns.
///
/// Events have the tags and fields that Salt 3008 gives them. A handler is a
/// [subscriber](Master::subscribe), so minions wait for it instead of events being dropped. Its calls
/// begin in the order of the events, and run concurrently. A failure or a panic is logged.
///
/// In a cluster, a handler is called on the member that the event came in through. So give every
/// member the same reactions, and each return or event of a minion is acted on once.
///
/// ```
/// use saltstack_sdk::services::{Reaction, Reactor};
/// use saltstack_sdk::{Job, Master, Target, config::MasterConfig};
///
/// let reactor = Reactor::new().on("myco/disk/full", async |event: Reaction| {
///     let minion = event.minion.ok_or("only minions report their disks")?;
///     event.master.publish(Job::new(Target::list([minion]), "pkg.clean")).await?;
///     Ok(())
/// });
/// let builder = Master::builder(MasterConfig::new()).service(reactor);
/// ```
#[derive(Default)]
#[must_use]
pub struct Reactor {
    handlers: Vec<(String, Hook<Reaction, ()>)>,
    hears_other_members: bool,
}

/// An event that a handler of a [`Reactor`] is called for.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reaction {
    /// Its tag.
    pub tag: String,
    /// Its data, as on Salt's event bus. What a minion has put there is only what it claims.
    pub data: Map,
    /// The minion that sent it, for a return or a minion's event. Unlike the data, this is verified.
    pub minion: Option<MinionId>,
    /// The master. This handle and its clones do not keep it running.
    pub master: Master,
}

impl Reactor {
    /// A reactor with no handlers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `handler` for each event whose tag matches a glob, in which `*` also matches `/`. Its
    /// captures are cloned for each call.
    pub fn on<F, Fut>(mut self, pattern: &str, handler: F) -> Self
    where
        F: FnOnce(Reaction) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.handlers.push((pattern.to_owned(), hook(handler)));
        self
    }

    /// In a cluster, also calls the handlers for what came in through other members. That suits a
    /// reactor that only one member has.
    pub fn hear_other_members(self) -> Self {
        Self { hears_other_members: true, ..self }
    }
}

impl Service for Reactor {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        // Each has a queue of its own, so that a slow one delays no other.
        for (pattern, handler) in self.handlers {
            let master = setup.master().clone();
            let events =
                if self.hears_other_members { master.subscribe() } else { master.subscribe_own() };
            let (glob, handler) = (Glob::new(&pattern), Arc::new(handler));
            let (under_way, budget) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_BYTES)));
            let calls = Calls { glob, handler, master, minion: None, under_way, budget };
            setup.spawn(calls.follow(events).instrument(warn_span!("reaction", pattern)));
        }
        Ok(())
    }
}

impl MasterBuilder {
    /// Calls `handler` for each event whose tag matches a glob, as [`Reactor::on`] does.
    pub fn react<F, Fut>(self, pattern: &str, handler: F) -> Self
    where
        F: FnOnce(Reaction) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.service(Reactor::new().on(pattern, handler))
    }
}

/// One handler of a running master.
struct Calls {
    glob: Glob,
    handler: Arc<Hook<Reaction, ()>>,
    master: Master,
    /// Who sent the event that is being translated.
    minion: Option<MinionId>,
    under_way: JoinSet<()>,
    budget: Arc<Semaphore>,
}

impl Calls {
    async fn follow(mut self, mut events: Events<MasterEvent>) {
        let (mut translator, master) = (Translator::new(), self.master.clone());
        while let Some(event) = events.next().await {
            self.minion = match &event {
                MasterEvent::Returned(returned) => Some(returned.minion.clone()),
                MasterEvent::Fired(fired) => Some(fired.minion.clone()),
                _ => None,
            };
            match event {
                MasterEvent::Missed(count) => {
                    error!(count, "the reaction was stuck, and missed events")
                }
                MasterEvent::Written(event) if self.wants(&event.tag) => {
                    self.take(&event.tag, event.data.clone().into()).await;
                }
                event => translator.fire(&event, &master, &mut self).await,
            }
        }
        while self.under_way.join_next().await.is_some() {}
    }
}

impl Sink for Calls {
    fn release(&self) -> SaltRelease {
        SaltRelease::V3008
    }

    fn wants(&self, tag: &str) -> bool {
        self.glob.matches(tag)
    }

    async fn take(&mut self, tag: &str, data: PackedMap) {
        while self.under_way.try_join_next().is_some() {}
        let data = self.master.pool().sized(data.packed_len(), move || data.into_map()).await;
        let charge = data.weight().clamp(MAX_BYTES / MAX_CALLS, MAX_BYTES) as u32;
        let permit = Arc::clone(&self.budget).acquire_many_owned(charge).await;
        let (minion, master) = (self.minion.clone(), self.master.clone());
        let (handler, excerpt) = (Arc::clone(&self.handler), Excerpt::of(tag));
        let reaction = Reaction { tag: tag.to_owned(), data, minion, master };
        let mut call = Box::pin(async move {
            let _permit = permit;
            if let Err(error) = hook::call(&handler, reaction).await {
                warn!(tag = %excerpt, error = %Excerpt::of(error.to_string()), "a reaction failed");
            }
        });
        // Tasks start in no fixed order, so each call runs up to its first wait here.
        if futures_util::future::poll_immediate(&mut call).await.is_none() {
            self.under_way.spawn(call.in_current_span());
        }
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.handlers.iter().map(|(pattern, _)| pattern)).finish()
    }
}
