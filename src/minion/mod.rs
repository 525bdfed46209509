//! The minion, which runs a master's jobs and makes requests of it.
//!
//! Start at [`Minion`]. If you only make requests and run no jobs, a [`Session`] is enough.

mod background;
mod blackout;
mod builder;
mod core;
mod error;
mod event;
mod feed;
mod files;
mod functions;
mod grains;
mod handle;
mod history;
mod jobs;
mod link;
mod metrics;
mod outbox;
mod pacing;
mod peers;
mod preflight;
mod profile;
#[cfg(all(unix, feature = "salt-call"))]
mod salt_call;
#[cfg(feature = "schedule")]
mod schedule;
mod session;
mod settings;
mod sharing;
mod storage;
mod trust;
mod uplink;

pub use builder::MinionBuilder;
pub use error::{CallError, CallErrorKind, SignInError, SignInErrorKind, StartError};
pub use event::MinionEvent;
pub use files::{Download, FileError, Files};
pub use handle::Minion;
pub use jobs::Context;
pub use outbox::Receipt;
pub(crate) use outbox::syndic_stand_in;
#[cfg(all(unix, feature = "salt-call"))]
pub use salt_call::SaltCall;
#[cfg(all(fuzzing, feature = "schedule"))]
pub use schedule::fuzzing::fuzz_schedule;
pub use session::Session;
pub(crate) use session::size_limit::{STOCK_WEBSOCKET_LIMIT, hit_stock_websocket_limit};
pub use sharing::SharedLinks;
