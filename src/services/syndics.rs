//! Taking the returns and events that syndics report for the minions below them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use salt_proto::commands::{Ack, FireEvents, PackedReturn, SyndicReturn, TaggedData};
use salt_proto::target::Glob;
use salt_proto::{Command, Excerpt, Jid, Map, MinionId, Value, ValueError};
use salt_transport::lock::Mutex;
use tokio::time::Instant;
use tracing::{debug, warn};

use crate::config::{ConfigError, MasterConfig};
use crate::master::{FiredEvent, Next, Raw, Service, Setup};
use crate::runtime::disk::{self, PUBLIC_FOLDER, cannot};
use crate::{Failure, Master, Request};

/// The minions that one syndic may name within [`FORGET_AFTER`]. Each costs memory in every job.
const MAX_MINIONS: usize = 100_000;
const FORGET_AFTER: Duration = Duration::from_hours(24);
/// How many of one request's returns are stored at a time, and so can share a flush of the disk.
const MAX_CONCURRENT_RETURNS: usize = 1024;

/// Lets syndics report for the minions below them. The master must have `order_masters` on.
///
/// Salt lets any minion speak for any other. Here only a named syndic may, and only for ids that
/// match one of its globs and whose keys this master has not accepted itself.
///
/// ```no_run
/// # use saltstack_sdk::{Master, config::MasterConfig, services::Syndics};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let mut config = MasterConfig::new();
/// config.order_masters = true;
/// let syndics = Syndics::new().allow("paris".parse()?, "*.paris.example.org");
/// let master = Master::builder(config).service(syndics).start().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Syndics(HashMap<MinionId, Site>);

/// One syndic and what is below it.
#[derive(Debug, Default)]
struct Site {
    patterns: Vec<Glob>,
    /// When the syndic last named each minion.
    last_named: Mutex<HashMap<MinionId, Instant>>,
}

impl Syndics {
    /// No syndic is allowed yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads `syndics`: a map from each syndic's id to a glob, or a list of globs.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let invalid = || config.options.invalid("syndics", "globs of minion ids, by syndic id");
        let mut syndics = Self::new();
        for (id, patterns) in config.options.get::<Map>("syndics")?.unwrap_or_default() {
            let id: MinionId = id.decode().map_err(|_| invalid())?;
            for pattern in super::texts(patterns).ok_or_else(invalid)? {
                syndics = syndics.allow(id.clone(), &pattern);
            }
        }
        Ok(syndics)
    }

    /// Lets `syndic` report for the ids that match this glob, too.
    pub fn allow(mut self, syndic: MinionId, pattern: &str) -> Self {
        self.0.entry(syndic).or_default().patterns.push(Glob::new(pattern));
        self
    }

    /// `salt` does not report a syndic's silence if it finds a file of that name here.
    fn create_marker_files(&self, folder: &Path) -> Result<(), Failure> {
        disk::create_folder(folder, PUBLIC_FOLDER).map_err(|e| cannot("create", folder, &e))?;
        for path in self.0.keys().map(|id| folder.join(id.as_str())) {
            disk::replace_unsynced(&path, b"", disk::OWNER_FILE)
                .map_err(|error| cannot("write", &path, &error))?;
        }
        Ok(())
    }
}

impl Service for Syndics {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let config = setup.master().config();
        match (config.order_masters, self.0.is_empty()) {
            (false, true) => return Ok(()),
            (false, false) => {
                return Err(config.options.invalid("order_masters", "true, for syndics").into());
            }
            (true, true) => warn!("`order_masters` is on, but `syndics` lets none report"),
            (true, false) => {}
        }
        let (cachedir, this) = (config.cachedir.clone(), Arc::new(self));
        if !this.0.is_empty() {
            setup.syndics(this.0.keys().cloned());
        }
        if let Some(cachedir) = cachedir {
            let this = Arc::clone(&this);
            setup
                .master()
                .pool()
                .io(move || this.create_marker_files(&cachedir.join("syndics")))
                .await?;
        }
        let syndics = Arc::clone(&this);
        setup.route(async move |request: Request<SyndicReturn>| {
            let site = syndics.0.get(request.minion());
            let site = site.ok_or("this minion is not listed in `syndics`")?;
            let (master, syndic) = (request.master().clone(), request.minion().clone());
            site.begin_report(&master, &syndic).take_returns(request.into_body()).await
        });
        // Any layer makes the master unpack the replies that pass through it.
        if this.0.is_empty() {
            return Ok(());
        }
        setup.layer(async move |request: Request<Raw>, next: Next| {
            let is_batch = request.name() == FireEvents::NAME
                && request.fields().get("events").is_some_and(|events| !events.is_nil());
            let Some(site) = this.0.get(request.minion()).filter(|_| is_batch) else {
                return next.run(request).await;
            };
            let batch: FireEvents = Value::Map(request.fields().clone()).decode()?;
            let mut report = site.begin_report(request.master(), request.minion());
            for event in batch.events.into_iter().flatten() {
                report.take_event(event).await;
            }
            Ok(Value::Nil)
        });
        Ok(())
    }
}

impl Site {
    fn begin_report<'a>(&'a self, master: &'a Master, syndic: &'a MinionId) -> Report<'a> {
        let mut last_named = self.last_named.lock();
        if last_named.len() >= MAX_MINIONS {
            last_named.retain(|_, at| at.elapsed() < FORGET_AFTER);
        }
        Report { master, syndic, site: self, refused: None }
    }
}

/// One request of a syndic.
struct Report<'a> {
    master: &'a Master,
    syndic: &'a MinionId,
    site: &'a Site,
    /// How many returns and events were refused, and the reason for the first.
    refused: Option<(usize, String)>,
}

impl Report<'_> {
    fn refuse(&mut self, reason: impl FnOnce() -> String) {
        self.refused.get_or_insert_with(|| (0, reason())).0 += 1;
    }

    fn may_speak_for(&mut self, minion: &MinionId) -> bool {
        let Site { patterns, last_named } = self.site;
        let mut named = last_named.lock();
        let reason = if minion == self.syndic {
            return true;
        } else if !patterns.iter().any(|pattern| pattern.matches(minion.as_str())) {
            "it matches none of the syndic's globs in `syndics`"
        } else if super::is_accepted(self.master, minion) {
            "its key is accepted here"
        } else if named.len() >= MAX_MINIONS && !named.contains_key(minion) {
            "the syndic has named too many minions"
        } else {
            named.insert(minion.clone(), Instant::now());
            return true;
        };
        self.refuse(|| format!("{minion}: {reason}"));
        false
    }

    /// Succeeds once every return that is not refused has been stored.
    async fn take_returns(mut self, batch: SyndicReturn) -> Result<Ack, Failure> {
        let size = batch.packed_len();
        let (mut unread, mut outcome) = (Some(batch.into_returns()), Ok(Ack));
        while let Some(mut returns) = unread {
            let read = move || {
                let group: Vec<_> = returns.by_ref().take(MAX_CONCURRENT_RETURNS).collect();
                ((group.len() == MAX_CONCURRENT_RETURNS).then_some(returns), group)
            };
            let group;
            (unread, group) = self.master.pool().sized(size, read).await;
            // After a failure the whole batch comes again, but the rest need not wait for that.
            outcome = outcome.and(self.store_together(group).await);
        }
        outcome
    }

    async fn store_together(
        &mut self,
        returns: Vec<Result<(MinionId, PackedReturn), ValueError>>,
    ) -> Result<Ack, Failure> {
        let storing = FuturesUnordered::new();
        for entry in returns {
            match entry {
                Err(error) => self.refuse(|| format!("a malformed return: {error}")),
                Ok((minion, result)) if self.may_speak_for(&minion) => {
                    storing.push(self.master.report_return(minion, result));
                }
                Ok(_) => {}
            }
        }
        storing.fold(Ok(Ack), async |outcome, stored| stored.and(outcome)).await
    }

    async fn take_event(&mut self, TaggedData { tag, mut data, .. }: TaggedData) {
        if let Some(jid) = announced_job(&tag, &data) {
            let names = data.get("minions").and_then(Value::as_list).unwrap_or_default();
            let ids = names.iter().filter_map(|name| MinionId::try_from(name).ok());
            let minions: Vec<_> = ids.filter(|minion| self.may_speak_for(minion)).collect();
            if !minions.is_empty() {
                self.master.report_delegation(self.syndic.clone(), jid, minions);
            }
            return;
        }
        // The others are about the lower master itself: its jobs, its keys, its clients.
        let Some(minion) = data.get("id").and_then(|id| MinionId::try_from(id).ok()) else {
            return debug!(tag = %Excerpt::of(&tag), "ignored an event that names no minion");
        };
        if !self.may_speak_for(&minion) {
            return;
        }
        let is_wrapped = data.get("cmd").and_then(Value::as_str) == Some(FireEvents::NAME);
        let mut fields = Map::new();
        if is_wrapped {
            fields = data.into_map().unwrap_or_default();
            data = fields.remove("data").unwrap_or_default();
        }
        let mut event = FiredEvent::new(minion, tag, data);
        (event.batched, event.fields) = (!is_wrapped, fields);
        if let Err(error) = self.master.report_event(event).await {
            debug!("ignored an event: {error}");
        }
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        if let Some((count, first)) = &self.refused {
            warn!(count, "refused part of a syndic's report, such as {first}");
        }
    }
}

/// A master announces a job as `salt/job/<jid>/new`, and before Salt 3008 also under its bare jid.
fn announced_job(tag: &str, data: &Value) -> Option<Jid> {
    // Our syndic names a jid of any shape. A minion's event always has an `id`.
    let is_named = data.get("jid").and_then(Value::as_str) == Some(tag) && data.get("id").is_none();
    let is_bare = is_named || tag.bytes().take_while(u8::is_ascii_digit).count() >= 20;
    let jid = if is_bare { tag } else { tag.strip_prefix("salt/job/")?.strip_suffix("/new")? };
    jid.parse().ok()
}
