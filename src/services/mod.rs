//! Optional parts of a master, such as the file server, pillar, the mine and the job cache.
//!
//! Each is built on the public API, so that you can replace it, or one of its routes, with your own.
//! [`MasterBuilder::standard_services`](crate::master::MasterBuilder::standard_services) adds all
//! that a stock master has.

mod auth;
mod data_cache;
mod events;
mod files;
mod job_cache;
mod memo;
mod mine;
mod minion_cache;
mod minions;
#[cfg(all(unix, feature = "python"))]
mod modules;
mod options;
mod packed;
mod peers;
mod pillar;
mod reactor;
mod release;
mod roots;
mod runners;
mod standard;
mod syndics;
#[cfg(unix)]
mod tools;

use crate::config::texts;
pub use crate::runtime::digest::HashType;
pub use auth::{AuthError, ExternalAuth, Token};
pub use data_cache::DataCache;
pub use files::{FileInfo, FileServer, FileSource, MemoryFiles};
pub use job_cache::JobCache;
pub use mine::Mine;
#[cfg(unix)]
pub(crate) use minion_cache::MinionCache;
use minions::is_accepted;
#[cfg(all(unix, feature = "python"))]
pub use modules::{PillarCounts, PillarVerdict, SaltModules, SiteCheck};
use options::cachedir;
pub use peers::{Peers, RunnerCall};
pub use pillar::{MergeStrategy, PillarError, PillarErrorKind, PillarFiles};
pub use reactor::{Reaction, Reactor};
pub use release::SaltRelease;
pub use roots::Roots;
pub use runners::{RunnerContext, RunnerSource, Runners};
pub use standard::StandardServices;
pub use syndics::Syndics;
#[cfg(unix)]
pub use tools::SaltTools;
