//! A minion's grains: where they come from, and collecting them again.
//!
//! From the bottom up, the layers are the machine's grains (or those given in their place), those
//! of the installed Salt, those of the application's providers, what `set_grains` changed, and the
//! configured ones.

mod configured;
mod file;
mod hardware;
mod machine;
mod network;
mod os;
mod version;
mod virtualization;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::{Map, Value};
use salt_transport::lock::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::time::timeout;
use tracing::warn;

use self::configured::Configured;
use self::file::GrainsFile;
pub(super) use self::version::SaltVersion;
use crate::Failure;
use crate::config::{ConfigError, MinionConfig};
use crate::runtime::hook::{self, Hook};
use crate::runtime::pool::Pool;

/// A provider that hangs must not keep the minion from starting.
const PROVIDER_TIMEOUT: Duration = Duration::from_mins(2);

/// Takes the grains that were collected before it, and gives more.
pub(super) type Provider = Hook<Arc<Map>, Map>;

/// What the application says about a minion's grains.
#[derive(Default)]
pub(super) struct Sources {
    /// Stands in for the machine's grains.
    pub(super) given: Option<Map>,
    /// A file of this minion's alone, in place of the `grains` file.
    pub(super) file: Option<PathBuf>,
    pub(super) salt: Option<Provider>,
    pub(super) providers: Vec<Provider>,
    /// Whether the first collection waits for [`Grains::complete`].
    pub(super) is_lazy: bool,
}

pub(super) struct Grains {
    current: watch::Sender<Arc<Map>>,
    config: Arc<MinionConfig>,
    pool: Pool,
    given: Option<Arc<Map>>,
    /// Held throughout a collection, so that an older one cannot overtake a newer.
    collector: tokio::sync::Mutex<Collector>,
    top: Mutex<TopLayers>,
    first_collection: OnceCell<()>,
}

struct Collector {
    file: GrainsFile,
    /// Salt's provider, if there is one, and then the application's.
    providers: Vec<Remembered>,
}

struct Remembered {
    provider: Provider,
    is_salt: bool,
    /// Its last answer, which stands when it fails: a minion must not drop out of its targets.
    last: Map,
}

#[derive(Default)]
struct TopLayers {
    /// What the application's providers gave.
    provided: Map,
    set: Map,
    removed: Vec<Value>,
    configured: Configured,
}

impl Grains {
    pub(super) async fn collect(
        config: Arc<MinionConfig>,
        Sources { given, file, salt, providers, is_lazy }: Sources,
        pool: Pool,
    ) -> Result<Self, ConfigError> {
        let remember = |is_salt| move |provider| Remembered { provider, is_salt, last: Map::new() };
        let providers = providers.into_iter().map(remember(false));
        let providers = salt.map(remember(true)).into_iter().chain(providers).collect();
        let mut fixed = config.grains.clone();
        let file = GrainsFile::new(file, &config);
        fixed.extend(file.own_grains(&pool).await?);
        let configured = Configured::new(fixed, &config.options)?;
        let grains = Self {
            current: watch::Sender::default(),
            given: given.map(|given| given.with("id", &config.id).into()),
            config,
            pool,
            collector: Collector { file, providers }.into(),
            top: TopLayers { configured, ..TopLayers::default() }.into(),
            first_collection: OnceCell::new(),
        };
        if !is_lazy {
            grains.complete().await;
        }
        Ok(grains)
    }

    /// Makes the first collection, unless that has been made.
    pub(super) async fn complete(&self) {
        let collect = async || {
            let configured = self.top.lock().configured.clone();
            Box::pin(self.compose(&mut *self.collector.lock().await, configured)).await;
        };
        self.first_collection.get_or_init(collect).await;
    }

    pub(super) fn get(&self) -> Arc<Map> {
        self.current.borrow().clone()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<Map>> {
        self.current.subscribe()
    }

    /// Replaces the grains. What this adds, changes or leaves out outlasts a new collection.
    pub(super) fn set(&self, grains: Map) {
        let top = &mut *self.top.lock();
        let current = self.get();
        let is_set = |(name, value): &(Value, Value)| {
            let name = name.as_str().unwrap_or_default();
            current.get(name) != Some(value) || top.set.get(name).is_some()
        };
        top.set = grains.clone().into_iter().filter(is_set).collect();
        let is_gone = |name: &Value| name.as_str().is_some_and(|name| grains.get(name).is_none());
        top.removed.retain(is_gone);
        for name in current.iter().map(|(name, _)| name).filter(|name| is_gone(name)) {
            if !top.removed.contains(name) {
                top.removed.push(name.clone());
            }
        }
        self.current.send_replace(self.finish(grains, &top.configured).into());
    }

    /// Collects every layer again, and reads the configured grains from their files. If a file is
    /// faulty, nothing changes.
    pub(super) async fn refresh(&self) -> Result<(), ConfigError> {
        self.reload(&mut *self.collector.lock().await).await
    }

    pub(super) async fn refresh_or_warn(&self) {
        if let Err(error) = self.refresh().await {
            warn!("the grains stay as they are: {error}");
        }
    }

    /// Stores grains in the `grains` file, or removes those that are `None`, and refreshes. `change`
    /// takes the present grains, which no other such call changes meanwhile.
    pub(super) async fn store<T>(
        &self,
        change: impl FnOnce(&Map) -> (Vec<(Value, Option<Value>)>, T),
    ) -> Result<T, Failure> {
        let mut collector = self.collector.lock().await;
        let (changes, answer) = change(&self.get());
        if changes.is_empty() {
            return Ok(answer);
        }
        for name in changes.iter().filter_map(|(name, _)| name.as_str()) {
            if self.top.lock().configured.is_pinned(name) {
                warn!(grain = name, "the option `grains` overrides the grain that is being stored");
            }
        }
        collector.file.store(changes, &self.pool).await?;
        self.reload(&mut collector).await?;
        Ok(answer)
    }

    /// The grains that Salt cannot find by itself, since they come from the application.
    #[cfg(all(unix, feature = "salt-call"))]
    pub(super) fn of_application(&self) -> Map {
        let (top, current) = (self.top.lock(), self.get());
        let given = self.given.as_deref().into_iter().flatten();
        let names = given.chain(&top.provided).chain(&top.set).map(|(name, _)| name.clone());
        let names = names.chain(self.config.grains_set_in_code().map(|(name, _)| name));
        names
            .filter_map(|name| Some((name.clone(), current.get(name.as_str()?)?.clone())))
            .collect()
    }

    async fn reload(&self, collector: &mut Collector) -> Result<(), ConfigError> {
        let config = Arc::clone(&self.config);
        let read = move || {
            let options = config.reload_options()?;
            Ok::<_, ConfigError>((config.reload_grains(&options)?, options))
        };
        let (mut fixed, options) = self.pool.io(read).await?;
        fixed.extend(collector.file.own_grains(&self.pool).await?);
        self.compose(collector, Configured::new(fixed, &options)?).await;
        Ok(())
    }

    async fn compose(&self, collector: &mut Collector, configured: Configured) {
        let mut grains = match &self.given {
            Some(given) => Arc::clone(given),
            None => {
                let config = Arc::clone(&self.config);
                self.pool.io(move || machine::collect(&config)).await.into()
            }
        };
        let mut provided = Map::new();
        for Remembered { provider, is_salt, last } in &mut collector.providers {
            let answer = timeout(PROVIDER_TIMEOUT, hook::call(provider, Arc::clone(&grains))).await;
            match answer.unwrap_or_else(|_| Err("it took too long".into())) {
                Ok(more) => *last = more,
                Err(error) => warn!("a provider of grains failed, and its grains stay: {error}"),
            }
            if !*is_salt {
                provided.extend(last.clone());
            }
            configured.merge(Arc::make_mut(&mut grains), last.clone());
        }

        let top = &mut *self.top.lock();
        (top.provided, top.configured) = (provided, configured);
        // A fleet of devices keeps one copy of each one's grains.
        let is_final = self.given.as_ref().is_some_and(|given| Arc::ptr_eq(given, &grains))
            && top.set.is_empty()
            && top.removed.is_empty()
            && top.configured.changes_nothing();
        if !is_final {
            let kept = Arc::unwrap_or_clone(grains).into_iter();
            let mut kept: Map = kept.filter(|(name, _)| !top.removed.contains(name)).collect();
            kept.extend(top.set.clone());
            grains = self.finish(kept, &top.configured).into();
        }
        self.current.send_if_modified(|current| {
            let has_changed = *current != grains;
            if has_changed {
                *current = grains;
            }
            has_changed
        });
    }

    fn finish(&self, grains: Map, configured: &Configured) -> Map {
        let mut grains = configured.apply(grains).with("id", &self.config.id);
        if configured.has(version::GRAIN) && !configured.has(version::NUMBERS_GRAIN) {
            grains.insert(version::NUMBERS_GRAIN, SaltVersion::of(&grains).numbers());
        }
        grains
    }
}
