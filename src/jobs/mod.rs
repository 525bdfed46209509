//! A job and its outcomes, for masters and operators alike.

mod batches;
mod error;
mod following;
mod history;
mod job;
mod job_serde;
pub(crate) mod narrow;
mod outcome;
mod outcomes;
mod presence;
mod query;
mod returned;
mod rollout;
mod selection;
mod sender;
mod store;
mod tracker;

pub(crate) use crate::runtime::jid::{JidSource, format_time, is_roll_call, time_of};
pub use error::PublishError;
pub(crate) use following::Followers;
pub use history::{HistoryError, JobHistory, JobPage};
pub(crate) use job::{BatchSize, FIND_JOB, PING, Scope};
pub use job::{Job, JobKind};
pub use outcome::{Outcome, Silence};
pub use outcomes::Outcomes;
pub use presence::Presence;
pub use query::JobQuery;
pub use returned::Returned;
pub(crate) use rollout::Rollouts;
pub use rollout::{Halt, Rollout};
pub use selection::Selection;
#[cfg(unix)]
pub(crate) use sender::{BATCH_OF, ONLY, PING_FOR};
pub(crate) use sender::{Pinged, Sender};
pub use store::{JobStore, StoredJob};
