//! The server side: signing minions in, answering their requests, and sending them jobs.
//!
//! Start at [`Master`].

mod anonymous;
mod backplane;
mod batches;
mod builder;
mod dispatch;
mod error;
mod event;
mod following;
mod handle;
mod in_flight;
mod jid;
mod job;
mod key_tools;
mod metrics;
mod minion_data;
mod outcomes;
mod pillar;
mod presence;
mod publishing;
mod replay;
mod replica;
mod reports;
mod request;
mod resources;
mod returns;
mod roster;
mod router;
mod secrets;
mod selection;
mod service;
mod shared;
mod sign_in;
mod start;
mod tags;
mod tracker;

pub use builder::MasterBuilder;
pub use error::{PublishError, ReplaceKeyError, RotateError, StartError};
pub use event::{Delegated, FiredEvent, MasterEvent, Published, Returned};
pub use handle::{Master, Ports, Readiness};
#[cfg(unix)]
pub(crate) use jid::JidSource;
pub use job::Job;
pub use key_tools::{Imported, MasterKeys};
pub use minion_data::MinionData;
pub use outcomes::{Outcome, Outcomes, Silence};
pub use presence::Presence;
pub use replica::Replica;
pub use request::{ClearRequest, Raw, Request};
pub use router::Next;
pub use salt_proto::SignInOutcome;
pub use salt_transport::ServerLimits;
pub use selection::Selection;
pub use service::{Service, Setup};
use shared::Shared;
pub(crate) use {following::Followers, tracker::Sender};
