//! Why a template could not be rendered.

use std::fmt::Display;

use super::super::error::{PillarErrorKind as Kind, Problem};

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// A [`Problem`] that may not know its file and line yet. Boxed, to keep results small.
#[derive(Debug)]
pub(super) struct Error(Box<Problem>);

/// The template is wrong: Salt would fail too. The cause quotes no value.
pub(super) fn invalid(cause: impl Display) -> Error {
    Error::new(Kind::Invalid, cause)
}

/// Salt may well give a value for this construct, but we cannot be sure of giving the same.
pub(super) fn unsupported(construct: impl Display) -> Error {
    Error::new(Kind::Unsupported, format!("{construct} is not supported"))
}

/// As [`unsupported`], for a function or a filter that the file names.
pub(super) fn lacking(construct: impl Display) -> Error {
    let mut error = unsupported(construct);
    error.0.is_named = true;
    error
}

/// Python's integers have no limit.
pub(super) fn too_large() -> Error {
    unsupported("an integer of this size")
}

impl Error {
    pub(super) fn new(kind: Kind, cause: impl Display) -> Self {
        Self(Box::new(Problem::of_kind(kind, "", cause)))
    }

    pub(super) fn kind(&self) -> Kind {
        self.0.kind
    }

    /// Adds an excerpt of the template, which by default only the master's log shows.
    pub(super) fn with_detail(mut self, detail: &str) -> Self {
        self.0.detail = Some(salt_proto::Excerpt::of(detail));
        self
    }

    /// Says where it happened, unless a more precise location is known.
    pub(super) fn at(mut self, file: &str, line: usize) -> Self {
        if self.0.file.is_empty() {
            file.clone_into(&mut self.0.file);
            self.0.cause = format!("line {line}: {}", self.0.cause);
        }
        self
    }

    /// Names the filter, test or function that failed.
    pub(super) fn within(mut self, name: &str) -> Self {
        if self.0.file.is_empty() {
            self.0.cause = format!("in `{name}`, {}", self.0.cause);
        }
        self
    }

    pub(super) fn into_problem(self, file: &str) -> Problem {
        *self.at(file, 1).0
    }
}
