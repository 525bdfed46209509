//! Our minion under our master, with relays between them that misbehave.

mod background;
#[cfg(all(unix, feature = "cmd"))]
mod commands;
#[cfg(unix)]
mod fleet;
mod functions;
mod grains;
mod history;
mod jobs;
mod links;
mod masters;
mod outbox;
mod requests;
mod restarts;
pub(crate) mod rig;
mod trust;
