//! The server side: signing minions in, answering their requests, and sending them jobs.
//!
//! Start at [`Master`].

mod backplane;
mod builder;
mod context;
mod core;
mod error;
mod event;
mod handle;
mod hooks;
mod intake;
mod key_tools;
mod metrics;
mod minions;
mod node;
mod ports;
mod publish;
mod replica;
mod requests;
mod secrets;
mod service;
mod sign_in;
mod start;

pub use backplane::Readiness;
pub use builder::MasterBuilder;
pub use error::{ReplaceKeyError, RotateError, StartError};
pub use event::{Delegated, FiredEvent, MasterEvent, Published};
pub use handle::Master;
pub use key_tools::{Imported, MasterKeys};
pub use minions::MinionData;
pub use ports::Ports;
pub use replica::Replica;
pub use requests::{ClearRequest, Next, Raw, Request};
pub use salt_proto::SignInOutcome;
pub use salt_transport::ServerLimits;
pub use service::{Service, Setup};

pub use crate::jobs::{
    Job, Outcome, Outcomes, Presence, PublishError, Returned, Selection, Silence,
};
