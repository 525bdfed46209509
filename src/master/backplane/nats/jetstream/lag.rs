//! Telling a NATS that is behind for a moment from one that has been rolled back.

use std::time::Duration;

use tokio::time::Instant;

use super::error::Error;

/// Whether NATS has had fewer records than this member has read.
#[derive(Default)]
pub(super) enum Lag {
    #[default]
    None,
    /// A leader that was just elected can be behind for a moment.
    Since(Instant),
    /// NATS was rolled back. It stays distrusted even when its stream has grown again.
    RolledBack,
}

impl Lag {
    /// Records one answer from NATS. Time without an answer proves nothing.
    pub(super) fn observe(&mut self, is_behind: bool, limit: Duration) -> Result<(), Error> {
        *self = match *self {
            Self::RolledBack => Self::RolledBack,
            _ if !is_behind => Self::None,
            Self::None => Self::Since(Instant::now()),
            Self::Since(since) if since.elapsed() > limit => Self::RolledBack,
            Self::Since(since) => Self::Since(since),
        };
        match self {
            Self::None => Ok(()),
            Self::Since(_) => {
                Err(Error::unavailable("NATS has fewer records than this member has read"))
            }
            Self::RolledBack => Err(Error::Replaced),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_nats_that_is_still_behind_later_is_given_up() {
        let (mut lag, limit) = (Lag::default(), Duration::from_secs(15));
        for is_still_behind in [false, true] {
            assert!(matches!(lag.observe(true, limit), Err(Error::Unavailable(_))));
            tokio::time::advance(limit * 2).await;
            assert_eq!(lag.observe(is_still_behind, limit).is_err(), is_still_behind);
        }
        assert!(matches!(lag.observe(false, limit), Err(Error::Replaced)));
    }
}
