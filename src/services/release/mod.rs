//! Which release of Salt the services imitate, where releases differ.

mod installed;

use std::path::PathBuf;
use std::sync::OnceLock;

use crate::config::{ConfigError, MasterConfig};
use crate::runtime::programs::SALT_FOLDERS;

/// The first 3006 release that puts a length before each event.
const FIRST_3006_WITH_LENGTHS: u32 = 26;

/// The release of Salt whose tools run beside a master: the `salt_release` option, or else the one
/// that is installed.
///
/// Releases differ in how events are framed and where minion data is cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SaltRelease {
    /// 3006.26 or a later 3006.
    V3006,
    /// Any 3007.
    V3007,
    /// Any 3008.
    #[default]
    V3008,
}

/// What a version such as `3006.25` says about Salt's behaviour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Version {
    release: SaltRelease,
    #[cfg_attr(not(unix), allow(dead_code))]
    has_length_prefix: bool,
}

impl Version {
    /// Blocks, the first time that it has to look for Salt.
    fn of(config: &MasterConfig) -> Result<Self, ConfigError> {
        // Looked for once, so that all services agree.
        static INSTALLED: OnceLock<Version> = OnceLock::new();
        let python = chosen_python(config)?;
        let Some(version) = config.options.get::<String>("salt_release")? else {
            let chosen = python.and_then(|python| Self::parse(&installed::version_for(&python)?));
            return Ok(chosen.unwrap_or_else(|| *INSTALLED.get_or_init(Self::installed)));
        };
        let expected = "3006, 3007 or 3008, or a whole version such as 3006.25";
        Self::parse(&version).ok_or_else(|| config.options.invalid("salt_release", expected))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
        let release = match numbers.next()?.ok()? {
            3006 => SaltRelease::V3006,
            3007 => SaltRelease::V3007,
            3008 => SaltRelease::V3008,
            _ => return None,
        };
        let is_early = matches!(numbers.next(), Some(Ok(..FIRST_3006_WITH_LENGTHS)));
        Some(Self { release, has_length_prefix: release == SaltRelease::V3006 && !is_early })
    }

    fn installed() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let Some(command) = installed::command(&path, &SALT_FOLDERS) else {
            return Self::default();
        };
        let (version, command) = (installed::version(&command), command.display());
        if let Some(known) = version.as_deref().and_then(Self::parse) {
            tracing::info!(%command, version, "following the installed Salt");
            return known;
        }
        tracing::warn!(
            %command,
            version,
            "taking the installed Salt, whose release is unknown, for 3008; set `salt_release`"
        );
        Self::default()
    }
}

/// The option `salt_python`. Blocks.
fn chosen_python(config: &MasterConfig) -> Result<Option<PathBuf>, ConfigError> {
    match config.options.get::<PathBuf>("salt_python")? {
        Some(python) if !python.is_absolute() || !python.is_file() => {
            Err(config.options.invalid("salt_python", "the absolute path of a Python that exists"))
        }
        python => Ok(python),
    }
}

/// The Python that `salt_python` names, or else that of the installed Salt. Blocks.
#[cfg(all(unix, feature = "python"))]
pub(super) fn python(config: &MasterConfig) -> Result<Option<PathBuf>, ConfigError> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let of_salt = || installed::python(&installed::command(&path, &SALT_FOLDERS)?, &path);
    Ok(chosen_python(config)?.or_else(of_salt))
}

impl SaltRelease {
    /// The release of a version such as `3007.16`.
    #[cfg(all(unix, feature = "python"))]
    pub(super) fn of_version(text: &str) -> Option<Self> {
        Some(Version::parse(text)?.release)
    }

    /// The release that `salt_release` names, or else the one that is installed. Blocks, the first
    /// time that it has to look for Salt.
    pub fn of(config: &MasterConfig) -> Result<Self, ConfigError> {
        Ok(Version::of(config)?.release)
    }

    /// Whether Salt's tools expect a length before each event, which changed within 3006.
    #[cfg(unix)]
    pub(super) fn has_length_prefix(config: &MasterConfig) -> Result<bool, ConfigError> {
        Ok(Version::of(config)?.has_length_prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_3006_from_3006_26_on_puts_a_length_before_events() {
        use SaltRelease::{V3006, V3007, V3008};
        for (texts, expected) in [
            (&["3006", "3006.26", "3006.100"][..], Some((V3006, true))),
            (&["3006.0", "3006.9+12.g1f2e3d", "3006.25"], Some((V3006, false))),
            (&["3007", "3007.30"], Some((V3007, false))),
            (&["3008", "3008.0rc1"], Some((V3008, false))),
            (&["", "3005.5", "latest"], None),
        ] {
            for text in texts {
                let found = Version::parse(text).map(|v| (v.release, v.has_length_prefix));
                assert_eq!(found, expected, "{text}");
            }
        }
    }
}
