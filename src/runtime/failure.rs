//! The error that a user's handlers, hooks and stores hand to the library.

use std::error::Error;
use std::fmt;
use std::pin::Pin;

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

/// A user's future with its type erased.
pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The error type of your handlers and functions. It converts from any error, or from a plain
/// message.
///
/// `?` converts into it from every error type, `anyhow::Error` included. For that reason it cannot
/// implement [`Error`] itself, but `?` also converts it into `anyhow::Error` and `Box<dyn Error>`.
/// It displays with its causes, outermost first.
///
/// ```
/// # use saltstack_sdk::Failure;
/// fn port(text: &str) -> Result<u16, Failure> {
///     if text.is_empty() {
///         return Err("no port given".into());
///     }
///     Ok(text.parse()?)
/// }
/// assert_eq!(port("").unwrap_err().to_string(), "no port given");
/// assert!(port("http").unwrap_err().into_inner().is::<std::num::ParseIntError>());
/// ```
pub struct Failure(BoxError);

impl Failure {
    /// The error that this was made from.
    pub fn into_inner(self) -> Box<dyn Error + Send + Sync> {
        self.0
    }

    pub(crate) fn is<E: Error + 'static>(&self) -> bool {
        self.0.is::<E>()
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

#[cfg(feature = "anyhow")]
impl From<Failure> for anyhow::Error {
    fn from(failure: Failure) -> Self {
        Self::from_boxed(failure.0)
    }
}

impl From<Failure> for Box<dyn Error> {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_chain(&*self.0, f)
    }
}

/// Writes `error` and its causes on one line.
pub(crate) fn write_chain(error: &dyn Error, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        // Many errors already end with their cause.
        let cause = cause.to_string();
        if !text.ends_with(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    f.write_str(&text)
}

/// Plain words, since this is what `main` and `unwrap` print. `{:#?}` shows the error's structure.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() { fmt::Debug::fmt(&self.0, f) } else { write_chain(&*self.0, f) }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[derive(Debug, thiserror::Error)]
    enum Outer {
        #[error("cannot save")]
        Terse(#[source] io::Error),
        #[error("cannot save: {0}")]
        Verbose(#[source] io::Error),
    }

    #[test]
    fn shows_each_cause_once() {
        for outer in [Outer::Terse, Outer::Verbose] {
            let failure = Failure::from(outer(io::Error::other("disk full")));
            assert_eq!(failure.to_string(), "cannot save: disk full");
        }
    }
}
