//! Jobs, the functions that they call, and their returns.

mod built_in;
mod context;
mod error;
mod functions;
mod job;
mod registry;
mod rules;
mod runner;

pub use self::context::Context;
pub(super) use self::error::{Verbatim, not_available, unsupported};
pub(super) use self::functions::{COMMAND_BLACKLIST, COMMAND_WHITELIST, Offer, Standard, erase};
pub(super) use self::job::Origin;
pub(super) use self::runner::{Relay, Runner};
