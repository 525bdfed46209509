use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};

use salt_proto::MinionId;

use crate::Failure;
use crate::config::ConfigError;

/// Why a key could not be read, stored or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The id has no key that the operation applies to.
    #[error("minion {id} has no such key")]
    #[non_exhaustive]
    NotFound {
        /// The id that was asked for.
        id: MinionId,
    },
    /// A minion's stored key is unusable.
    #[error("the stored key of minion {id} is unusable ({reason}); repair or delete it")]
    #[non_exhaustive]
    Damaged {
        /// The minion.
        id: MinionId,
        /// What is wrong with its key.
        reason: String,
    },
    /// Another writer changed the key first. Nothing was changed: look at the key again.
    #[error("somebody else has just changed the key of minion {id}")]
    #[non_exhaustive]
    Conflict {
        /// The minion.
        id: MinionId,
    },
    /// The key store failed. A write may have taken effect all the same.
    #[error("the key store failed")]
    Store(#[source] Box<dyn Error + Send + Sync>),
    /// A file or folder could not be read or written. A write may have taken effect all the same.
    #[error("cannot {action} {}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried, such as `read`.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the system answered.
        source: io::Error,
    },
    /// A key file that is needed does not exist.
    #[error("{} is missing: {remedy}", path.display())]
    #[non_exhaustive]
    Missing {
        /// The file.
        path: PathBuf,
        /// What to do about it.
        remedy: String,
    },
    /// A key or signature file holds something unusable. It was left as it is.
    #[error("cannot use {}: {reason}", path.display())]
    #[non_exhaustive]
    Unusable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A key or signature could not be made.
    #[error("cannot make a key or signature")]
    Generate(#[source] Box<dyn Error + Send + Sync>),
    /// The settings do not say where the keys are, or cannot be honoured.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The runtime shut down under the operation.
    #[error("the key operation was interrupted")]
    Interrupted,
}

impl KeyError {
    pub(crate) fn store(failure: Failure) -> Self {
        failure.into_inner().downcast().map_or_else(Self::Store, |own| *own)
    }

    pub(super) fn generate(error: impl Error + Send + Sync + 'static) -> Self {
        Self::Generate(error.into())
    }

    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }

    pub(crate) fn unusable(path: &Path, reason: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn missing(path: &Path, remedy: impl Into<String>) -> Self {
        Self::Missing { path: path.to_owned(), remedy: remedy.into() }
    }

    /// The message with its causes, for a log line.
    pub(super) fn report(self) -> String {
        Failure::from(self).to_string()
    }
}
