//! The files in which Salt caches data about each minion. Whatever touches a file blocks.

use std::path::PathBuf;

use salt_proto::MinionId;

use super::minions::is_accepted;
use super::{SaltRelease, packed};
use crate::Master;
use crate::config::{ConfigError, MasterConfig};

/// One release's layout of `cachedir`. A *bank* is Salt's word for a kind of data, such as `mine`.
#[derive(Clone, Debug)]
pub(super) struct MinionCache {
    cachedir: PathBuf,
    /// From 3008 a file is `<bank>/<id>.p`. Before, it is `minions/<id>/<bank>.p`.
    pub(super) is_by_bank: bool,
    /// Whether a minion's files outlive its key.
    pub(super) preserve: bool,
}

impl MinionCache {
    /// `None` without a `cachedir`.
    pub(super) fn of(config: &MasterConfig) -> Result<Option<Self>, ConfigError> {
        let is_by_bank = SaltRelease::of(config)? == SaltRelease::V3008;
        let preserve = config.options.get("preserve_minion_cache")?.unwrap_or(false);
        Ok(config.cachedir.clone().map(|cachedir| Self { cachedir, is_by_bank, preserve }))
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

    /// Removes the files of minions whose keys were deleted while no master was watching, so that
    /// the next minion with the same id does not inherit them.
    pub(super) fn remove_orphans(&self, master: &Master, bank: &str) {
        if self.preserve {
            return;
        }
        let (folder, suffix) = if self.is_by_bank { (bank, ".p") } else { ("minions", "") };
        let files = self.cachedir.join(folder).read_dir().into_iter().flatten().flatten();
        let minions =
            files.filter_map(|file| file.file_name().to_str()?.strip_suffix(suffix)?.parse().ok());
        for minion in minions.filter(|minion| !is_accepted(master, minion)) {
            packed::remove(&self.file(bank, &minion));
        }
    }
}
