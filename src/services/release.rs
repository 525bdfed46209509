mod installed;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use salt_proto::MinionId;

use crate::config::{ConfigError, MasterConfig};

/// The first 3006 release that puts a length before each event.
const FIRST_3006_WITH_LENGTHS: u32 = 26;

/// The release of Salt whose tools run beside a master: the `salt_release` option, or else the one
/// that is installed.
///
/// Releases differ in how events are framed and where minion data is cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SaltRelease {
    /// 3006.26 and later 3006 releases.
    V3006,
    /// 3007, and 3006 up to 3006.25, which has the same frames and caches.
    V3007,
    /// 3008.
    #[default]
    V3008,
}

impl SaltRelease {
    /// Blocks, the first time that it has to look for Salt.
    pub(super) fn of(config: &MasterConfig) -> Result<Self, ConfigError> {
        // Looked for once, so that all services agree.
        static INSTALLED: OnceLock<SaltRelease> = OnceLock::new();
        let Some(version) = config.options.get::<String>("salt_release")? else {
            return Ok(*INSTALLED.get_or_init(Self::installed));
        };
        let expected = "3006, 3007 or 3008, or a whole version such as 3006.25";
        Self::of_version(&version).ok_or_else(|| config.options.invalid("salt_release", expected))
    }

    fn of_version(version: &str) -> Option<Self> {
        let mut numbers =
            version.trim().split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
        match (numbers.next()?.ok()?, numbers.next()) {
            (3006, Some(Ok(..FIRST_3006_WITH_LENGTHS))) | (3007, _) => Some(Self::V3007),
            (3006, _) => Some(Self::V3006),
            (3008, _) => Some(Self::V3008),
            _ => None,
        }
    }

    fn installed() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let Some(command) = installed::command(&path, &installed::USUAL_FOLDERS) else {
            return Self::default();
        };
        let (version, command) = (installed::version(&command), command.display());
        if let Some(release) = version.as_deref().and_then(Self::of_version) {
            tracing::info!(%command, version, "following the installed Salt");
            return release;
        }
        tracing::warn!(
            %command,
            version,
            "taking the installed Salt, whose release is unknown, for 3008; set `salt_release`"
        );
        Self::default()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_early_3006_frames_its_events_as_3007_does() {
        for (versions, release) in [
            (&["3006", "3006.26", "3006.100"][..], Some(SaltRelease::V3006)),
            (
                &["3006.0", "3006.9+12.g1f2e3d", "3006.25", "3007", "3007.16"],
                Some(SaltRelease::V3007),
            ),
            (&["3008", "3008.0rc1"], Some(SaltRelease::V3008)),
            (&["", "3005.5", "latest"], None),
        ] {
            for version in versions {
                assert_eq!(SaltRelease::of_version(version), release, "{version}");
            }
        }
    }
}
