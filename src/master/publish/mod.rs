//! From a job to the minions that it targets.

pub(crate) mod publisher;
pub(crate) mod selection;
