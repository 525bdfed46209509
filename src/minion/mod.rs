//! The minion's side: [`Session`] makes requests of one master, and [`Minion`] runs jobs.

mod blackout;
mod builder;
mod core;
mod error;
mod event;
mod files;
mod grains;
mod handle;
mod history;
mod jobs;
mod link;
mod metrics;
mod outbox;
mod pacing;
mod peers;
mod profile;
mod session;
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
pub use session::Session;
pub(crate) use session::size_limit::{STOCK_WEBSOCKET_LIMIT, hit_stock_websocket_limit};
pub use sharing::SharedLinks;
