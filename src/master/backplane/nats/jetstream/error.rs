use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use salt_transport::Backoff;
use salt_transport::lock::Mutex;

use crate::keys::KeyError;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The only kind for which a retry can help.
    #[error("the cluster is unavailable: {0}")]
    Unavailable(String),
    #[error("cannot connect to NATS: {0}")]
    Connect(String),
    #[error(
        "the NATS server is version {0:?}; 2.10 or newer is needed, since two writers can both win a compare-and-swap on older ones"
    )]
    OldServer(String),
    #[error("NATS has no cluster named `{0}`; start its first member with `found: true`")]
    NotFounded(String),
    #[error("the cluster's founder has not finished importing its keys; start it again")]
    Unfinished,
    #[error(
        "the cluster's identity does not open: `nats_cluster.secret` is not the one that it was founded with"
    )]
    WrongSecret,
    #[error("the cluster's records are in format {0}, which this release does not read")]
    Format(u8),
    #[error(
        "{found}, but this member belongs to cluster `{name}`, whose master key is {key}; point \
         it at the right NATS, or follow \"Backup and restore\" in docs/cluster.md, which says \
         when to remove {}", checkpoint.display()
    )]
    NotOurs { found: &'static str, name: String, key: String, checkpoint: PathBuf },
    #[error(
        "NATS has lost or replaced the cluster's records; see \"Backup and restore\" in docs/cluster.md"
    )]
    Replaced,
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }

    pub(crate) fn invalid(cause: impl Display) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl From<KeyError> for Error {
    fn from(error: KeyError) -> Self {
        Self::invalid(crate::Failure::from(error))
    }
}

/// Repeats an attempt while the cluster is unavailable, for `limit` at most.
pub(crate) async fn retry<T, F: Future<Output = Result<T, Error>>>(
    limit: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T, Error> {
    let last = Mutex::new(Error::unavailable("NATS did not answer in time"));
    let attempts = async {
        // The jitter keeps members that lost the same compare-and-swap from colliding again.
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            match attempt().await {
                Err(error @ Error::Unavailable(_)) => *last.lock() = error,
                outcome => return outcome,
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    };
    let outcome = tokio::time::timeout(limit, attempts).await;
    outcome.unwrap_or_else(|_| Err(last.into_inner()))
}
