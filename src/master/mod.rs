//! The server side: signing minions in, answering their requests, and sending them jobs.
//!
//! Start at [`Master`].

mod backplane;
mod builder;
mod error;
mod event;
mod handle;
mod key_tools;
mod metrics;
mod minions;
mod publish;
mod replica;
mod reports;
mod requests;
mod secrets;
mod service;
mod shared;
mod sign_in;
mod start;

use crate::jobs::{Followers, Sender};
pub use crate::jobs::{
    Job, Outcome, Outcomes, Presence, PublishError, Returned, Selection, Silence,
};
pub use builder::MasterBuilder;
pub use error::{ReplaceKeyError, RotateError, StartError};
pub use event::{Delegated, FiredEvent, MasterEvent, Published};
pub use handle::{Master, Ports, Readiness};
pub use key_tools::{Imported, MasterKeys};
pub use minions::data::MinionData;
pub use replica::Replica;
pub use requests::request::{ClearRequest, Raw, Request};
pub use requests::router::Next;
pub use salt_proto::SignInOutcome;
pub use salt_transport::ServerLimits;
pub use service::{Service, Setup};
use shared::Shared;
