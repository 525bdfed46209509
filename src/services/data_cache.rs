use std::path::PathBuf;
use std::sync::Arc;

use salt_proto::{Map, MinionId, Value};

use super::{SaltRelease, packed};
use crate::config::{ConfigError, MasterConfig};
use crate::disk::OWNER_FILE;
use crate::keys::KeyState;
use crate::master::{MasterEvent, MinionData, Service, Setup};
use crate::tasks::blocking;
use crate::{Failure, Master};

/// Keeps minions' grains and pillar on disk, in Salt's layout, so that targets are still predicted
/// after a restart and `salt-run cache.grains` works.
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
}

impl DataCache {
    /// Reads `cachedir` and `salt_release`. The cache also reads the other releases' layout.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        Ok(Self { cachedir: super::cachedir(config)?, release: SaltRelease::of(config)? })
    }

    fn read(&self, release: SaltRelease, minion: &MinionId) -> Option<MinionData> {
        let read = |bank| packed::read(&release.cache_file(&self.cachedir, bank, minion));
        let (grains, pillar) = if release == SaltRelease::V3008 {
            (read("grains"), read("pillar"))
        } else {
            let mut data = read("data")?.into_map()?;
            (data.remove("grains"), data.remove("pillar"))
        };
        let pillar = pillar.and_then(Value::into_map).unwrap_or_default();
        MinionData::new(&grains?.into_map()?.with("id", minion), &pillar).ok()
    }

    fn remove_orphans(&self, master: &Master) {
        for release in self.release.and_other() {
            banks(release)
                .for_each(|bank| super::remove_orphans(master, &self.cachedir, release, bank));
        }
    }

    /// Makes the files say what the master now knows.
    fn update(&self, master: &Master, minion: &MinionId) {
        let Some(data) = master.minion_data(minion) else {
            for (release, bank) in self
                .release
                .and_other()
                .into_iter()
                .flat_map(|release| banks(release).map(move |bank| (release, bank)))
            {
                packed::remove(&release.cache_file(&self.cachedir, bank, minion));
            }
            return;
        };
        let (grains, pillar) = (data.grains(), data.pillar());
        let files = match self.release {
            SaltRelease::V3008 => vec![grains, pillar],
            _ => vec![Map::new().with("grains", grains).with("pillar", pillar)],
        };
        for (bank, content) in banks(self.release).zip(files) {
            let path = self.release.cache_file(&self.cachedir, bank, minion);
            if let Err(error) = packed::write(&path, &content.into(), OWNER_FILE) {
                tracing::warn!(%minion, %error, "its grains will not outlive a restart");
            }
        }
    }
}

fn banks(release: SaltRelease) -> impl Iterator<Item = &'static str> {
    let banks: &[_] = if release == SaltRelease::V3008 { &["grains", "pillar"] } else { &["data"] };
    banks.iter().copied()
}

impl Service for DataCache {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let mut events = setup.master().events();
        if !setup.master().config().minion_data_cache {
            return Ok(());
        }
        let shared = Arc::new((self, setup.master().clone()));
        let loading = Arc::clone(&shared);
        blocking(move || {
            let (cache, master) = &*loading;
            cache.remove_orphans(master);
            for minion in super::accepted(master) {
                let data = cache
                    .release
                    .and_other()
                    .into_iter()
                    .find_map(|release| cache.read(release, &minion));
                data.into_iter().for_each(|data| master.restore_minion_data(&minion, data));
            }
        })
        .await;
        setup.spawn(async move {
            while let Some(event) = events.next().await {
                let has_missed = matches!(event, MasterEvent::Missed(_));
                let changed = match event {
                    MasterEvent::MinionDataChanged(minion)
                    | MasterEvent::KeyChanged { minion, old: Some(KeyState::Accepted), .. } => {
                        vec![minion]
                    }
                    MasterEvent::Missed(_) => super::accepted(&shared.1),
                    _ => continue,
                };
                let shared = Arc::clone(&shared);
                blocking(move || {
                    if has_missed {
                        shared.0.remove_orphans(&shared.1);
                    }
                    changed.iter().for_each(|minion| shared.0.update(&shared.1, minion))
                })
                .await;
            }
        });
        Ok(())
    }
}
