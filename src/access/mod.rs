//! Access control: the rules that say which functions a user may run on which minions, and the
//! blacklist that overrules them.
//!
//! The built-in services judge every job with these types, and so can a service of your own.
//! [`ExternalAuth`](crate::services::ExternalAuth) adds passwords and tokens.
//!
//! ```no_run
//! use saltstack_sdk::access::{Rules, User};
//! use saltstack_sdk::{Job, Master, Target};
//!
//! # async fn run(master: &Master) -> anyhow::Result<()> {
//! let rules = Rules::new(serde_json::json!(["test.ping", {"web*": ["service.restart"]}]))?;
//! let job = Job::new(Target::grain("role:web"), "service.restart").arg("nginx");
//! // This fails if the target picks `db1`. If it succeeds, `db1` cannot get the job later either.
//! let job = User::new("ada", rules).authorize(job, master).await?;
//! master.publish(job).await?;
//! # Ok(()) }
//! ```

mod acl;
mod authenticator;
mod blacklist;
mod denied;
mod functions;
mod rules;
mod user;

pub use acl::Acl;
pub use authenticator::{Authenticator, Credentials, Identity};
pub use blacklist::Blacklist;
pub use denied::Denied;
pub(crate) use functions::only_entry;
pub use rules::{EXECUTOR_FIELDS, Fleet, Rules, RunnerKind};
pub use user::User;
