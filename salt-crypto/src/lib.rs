//! SaltStack's cryptography and sign-in. No sockets, files or clocks.
//!
//! The crate root holds the primitives. Each module holds both sides of one exchange, from packed
//! bytes to packed bytes:
//!
//! | Exchange | Minion | Master |
//! |---|---|---|
//! | [`sign_in`] | [`sign_in::Attempt`] | [`sign_in::Request`], [`MasterIdentity`] |
//! | [`request`] | [`request::seal`] | [`request::Sealed`], [`request::ReplySealer`] |
//! | [`pillar`] | [`pillar::open`] | [`pillar::seal`] |
//! | [`publish`] | [`publish::open`] | [`publish::seal`] |
//! | [`hello`] | [`hello::seal`] | [`hello::Hello`] |
//! | [`proof`] | [`proof::make`] | [`proof::challenge`], [`proof::is_made_with`] |
//!
//! RSA runs on AWS-LC with the default feature `aws-lc`, and in pure Rust without it.
//!
//! Here a master encrypts and signs a job, and a minion verifies and decrypts it:
//!
//! ```
//! use salt_crypto::publish::{self, SerialTracker, SignaturePolicy};
//! use salt_crypto::{MasterIdentity, PrivateKey, SigningAlgorithm, SymmetricKey};
//! use salt_proto::Map;
//!
//! let master = MasterIdentity::new(PrivateKey::generate(2048)?);
//! let publish_key = SymmetricKey::generate();
//! let job = Map::new().with("fun", "test.ping");
//! let signer = Some((&master, SigningAlgorithm::default()));
//! let packed = publish::seal(job.clone(), &publish_key, None, signer)?;
//!
//! // A minion gets both of these keys when it signs in.
//! let (master_key, mut serials) = (master.key().public_key(), SerialTracker::default());
//! let policy = SignaturePolicy::Required;
//! assert_eq!(publish::open(&packed, &publish_key, master_key, policy, &mut serials)?, job);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

mod algorithm;
mod backend;
mod cache;
mod credentials;
mod crypticle;
mod encrypt;
mod epoch;
pub mod hello;
mod identity;
mod keys;
mod nonce;
pub mod pillar;
pub mod proof;
pub mod publish;
pub mod request;
mod secret;
pub mod sign_in;
mod wire;

pub use algorithm::{EncryptionAlgorithm, SigningAlgorithm, UnknownAlgorithm};
pub use cache::MinionCache;
pub use credentials::Credentials;
pub use crypticle::{CrypticleError, InvalidKeyId, InvalidSecret, KeyId, SymmetricKey};
pub use epoch::EpochSecret;
pub use identity::{KeySignatureError, MasterIdentity, sign_master_key};
pub use keys::{
    Fingerprint, FingerprintForm, InvalidFingerprint, InvalidKey, PrivateKey, PublicKey, RsaError,
};
pub use nonce::Nonce;
pub use secret::Secret;
pub use wire::{OldProtocol, SealError};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
