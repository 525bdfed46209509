//! The key pairs of a master or minion itself, in a `pki_dir` that stock Salt can share.

#[cfg(feature = "master")]
mod master;
#[cfg(feature = "master")]
mod master_files;
mod minion;
mod pair;
#[cfg(feature = "master")]
mod signing;

#[cfg(feature = "master")]
pub(crate) use master::{MasterPki, write_master_pair};
pub(crate) use minion::MinionPki;
#[cfg(feature = "master")]
pub use signing::{load_or_create_signing_key, sign_master_key};
