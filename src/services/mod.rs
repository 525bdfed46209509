//! The usual handlers of a master, as optional parts.
//!
//! Each is built on the public API, so that you can replace it, or one of its routes, with your own.

mod data_cache;
mod files;
mod job_cache;
mod mine;
mod minion_cache;
mod minions;
mod options;
mod packed;
mod peers;
mod pillar;
mod release;
mod roots;
mod syndics;
#[cfg(unix)]
mod tools;

use crate::config::texts;
pub use crate::runtime::digest::HashType;
pub use data_cache::DataCache;
pub use files::FileServer;
pub use job_cache::JobCache;
pub use mine::Mine;
use minions::is_accepted;
use options::cachedir;
pub use peers::{Peers, RunnerCall};
pub use pillar::{MergeStrategy, PillarError, PillarErrorKind, PillarFiles};
use release::SaltRelease;
pub use roots::Roots;
pub use syndics::Syndics;
#[cfg(unix)]
pub use tools::SaltTools;
