//! Our minion under our master, with relays between them that misbehave.

#[cfg(unix)]
mod fleet;
mod jobs;
mod links;
mod masters;
mod outbox;
mod requests;
pub(crate) mod rig;
mod trust;
