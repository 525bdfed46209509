//! What one compilation has looked at besides its request, so that its result can be checked later.

use std::collections::BTreeMap;

use salt_transport::lock::Mutex;

use super::cache::Digest;

/// One question to an environment's folders.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Input {
    /// Whether they can be opened.
    Roots,
    Exists(String),
    Content(String),
    /// The SLS names, for a wildcard.
    Names,
}

/// The answers by environment and question. `None` says that there was no such file.
pub(super) type Answers = BTreeMap<(String, Input), Option<Digest>>;

/// It holds `None` once the result is known to depend on more than files.
#[derive(Debug)]
pub(super) struct Inputs(Mutex<Option<Answers>>);

impl Default for Inputs {
    fn default() -> Self {
        Self(Some(Answers::new()).into())
    }
}

impl Inputs {
    pub(super) fn record(&self, saltenv: &str, input: Input, answer: Option<Digest>) {
        let mut answers = self.0.lock();
        let earlier = answers.as_mut().and_then(|all| all.insert((saltenv.into(), input), answer));
        // The file has changed while the pillar was compiled.
        if earlier.is_some_and(|earlier| earlier != answer) {
            *answers = None;
        }
    }

    /// Notes that the same files could give another result, or that compiling has an effect.
    pub(super) fn mark_volatile(&self) {
        *self.0.lock() = None;
    }

    pub(super) fn take(&self) -> Option<Answers> {
        self.0.lock().take()
    }
}
