//! The master, which signs minions in, answers their requests and sends them jobs.
//!
//! Start at [`Master`].

mod admission;
mod arrivals;
mod backplane;
mod builder;
mod context;
mod core;
mod error;
mod event;
mod handle;
mod held;
mod holding;
mod hooks;
mod intake;
mod key_tools;
mod metrics;
mod minions;
mod namesakes;
mod node;
mod ports;
mod publish;
mod published;
mod replica;
mod requests;
mod roll_call;
mod secrets;
mod sender;
mod service;
mod sign_in;
mod start;

pub use backplane::Readiness;
#[cfg(all(fuzzing, feature = "nats"))]
pub use backplane::fuzz_cluster_records;
pub use builder::MasterBuilder;
pub use error::{ReplaceKeyError, RotateError, StartError};
pub use event::{Delegated, FiredEvent, MasterEvent};
pub use handle::Master;
pub use held::HeldJob;
pub use key_tools::{Imported, MasterKeys};
pub use minions::MinionData;
pub use ports::Ports;
pub use published::Published;
pub use replica::Replica;
pub use requests::{ClearRequest, Next, Raw, Request};
pub use roll_call::Arrival;
pub use salt_proto::{BusEvent, SignInOutcome};
pub use salt_transport::ServerLimits;
pub use service::{Service, Setup};

pub use crate::jobs::{
    Halt, HistoryError, Job, JobHistory, JobKind, JobPage, JobQuery, JobStore, Outcome, Outcomes,
    Presence, PublishError, Returned, Rollout, Selection, Silence, StoredJob,
};
