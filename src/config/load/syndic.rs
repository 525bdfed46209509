use std::path::Path;

use super::location::Location;
use super::paths::{self, MASTER_CACHEDIR, MASTER_PKI_DIR, Root};
use super::{files, read};
use crate::config::{ConfigError, MinionConfig};

/// The options that a syndic's minion side takes from the master's file, unless the minion's file
/// sets them.
const DEFAULTED: [&str; 7] = [
    "id",
    "root_dir",
    "append_domain",
    "syndic_master",
    "syndic_master_port",
    "syndic_finger",
    "syndic_event_forward_timeout",
];
/// The options that it also takes when there is no minion's file. None of these relaxes a check.
const INHERITED: [&str; 5] = ["transport", "ipv6", "zmq_filtering", "keysize", "max_message_size"];

impl MinionConfig {
    /// Loads the minion side of a `proxy::Syndic`: `dir/minion` if there is one,
    /// pointed at the `syndic_master`, `syndic_master_port` and `syndic_finger` of `dir/master`.
    /// Blocks.
    pub fn load_for_syndic(dir: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let [below, location] = ["master", "minion"].map(|role| Location::of(dir.as_ref(), role));
        let (master, mut options) = (files::load(&below)?, files::load(&location)?);
        let stands_alone = options.entries.is_empty();
        let is_set = ["pki_dir", "cachedir"].map(|name| options.value(name).is_some());
        for name in DEFAULTED.into_iter().chain(INHERITED.into_iter().filter(|_| stands_alone)) {
            if let (None, Some(entry)) = (options.value(name), master.entries.get(name)) {
                options.entries.insert(name.to_owned(), entry.clone());
            }
        }
        let above = read::masters(&options, "syndic_master")?;
        let port = options.read("syndic_master_port", read::port)?;
        let finger = options.read("syndic_finger", read::fingerprint)?.flatten();

        let mut config = Self::from_options(options, &location)?;
        config.master = above;
        config.master_port = port.unwrap_or(config.master_port);
        config.master_finger = finger.or(config.master_finger);
        let folders = [
            ("pki_dir", MASTER_PKI_DIR, &mut config.pki_dir),
            ("cachedir", MASTER_CACHEDIR, &mut config.cachedir),
        ];
        for ((name, default, folder), is_set) in folders.into_iter().zip(is_set) {
            let root = Root::of(&master)?;
            let own = paths::written(&master, name)?.unwrap_or_else(|| default.into());
            let own = root.resolve(own).join("syndic");
            // If a minion's file is added later, the syndic keeps its folder, and so its key.
            if stands_alone || (!is_set && own.exists()) {
                *folder = Some(own);
            } else if name == "cachedir" {
                // A minion on the same host may have the same id.
                *folder = folder.take().map(|cachedir| cachedir.join("syndic"));
            }
        }
        Ok(config)
    }
}
