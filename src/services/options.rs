//! The options that several services read.

use std::path::PathBuf;

use crate::config::{ConfigError, MasterConfig, Options};
use crate::runtime::digest::HashType;

/// The master's `cachedir`, for a service that cannot do without one.
pub(super) fn cachedir(config: &MasterConfig) -> Result<PathBuf, ConfigError> {
    config.cachedir.clone().ok_or_else(|| config.options.invalid("cachedir", "a folder"))
}

impl HashType {
    pub(super) fn configured(options: &Options) -> Result<Self, ConfigError> {
        let Some(name) = options.get::<String>("hash_type")? else { return Ok(Self::default()) };
        let expected = "md5, sha1, sha224, sha256, sha384 or sha512";
        Self::named(&name).ok_or_else(|| options.invalid("hash_type", expected))
    }
}
