//! How long to wait before trying a master again.

use std::time::Duration;

use salt_transport::Backoff;

use super::profile::Profile;
use super::{SignInError, SignInErrorKind};

/// How far the pause after a rejection grows without `rejected_retry`. Salt's minion exits, but
/// someone on the path can obtain a rejection, and must not be able to stop a minion for good.
const MAX_PAUSE_AFTER_REJECTION: Duration = Duration::from_secs(600);

pub(super) struct Pacing {
    outage: Backoff,
    acceptance: Backoff,
    rejection: Backoff,
}

impl Pacing {
    pub(super) fn new(profile: &Profile) -> Self {
        let config = &profile.config;
        let from_wait_time = |max| Backoff::new(config.acceptance_wait_time, max);
        let acceptance = from_wait_time(config.acceptance_wait_time_max.unwrap_or_default());
        let rejection = match config.rejected_retry {
            true => acceptance.clone(),
            false => from_wait_time(MAX_PAUSE_AFTER_REJECTION),
        };
        Self { outage: profile.backoff(), acceptance, rejection }
    }

    /// The pause after one more failure, which may have been that of a sign-in.
    pub(super) fn pause(&mut self, sign_in: Option<&SignInError>) -> Duration {
        match sign_in {
            Some(error) if error.kind() == SignInErrorKind::Rejected => self.rejection.next_delay(),
            Some(error) if error.is_lasting() => self.acceptance.next_delay(),
            _ => self.outage.next_delay(),
        }
    }
}
