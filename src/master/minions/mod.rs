//! What a master knows of its minions.

mod allowance;
mod contested;
mod daemons;
mod data;
mod entry;
mod recent_returns;
mod registry;
mod replay;
mod resources;

pub(super) use allowance::MAX_IN_FLIGHT;
#[cfg(feature = "nats")]
pub(super) use daemons::Namesake;
pub(super) use daemons::Sign;
pub use data::MinionData;
#[cfg(feature = "nats")]
pub(super) use entry::State;
pub(super) use entry::{InFlight, MinionEntry};
pub(super) use recent_returns::Stage;
pub(super) use registry::Registry;
pub(super) use replay::{Answer, ReplayStatus};
pub(super) use resources::Resources;
