//! The failures of a function that are not simply reported as `ERROR executing …`.

use std::fmt::Display;

use crate::Failure;

/// What a standard function does not implement. Salt on demand then takes the whole call, so the
/// function must not have changed anything yet.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not supported without Salt on demand")]
pub(in crate::minion) struct Unsupported(String);

pub(in crate::minion) fn unsupported(what: impl Display) -> Failure {
    Unsupported(what.to_string()).into()
}

/// A failure that is returned word for word, because the words are Salt's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(in crate::minion) struct Verbatim(pub(in crate::minion) String);

pub(in crate::minion) fn not_available(function: &str) -> Failure {
    Verbatim(format!("'{function}' is not available.")).into()
}
