//! A job and its outcomes, for masters and operators alike.

mod batches;
mod error;
mod following;
mod jid;
mod job;
mod outcome;
mod outcomes;
mod presence;
mod returned;
mod selection;
mod tracker;

pub use error::PublishError;
pub(crate) use following::Followers;
pub(crate) use jid::JidSource;
pub use job::Job;
pub use outcome::{Outcome, Silence};
pub use outcomes::Outcomes;
pub use presence::Presence;
pub use returned::Returned;
pub use selection::Selection;
pub(crate) use tracker::Sender;
