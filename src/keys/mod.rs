//! Minion keys: where they are kept, and which of them a master trusts.
//!
//! [`Keys`] lists, accepts, rejects and deletes keys in a [`KeyStore`]: Salt's folders
//! ([`DirectoryKeyStore`]), memory ([`MemoryKeyStore`]) or a store of your own.
//! [`sign_master_key`] lets minions verify a master whose key they have not seen.

mod admission;
mod directory;
mod dropfile;
mod error;
mod files;
mod handle;
mod ledger;
mod memory;
mod own;
mod record;
mod store;
mod view;
mod watch;

pub(crate) use admission::{AcceptHook, Admission, Gate};
pub use admission::{Applicant, Verdict};
pub use directory::DirectoryKeyStore;
#[cfg(feature = "nats")]
pub(crate) use directory::folders::{FolderId, FolderStatus, KeyFile, KeyFolders};
pub(crate) use dropfile::DropFile;
pub use error::KeyError;
pub use handle::Keys;
pub use memory::MemoryKeyStore;
pub(crate) use own::{MasterPki, MinionPki, write_master_pair};
pub use own::{load_or_create_signing_key, sign_master_key};
pub use record::{InvalidKeyState, KeyRecord, KeyState};
pub use salt_crypto::{
    Fingerprint, FingerprintForm, InvalidFingerprint, InvalidKey, PrivateKey, PublicKey,
};
pub(crate) use store::AnyKeyStore;
pub use store::{Changed, KeyStore};
pub(crate) use view::KeyChange;

#[cfg(test)]
mod tests;
