//! Our minion under our master, with relays between them that misbehave.

#[cfg(unix)]
mod fleet;
mod history;
mod jobs;
mod links;
mod masters;
mod outbox;
mod requests;
mod restarts;
pub(crate) mod rig;
mod trust;
