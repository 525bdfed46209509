//! The jobs that wait for minions that are away.

mod files;
mod record;
mod table;

pub(super) use files::HeldFiles;
pub(super) use record::Held;
pub use record::HeldJob;
pub(super) use table::HeldTable;
