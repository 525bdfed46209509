//! The files in which Salt caches data about each minion. Whatever touches a file blocks.

use std::path::PathBuf;

use salt_proto::commands::MineEntry;
use salt_proto::{Map, MinionId};

use super::SaltRelease;
use super::minions::is_accepted;
use super::packed::{self, Stamp, StampedFolder};
#[cfg(unix)]
use crate::Failure;
use crate::Master;
use crate::config::{ConfigError, MasterConfig};

/// One release's layout of `cachedir`. A *bank* is Salt's word for a kind of data, such as `mine`.
#[derive(Clone, Debug)]
pub(crate) struct MinionCache {
    cachedir: PathBuf,
    /// From 3008 a file is `<bank>/<id>.p`. Before, it is `minions/<id>/<bank>.p`.
    pub(super) is_by_bank: bool,
    /// Whether a minion's files outlive its key.
    pub(super) preserve: bool,
}

impl MinionCache {
    pub(super) fn new(cachedir: PathBuf, release: SaltRelease) -> Self {
        Self { cachedir, is_by_bank: release >= SaltRelease::V3008, preserve: false }
    }

    /// `None` without a `cachedir`.
    pub(crate) fn of(config: &MasterConfig) -> Result<Option<Self>, ConfigError> {
        let release = SaltRelease::of(config)?;
        let preserve = config.options.get("preserve_minion_cache")?.unwrap_or(false);
        Ok(config
            .cachedir
            .clone()
            .map(|cachedir| Self { preserve, ..Self::new(cachedir, release) }))
    }

    /// The layout of the other releases, whose files are migrated.
    pub(super) fn other(&self) -> Self {
        Self { is_by_bank: !self.is_by_bank, ..self.clone() }
    }

    pub(super) fn file(&self, bank: &str, minion: &MinionId) -> PathBuf {
        match self.is_by_bank {
            true => self.cachedir.join(bank).join(format!("{minion}.p")),
            false => self.cachedir.join("minions").join(minion.as_str()).join(format!("{bank}.p")),
        }
    }

    /// For looking at many files of one bank.
    pub(super) fn stamps(&self, bank: &'static str) -> BankStamps {
        let (folder, ending) = match self.is_by_bank {
            true => (bank, ".p".to_owned()),
            false => ("minions", format!("/{bank}.p")),
        };
        BankStamps {
            folder: StampedFolder::new(self.cachedir.join(folder)),
            ending,
            name: String::new(),
        }
    }

    /// A minion's grains, in either layout. It fails if a file is there and cannot be read.
    #[cfg(unix)]
    pub(crate) fn grains(&self, minion: &MinionId) -> Result<Option<Map>, Failure> {
        self.find(|layout| match layout.is_by_bank {
            true => read(&layout.file("grains", minion)),
            false => Ok(read(&layout.file("data", minion))?
                .and_then(|mut it| it.remove("grains")?.into_map())),
        })
    }

    /// The same for its values in the mine, by function.
    #[cfg(unix)]
    pub(crate) fn mine(&self, minion: &MinionId) -> Result<Map, Failure> {
        let entries = self.find(|layout| read(&layout.file("mine", minion)))?.unwrap_or_default();
        Ok(mine_values(entries))
    }

    #[cfg(unix)]
    fn find(
        &self,
        look: impl Fn(&Self) -> Result<Option<Map>, Failure>,
    ) -> Result<Option<Map>, Failure> {
        look(self)?.map_or_else(|| look(&self.other()), |found| Ok(Some(found)))
    }

    /// Removes the files of minions whose keys were deleted while no master was watching, so that
    /// the next minion with the same id does not inherit them.
    pub(super) fn remove_orphans(&self, master: &Master, bank: &str) {
        if self.preserve {
            return;
        }
        for minion in self.minions(bank).filter(|minion| !is_accepted(master, minion)) {
            packed::remove(&self.file(bank, &minion));
        }
    }

    /// The minions that may have a file in this bank.
    pub(super) fn minions(&self, bank: &str) -> impl Iterator<Item = MinionId> + use<> {
        let (folder, suffix) = if self.is_by_bank { (bank, ".p") } else { ("minions", "") };
        let files = self.cachedir.join(folder).read_dir().into_iter().flatten().flatten();
        files.filter_map(move |file| file.file_name().to_str()?.strip_suffix(suffix)?.parse().ok())
    }
}

pub(super) struct BankStamps {
    folder: StampedFolder,
    /// What follows the minion's id in the path of its file.
    ending: String,
    name: String,
}

impl BankStamps {
    pub(super) fn of(&mut self, minion: &MinionId) -> Stamp {
        self.name.clear();
        self.name.extend([minion.as_str(), &self.ending]);
        self.folder.stamp(&self.name)
    }
}

/// A minion's entries in the mine, without what says who may read them.
pub(super) fn mine_values(entries: Map) -> Map {
    let value = |(function, entry)| Some((function, MineEntry::from_wire(entry).ok()?.value));
    entries.into_iter().filter_map(value).collect()
}

#[cfg(unix)]
fn read(path: &std::path::Path) -> Result<Option<Map>, Failure> {
    use crate::runtime::disk::{cannot, if_found};
    let content = if_found(std::fs::read(path)).map_err(|error| cannot("read", path, &error))?;
    Ok(content.and_then(|content| salt_proto::msgpack::unpack(&content).ok()?.into_map()))
}
