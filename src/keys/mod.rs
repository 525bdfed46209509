//! RSA keys and their fingerprints, and a master's store of minion keys.
//!
#![cfg_attr(
    feature = "master",
    doc = "
[`Keys`] lists, accepts, rejects and deletes keys in a [`KeyStore`]: Salt's folders
([`DirectoryKeyStore`]), memory ([`MemoryKeyStore`]) or a store of your own.
[`sign_master_key`] lets minions verify a master whose key they have not seen."
)]

#[cfg(feature = "master")]
mod admission;
#[cfg(feature = "master")]
mod directory;
#[cfg(feature = "master")]
mod dropfile;
mod error;
mod files;
#[cfg(feature = "master")]
mod handle;
#[cfg(feature = "master")]
mod key_cache;
#[cfg(feature = "master")]
mod ledger;
#[cfg(feature = "master")]
mod memory;
mod own;
#[cfg(feature = "master")]
mod record;
#[cfg(feature = "master")]
mod store;
#[cfg(feature = "master")]
mod view;
#[cfg(feature = "master")]
mod watch;

#[cfg(feature = "master")]
pub(crate) use admission::{AcceptHook, Admission, Gate};
#[cfg(feature = "master")]
pub use admission::{Applicant, Verdict};
#[cfg(feature = "master")]
pub use directory::DirectoryKeyStore;
#[cfg(feature = "nats")]
pub(crate) use directory::folders::{FolderId, FolderStatus, KeyFile, KeyFolders};
#[cfg(feature = "master")]
pub(crate) use dropfile::DropFile;
pub use error::KeyError;
#[cfg(feature = "master")]
pub use handle::Keys;
#[cfg(feature = "master")]
pub(crate) use key_cache::remove_key_cache;
#[cfg(feature = "master")]
pub use memory::MemoryKeyStore;
pub(crate) use own::MinionPki;
#[cfg(feature = "master")]
pub(crate) use own::{MasterPki, write_master_pair};
#[cfg(feature = "master")]
pub use own::{load_or_create_signing_key, sign_master_key};
#[cfg(feature = "master")]
pub use record::{InvalidKeyState, KeyRecord, KeyState};
pub use salt_crypto::{
    Fingerprint, FingerprintForm, InvalidFingerprint, InvalidKey, PrivateKey, PublicKey,
};
#[cfg(feature = "master")]
pub(crate) use store::AnyKeyStore;
#[cfg(feature = "master")]
pub use store::{Changed, KeyStore};
#[cfg(feature = "master")]
pub(crate) use view::KeyChange;

#[cfg(test)]
mod tests;
