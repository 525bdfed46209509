//! From a configuration folder to typed settings.

mod cluster;
mod files;
mod host_name;
mod identity;
mod location;
mod master;
mod minion;
mod paths;
pub(super) mod read;
mod section;
mod syndic;

pub(crate) use files::expand_wildcards;
pub(crate) use host_name::{HostNames, host_name};
pub(crate) use minion::read_grains;
