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

#[cfg(unix)]
pub(crate) use crate::jobs::jid::JidSource;
pub use crate::jobs::job::Job;
pub use crate::jobs::outcomes::{Outcome, Outcomes, Silence};
pub use builder::MasterBuilder;
pub use error::{PublishError, ReplaceKeyError, RotateError, StartError};
pub use event::{Delegated, FiredEvent, MasterEvent, Published, Returned};
pub use handle::{Master, Ports, Readiness};
pub use key_tools::{Imported, MasterKeys};
pub use minions::data::MinionData;
pub use minions::presence::Presence;
pub use publish::selection::Selection;
pub use replica::Replica;
pub use requests::request::{ClearRequest, Raw, Request};
pub use requests::router::Next;
pub use salt_proto::SignInOutcome;
pub use salt_transport::ServerLimits;
pub use service::{Service, Setup};
use shared::Shared;
pub(crate) use {crate::jobs::following::Followers, crate::jobs::tracker::Sender};
