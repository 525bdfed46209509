//! The backplane of a master that is a member of a cluster.
//!
//! Requests are still answered from the master's own keys, secrets and registry. The tasks here keep
//! those in step with NATS. Jobs and returns go through the cluster's log, so that every member
//! sees them in one order.

mod checkpoints;
mod data;
mod events;
mod health;
mod heartbeat;
mod held;
mod jetstream;
mod join;
mod key_files;
mod log;
mod member;
mod membership;
mod peers;
mod secrets;
mod seeding;
mod state;
mod storing;

#[cfg(fuzzing)]
pub use jetstream::fuzzing::fuzz_cluster_records;
pub(super) use join::{join, open_as_tool};
pub(super) use member::Nats;
use membership::Membership;
