use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use salt_proto::{Map, MinionId, Value};
use tokio::sync::Mutex;

use super::minion_cache::MinionCache;
use super::packed::{self, Stamp};
use super::{SaltRelease, minions};
use crate::config::{ConfigError, MasterConfig};
use crate::keys::KeyState::Accepted;
use crate::master::{MasterEvent, MinionData, Service, Setup};
use crate::runtime::disk::OWNER_FILE;
use crate::{Failure, Master};

/// Keeps minions' grains and pillar on disk, in Salt's layout, so that targets are still predicted
/// after a restart and `salt-run cache.*` can read and clear them.
///
/// ```no_run
/// # use saltstack_sdk::{Master, config::MasterConfig, services::DataCache};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let config = MasterConfig::load("/etc/salt")?;
/// let service = DataCache::from_config(&config)?;
/// let master = Master::builder(config).service(service).start().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct DataCache(MinionCache);

impl DataCache {
    /// A cache in this folder, laid out as that release of Salt does.
    pub fn new(cachedir: impl Into<PathBuf>, release: SaltRelease) -> Self {
        Self(MinionCache::new(cachedir.into(), release))
    }

    /// Sets whether a minion's files outlive its key. They do not by default.
    #[must_use]
    pub fn preserve(mut self, preserve: bool) -> Self {
        self.0.preserve = preserve;
        self
    }

    /// Reads `cachedir`, `salt_release` and `preserve_minion_cache`. The cache also migrates files
    /// from the other releases' layout.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let cache = MinionCache::of(config)?;
        cache.map(Self).ok_or_else(|| config.options.invalid("cachedir", "a folder"))
    }
}

fn banks(cache: &MinionCache) -> &'static [&'static str] {
    if cache.is_by_bank { &["grains", "pillar"] } else { &["data"] }
}

fn paths(cache: &MinionCache, minion: &MinionId) -> impl Iterator<Item = PathBuf> {
    banks(cache).iter().map(move |bank| cache.file(bank, minion))
}

fn stamps(cache: &MinionCache, minion: &MinionId) -> Vec<Stamp> {
    paths(cache, minion).map(|path| Stamp::of(&path)).collect()
}

/// The grains and the pillar.
fn read(cache: &MinionCache, minion: &MinionId) -> [Option<Map>; 2] {
    let mut files = paths(cache, minion).map(|path| packed::read(&path));
    let mut next = || files.next().flatten();
    let parts = if cache.is_by_bank {
        [next(), next()]
    } else {
        let mut both = next().and_then(Value::into_map).unwrap_or_default();
        [both.remove("grains"), both.remove("pillar")]
    };
    parts.map(|part| part.and_then(Value::into_map))
}

/// Gives the stamps of what the files were left with.
fn write(cache: &MinionCache, minion: &MinionId, data: Option<&MinionData>) -> Vec<Stamp> {
    let grains = data.filter(|data| data.has_grains()).map(MinionData::grains);
    let pillar = data.filter(|data| data.has_pillar()).map(MinionData::pillar);
    let files = if cache.is_by_bank {
        vec![grains, pillar]
    } else {
        let parts = [("grains", grains), ("pillar", pillar)].into_iter();
        let both: Map = parts.filter_map(|(name, part)| Some((name, part?))).collect();
        vec![(!both.is_empty()).then_some(both)]
    };
    let mut written = Vec::new();
    for (path, content) in paths(cache, minion).zip(files) {
        let Some(content) = content else {
            packed::remove(&path);
            written.push(Stamp::default());
            continue;
        };
        match packed::write(&path, &content.into(), OWNER_FILE) {
            Ok(stamp) => written.push(stamp),
            Err(error) => {
                tracing::warn!(%minion, %error, "its grains will not outlive a restart");
                written.extend(stamps(cache, minion).into_iter().skip(written.len()));
                return written;
            }
        }
    }
    // Files left in the other layout would be loaded again once these have been cleared.
    paths(&cache.other(), minion).for_each(|path| packed::remove(&path));
    written
}

/// Drops the parts of `data` that the files do not have.
fn only_stored(data: MinionData, [grains, pillar]: &[Option<Map>; 2]) -> MinionData {
    let data = if grains.is_some() { data } else { data.without_grains() };
    if pillar.is_some() { data } else { data.without_pillar() }
}

/// Keeps the files and the master's memory in step. Every method blocks.
struct Mirror {
    cache: MinionCache,
    master: Master,
    /// What each minion's files hold, and their stamps at that time.
    saved: HashMap<MinionId, (MinionData, Vec<Stamp>)>,
    last_check: Option<Instant>,
}

/// Runs one piece of work at a time. The others wait here, where they hold no thread of the pool.
async fn run(mirror: &Arc<Mutex<Mirror>>, work: impl FnOnce(&mut Mirror) + Send + 'static) {
    let mut mirror = Arc::clone(mirror).lock_owned().await;
    let pool = mirror.master.pool().clone();
    pool.io(move || work(&mut mirror)).await;
}

impl Mirror {
    fn load(&mut self, minion: &MinionId) {
        let read = |cache| Some(read(cache, minion)).filter(|parts| parts != &[None, None]);
        let known = stamps(&self.cache, minion);
        let (own, other) = (read(&self.cache), self.cache.other());
        let is_own = own.is_some();
        let Some(parts) = own.or_else(|| read(&other)) else { return };
        let [grains, pillar] = parts.clone().map(Option::unwrap_or_default);
        let Ok(data) = MinionData::new(&grains.with("id", minion), &pillar) else { return };
        let data = only_stored(data, &parts);
        self.master.restore_minion_data(minion, data.clone());
        if is_own {
            self.saved.insert(minion.clone(), (data, known));
        } else {
            self.save(minion);
        }
    }

    /// Writes what the master now knows, unless the files hold that already.
    fn save(&mut self, minion: &MinionId) {
        let data = self.master.minion_data(minion);
        let known = match self.saved.remove(minion) {
            Some((saved, known))
                if data.as_ref() == Some(&saved) && known == stamps(&self.cache, minion) =>
            {
                known
            }
            _ => write(&self.cache, minion, data.as_ref()),
        };
        if let Some(data) = data {
            self.saved.insert(minion.clone(), (data, known));
        }
    }

    /// Makes the master forget what an operator has cleared from the files. A check that began
    /// after `asked` has done so already, so a burst of jobs costs few checks.
    fn check(&mut self, asked: Instant) {
        if self.last_check.is_some_and(|began| began > asked) {
            return;
        }
        self.last_check = Some(Instant::now());
        let mut banks: Vec<_> = banks(&self.cache).iter().map(|it| self.cache.stamps(it)).collect();
        let mut now = Vec::new();
        for (minion, (data, known)) in &mut self.saved {
            now.clear();
            now.extend(banks.iter_mut().map(|bank| bank.of(minion)));
            if now != *known {
                let left = only_stored(data.clone(), &read(&self.cache, minion));
                self.master.replace_minion_data(minion, data, left.clone());
                if left != *data {
                    *data = left;
                }
                known.clone_from(&now);
            }
        }
    }

    fn remove_orphans(&mut self) {
        self.saved.retain(|minion, _| minions::is_accepted(&self.master, minion));
        for cache in [&self.cache, &self.cache.other()] {
            banks(cache).iter().for_each(|bank| cache.remove_orphans(&self.master, bank));
        }
    }

    fn follow(&mut self, event: &MasterEvent) {
        match event {
            MasterEvent::KeyChanged { minion, new, .. } if self.cache.preserve => {
                self.saved.remove(minion);
                // In a cluster an accepted id starts from nothing, as members' files may differ.
                if *new == Some(Accepted) && self.master.config().nats_cluster.is_none() {
                    self.load(minion);
                }
            }
            // If the key has been deleted since the event, saving would remove preserved files.
            MasterEvent::MinionDataChanged(minion) | MasterEvent::MinionDataRefreshed(minion)
                if !self.cache.preserve || minions::is_accepted(&self.master, minion) =>
            {
                self.save(minion);
            }
            MasterEvent::KeyChanged { minion, old: Some(Accepted), .. } => self.save(minion),
            MasterEvent::Missed(_) => {
                self.remove_orphans();
                for minion in &minions::accepted(&self.master) {
                    if self.cache.preserve && self.master.minion_data(minion).is_none() {
                        self.load(minion);
                    } else {
                        self.save(minion);
                    }
                }
            }
            _ => {}
        }
    }
}

impl Service for DataCache {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let (mut events, master) = (setup.master().events(), setup.master().clone());
        if !master.config().minion_data_cache {
            return Ok(());
        }
        let (cache, saved) = (self.0, HashMap::new());
        let mirror = Mirror { cache, master: master.clone(), saved, last_check: None };
        let mirror = Arc::new(Mutex::new(mirror));
        run(&mirror, |mirror| {
            mirror.remove_orphans();
            minions::accepted(&mirror.master).iter().for_each(|minion| mirror.load(minion));
        })
        .await;

        let checked = Arc::clone(&mirror);
        setup.keep_minion_data(async move || {
            let asked = Instant::now();
            run(&checked, move |mirror| mirror.check(asked)).await;
            Ok(())
        });
        setup.spawn(async move {
            use MasterEvent::{MinionDataChanged, MinionDataRefreshed};
            while let Some(event) = events.next().await {
                let is_data = matches!(event, MinionDataChanged(_) | MinionDataRefreshed(_));
                if is_data || minions::changes_accepted(&event) {
                    run(&mirror, move |mirror| mirror.follow(&event)).await;
                }
            }
        });
        Ok(())
    }
}
