//! Salt 3008's resources: devices and services that a minion manages, and returns jobs for.
//!
//! Salt trusts the list that a minion reports. This master checks it against the minion's pillar,
//! as an honest minion does itself: the pillar names the types that the minion may manage, and
//! often their ids too.

mod assigned;
mod claims;
mod files;
mod jobs;
mod registry;

pub(crate) use claims::Resources;
