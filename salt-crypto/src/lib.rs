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
