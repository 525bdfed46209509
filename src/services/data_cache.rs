use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use salt_proto::{Map, MinionId, Value};

use super::packed::{self, Stamp};
use super::{SaltRelease, minions, options};
use crate::config::{ConfigError, MasterConfig};
use crate::keys::KeyState::Accepted;
use crate::master::{MasterEvent, MinionData, Service, Setup};
use crate::runtime::disk::OWNER_FILE;
use crate::runtime::tasks::blocking;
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
pub struct DataCache {
    cachedir: PathBuf,
    release: SaltRelease,
    preserve: bool,
}

impl DataCache {
    /// Reads `cachedir`, `salt_release` and `preserve_minion_cache`. The cache also takes over
    /// files in the other releases' layout.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        Ok(Self {
            cachedir: super::cachedir(config)?,
            release: SaltRelease::of(config)?,
            preserve: options::preserves_caches(config)?,
        })
    }

    fn paths(&self, release: SaltRelease, minion: &MinionId) -> impl Iterator<Item = PathBuf> {
        banks(release).iter().map(move |bank| release.cache_file(&self.cachedir, bank, minion))
    }

    fn stamps(&self, minion: &MinionId) -> Vec<Stamp> {
        self.paths(self.release, minion).map(|path| Stamp::of(&path)).collect()
    }

    /// The grains and the pillar.
    fn read(&self, release: SaltRelease, minion: &MinionId) -> [Option<Map>; 2] {
        let mut files = self.paths(release, minion).map(|path| packed::read(&path));
        let mut next = || files.next().flatten();
        let parts = if release == SaltRelease::V3008 {
            [next(), next()]
        } else {
            let mut both = next().and_then(Value::into_map).unwrap_or_default();
            [both.remove("grains"), both.remove("pillar")]
        };
        parts.map(|part| part.and_then(Value::into_map))
    }

    fn write(&self, minion: &MinionId, data: Option<&MinionData>) {
        let grains = data.filter(|data| data.has_grains()).map(MinionData::grains);
        let pillar = data.filter(|data| data.has_pillar()).map(MinionData::pillar);
        let files = if self.release == SaltRelease::V3008 {
            vec![grains, pillar]
        } else {
            let parts = [("grains", grains), ("pillar", pillar)].into_iter();
            let both: Map = parts.filter_map(|(name, part)| Some((name, part?))).collect();
            vec![(!both.is_empty()).then_some(both)]
        };
        let [own, other] = self.release.and_other();
        for (path, content) in self.paths(own, minion).zip(files) {
            let Some(content) = content else {
                packed::remove(&path);
                continue;
            };
            if let Err(error) = packed::write(&path, &content.into(), OWNER_FILE) {
                return tracing::warn!(%minion, %error, "its grains will not outlive a restart");
            }
        }
        // Left behind, these would come back after the others have been cleared.
        self.paths(other, minion).for_each(|path| packed::remove(&path));
    }
}

fn banks(release: SaltRelease) -> &'static [&'static str] {
    if release == SaltRelease::V3008 { &["grains", "pillar"] } else { &["data"] }
}

/// Drops the parts of `data` that the files do not have.
fn only_stored(data: MinionData, [grains, pillar]: &[Option<Map>; 2]) -> MinionData {
    let data = if grains.is_some() { data } else { data.without_grains() };
    if pillar.is_some() { data } else { data.without_pillar() }
}

/// Keeps the files and the master's memory in step. Every method blocks.
struct Mirror {
    cache: DataCache,
    master: Master,
    saved: Mutex<Saved>,
}

#[derive(Default)]
struct Saved {
    /// What each minion's files hold, and their stamps at that time.
    minions: HashMap<MinionId, (MinionData, Vec<Stamp>)>,
    last_check: Option<Instant>,
}

impl Mirror {
    fn load(&self, minion: &MinionId) {
        let found = self.cache.release.and_other().into_iter().find_map(|release| {
            let parts = self.cache.read(release, minion);
            parts.iter().any(Option::is_some).then_some((release, parts))
        });
        let Some((release, parts)) = found else { return };
        let [grains, pillar] = parts.clone().map(Option::unwrap_or_default);
        let Ok(data) = MinionData::new(&grains.with("id", minion), &pillar) else { return };
        let data = only_stored(data, &parts);
        self.master.restore_minion_data(minion, data.clone());
        if release == self.cache.release {
            self.saved.lock().minions.insert(minion.clone(), (data, self.cache.stamps(minion)));
        } else {
            self.save(minion);
        }
    }

    /// Makes the files say what the master now knows.
    fn save(&self, minion: &MinionId) {
        let minions = &mut self.saved.lock().minions;
        let (data, saved) = (self.master.minion_data(minion), minions.remove(minion));
        let is_saved = saved.is_some_and(|(saved, stamps)| {
            data.as_ref() == Some(&saved) && stamps == self.cache.stamps(minion)
        });
        if !is_saved {
            self.cache.write(minion, data.as_ref());
        }
        minions.extend(data.map(|data| (minion.clone(), (data, self.cache.stamps(minion)))));
    }

    /// Has the master forget what was cleared from the files, unless a check began after `asked`.
    fn check(&self, asked: Instant) {
        let Saved { minions, last_check } = &mut *self.saved.lock();
        if last_check.is_some_and(|began| began > asked) {
            return;
        }
        *last_check = Some(Instant::now());
        for (minion, (data, stamps)) in minions {
            let now = self.cache.stamps(minion);
            if now != *stamps {
                let left = only_stored(data.clone(), &self.cache.read(self.cache.release, minion));
                self.master.replace_minion_data(minion, data, left.clone());
                if left != *data {
                    *data = left;
                }
                *stamps = now;
            }
        }
    }

    fn remove_orphans(&self) {
        let Self { cache, master, saved } = self;
        saved.lock().minions.retain(|minion, _| minions::is_accepted(master, minion));
        for release in cache.release.and_other().into_iter().filter(|_| !cache.preserve) {
            for bank in banks(release) {
                minions::remove_orphans(master, &cache.cachedir, release, bank);
            }
        }
    }

    fn follow(&self, event: &MasterEvent) {
        let is_known = |minion| self.master.minion_data(minion).is_some();
        match event {
            MasterEvent::KeyChanged { minion, new, .. } if self.cache.preserve => {
                self.saved.lock().minions.remove(minion);
                if *new == Some(Accepted) && self.master.config().nats_cluster.is_none() {
                    self.load(minion);
                }
            }
            // The key may have been deleted since the event.
            MasterEvent::MinionDataChanged(minion) | MasterEvent::MinionDataRefreshed(minion)
                if !self.cache.preserve || minions::is_accepted(&self.master, minion) =>
            {
                self.save(minion);
            }
            MasterEvent::KeyChanged { minion, old: Some(Accepted), .. } => self.save(minion),
            MasterEvent::Missed(_) => {
                self.remove_orphans();
                for minion in &minions::accepted(&self.master) {
                    if self.cache.preserve && !is_known(minion) {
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
        let mirror = Mirror { cache: self, master: master.clone(), saved: Mutex::default() };
        let mirror = blocking(move || {
            mirror.remove_orphans();
            minions::accepted(&mirror.master).iter().for_each(|minion| mirror.load(minion));
            Arc::new(mirror)
        })
        .await;

        let checked = Arc::clone(&mirror);
        let check = async move || {
            let asked = Instant::now();
            blocking(move || checked.check(asked)).await;
            Ok(())
        };
        setup.keep_minion_data(check.clone());
        if master.config().nats_cluster.is_some() {
            setup.spawn(async move {
                while minions::is_check_due(&master).await && check.clone()().await.is_ok() {}
            });
        }
        setup.spawn(async move {
            while let Some(event) = events.next().await {
                if matches!(
                    event,
                    MasterEvent::MinionDataChanged(_)
                        | MasterEvent::MinionDataRefreshed(_)
                        | MasterEvent::KeyChanged { old: Some(Accepted), .. }
                        | MasterEvent::KeyChanged { new: Some(Accepted), .. }
                        | MasterEvent::Missed(_)
                ) {
                    let mirror = Arc::clone(&mirror);
                    blocking(move || mirror.follow(&event)).await;
                }
            }
        });
        Ok(())
    }
}
