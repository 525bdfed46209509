//! From a job to the minions that it targets.

mod addressing;
mod publisher;
mod resend;
mod selector;

pub(super) use publisher::{PublishGuard, Publisher};
pub(super) use selector::Selector;
