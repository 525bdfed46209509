//! The key pairs of a master or minion itself, in a `pki_dir` that stock Salt can share.

mod master;
mod master_files;
mod minion;
mod pair;
mod signing;

pub(crate) use master::MasterPki;
pub(crate) use master::write_master_pair;
pub(crate) use minion::MinionPki;
pub use signing::{load_or_create_signing_key, sign_master_key};
