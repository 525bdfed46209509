use std::io;
use std::path::PathBuf;

use crate::config::ConfigError;

/// Why an [`Operator`](super::Operator) could not connect.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The configuration does not say where the master is.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The event bus cannot be reached.
    #[error("cannot connect to the event bus in {} (is the master running, and may this user read its sockets?): {source}", folder.display())]
    #[non_exhaustive]
    Bus {
        /// The master's `sock_dir`.
        folder: PathBuf,
        /// What the system answered.
        source: io::Error,
    },
}
