//! Salt 3008's resources: devices and services that a minion manages, and returns jobs for.
//!
//! Salt takes a minion's word for which those are. Here its pillar decides, as it does on an honest
//! minion: the pillar names the types that the minion may manage, and often their ids too.

mod assigned;
mod claims;
mod files;
mod jobs;
mod registry;

pub(crate) use claims::Resources;
