use std::path::{Path, PathBuf};

use salt_proto::MinionId;

use crate::config::{ConfigError, MasterConfig};

/// The release of Salt whose tools run beside a master: the `salt_release` option.
///
/// Releases differ in how events are framed and where minion data is cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SaltRelease {
    /// 3006.26 and later 3006 releases.
    V3006,
    /// 3007.
    V3007,
    /// 3008.
    #[default]
    V3008,
}

impl SaltRelease {
    pub(super) fn of(config: &MasterConfig) -> Result<Self, ConfigError> {
        let name = config.options.get::<String>("salt_release")?;
        match name.as_deref().and_then(|name| name.split('.').next()) {
            None => Ok(Self::default()),
            Some("3006") => Ok(Self::V3006),
            Some("3007") => Ok(Self::V3007),
            Some("3008") => Ok(Self::V3008),
            Some(_) => Err(config.options.invalid("salt_release", "3006, 3007 or 3008")),
        }
    }

    /// The file of one minion in one of Salt's cache banks.
    pub(super) fn cache_file(self, cachedir: &Path, bank: &str, minion: &MinionId) -> PathBuf {
        match self {
            Self::V3006 | Self::V3007 => {
                cachedir.join("minions").join(minion.as_str()).join(format!("{bank}.p"))
            }
            Self::V3008 => cachedir.join(bank).join(format!("{minion}.p")),
        }
    }

    /// The minions that may have a file in a bank. Blocks.
    pub(super) fn cached(self, cachedir: &Path, bank: &str) -> Vec<MinionId> {
        let (folder, suffix) = if self == Self::V3008 { (bank, ".p") } else { ("minions", "") };
        let files = cachedir.join(folder).read_dir().into_iter().flatten().flatten();
        files
            .filter_map(|file| file.file_name().to_str()?.strip_suffix(suffix)?.parse().ok())
            .collect()
    }

    /// This release, then one with the other cache layout, from which data is taken over.
    pub(super) fn and_other(self) -> [Self; 2] {
        [self, if self == Self::V3008 { Self::V3007 } else { Self::V3008 }]
    }
}
