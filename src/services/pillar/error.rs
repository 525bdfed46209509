//! What goes into a pillar's `_errors`.

use std::fmt;

use salt_proto::{Excerpt, MinionId};

/// Why a part of a pillar could not be compiled. It prints as its entry in `_errors`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct PillarError {
    kind: PillarErrorKind,
    message: String,
    /// The message with an excerpt of the file, if only the master's log may show that.
    for_log: Option<String>,
    /// Whether what is unsupported is a name in a file, and not what some value happens to be.
    pub(in crate::services) is_named: bool,
}

/// Who or what is at fault in a [`PillarError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PillarErrorKind {
    /// A file is wrong or missing, so that Salt would fail too.
    Invalid,
    /// A file uses something that Salt has and this library has not, such as a renderer or a
    /// function. Salt may be able to compile it.
    ///
    /// This does not vouch for the grains. A minion can steer a template to such a construct, and
    /// the file is then not checked for [`UnsafeGrain`](Self::UnsafeGrain).
    Unsupported,
    /// A grain would have changed the structure of a document. Salt would have let it.
    UnsafeGrain,
    /// A file cannot be read, or is outside its root.
    Unreadable,
    /// The pillar takes too much work or memory.
    Limit,
}

impl PillarError {
    pub(super) fn new(kind: PillarErrorKind, message: String) -> Self {
        Self { kind, message, for_log: None, is_named: false }
    }

    pub(super) fn logged_as(self, for_log: String) -> Self {
        Self { for_log: Some(for_log), ..self }
    }

    pub(super) fn log(&self, minion: &MinionId) {
        tracing::warn!(%minion, "pillar error: {}", self.for_log.as_ref().unwrap_or(&self.message));
    }

    /// Who or what is at fault.
    pub fn kind(&self) -> PillarErrorKind {
        self.kind
    }
}

/// Why a file gave no data. It reaches the minion, so it quotes no value from the file.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub(super) kind: PillarErrorKind,
    /// The path within the environment.
    pub(super) file: String,
    pub(super) cause: String,
    /// An excerpt of the file, for the master's log.
    pub(super) detail: Option<Excerpt>,
    /// See [`PillarError::is_named`].
    pub(super) is_named: bool,
}

impl Problem {
    /// The file is wrong.
    pub(super) fn new(file: &str, cause: impl fmt::Display) -> Self {
        Self::of_kind(PillarErrorKind::Invalid, file, cause)
    }

    pub(super) fn of_kind(kind: PillarErrorKind, file: &str, cause: impl fmt::Display) -> Self {
        Self {
            kind,
            file: file.to_owned(),
            cause: cause.to_string(),
            detail: None,
            is_named: false,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", Excerpt::of(&self.file), self.cause)
    }
}
